//! A `host` run's place in the queue of the engine on the same machine.

use std::sync::Arc;

use bollard::models::ContainerCreateBody;

use crate::{
    base::environment::Environment,
    cards::{
        Kind,
        queue::{Ledger, OTHER_LEDGER_TIMEOUT, TicketInfo},
    },
    engine::{Endpoint, Engine, ResourceFactory, probe},
    machine::TicketLedger,
    model::outcome::Fault,
    run::Address,
    runner::context::Context,
    spec::config::{Config, DockerConfig},
};

impl Engine {
    /// The first engine in the config that is on this machine, or else the usual one. None if it cannot be reached.
    pub async fn on_this_machine(config: &Config, environment: &Environment) -> Option<Self> {
        let usual = DockerConfig::default();
        let endpoints = config.engines().chain([&usual]).flat_map(|docker| Endpoint::resolve(docker, environment));
        let endpoint = Vec::from_iter(endpoints).into_iter().find(Endpoint::is_loopback)?;
        let timeout = config.limits.idle.min(OTHER_LEDGER_TIMEOUT / 5);
        let mut engine =
            tokio::time::timeout(timeout, Self::connect(endpoint, timeout, environment)).await.ok()?.ok()?;
        engine.idle_timeout = config.limits.idle;
        engine.is_on_this_machine().then_some(engine)
    }
}

pub struct EngineGuest {
    factory: Arc<ResourceFactory>,
}

impl EngineGuest {
    pub fn new(engine: Engine, context: &Context) -> Self {
        let Context { plan, cancel, .. } = context;
        Self { factory: Arc::new(ResourceFactory::new(engine, plan.run_id.clone(), plan.about(), cancel.clone())) }
    }

    /// The ticket needs a shell, and the job has no image. So it runs the machine's own.
    pub async fn ledger(
        &self,
        kind: &Arc<Kind>,
        claimant: TicketInfo,
        context: &Context,
    ) -> Result<Arc<dyn Ledger>, Fault> {
        let engine = &self.factory.engine;
        Address::Engine(engine.endpoint.clone()).write_marker(&context.scratch).await?;
        let body =
            ContainerCreateBody { user: Some("65534".into()), ..probe::on_host_root(&probe::image_on(engine).await?) };
        Ok(Arc::new(TicketLedger::start(self.factory.clone(), kind.clone(), claimant, body).await?))
    }

    pub async fn leave(&self) {
        self.factory.abandon().await;
    }

    /// An engine that does not answer removes the ticket itself once it does. That is not this run's trouble.
    pub async fn clean(&self) {
        let cleaning = async {
            self.factory.making.close();
            self.factory.making.wait().await;
            self.factory.engine.remove_run(&self.factory.run_id).await
        };
        tokio::time::timeout(OTHER_LEDGER_TIMEOUT, cleaning).await.ok();
    }
}
