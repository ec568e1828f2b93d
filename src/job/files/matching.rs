//! Matches a job's `artifacts` or `junit` patterns against listings of its files.
//!
//! A pattern that matches a directory stands for all that is in it. An exclusion wins wherever it is in the list.

use std::path::{Component, Path, PathBuf};

use crate::base::{PathPattern, is_literal, raw};

const ANY_DEPTH: usize = 200;

#[derive(Clone)]
pub struct Match {
    /// Where the job sees it.
    pub source: String,
    /// The same, with links followed. None if that could not be told.
    pub real_path: Option<String>,
    /// Below the workspace, or else below the root. It is text too; see [`raw::on_disk`].
    pub name: PathBuf,
    pub executable: bool,
}

impl Match {
    pub fn is_behind_link(&self) -> bool {
        self.real_path.as_ref().is_none_or(|real_path| Path::new(real_path) != Path::new(&self.source))
    }
}

pub struct Search {
    /// Each with whether it has matched a file.
    wanted: Vec<(PathPattern, bool)>,
    excluded: Vec<PathPattern>,
    workspace: String,
    /// What is still to be listed, with how many levels below it.
    roots: Vec<(String, usize)>,
    pub files: Vec<Match>,
    /// Links to directories that match. They are not entered, since they may lead anywhere.
    links: Vec<Match>,
}

impl Search {
    pub fn new(patterns: &[PathPattern], workspace: &str) -> Self {
        let (excluded, wanted): (Vec<_>, Vec<_>) = patterns.iter().cloned().partition(|pattern| pattern.is_exclusion);
        Self {
            roots: wanted.iter().map(|pattern| root_of(pattern.glob(), workspace)).collect(),
            wanted: wanted.into_iter().map(|pattern| (pattern, false)).collect(),
            excluded,
            workspace: workspace.to_owned(),
            files: Vec::new(),
            links: Vec::new(),
        }
    }

    /// What `list_files.sh` should look through next, if anything.
    pub fn next_roots(&mut self) -> Option<Vec<String>> {
        let words = Vec::from_iter(self.roots.drain(..).flat_map(|(root, depth)| [root, depth.to_string()]));
        (!words.is_empty()).then_some(words)
    }

    /// Takes in the fields that `list_files.sh` wrote.
    pub fn add_listing(&mut self, fields: &[&[u8]]) {
        for [kind, source, real_path] in fields.as_chunks().0 {
            let source = raw::to_text(source);
            if !self.is_wanted(Path::new(&source), !matches!(*kind, b"d" | b"l")) {
                continue;
            }
            let parts = Path::new(&source).strip_prefix(&self.workspace).unwrap_or(Path::new(&source)).components();
            let name = parts.filter(|part| matches!(part, Component::Normal(_))).collect();
            let real_path = (*real_path != b"?").then(|| raw::to_text(real_path));
            let found = Match { source, real_path, name, executable: *kind == b"x" };
            match *kind {
                b"d" if found.name.components().count() < ANY_DEPTH => self.roots.push((found.source, ANY_DEPTH)),
                b"d" => {}
                b"l" => self.links.push(found),
                _ => self.files.push(found),
            }
        }
    }

    pub fn unused_patterns(&self) -> impl Iterator<Item = &PathPattern> {
        self.wanted.iter().filter(|(_, has_matched)| !has_matched).map(|(pattern, _)| pattern)
    }

    /// The links to directories that no other pattern has gone through.
    pub fn links_left_out(&self) -> impl Iterator<Item = &Path> {
        let names = self.links.iter().map(|link| link.name.as_path());
        names.filter(|link| !self.files.iter().any(|file| file.name.starts_with(link)))
    }

    fn is_wanted(&mut self, source: &Path, is_file: bool) -> bool {
        let relative = source.strip_prefix(&self.workspace).ok();
        let matches = |pattern: &PathPattern| {
            let path = if pattern.glob().starts_with('/') { Some(source) } else { relative };
            let mut with_directories =
                path.into_iter().flat_map(Path::ancestors).filter(|path| path.file_name().is_some());
            with_directories.any(|path| pattern.matcher.is_match(path))
        };
        if self.excluded.iter().any(matches) {
            return false;
        }
        let mut is_wanted = false;
        for (_, has_matched) in self.wanted.iter_mut().filter(|(pattern, _)| matches(pattern)) {
            *has_matched |= is_file;
            is_wanted = true;
        }
        is_wanted
    }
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
