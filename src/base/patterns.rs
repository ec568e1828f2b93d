//! Globs for paths and for names.

use std::{collections::HashSet, fmt};

use globset::{Glob, GlobBuilder, GlobMatcher, GlobSet};

use super::from_text::FromText;

#[derive(Debug, Clone)]
pub struct PathPattern {
    pub matcher: GlobMatcher,
    pub is_exclusion: bool,
}

impl PathPattern {
    /// Without its `!`.
    pub fn glob(&self) -> &str {
        self.matcher.glob().glob()
    }
}

pub fn is_literal(glob: &str) -> bool {
    !glob.contains(['*', '?', '[', '{', '\\'])
}

impl FromText for PathPattern {
    fn from_text(text: &str) -> Result<Self, String> {
        let excluded = text.strip_prefix('!');
        let glob = excluded.unwrap_or(text);
        if glob.split('/').any(|part| part == "..") {
            return Err("this path cannot have `..` in it".into());
        }
        if glob.starts_with("~/") || glob.starts_with('$') {
            return Err("no shell expands a pattern; write the path out in full".into());
        }
        let glob = glob.trim_start_matches("./").trim_end_matches('/');
        let glob = GlobBuilder::new(if matches!(glob, "" | ".") { "**" } else { glob }).literal_separator(true).build();
        Ok(Self {
            matcher: glob.map_err(|error| error.to_string())?.compile_matcher(),
            is_exclusion: excluded.is_some(),
        })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_exclusion { "!" } else { "" }, self.glob())
    }
}

/// Each pattern is a glob, in which `*` also matches `/`. It matches its own text too, since a name may have brackets.
#[derive(Default)]
pub struct NamePatterns {
    exact: HashSet<String>,
    globs: GlobSet,
}

impl NamePatterns {
    pub fn new(patterns: &[String]) -> Self {
        let globs = patterns.iter().filter(|pattern| !is_literal(pattern)).flat_map(|pattern| Glob::new(pattern));
        Self { exact: patterns.iter().cloned().collect(), globs: GlobSet::new(globs).unwrap_or_default() }
    }

    pub fn matches(&self, name: &str) -> bool {
        self.exact.contains(name) || self.globs.is_match(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_glob_or_the_name_itself() {
        let patterns = NamePatterns::new(&["*_gpu.py", "test_add[fp16]", "broken["].map(String::from));
        let names = ["ops/test_gpu.py", "test_add[fp16]", "broken[", "test_add", "test_gpu.pyc"];
        assert_eq!(names.map(|name| patterns.matches(name)), [true, true, true, false, false]);
    }
}
