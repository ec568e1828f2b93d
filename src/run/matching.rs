//! Finds the job's files that match patterns, for `artifacts` and `junit`.

use std::path::{Component, Path, PathBuf};

use globset::{Glob, GlobSet};
use indexmap::IndexMap;

use super::attempt::Attempt;
use crate::{
    base::from_text::FromText,
    model::outcome::{Fault, FaultKind},
    runner::{Chunk, ExecUser},
    scripts::{self, Fence, Program},
};

const MAX_LISTING_BYTES: usize = 256 << 20;
const ANY_DEPTH: usize = 200;

pub struct Match {
    /// Where the job sees it.
    pub source: String,
    /// The same, with links followed.
    pub real_path: String,
    /// Below the workspace, or else below the root.
    pub name: PathBuf,
    pub executable: bool,
}

impl Attempt<'_> {
    /// `key` is the one that the patterns stand under.
    pub async fn find(&self, key: &str, patterns: &[Glob]) -> Result<Vec<Match>, Fault> {
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let workspace = self.executor.workspace();
        let matchers: Vec<GlobSet> = patterns.iter().map(with_contents).collect();
        let roots = patterns.iter().map(|pattern| root_of(pattern.glob(), workspace));
        let (fence, events) = (Fence::random(), &self.run.events);
        let listing = self.list(&fence, roots.flat_map(|(root, depth)| [root, depth.to_string()]).collect()).await?;
        let (mut found, mut used) = (IndexMap::new(), vec![false; patterns.len()]);
        for [mode, path, real] in fence.fields(&listing).as_chunks().0 {
            let (source, real) = (String::from_utf8_lossy(path).into_owned(), String::from_utf8_lossy(real));
            let relative = Path::new(&source).strip_prefix(workspace).ok();
            let mut matched = false;
            for ((pattern, matcher), used) in patterns.iter().zip(&matchers).zip(&mut used) {
                let subject = if pattern.glob().starts_with('/') { Some(Path::new(&source)) } else { relative };
                if subject.is_some_and(|subject| matcher.is_match(subject)) {
                    (matched, *used) = (true, true);
                }
            }
            let parts = relative.unwrap_or(Path::new(&source)).components();
            let name: PathBuf = parts.filter(|part| matches!(part, Component::Normal(_))).collect();
            let through_link = Path::new(&source) != Path::new(&*real);
            if matched && through_link && (real == "?" || self.executor.is_host_path(&real)) {
                events.warn(format!("{key}: {} is left out: a link there leads to the host's files", name.display()));
            } else if matched {
                let executable = *mode == b"x";
                found.entry(name.clone()).or_insert(Match { source, real_path: real.into_owned(), name, executable });
            }
        }
        for (pattern, _) in patterns.iter().zip(used).filter(|(_, used)| !used) {
            events.note(format!("{key}: nothing matches {pattern}"));
        }
        found.sort_keys();
        Ok(found.into_values().collect())
    }

    async fn list(&self, fence: &Fence, roots: Vec<String>) -> Result<Vec<u8>, Fault> {
        let program = Program::new().set("fence", fence.word()).list("roots", roots).then(scripts::LIST_FILES);
        let mut process = self.executor.spawn(&ExecUser::Privileged, &program).await?;
        let (mut listing, end) = (Vec::new(), format!("\x02end\x01{}", fence.word()));
        while !listing.ends_with(end.as_bytes()) {
            if let Chunk::Stdout(bytes) = process
                .next_chunk()
                .await
                .ok_or(FaultKind::Engine.because("the search for the job's files broke off"))?
            {
                listing.extend(bytes);
            }
            if listing.len() > MAX_LISTING_BYTES {
                return Err(FaultKind::Disk.because("there are too many files to look through; narrow the patterns"));
            }
        }
        Ok(listing)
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
