//! The seam between a run and the place where its phases execute.
//!
//! Each step gives the value that the next one needs, so they cannot come in the wrong order:
//!
//! 1. A [`Connector`] reaches a machine or a cluster, and gives a [`Runner`].
//! 2. [`Runner::start`] gives the job a place to run in, and with it an [`Executor`] and the [`JobCards`].
//! 3. [`Runner::halt`] and [`Runner::clean`] end all of that.

mod admin;
pub mod board;
mod cache_copies;
mod cards;
mod context;
mod covers;
pub mod docker;
mod executor;
#[cfg(test)]
pub mod fake;
pub mod fit;
mod group;
pub mod host;
mod job_caches;
pub mod kubernetes;
mod left_processes;
mod loss;
pub mod manifest;
mod process;
mod pull;
mod queue_admin;
mod queue_client;
pub mod wrap;

use std::sync::Arc;

pub use admin::{Address, BackendAdmin, RunListing, markers_in};
use async_trait::async_trait;
pub use cards::{AfterRelease, Allocation, CardSupply, JobCards, Lease};
pub use context::Context;
pub use executor::{ExecContext, ExecUser, Executor};
use futures::future::BoxFuture;
pub use job_caches::JobCaches;
pub use process::{Chunk, Process, Terminal, WindowSize};
pub use queue_admin::QueueAdmin;

use crate::{
    model::outcome::{Fault, Outcome},
    plan::{HostFacts, Site},
    source::Layer,
    spec::config::{NamedRunner, RunnerKind},
};

#[async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self, runner: &NamedRunner, context: Context) -> Result<Arc<dyn Runner>, Fault>;
}

/// The job's sources, which may still be on their way.
pub type PendingSources<'a> = BoxFuture<'a, Result<Vec<Layer>, Outcome>>;

/// One attempt's use of a machine or a cluster.
///
/// If jobrun dies, all the job's processes must end without its help.
#[async_trait]
pub trait Runner: Send + Sync {
    /// What is known of the machine before the job has started.
    fn host(&self) -> HostFacts;

    /// Makes a place to run in, with a new workspace from `sources`, which it must not change.
    ///
    /// It should do what it can while the sources are fetched. When it returns, older runs in the
    /// site's concurrency group have ended.
    async fn start(&self, site: Arc<Site>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome>;

    /// Resolves, with the cause, if the machine or the place to run in goes away.
    async fn lost(&self) -> Outcome;

    /// Ends all the job's processes, and then gives back its cards.
    ///
    /// It is always called, even if `start` failed or was dropped, and must deal with whatever exists by then.
    async fn halt(&self);

    /// Removes all that the attempt made. It follows `halt`. It may be slow, so the verdict does not wait for it.
    async fn clean(&self) -> Result<(), Fault>;
}

pub struct StartedJob {
    pub executor: Arc<dyn Executor>,
    /// The machine that the job is on.
    pub host: HostFacts,
    /// The id of the image that it runs in. It is empty where there is none.
    pub image: String,
    /// Present if the job wants cards.
    pub cards: Option<JobCards>,
}

/// Connects to the runner that the config describes.
pub struct ConfigConnector;

#[async_trait]
impl Connector for ConfigConnector {
    async fn connect(&self, runner: &NamedRunner, context: Context) -> Result<Arc<dyn Runner>, Fault> {
        Ok(match &runner.config.kind {
            RunnerKind::Docker(config) => Arc::new(docker::DockerRunner::connect(config, context).await?),
            RunnerKind::Kubernetes(config) => Arc::new(kubernetes::KubernetesRunner::connect(config, context).await?),
            RunnerKind::Host => Arc::new(host::HostRunner::new(context)),
        })
    }
}
