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
use futures::StreamExt;
pub use matching::Match;
use matching::Search;
use writer::ArtifactWriter;

use super::active_job::ActiveJob;
use crate::{
    base::{
        blocking::{Worker, blocking},
        patterns::PathPattern,
        units::show_size,
    },
    model::{
        listener::Events,
        outcome::{Fault, FaultKind, Outcome},
    },
    runner::{ExecUser, Executor},
    shell::{Chunk, Delimiter, Piece, Process, Program, scripts},
    store::saved_artifacts::SavedArtifacts,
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
}

impl<'a> JobFiles<'a> {
    pub fn of(job: &'a ActiveJob) -> Self {
        Self { executor: &*job.executor, events: &job.events }
    }

    /// Its warnings go to `events`, in place of the job's.
    pub fn telling(self, events: &'a Events) -> Self {
        Self { events, ..self }
    }

    /// The files that match `patterns`, by name. `key` is the job's key that has them.
    pub async fn find(&self, key: &'static str, patterns: &[PathPattern]) -> Result<Vec<Match>, Fault> {
        let mut search = Search::new(patterns, self.executor.workspace());
        while let Some(roots) = search.next_roots() {
            let fence = Delimiter::random();
            let listing = self.list(&fence, roots).await?;
            search = blocking(move || {
                search.add_listing(&fence.fields(&listing));
                search
            })
            .await;
        }
        for pattern in search.unused_patterns() {
            self.events.warn(format!("{key}: nothing matches {pattern}"));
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
        let program = Program::new().list("paths", &paths).then(scripts::SEND_FILES);
        let mut fields = self.ask(program, 2 * paths.len(), max_bytes).await?;
        let file = |[content, exit_code]: &mut [Option<Vec<u8>>; 2]| match content.take() {
            Some(content) if exit_code.as_deref() == Some(b"0") => Ok(content),
            Some(_) => Err(Unread::Unreadable),
            None => Err(Unread::TooLarge { max_bytes }),
        };
        Ok(fields.as_chunks_mut().0.iter_mut().map(file).collect())
    }

    /// By each file's path, a text that changes when the file is written. There are none where the job has no `stat`.
    pub async fn stamps(&self, files: &[Match]) -> Result<HashMap<String, String>, Fault> {
        let mut stamps = HashMap::new();
        for some in files.chunks(PATHS_AT_ONCE) {
            let program = Program::new().list("paths", some.iter().map(|file| &file.source)).then(scripts::STAMP_FILES);
            let listing = self.ask(program, 1, MAX_LISTING_BYTES as u64).await?.swap_remove(0).unwrap_or_default();
            for line in String::from_utf8_lossy(&listing).lines() {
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
            Program::new().set("folder", self.executor.workspace()).list("paths", &paths).then(scripts::WHICH_EXIST);
        let answers = self.ask(program, 1, u64::MAX).await?.swap_remove(0).unwrap_or_default();
        let answered = paths.into_iter().zip(answers);
        Ok(answered.filter(|(_, answer)| *answer == b'y').map(|(path, _)| path.as_str()).collect())
    }

    /// Saves `files` as artifacts in a folder on this machine.
    pub async fn save(&self, files: &[Match], folder: &Path, list: Option<SavedArtifacts>) -> Result<(), Fault> {
        let mut fence = Delimiter::random();
        let program = Program::new().list("paths", files.iter().map(|file| &file.source)).then(scripts::SEND_FILES);
        let mut process = self.start(&fence, program).await?;
        let writer = Worker::start(ArtifactWriter::new(files.to_vec(), folder.to_owned(), list, self.events.clone()));
        let unwritable = |error| FaultKind::Disk.io(format!("cannot save an artifact in {}", folder.display()), &error);
        let mut markers = 0;
        let mut queued_bytes = 0;
        while markers < 2 * files.len() {
            let chunk = process.output.next().await;
            let chunk = chunk.ok_or_else(|| FaultKind::Engine.because("the transfer of artifacts broke off"))?;
            let Chunk::Stdout(chunk) = chunk else { continue };
            fence.push(&chunk, |piece| match piece {
                Piece::Bytes(bytes) => {
                    let bytes = bytes.to_vec();
                    writer.post(move |writer| writer.write(&bytes));
                }
                Piece::Marker => {
                    markers += 1;
                    writer.post(ArtifactWriter::end_field);
                }
            });
            queued_bytes += chunk.len();
            if queued_bytes > MAX_QUEUED_BYTES {
                writer.call(ArtifactWriter::check).await.map_err(unwritable)?;
                queued_bytes = 0;
            }
        }
        writer.call(ArtifactWriter::check).await.map_err(unwritable)
    }

    async fn start(&self, fence: &Delimiter, program: Program) -> Result<Process, Fault> {
        self.executor.spawn(&ExecUser::Privileged, &Program::new().set("fence", fence.word()).and(program)).await
    }

    /// Runs a program that writes `count` fields, each ended by the marker, and gives them.
    ///
    /// A field is None if it does not fit into what is left of `max_bytes`. An exit code always does.
    async fn ask(&self, program: Program, count: usize, max_bytes: u64) -> Result<Vec<Option<Vec<u8>>>, Fault> {
        let mut fence = Delimiter::random();
        let mut process = self.start(&fence, program).await?;
        let mut fields = Vec::new();
        let mut open_field = Some(Vec::new());
        let mut room = max_bytes;
        while fields.len() < count {
            let chunk =
                process.next_chunk().await.ok_or(FaultKind::Engine.because("reading the job's files broke off"))?;
            let Chunk::Stdout(chunk) = chunk else { continue };
            fence.push(&chunk, |piece| match piece {
                Piece::Bytes(part) => {
                    open_field.iter_mut().for_each(|field| field.extend_from_slice(part));
                    open_field.take_if(|field| field.len() as u64 > room.max(3));
                }
                Piece::Marker => {
                    room = room.saturating_sub(open_field.as_ref().map_or(0, Vec::len) as u64);
                    fields.push(open_field.replace(Vec::new()));
                }
            });
        }
        Ok(fields)
    }

    /// What `list_files.sh` writes.
    async fn list(&self, fence: &Delimiter, roots: Vec<String>) -> Result<Vec<u8>, Fault> {
        let mut process = self.start(fence, Program::new().list("roots", roots).then(scripts::LIST_FILES)).await?;
        let end = format!("\x02end\x01{}", fence.word());
        let mut listing = Vec::new();
        while !listing.ends_with(end.as_bytes()) {
            match process.next_chunk().await {
                Some(Chunk::Stdout(bytes)) => listing.extend(bytes),
                Some(Chunk::Stderr(_)) => {}
                None => return Err(FaultKind::Engine.because("the search for the job's files broke off")),
            }
            if listing.len() > MAX_LISTING_BYTES {
                return Err(FaultKind::Disk.because("there are too many files to look through; narrow the patterns"));
            }
        }
        Ok(listing)
    }
}
