//! The list of what a run has made outside its work directory. It is written before the thing is made.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    base::{Environment, Worker, files},
    engine::Endpoint,
    model::{Fault, FaultKind},
    shell::Mark,
    spec::config::{ClusterAddress, RunnerKind},
};

/// In the run's work directory. The number is the version of its format.
const FILE: &str = "journal-1.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Made {
    /// Processes on this machine, with a mark of this series.
    Processes(Mark),
    Directory(PathBuf),
    /// Anything there that has the run's label.
    OnBackend(Address),
    /// The same, while a container is started on an engine that the job may never use. The text tells such starts apart.
    Visit(Address, String),
    /// Containers that do not end by themselves when their engine is restarted.
    LiveRestore,
    /// The containers, networks and pins of a wrapped command.
    WrappedContainers,
    /// One that such a command has only for this run, with or without a name.
    Volume(String),
    /// An image that an engine is making, and will finish whatever happens to the run.
    UnfinishedImage(String),
    /// A file on the board.
    Notice(PathBuf),
}

#[derive(Clone)]
pub struct Journal {
    file: PathBuf,
    entries: Worker<Vec<Made>>,
}

impl Journal {
    pub fn new(work: &Path) -> Self {
        Self { file: work.join(FILE), entries: Worker::start(Vec::new()) }
    }

    /// The entries of a dead run.
    pub fn read(work: &Path) -> Vec<Made> {
        serde_json::from_slice(&fs::read(work.join(FILE)).unwrap_or_default()).unwrap_or_default()
    }

    /// Only the watchdog's first pass waits for an image. Later it has been removed, or will never come.
    pub fn without_unfinished(mut entries: Vec<Made>) -> Vec<Made> {
        entries.retain(|made| !matches!(made, Made::UnfinishedImage(_)));
        entries
    }

    pub async fn entries(&self) -> Vec<Made> {
        self.entries.call(|entries| entries.clone()).await
    }

    pub async fn add(&self, made: Made) -> Result<(), Fault> {
        self.change(move |entries| entries.extend(Some(made).filter(|made| !entries.contains(made)))).await
    }

    /// For things that are gone. On a full disk the file keeps them, which does no harm.
    pub async fn remove(&self, gone: Vec<Made>) {
        self.change(move |entries| entries.retain(|made| !gone.contains(made))).await.ok();
    }

    async fn change(&self, change: impl FnOnce(&mut Vec<Made>) + Send + 'static) -> Result<(), Fault> {
        let file = self.file.clone();
        let writing = self.entries.call(move |entries| {
            change(entries);
            files::write_atomically(&file, &serde_json::to_vec(entries)?)
        });
        writing.await.map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))
    }
}

impl Made {
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::OnBackend(address) | Self::Visit(address, _) => Some(address),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Address {
    Engine(Endpoint),
    Cluster(ClusterAddress),
}

impl Address {
    /// Whether it is an engine's socket in this machine's file system.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Engine(endpoint) if endpoint.is_local())
    }

    /// Nothing for the `host` runner.
    pub fn of(kind: &RunnerKind, environment: &Environment) -> Option<Result<Self, Fault>> {
        match kind {
            RunnerKind::Docker(config) => Some(Endpoint::resolve(config, environment).map(Self::Engine)),
            RunnerKind::Kubernetes(config) => Some(Ok(Self::Cluster(config.address.clone()))),
            RunnerKind::Host => None,
        }
    }
}
