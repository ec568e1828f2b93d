//! The seam between a run and the place where its phases execute.
//!
//! Each step gives the value that the next one needs, so they cannot come in the wrong order:
//!
//! 1. A [`Connector`] reaches a machine or a cluster, and gives a [`Runner`].
//! 2. [`Runner::start`] gives the job a place to run in, and with it an [`Executor`] and the [`JobCards`].
//! 3. [`Runner::halt`] ends the job's processes. The run's journal takes back all else.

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
mod machine_queue;

use std::sync::Arc;

use async_trait::async_trait;
pub use context::{CardNeed, Context};
pub use contract::{
    AfterRelease, Allocation, CardSupply, Connector, ExecContext, Executor, JobCards, OwnAnnouncement, QueueAccess,
    Runner, StartedJob,
};
use machine_queue::MachineQueue;

use crate::{
    base::blocking,
    engine::{Endpoint, Engine},
    model::Fault,
    run::Run,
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

    async fn reach_queue(&self, runner: &NamedRunner, run: &Arc<Run>) -> Result<Option<Arc<dyn QueueAccess>>, Fault> {
        let (engine, host) = match runner.config.kind.clone() {
            RunnerKind::Kubernetes(_) => return Ok(None),
            RunnerKind::Host => (None, host::facts()),
            RunnerKind::Docker(config) => {
                let environment = run.environment.clone();
                let endpoint = blocking(move || Endpoint::resolve(&config, &environment)).await?;
                let engine = Engine::connect(endpoint, run.config.limits.idle, &run.environment).await?;
                let host = docker::facts(&engine);
                (Some(engine), host)
            }
        };
        Ok(Some(Arc::new(MachineQueue { run: run.clone(), engine, host })))
    }
}
