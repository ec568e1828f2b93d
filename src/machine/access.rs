//! A machine, as a run or a command reaches it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    announcements::backlog_on,
    board_ledger::{BoardLedger, cards_of_outer_job, tickets_among},
    drains,
    engine_ledger::{EngineLedger, tickets_on},
    engine_link::EngineLink,
    lease::Lease,
    mapped::mark_mapped,
    tenant::Tenant,
};
use crate::{
    base::Environment,
    cards::{
        Card, CardPool, Drain, Kind,
        placement::Backlog,
        queue::{LeaseTerms, Ledger, Ticket},
    },
    engine::{Endpoint, Engine, ResourceFactory, probe::shell_beside},
    model::Fault,
    run::{Leftovers, board},
    shell::{LocalShell, Shell},
    spec::config::{Config, DockerConfig, RunnerKind},
};

/// Its queue is in two ledgers: runs from other machines see only the engine, and users without it only the board.
#[derive(Clone)]
pub struct Machine {
    /// Where the vendors' tools run.
    pub shell: Arc<dyn Shell>,
    engine: Option<Arc<EngineLink>>,
    has_board: bool,
}

impl Machine {
    /// `helpers` is the run's process group for helper programs, if there is a run.
    pub fn of_engine(factory: &Arc<ResourceFactory>, helpers: Option<i32>) -> Self {
        Self {
            shell: shell_beside(factory, helpers),
            engine: Some(Arc::new(EngineLink::Own(factory.engine.clone()))),
            has_board: factory.engine.is_on_this_machine(),
        }
    }

    /// The one that jobrun runs on. Its engine is the first local one of `preferred`, the config's and the usual one.
    pub fn local(
        preferred: Option<Endpoint>,
        config: &Config,
        environment: &Environment,
        helpers: Option<i32>,
    ) -> Self {
        let usual = DockerConfig::default();
        let configured = config.engines().chain([&usual]).flat_map(|docker| Endpoint::resolve(docker, environment));
        let endpoint = preferred.into_iter().chain(configured).find(Endpoint::is_loopback);
        Self {
            shell: Arc::new(LocalShell { idle_timeout: config.limits.idle, helpers, environment: environment.clone() }),
            engine: endpoint.map(|endpoint| Arc::new(EngineLink::guest(endpoint, config, environment))),
            has_board: true,
        }
    }

    /// Waits for cards. If that fails, or the future is dropped, the run is out of the queue.
    pub async fn lease(&self, tenant: &Tenant, pool: &CardPool, terms: &LeaseTerms) -> Result<Lease, Fault> {
        let mut ledgers = Vec::<Arc<dyn Ledger>>::new();
        if let Some(link) = &self.engine {
            ledgers.push(Arc::new(EngineLedger::new(link.clone(), pool.kind.clone(), tenant.clone())));
        }
        let mut pool = pool.clone();
        if self.has_board {
            let outer = cards_of_outer_job(&pool.kind).await?;
            pool.leave_out_own_cards(&outer);
            ledgers.push(Arc::new(BoardLedger::new(pool.kind.clone(), tenant.clone())));
        }
        Lease::acquire(ledgers, &self.shell, tenant, &pool, terms).await
    }

    async fn engine(&self) -> Result<Option<Engine>, Fault> {
        let Some(link) = &self.engine else { return Ok(None) };
        link.engine().await
    }

    pub async fn tickets(&self, kind: &Kind) -> Result<Vec<Ticket>, Fault> {
        let mut tickets = Vec::new();
        if self.has_board {
            tickets = tickets_among(board::notices().await?, kind);
        }
        if let Some(engine) = self.engine().await? {
            tickets.extend(tickets_on(&engine, kind).await?);
        }
        Ok(Ticket::without_duplicates(tickets))
    }

    /// `kind` is None for a job without cards.
    pub async fn backlog(&self, kind: Option<&Kind>) -> Result<Backlog, Fault> {
        let mut backlog = Backlog { now: Timestamp::now(), ..Backlog::default() };
        if let Some(engine) = self.engine().await? {
            backlog = backlog_on(&engine, kind).await?;
        }
        // In this order, since an announcement ends only when its run has a ticket.
        if let Some(kind) = kind {
            backlog.tickets = self.tickets(kind).await?;
        }
        Ok(backlog)
    }

    /// Marks the cards that are drained, or closed by another container.
    pub async fn annotate(&self, kind: &Kind, cards: &mut [Card]) -> Result<(), Fault> {
        if let Some(engine) = self.engine().await? {
            mark_mapped(&engine, kind, cards).await?;
        }
        Drain::mark(&self.drains().await?, kind, cards);
        Ok(())
    }

    pub async fn drains(&self) -> Result<Vec<Drain>, Fault> {
        let mut drains = Vec::new();
        if let Some(engine) = self.engine().await? {
            drains = drains::on_engine(&engine).await?;
        }
        if self.has_board {
            drains.extend(drains::on_board().await);
        }
        Ok(drains)
    }

    /// It is stored in both places where it can be. Remote runs see only the engine, whose volumes may be pruned.
    pub async fn drain(&self, drain: &Drain) -> Result<(), Fault> {
        if let Some(engine) = self.engine().await? {
            // Its label cannot change, and the reason may have.
            drains::remove_from_engine(&engine, drain).await?;
            drains::add_to_engine(&engine, drain).await?;
        }
        if self.has_board {
            drains::add_to_board(drain).await?;
        }
        Ok(())
    }

    pub async fn undrain(&self, drain: &Drain) -> Result<(), Fault> {
        if let Some(engine) = self.engine().await? {
            drains::remove_from_engine(&engine, drain).await?;
        }
        if self.has_board {
            drains::remove_from_board(drain).await?;
        }
        Ok(())
    }
}

/// A look at a runner's machine from outside any run, as `devices` and `doctor` take it. It must be closed.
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

    pub fn is_behind_tunnel(&self) -> bool {
        self.factory.as_ref().is_some_and(|factory| factory.engine.is_behind_tunnel())
    }

    pub async fn close(self) -> Result<(), Fault> {
        let Some(factory) = self.factory else { return Ok(()) };
        factory.release_all().await;
        Leftovers(&factory.engine).remove(&factory.run_id, &[]).await.map(drop)
    }
}
