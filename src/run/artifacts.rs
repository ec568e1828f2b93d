//! Collects artifacts.
//!
//! They are read by a shell where the job ran and arrive as plain bytes, so jobrun never opens a
//! path that the job chose, and only ever creates regular files.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use futures::StreamExt;
use globset::{Glob, GlobSet};
use indexmap::IndexMap;
use tempfile::NamedTempFile;

use super::{attempt::Attempt, clock::Slack};
use crate::{
    outcome::{Fault, FaultKind, Outcome},
    runner::{Chunk, Who},
    shell::{self, Fence, Piece, Program},
    yaml::FromText,
};

const MOST_LISTING: usize = 256 << 20;
const ANY_DEPTH: usize = 200;

pub struct Artifact {
    /// Where the job sees it.
    pub source: String,
    /// Below the artifacts' folder.
    pub name: PathBuf,
    executable: bool,
}

fn broke_off() -> Fault {
    FaultKind::Engine.because("the transfer of artifacts broke off")
}

impl Attempt<'_> {
    pub async fn collect_artifacts(&self) -> Result<(), Outcome> {
        let patterns = self.run.plan.patterns(&self.run.plan.job.artifacts, &self.scope())?;
        let has_reports = !self.run.plan.job.junit.is_empty();
        if patterns.is_empty() && !has_reports {
            return Ok(());
        }
        // Artifacts can be large, and cards must not wait for them. They are worth trying for even if this fails.
        self.give_cards_back(Slack::ARTIFACTS).await.ok();
        self.allow(Slack::ARTIFACTS).await;
        self.guarded(Slack::ARTIFACTS, async {
            if has_reports && let Err(trouble) = self.read_test_reports().await {
                self.run
                    .events
                    .warn(format!("the test reports are left out: {}", trouble.reason().unwrap_or_default()));
            }
            let artifacts = self.find("artifacts", &patterns).await?;
            if !artifacts.is_empty() {
                self.transfer(&artifacts).await?;
            }
            Ok(())
        })
        .await
    }

    /// `key` is the one that the patterns stand under.
    pub async fn find(&self, key: &str, patterns: &[Glob]) -> Result<Vec<Artifact>, Fault> {
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let workspace = self.runner.workspace();
        let matchers: Vec<GlobSet> = patterns.iter().map(with_contents).collect();
        let roots = patterns.iter().map(|pattern| root_of(pattern.glob(), &workspace));
        let (fence, events) = (Fence::random(), &self.run.events);
        let listing = self.list(&fence, roots.flat_map(|(root, depth)| [root, depth.to_string()]).collect()).await?;
        let (mut artifacts, mut used) = (IndexMap::new(), vec![false; patterns.len()]);
        for [mode, path, real] in fence.fields(&listing).as_chunks().0 {
            let (source, real) = (String::from_utf8_lossy(path).into_owned(), String::from_utf8_lossy(real));
            let relative = Path::new(&source).strip_prefix(&workspace).ok();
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
            if matched && through_link && (real == "?" || self.runner.is_host_path(&real)) {
                events.warn(format!(
                    "the artifact {} is left out: a link there leads to the host's files",
                    name.display()
                ));
            } else if matched {
                artifacts.entry(name.clone()).or_insert(Artifact { source, name, executable: *mode == b"x" });
            }
        }
        for (pattern, _) in patterns.iter().zip(used).filter(|(_, used)| !used) {
            events.note(format!("{key}: nothing matches {pattern}"));
        }
        artifacts.sort_keys();
        Ok(artifacts.into_values().collect())
    }

    async fn list(&self, fence: &Fence, roots: Vec<String>) -> Result<Vec<u8>, Fault> {
        let program = Program::new().set("fence", fence.word()).list("roots", roots).then(shell::LIST_FILES);
        let mut process = self.runner.spawn(&Who::Caretaker, &program).await?;
        let (mut listing, end) = (Vec::new(), format!("\x02end\x01{}", fence.word()));
        while !listing.ends_with(end.as_bytes()) {
            if let Chunk::Stdout(bytes) = process.output.next().await.ok_or_else(broke_off)? {
                listing.extend(bytes);
            }
            if listing.len() > MOST_LISTING {
                return Err(FaultKind::Disk.because("there are too many files to look through; narrow `artifacts`"));
            }
        }
        Ok(listing)
    }

    async fn transfer(&self, artifacts: &[Artifact]) -> Result<(), Fault> {
        let mut fence = Fence::random();
        let program = Program::new().set("fence", fence.word());
        let program = program.list("paths", artifacts.iter().map(|artifact| &artifact.source)).then(shell::SEND_FILES);
        let mut process = self.runner.spawn(&Who::Caretaker, &program).await?;
        let mut inbox = Inbox { attempt: self, waiting: artifacts, file: None, code: None };
        while !inbox.waiting.is_empty() {
            if let Chunk::Stdout(bytes) = process.output.next().await.ok_or_else(broke_off)? {
                let mut taken = Ok(());
                fence.push(&bytes, |piece| {
                    taken = std::mem::replace(&mut taken, Ok(())).and_then(|()| inbox.take(piece))
                });
                taken.map_err(|error| {
                    FaultKind::Disk.io(format!("cannot save an artifact in {}", self.run.artifacts.display()), &error)
                })?;
            }
        }
        Ok(())
    }
}

/// Receives each file's content, and then the exit code of reading it.
struct Inbox<'a> {
    attempt: &'a Attempt<'a>,
    waiting: &'a [Artifact],
    file: Option<NamedTempFile<File>>,
    /// Present once the content has ended.
    code: Option<Vec<u8>>,
}

impl Inbox<'_> {
    fn take(&mut self, piece: Piece) -> io::Result<()> {
        let (run, Some(artifact)) = (self.attempt.run, self.waiting.first()) else { return Ok(()) };
        let file = match self.file.take() {
            Some(file) => file,
            None => fs::create_dir_all(&run.artifacts).and_then(|()| NamedTempFile::new_in(&run.artifacts))?,
        };
        match (piece, &mut self.code) {
            (Piece::Bytes(bytes), None) => file.as_file().write_all(bytes)?,
            (Piece::Bytes(bytes), Some(code)) => code.extend_from_slice(bytes),
            (Piece::Marker, None) => self.code = Some(Vec::new()),
            (Piece::Marker, Some(code)) => {
                if code == b"0" {
                    let target = run.artifacts.join(&artifact.name);
                    fs::create_dir_all(target.parent().unwrap_or(&target))?;
                    file.as_file().set_permissions(fs::Permissions::from_mode(if artifact.executable {
                        0o755
                    } else {
                        0o644
                    }))?;
                    file.persist(target)?;
                    run.result.lock().unwrap().artifacts.push(artifact.name.display().to_string());
                } else {
                    let why = if code == b"127" { "the image has no `cat`" } else { "it cannot be read" };
                    run.events.warn(format!("the artifact {} is left out: {why}", artifact.name.display()));
                }
                (self.code, self.waiting) = (None, &self.waiting[1..]);
                return Ok(());
            }
        }
        self.file = Some(file);
        Ok(())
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
