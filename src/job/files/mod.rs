//! Finds, reads and saves files where the job runs, through a shell there.
//!
//! They arrive as plain bytes. So jobrun never opens a path that the job chose, and only ever creates regular files.

mod artifacts;
mod matching;
mod writer;

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

pub use artifacts::ArtifactCollector;
pub use matching::Match;
use matching::Search;
use writer::ArtifactWriter;

use super::active_job::ActiveJob;
use crate::{
    base::{PathPattern, Worker, blocking, show_size},
    model::{Events, Fault, FaultKind, Outcome},
    runner::Executor,
    shell::{Program, ReplyError, scripts},
    store::SavedArtifacts,
};

const MAX_LISTING_BYTES: usize = 256 << 20;
/// How much of an artifact may wait in memory to be written.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// So many paths fit on any command line.
const PATHS_AT_ONCE: usize = 500;

/// Why a file's content is not there.
#[derive(Debug, thiserror::Error)]
pub enum Unread {
    #[error("it cannot be read")]
    Unreadable,
    #[error("it goes past the limit of {}", show_size(*max_bytes))]
    TooLarge { max_bytes: u64 },
}

pub struct JobFiles<'a> {
    executor: &'a (dyn Executor + 'static),
    events: &'a Events,
    /// Whether other shards make some of the job's files.
    is_shard: bool,
}

impl<'a> JobFiles<'a> {
    pub fn of(job: &'a ActiveJob) -> Self {
        Self { executor: &*job.executor, events: &job.events, is_shard: job.plan.request.shard.is_some() }
    }

    /// Its warnings go to `events`, in place of the job's.
    pub fn telling(self, events: &'a Events) -> Self {
        Self { events, ..self }
    }

    /// The files that match `patterns`, by name. `key` is the job's key that has them.
    pub async fn find(&self, key: &'static str, patterns: &[PathPattern]) -> Result<Vec<Match>, Fault> {
        let mut search = Search::new(patterns, self.executor.workspace());
        while let Some(roots) = search.next_roots() {
            let mut reply = self.executor.ask(Program::new().list("roots", roots).then(scripts::LIST_FILES)).await?;
            let listing = reply.list(MAX_LISTING_BYTES).await.map_err(|error| match error {
                ReplyError::BrokeOff => FaultKind::Engine.because("the search for the job's files broke off"),
                ReplyError::TooLong => {
                    FaultKind::Disk.because("there are too many files to look through; narrow the patterns")
                }
            })?;
            search = blocking(move || {
                search.add_listing(&Vec::from_iter(listing.iter().map(Vec::as_slice)));
                search
            })
            .await;
        }
        for pattern in search.unused_patterns() {
            if self.is_shard {
                self.events.note(format!("{key}: this shard has no {pattern}"));
            } else {
                self.events.warn(format!("{key}: nothing matches {pattern}"));
            }
        }
        for link in search.links_left_out().map(Path::display) {
            self.events.warn(format!(
                "{key}: {link} is left out: it is a link to a directory; list it by name to get its files"
            ));
        }
        let mut found = search.files;
        found.retain(|file| {
            let leads_to_host =
                file.is_behind_link() && file.real_path.as_ref().is_none_or(|path| self.executor.is_host_path(path));
            if leads_to_host {
                self.events.warn(format!(
                    "{key}: {} is left out: a link there leads to the host's files",
                    file.name.display()
                ));
            }
            !leads_to_host
        });
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found.dedup_by(|a, b| a.name == b.name);
        Ok(found)
    }

    /// Each file's content. `max_bytes` is for all together, and a file that does not fit costs no other.
    pub async fn read(&self, paths: Vec<String>, max_bytes: u64) -> Result<Vec<Result<Vec<u8>, Unread>>, Fault> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let mut reply = self.executor.ask(Program::new().list("paths", &paths).then(scripts::SEND_FILES)).await?;
        let mut files = Vec::new();
        let mut room = max_bytes as usize;
        for _ in &paths {
            let content = reply.field(room).await.map_err(broke_off)?;
            room -= content.as_ref().map_or(0, Vec::len);
            let is_read = reply.text().await.map_err(broke_off)? == "0";
            files.push(
                content
                    .ok_or(Unread::TooLarge { max_bytes })
                    .and_then(|content| is_read.then_some(content).ok_or(Unread::Unreadable)),
            );
        }
        Ok(files)
    }

    /// By each file's path, a text that changes when the file is written. There are none where the job has no `stat`.
    pub async fn stamps(&self, files: &[Match]) -> Result<HashMap<String, String>, Fault> {
        let mut stamps = HashMap::new();
        for some in files.chunks(PATHS_AT_ONCE) {
            let program = Program::new().list("paths", some.iter().map(|file| &file.source)).then(scripts::STAMP_FILES);
            for line in self.executor.ask(program).await?.text().await.map_err(broke_off)?.lines() {
                stamps.extend(line.split_once('/').map(|(stamp, path)| (format!("/{path}"), stamp.to_owned())));
            }
        }
        Ok(stamps)
    }

    /// Those of `paths` that are in the workspace.
    pub async fn existing<'p>(&self, paths: Vec<&'p String>) -> Result<HashSet<&'p str>, Outcome> {
        if paths.is_empty() {
            return Ok(HashSet::new());
        }
        let program =
            Program::new().set("directory", self.executor.workspace()).list("paths", &paths).then(scripts::WHICH_EXIST);
        let answers = self.executor.ask(program).await?.text().await.map_err(broke_off)?.into_bytes();
        let answered = paths.into_iter().zip(answers);
        Ok(answered.filter(|(_, answer)| *answer == b'y').map(|(path, _)| path.as_str()).collect())
    }

    /// Saves `files` as artifacts in a directory on this machine.
    pub async fn save(&self, files: &[Match], directory: &Path, list: Option<SavedArtifacts>) -> Result<(), Fault> {
        let program = Program::new().list("paths", files.iter().map(|file| &file.source)).then(scripts::SEND_FILES);
        let mut reply = self.executor.ask(program).await?;
        let writer =
            Worker::start(ArtifactWriter::new(files.to_vec(), directory.to_owned(), list, self.events.clone()));
        let unwritable =
            |error| FaultKind::Disk.io(format!("cannot save an artifact in {}", directory.display()), &error);
        let broke_off = |_| FaultKind::Engine.because("the transfer of artifacts broke off");
        let mut queued_bytes = 0;
        // Each file has its content, and then an exit code.
        for _ in 0..2 * files.len() {
            while let Some(bytes) = reply.bytes().await.map_err(broke_off)? {
                queued_bytes += bytes.len();
                writer.post(move |writer| writer.write(&bytes));
                if queued_bytes > MAX_QUEUED_BYTES {
                    writer.call(ArtifactWriter::check).await.map_err(unwritable)?;
                    queued_bytes = 0;
                }
            }
            writer.post(ArtifactWriter::end_field);
        }
        writer.call(ArtifactWriter::check).await.map_err(unwritable)
    }
}

fn broke_off(_: ReplyError) -> Fault {
    FaultKind::Engine.because("reading the job's files broke off")
}
