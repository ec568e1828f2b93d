//! Matches a job's `artifacts` or `junit` patterns against a listing of its files.

use std::path::{Component, Path, PathBuf};

use globset::{Glob, GlobSet};

use crate::base::from_text::FromText;

const ANY_DEPTH: usize = 200;

#[derive(Clone)]
pub struct Match {
    /// Where the job sees it.
    pub source: String,
    /// The same, with links followed. None if that could not be told.
    pub real_path: Option<String>,
    /// Below the workspace, or else below the root.
    pub name: PathBuf,
    pub executable: bool,
}

impl Match {
    pub fn is_behind_link(&self) -> bool {
        self.real_path.as_ref().is_none_or(|real_path| Path::new(real_path) != Path::new(&self.source))
    }
}

pub struct Patterns {
    patterns: Vec<Pattern>,
    workspace: String,
}

struct Pattern {
    glob: Glob,
    matcher: GlobSet,
    has_matched: bool,
}

impl Patterns {
    pub fn new(globs: &[Glob], workspace: &str) -> Self {
        let pattern = |glob: &Glob| Pattern { glob: glob.clone(), matcher: with_contents(glob), has_matched: false };
        Self { patterns: globs.iter().map(pattern).collect(), workspace: workspace.to_owned() }
    }

    /// What `list_files.sh` should look through.
    pub fn roots(&self) -> Vec<String> {
        let roots = self.patterns.iter().map(|pattern| root_of(pattern.glob.glob(), &self.workspace));
        roots.flat_map(|(root, depth)| [root, depth.to_string()]).collect()
    }

    /// From the fields that `list_files.sh` wrote: the files that match, and the patterns that match none.
    pub fn select(mut self, fields: &[&[u8]]) -> (Vec<Match>, Vec<Glob>) {
        let mut found = Vec::new();
        for [mode, source, real_path] in fields.as_chunks().0 {
            let source = String::from_utf8_lossy(source).into_owned();
            let relative = Path::new(&source).strip_prefix(&self.workspace).ok();
            let mut is_wanted = false;
            for pattern in &mut self.patterns {
                let subject = if pattern.glob.glob().starts_with('/') { Some(Path::new(&source)) } else { relative };
                if subject.is_some_and(|subject| pattern.matcher.is_match(subject)) {
                    pattern.has_matched = true;
                    is_wanted = true;
                }
            }
            if is_wanted {
                let parts = relative.unwrap_or(Path::new(&source)).components();
                let name = parts.filter(|part| matches!(part, Component::Normal(_))).collect();
                let real_path = (*real_path != b"?").then(|| String::from_utf8_lossy(real_path).into_owned());
                found.push(Match { source, real_path, name, executable: *mode == b"x" });
            }
        }
        let unused = self.patterns.into_iter().filter(|pattern| !pattern.has_matched);
        (found, unused.map(|pattern| pattern.glob).collect())
    }
}

fn is_literal(part: &str) -> bool {
    !part.contains(['*', '?', '[', '{', '\\'])
}

/// A plain path that names a folder means all that is in it.
fn with_contents(pattern: &Glob) -> GlobSet {
    let contents = is_literal(pattern.glob()).then(|| Glob::from_text(&format!("{pattern}/**")).ok()).flatten();
    GlobSet::new([pattern.clone()].into_iter().chain(contents)).unwrap_or_default()
}

/// The path below which all of a pattern's matches are, and how many levels below.
fn root_of(pattern: &str, workspace: &str) -> (String, usize) {
    let parts: Vec<&str> = pattern.split('/').filter(|part| !part.is_empty()).collect();
    let (literal, wild) = parts.split_at(parts.iter().take_while(|part| is_literal(part)).count());
    let base = if pattern.starts_with('/') { "" } else { workspace };
    let root = literal.iter().fold(base.to_owned(), |root, part| format!("{root}/{part}"));
    (root, if wild.is_empty() || pattern.contains("**") { ANY_DEPTH } else { wild.len() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_pattern_can_match_is_looked_through() {
        assert_eq!(root_of("dist/*.whl", "/w"), ("/w/dist".into(), 1));
        assert_eq!(root_of("*/out/*.log", "/w"), ("/w".into(), 3));
        assert_eq!(root_of("/case_logs/**", "/w"), ("/case_logs".into(), ANY_DEPTH));
    }
}
