//! `.dockerignore`. Unlike git's, its patterns start at the top, and `!` reaches below excluded folders.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

#[derive(Clone)]
pub struct Ignore {
    patterns: GlobSet,
    is_exception: Vec<bool>,
}

impl Ignore {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut patterns = GlobSetBuilder::new();
        let mut is_exception = Vec::new();
        for line in text.lines().filter(|line| !line.starts_with('#')).map(str::trim) {
            let pattern = line.strip_prefix('!').unwrap_or(line).trim();
            let parts: Vec<&str> = pattern.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
            if !parts.is_empty() {
                // Braces are plain characters here, and `**` may start a part.
                let pattern = parts.join("/").replace('{', "[{]").replace('}', "[}]").replace("**.", "**/*.");
                patterns.add(
                    GlobBuilder::new(&pattern).literal_separator(true).build().map_err(|error| error.to_string())?,
                );
                is_exception.push(line.starts_with('!'));
            }
        }
        Ok(Self { patterns: patterns.build().map_err(|error| error.to_string())?, is_exception })
    }

    pub fn has_exceptions(&self) -> bool {
        self.is_exception.contains(&true)
    }

    /// The last pattern that matches the path, or a folder above it, decides.
    pub fn excludes(&self, path: &Path) -> bool {
        let named = path.ancestors().filter(|above| *above != "");
        named.flat_map(|above| self.patterns.matches(above)).max().is_some_and(|last| !self.is_exception[last])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        let ignore = Ignore::parse("# *\n*.log\n /build/ \n!build/keep\n**/cache\n./a{1}\n**.tmp\n").unwrap();
        for path in ["x.log", "build", "build/x/y", "deep/er/cache/f", "a{1}", "d/e.tmp"] {
            assert!(ignore.excludes(Path::new(path)), "{path}");
        }
        for path in ["sub/x.log", "build/keep", "build/keep/f", "sub/build", "a1", "# x"] {
            assert!(!ignore.excludes(Path::new(path)), "{path}");
        }
    }
}
