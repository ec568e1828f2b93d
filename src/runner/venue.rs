//! Engines and clusters as seen from outside any run: by `ps`, `cancel`, `gc` and the watchdog.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::docker::{Endpoint, Engine};
use crate::{
    config::{ClusterAddress, RunnerKind},
    files,
    home::{self, Home},
    outcome::{Fault, FaultKind},
};

/// In an attempt's scratch folder: where to look if the run is killed.
const ADDRESS_FILE: &str = "venue.json";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Address {
    Engine(Endpoint),
    Cluster(ClusterAddress),
}

/// A run that is going on there, whoever started it.
#[derive(Debug)]
pub struct Sighting {
    pub run: String,
    pub about: String,
    pub since: Timestamp,
}

#[async_trait]
pub trait Venue: Send + Sync {
    fn name(&self) -> String;

    async fn runs(&self) -> Result<Vec<Sighting>, Fault>;

    /// Asks a run to end, whoever started it. Returns whether it is here.
    async fn cancel(&self, run: &str) -> Result<bool, Fault>;

    /// Removes what dead runs left, and says how many things that was for each.
    async fn collect_garbage(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault>;

    /// Removes all that a run made which has just died, and all that was still being made for it.
    async fn reap(&self, run: &str, trace: &Trace) -> Result<(), Fault>;
}

/// Where an attempt went.
pub struct Trace {
    pub address: Address,
    pub unfinished_image: Option<String>,
}

impl Address {
    /// Nothing for the `host` runner.
    pub fn of(kind: &RunnerKind) -> Option<Result<Self, Fault>> {
        match kind {
            RunnerKind::Docker(config) => Some(Endpoint::resolve(config).map(Self::Engine)),
            RunnerKind::Kubernetes(config) => Some(Ok(Self::Cluster(config.address.clone()))),
            RunnerKind::Host => None,
        }
    }

    pub async fn visit(self, patience: Duration) -> Result<Box<dyn Venue>, Fault> {
        match self {
            Self::Engine(endpoint) => Ok(Box::new(Engine::connect(endpoint, patience).await?)),
            #[cfg(feature = "kubernetes")]
            Self::Cluster(address) => Ok(Box::new(super::kubernetes::Cluster::connect(&address, patience).await?)),
            #[cfg(not(feature = "kubernetes"))]
            Self::Cluster(_) => Err(super::without_kubernetes()),
        }
    }

    pub(super) fn leave_trace(&self, scratch: &Path) -> Result<(), Fault> {
        let noted = serde_json::to_vec(self).map_err(Into::into);
        let noted = noted.and_then(|note| files::write_atomically(&scratch.join(ADDRESS_FILE), &note));
        noted.map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))
    }
}

pub fn traces_in(work: &Path) -> Vec<Trace> {
    let read = |attempt: PathBuf| {
        let address = serde_json::from_slice(&fs::read(attempt.join(ADDRESS_FILE)).ok()?).ok()?;
        Some(Trace { address, unfinished_image: fs::read_to_string(attempt.join(super::docker::COMMIT_FILE)).ok() })
    };
    let attempts = (1..).map(|number| home::attempt_folder(work, number));
    attempts.take_while(|folder| folder.exists()).filter_map(read).collect()
}
