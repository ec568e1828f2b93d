//! The seam between a run and the place where its phases execute.
//!
//! Each step gives the value that the next one needs, so they cannot come in the wrong order:
//!
//! 1. A [`Connector`] reaches a machine or a cluster, and gives a [`Runner`].
//! 2. [`Runner::start`] gives the job a place to run in, and with it an [`Executor`] and the [`JobCards`].
//! 3. [`Runner::halt`] and [`Runner::clean`] end all of that.

pub mod board;
mod cache_copies;
mod context;
mod contract;
mod covers;
pub mod docker;
#[cfg(test)]
pub mod fake;
pub mod fit;
mod group;
pub mod host;
pub mod kubernetes;
mod left_processes;
mod queue_admin;
mod queue_client;

use std::sync::Arc;

use async_trait::async_trait;
pub use context::{Context, write_marker};
pub use contract::{
    AfterRelease, Allocation, CardSupply, Connector, ExecContext, ExecUser, Executor, JobCards, Lease, Runner,
    StartedJob, deadline_line,
};
pub use group::{GroupRegistry, Member};
pub use queue_admin::QueueAdmin;

use crate::{
    model::outcome::Fault,
    run::BackendAdmin,
    spec::config::{NamedRunner, RunnerKind},
};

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
