//! A digest of the files that a build may take from its context.

use std::{
    io,
    path::{Component, Path, PathBuf},
};

use globset::{GlobBuilder, GlobMatcher};
use walkdir::{DirEntry, WalkDir};

use crate::{
    base::{is_literal, raw},
    source::{DirectoryDigest, Entry},
};

/// `sources` are as the Dockerfile writes them. `ignore_file` is the text of its `.dockerignore`.
pub fn digest_of(context: &Path, sources: &[String], ignore_file: &[u8]) -> io::Result<String> {
    let rules = IgnoreRules::new(&raw::to_text(ignore_file));
    let wanted = Vec::from_iter(sources.iter().map(|source| plain_part(context, source)));
    let path_of = |entry: &DirEntry| entry.path().strip_prefix(context).unwrap_or(entry.path()).to_owned();
    let may_count = |entry: &DirEntry| {
        let path = path_of(entry);
        let is_wanted = wanted.iter().any(|wanted| path.starts_with(wanted) || wanted.starts_with(&path));
        is_wanted && entry.file_name() != ".git" && !rules.ignore_all_of(&path)
    };
    let mut digest = DirectoryDigest::default();
    for entry in WalkDir::new(context).min_depth(1).into_iter().filter_entry(may_count) {
        let entry = entry?;
        let path = path_of(&entry);
        // git keeps no empty directory, so two checkouts may differ in those.
        if !entry.file_type().is_dir() && !rules.ignore(&path) {
            digest.add(&Entry { path, metadata: entry.path().symlink_metadata()?, source: entry.into_path() })?;
        }
    }
    Ok(digest.finish())
}

/// The directory or file that has all that `source` can mean. In doubt, that is the whole context.
fn plain_part(context: &Path, source: &str) -> PathBuf {
    let mut path = PathBuf::new();
    if source.contains(['$', '"', '\'', '\\']) {
        return path;
    }
    for part in cleaned(source).iter().take_while(|part| is_literal(&raw::os_to_text(part))) {
        path.push(part);
        if context.join(&path).is_symlink() {
            return PathBuf::new();
        }
    }
    path
}

/// As the builder reads a path: from the top of the context, which it cannot leave.
fn cleaned(text: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for component in raw::on_disk(text).components() {
        match component {
            Component::Normal(name) => path.push(name),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
    }
    path
}

/// The lines of a `.dockerignore`. The last one that matches a path, or a directory above it, decides.
struct IgnoreRules(Vec<Rule>);

struct Rule {
    glob: GlobMatcher,
    /// Whether it begins with `!`.
    is_exception: bool,
}

impl Rule {
    fn matches(&self, path: &Path) -> bool {
        path.ancestors().any(|above| above.file_name().is_some() && self.glob.is_match(above))
    }
}

impl IgnoreRules {
    fn new(text: &str) -> Self {
        let rule = |line: &str| {
            let exception = line.strip_prefix('!');
            // Braces are plain characters to the builder.
            let glob =
                raw::os_to_text(cleaned(exception.unwrap_or(line).trim())).replace('{', "\\{").replace('}', "\\}");
            let glob = GlobBuilder::new(&glob).literal_separator(true).build().ok()?.compile_matcher();
            Some(Rule { glob, is_exception: exception.is_some() })
        };
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
        Self(lines.map(str::trim).filter(|line| !line.is_empty()).filter_map(rule).collect())
    }

    fn ignore(&self, path: &Path) -> bool {
        self.0.iter().rfind(|rule| rule.matches(path)).is_some_and(|rule| !rule.is_exception)
    }

    /// Whether no exception can bring back anything below `path` either.
    fn ignore_all_of(&self, path: &Path) -> bool {
        let may_reach = |rule: &Rule| {
            let glob = Path::new(rule.glob.glob().glob());
            let top = PathBuf::from_iter(glob.iter().take_while(|part| is_literal(&raw::os_to_text(part))));
            top.starts_with(path) || path.starts_with(top)
        };
        self.ignore(path) && !self.0.iter().any(|rule| rule.is_exception && may_reach(rule))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::runner::docker::build::dockerfile::Dockerfile;

    const FILES: [&str; 6] = ["a.log", "out/big", "out/keep", "src/b.log", "src/main.c", "tool"];

    /// Those of the files whose change gives another digest.
    fn counted(instructions: &str, ignore_file: &str) -> String {
        let context = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            fs::create_dir_all(context.path().join(name).parent().unwrap()).unwrap();
            fs::write(context.path().join(name), text).unwrap();
        };
        FILES.iter().for_each(|name| write(name, "old"));
        std::os::unix::fs::symlink("src", context.path().join("link")).unwrap();
        let sources = Dockerfile::new(format!("FROM base\n{instructions}").as_bytes()).context_sources();
        let digest = || digest_of(context.path(), &sources, ignore_file.as_bytes()).unwrap();
        let counts = |name: &&str| {
            let before = digest();
            write(name, "new");
            digest() != before
        };
        Vec::from_iter(FILES.into_iter().filter(counts)).join(" ")
    }

    #[test]
    fn only_the_files_that_the_dockerfile_can_reach_count() {
        let all = &*FILES.join(" ");
        for (instructions, expected) in [
            ("RUN --mount=type=cache,target=/c make tool", ""),
            ("COPY --from=other tool /\nRUN --mount=from=other,target=/o make", ""),
            ("COPY --chown=1 ./tool /out/../src/ out", "src/b.log src/main.c tool"),
            ("add out/k* /", "out/big out/keep"),
            ("COPY link/main.c /", all),
            ("COPY src/$NAME /", all),
            (r#"COPY ["tool","/"]"#, all),
            ("RUN --mount=target=/context make", all),
        ] {
            assert_eq!(counted(instructions, ""), expected, "{instructions}");
        }
    }

    #[test]
    fn ignored_files_do_not_count() {
        for (ignore_file, expected) in [
            ("*.log\r\n/out/\r\n!out/keep\r\n", "out/keep src/b.log src/main.c tool"),
            ("# tool\n**/*.log\n {tool,out} ", "out/big out/keep src/main.c tool"),
            ("*\n!**/*.c\n!out\nout/big", "out/keep src/main.c"),
        ] {
            assert_eq!(counted("COPY . /", ignore_file), expected, "{ignore_file}");
        }
    }
}
