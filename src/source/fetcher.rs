//! What all ways to fetch a source share: their settings, their errors, and their places on disk.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    base::{Environment, Repo, blocking, files},
    model::{Events, Fault, FaultKind, Limits, Outcome},
    plan::{GitCommits, SourcePlan, Version},
    spec::config::Rewrite,
    store::{CacheEntry, Content, EntryMetadata, home::Home, s3},
};

/// What fetching needs from the run.
pub struct Fetcher {
    /// A directory that is the run's own.
    pub scratch: PathBuf,
    pub home: Home,
    pub environment: Environment,
    pub rewrite: Rewrite,
    pub limits: Limits,
    pub s3: s3::Settings,
    pub events: Events,
    /// The process group for helper programs, which ends with the run.
    pub helpers: i32,
    /// What was fetched after this is as good as new, even from a server that cannot confirm it.
    pub since: jiff::Timestamp,
    /// Only the run of a pull request reads what such a run has exported.
    pub pull_request: Option<u64>,
    /// The commit that the run reports on, and its repository.
    pub commit: Option<String>,
    pub repo: Option<Repo>,
    /// The job file and the run's results. They may lie in a checkout, but are no change to its code.
    pub own_files: Vec<PathBuf>,
}

impl Fetcher {
    pub(super) fn s3_access(&self) -> s3::Access<'_> {
        s3::Access { environment: &self.environment, settings: self.s3, idle: self.limits.idle }
    }
}

/// Why one location did not give the source.
pub enum FetchError {
    NotFound(String),
    /// The store does not say whether it is there. It may be waited for, but it never counts as absent.
    Hidden(String),
    /// Another try or another mirror may do better.
    Broken(String),
    /// Only another mirror may do better.
    Refused(String),
    /// It cannot give what the run that is repeated had. Another mirror may.
    NotAsRecorded(String),
    Final(Outcome),
}

impl From<Fault> for FetchError {
    fn from(fault: Fault) -> Self {
        if fault.kind == FaultKind::Source { Self::Broken(fault.reason) } else { Self::Final(fault.into()) }
    }
}

/// A tree with the source at its `into`.
pub struct Fetched {
    pub tree: PathBuf,
    pub entry: Option<CacheEntry>,
    pub content: Content,
    pub version: Version,
    pub links_out: bool,
    pub git: Option<GitState>,
}

/// What is known of a `git` source, beside its files.
#[derive(Debug, Clone)]
pub struct GitState {
    pub commits: GitCommits,
    /// Whether this is a rerun, and the source's refs have other commits by now.
    pub is_outdated: bool,
}

impl Fetched {
    pub fn on(entry: CacheEntry, content: Content) -> Self {
        Self {
            tree: entry.tree(),
            entry: Some(entry),
            content,
            version: Version::Unrelated,
            links_out: false,
            git: None,
        }
    }

    pub fn cached(entry: CacheEntry, metadata: EntryMetadata) -> Self {
        let Content { what, digest } = metadata.content;
        // 0.1.0 stored no digest. Its entries are each equal only to themselves.
        let digest = if digest.is_empty() { metadata.stored.to_string() } else { digest };
        Self::on(entry, Content { what: format!("from the cache ({what})"), digest })
    }
}

pub fn local_path(location: &str, environment: &Environment) -> PathBuf {
    environment.absolute(location.strip_prefix("file://").unwrap_or(location))
}

pub fn unwritable(error: std::io::Error) -> FetchError {
    FaultKind::Disk.io("cannot write in the source cache", &error).into()
}

/// Gives the source's place below `tree`, with nothing there and the directories above it made.
pub async fn make_room(tree: &Path, plan: &SourcePlan) -> Result<PathBuf, FetchError> {
    let target: PathBuf = tree.join(plan.into.as_path()).components().collect();
    clear(&target).await.map(|()| target)
}

pub fn unreadable(error: std::io::Error) -> FetchError {
    match error.kind() {
        std::io::ErrorKind::NotFound => FetchError::NotFound(error.to_string()),
        _ => FetchError::Broken(error.to_string()),
    }
}

/// Removes what a failed try left at `target`, and makes the directories above it.
pub async fn clear(target: &Path) -> Result<(), FetchError> {
    let target = target.to_owned();
    let cleared =
        blocking(move || files::remove(&target).and_then(|()| fs::create_dir_all(target.parent().unwrap_or(&target))));
    cleared.await.map_err(|error| FaultKind::Disk.io("cannot make a directory for a source", &error).into())
}
