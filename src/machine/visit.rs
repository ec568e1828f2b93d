//! A look at a runner's machine from outside any run, as `devices` and `doctor` take it.

use std::sync::Arc;

use super::access::Machine;
use crate::{
    base::environment::Environment,
    engine::{Endpoint, Engine, ResourceFactory},
    model::outcome::Fault,
    run::Leftovers,
    spec::config::{Config, RunnerKind},
};

/// It must be closed.
pub struct Visit {
    pub machine: Machine,
    /// For the containers that it needs. Absent for the `host` runner.
    factory: Option<Arc<ResourceFactory>>,
}

impl Visit {
    /// None for a cluster, which has its own scheduler.
    pub async fn to(runner: &RunnerKind, config: &Config, environment: &Environment) -> Result<Option<Self>, Fault> {
        Ok(match runner {
            RunnerKind::Kubernetes(_) => None,
            RunnerKind::Host => Some(Self { machine: Machine::local(None, config, environment, None), factory: None }),
            RunnerKind::Docker(docker) => {
                let endpoint = Endpoint::resolve(docker, environment)?;
                let engine = Engine::connect(endpoint, config.limits.idle, environment).await?;
                Some(Self::with_factory(ResourceFactory::outside_any_run(engine).into()))
            }
        })
    }

    pub fn with_factory(factory: Arc<ResourceFactory>) -> Self {
        Self { machine: Machine::of_engine(&factory, None), factory: Some(factory) }
    }

    pub async fn close(self) -> Result<(), Fault> {
        let Some(factory) = self.factory else { return Ok(()) };
        factory.release_all().await;
        Leftovers(&factory.engine).remove(&factory.run_id, &[]).await.map(drop)
    }
}
