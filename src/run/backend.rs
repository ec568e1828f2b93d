//! Engines and clusters as seen from outside any run: by `ps`, `cancel`, `gc` and the watchdog.

use std::{
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    base::environment::Environment,
    cluster::Cluster,
    engine::{Endpoint, Engine},
    model::{
        limits::Limits,
        outcome::{Fault, FaultKind},
    },
    runner::{
        docker::{COMMIT_FILE, LIVE_RESTORE_FILE, NamelessVolumes},
        write_marker,
    },
    spec::config::{ClusterAddress, RunnerKind},
    store::{
        home::{self, Home},
        job_caches::JobCaches,
    },
};

/// In an attempt's scratch folder: where to look if the run is killed.
const ADDRESS_FILE: &str = "venue.json";

const MAX_ENGINE_RESTART: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Address {
    Engine(Endpoint),
    Cluster(ClusterAddress),
}

/// A run that is going on there, whoever started it.
#[derive(Debug)]
pub struct RunListing {
    pub run: String,
    pub about: String,
    pub since: Timestamp,
    /// The cards that it waits for, in words.
    pub waiting_for: Option<String>,
}

#[async_trait]
pub trait BackendAdmin: Send + Sync {
    fn name(&self) -> String;

    async fn runs(&self) -> Result<Vec<RunListing>, Fault>;

    /// Asks a run to end, whoever started it. Returns whether it is here.
    async fn cancel(&self, run: &str) -> Result<bool, Fault>;

    /// The dead runs that have left something, and how many things.
    async fn dead_runs(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault>;

    /// Removes what dead runs left, and says how many things that was for each.
    async fn collect_garbage(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault>;

    /// None on a cluster, where they have no limit.
    fn job_caches(&self) -> Option<&dyn JobCaches>;

    /// Removes all that a run made which has just died, and all that was still being made for it.
    async fn reap(&self, run: &str, marker: &AttemptMarker) -> Result<(), Fault>;
}

/// Where an attempt went.
pub struct AttemptMarker {
    pub address: Address,
    pub unfinished_image: Option<String>,
    /// Whether containers there go on running while the engine is down.
    pub live_restore: bool,
    /// Present if the run wraps a command: the nameless volumes of that command's containers.
    pub wrapped_volumes: Option<Vec<String>>,
}

impl AttemptMarker {
    /// Removes what a dead run made there, and the caches that are over their limit.
    ///
    /// With live-restore, a container does not notice that its owner's connection went with the engine,
    /// and keeps its cards. A wrapped command's containers never end by themselves. So for those this waits
    /// for the engine to come back.
    pub async fn remove_run(&self, run: &str, limits: &Limits, environment: &Environment) -> Result<(), Fault> {
        let began = Instant::now();
        loop {
            let removed = self.try_to_remove_run(run, limits, environment).await;
            let must_wait = self.live_restore || self.wrapped_volumes.is_some();
            if removed.is_ok() || !must_wait || began.elapsed() > MAX_ENGINE_RESTART {
                return removed;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn try_to_remove_run(&self, run: &str, limits: &Limits, environment: &Environment) -> Result<(), Fault> {
        let admin = self.address.clone().connect(limits.idle, environment).await?;
        admin.reap(run, self).await?;
        if let Some(caches) = admin.job_caches() {
            // The next run, or `jobrun gc`, tries again and tells of any trouble.
            caches.evict(limits).await.ok();
        }
        Ok(())
    }
}

impl Address {
    /// Nothing for the `host` runner.
    pub fn of(kind: &RunnerKind, environment: &Environment) -> Option<Result<Self, Fault>> {
        match kind {
            RunnerKind::Docker(config) => Some(Endpoint::resolve(config, environment).map(Self::Engine)),
            RunnerKind::Kubernetes(config) => Some(Ok(Self::Cluster(config.address.clone()))),
            RunnerKind::Host => None,
        }
    }

    pub async fn connect(
        self,
        idle_timeout: Duration,
        environment: &Environment,
    ) -> Result<Box<dyn BackendAdmin>, Fault> {
        match self {
            Self::Engine(endpoint) => Ok(Box::new(Engine::connect(endpoint, idle_timeout, environment).await?)),
            Self::Cluster(address) => Ok(Box::new(Cluster::connect(&address, idle_timeout).await?)),
        }
    }

    pub async fn write_marker(&self, scratch: &Path) -> Result<(), Fault> {
        let json = serde_json::to_vec(self)
            .map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error.into()))?;
        write_marker(scratch, ADDRESS_FILE, json).await
    }
}

pub fn markers_in(work: &Path) -> Vec<AttemptMarker> {
    let read = |attempt: PathBuf| {
        let address = serde_json::from_slice(&fs::read(attempt.join(ADDRESS_FILE)).ok()?).ok()?;
        let unfinished_image = fs::read_to_string(attempt.join(COMMIT_FILE)).ok();
        Some(AttemptMarker {
            address,
            unfinished_image,
            live_restore: attempt.join(LIVE_RESTORE_FILE).exists(),
            wrapped_volumes: NamelessVolumes::read(&attempt),
        })
    };
    let attempts = (1..).map(|number| home::attempt_folder(work, number));
    attempts.take_while(|folder| folder.exists()).filter_map(read).collect()
}
