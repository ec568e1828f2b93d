//! A runner's cards and their queue, as seen from outside any run: by `devices`, `drain` and `undrain`.

use std::sync::Arc;

use super::{board, docker::EngineProbe};
use crate::{
    base::environment::Environment,
    cards::{
        Card, Drain, Kind,
        queue::{Ticket, merge_tickets},
    },
    engine::{Endpoint, Engine},
    model::outcome::Fault,
    shell::{LocalShell, Shell},
    spec::config::{Config, RunnerKind},
};

pub struct QueueAdmin {
    pub machine: Arc<dyn Shell>,
    /// For the `host` runner, the engine of this machine if there is one.
    engine: Option<Engine>,
    /// Present if the runner is an engine.
    probe: Option<EngineProbe>,
}

impl QueueAdmin {
    /// None for a cluster, which has its own scheduler.
    pub async fn connect(
        runner: &RunnerKind,
        config: &Config,
        environment: &Environment,
    ) -> Result<Option<Self>, Fault> {
        let idle_timeout = config.limits.idle;
        Ok(match runner {
            RunnerKind::Kubernetes(_) => None,
            RunnerKind::Host => Some(Self {
                machine: Arc::new(LocalShell { idle_timeout, helpers: None, environment: environment.clone() }),
                engine: Engine::on_this_machine(config, environment).await,
                probe: None,
            }),
            RunnerKind::Docker(docker) => {
                let engine =
                    Engine::connect(Endpoint::resolve(docker, environment)?, idle_timeout, environment).await?;
                let probe = EngineProbe::new(engine.clone());
                Some(Self { machine: probe.machine.clone(), engine: Some(engine), probe: Some(probe) })
            }
        })
    }

    fn has_board(&self) -> bool {
        self.engine.as_ref().is_none_or(Engine::is_on_this_machine)
    }

    fn engine_id(&self) -> Option<String> {
        self.probe.as_ref().and(self.engine.as_ref()).and_then(Engine::queue_id)
    }

    pub async fn tickets(&self, kind: &Kind) -> Result<Vec<Ticket>, Fault> {
        let mut tickets = Vec::new();
        if let Some(engine) = &self.engine {
            tickets = engine.tickets(kind).await?;
        }
        if self.has_board() {
            merge_tickets(&mut tickets, board::tickets(kind, self.engine_id().as_deref()).await?);
        }
        Ok(tickets)
    }

    /// Marks the cards that are drained, or closed by another container.
    pub async fn annotate(&self, kind: &Kind, cards: &mut [Card]) -> Result<(), Fault> {
        if let Some(engine) = &self.engine {
            engine.mark_mapped(kind, cards).await?;
        }
        Drain::mark(&self.drains().await?, kind, cards);
        Ok(())
    }

    pub async fn drains(&self) -> Result<Vec<Drain>, Fault> {
        let mut drains = Vec::new();
        if let Some(engine) = &self.engine {
            drains = engine.drains().await?;
        }
        if self.has_board() {
            drains.extend(board::drains::list(self.engine_id().as_deref()).await);
        }
        Ok(drains)
    }

    /// It is stored in both places where it can be. Remote runs see only the engine, whose volumes may be pruned.
    pub async fn drain(&self, drain: Drain) -> Result<(), Fault> {
        let drain = Drain { engine: self.engine_id(), ..drain };
        if let Some(engine) = &self.engine {
            // Its label cannot change, and the reason may have.
            engine.remove_drain(&drain).await?;
            engine.add_drain(&drain).await?;
        }
        if self.has_board() {
            board::drains::add(&drain).await?;
        }
        Ok(())
    }

    pub async fn undrain(&self, drain: &Drain) -> Result<(), Fault> {
        if let Some(engine) = &self.engine {
            engine.remove_drain(drain).await?;
        }
        if self.has_board() {
            board::drains::remove(drain).await?;
        }
        Ok(())
    }

    pub async fn close(self) -> Result<(), Fault> {
        match self.probe {
            Some(probe) => probe.close().await,
            None => Ok(()),
        }
    }
}
