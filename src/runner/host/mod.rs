//! The runner that has no container: phases are local processes of the caller.

mod cards;
mod executor;
mod group;
mod processes;
mod workspace;

use std::{
    fs::File,
    sync::{Arc, Mutex, OnceLock},
};

use async_trait::async_trait;
use cards::HostCards;
use executor::HostExecutor;
use group::Membership;
use processes::Processes;

use super::{
    board::{BoardEntry, BoardLedger},
    context::Context,
    contract::{Allocation, JobCards, PendingSources, Runner, StartedJob},
    docker::EngineGuest,
    queue_client::{AvailableCards, QueueClient},
};
use crate::{
    cards::{
        Pool,
        queue::{JointLedger, Ledger, OTHER_LEDGER_TIMEOUT},
    },
    engine::Engine,
    model::{
        event::Event,
        outcome::{Fault, FaultKind, Outcome},
    },
    plan::{HostFacts, RunnerPlan},
    shell::{LocalShell, Shell},
    store::{HostCaches, job_caches::JobCaches},
};

/// The optional parts are there once `start` has made them, for `halt` to end.
pub struct HostRunner {
    context: Context,
    machine: Arc<dyn Shell>,
    /// Present when other runs need to know of this one.
    board_entry: OnceLock<BoardEntry>,
    /// Present if the job wants cards, and the machine has an engine.
    guest: OnceLock<EngineGuest>,
    membership: OnceLock<Membership>,
    processes: OnceLock<Arc<Processes>>,
    cache_locks: Mutex<Vec<File>>,
}

impl HostRunner {
    pub fn new(context: Context) -> Self {
        let machine = Arc::new(LocalShell {
            idle_timeout: context.plan.config.limits.idle,
            helpers: Some(context.helpers),
            environment: context.plan.environment.clone(),
        });
        Self {
            context,
            machine,
            board_entry: OnceLock::new(),
            guest: OnceLock::new(),
            membership: OnceLock::new(),
            processes: OnceLock::new(),
            cache_locks: Mutex::default(),
        }
    }

    /// Finds the cards, and joins the concurrency group.
    async fn prepare(&self, site: &RunnerPlan) -> Result<Option<QueueClient>, Fault> {
        let mut cards = None;
        if let Some(plan) = &site.devices {
            let pool = Pool::find_with_retries(&plan.kind, plan.listed.as_deref(), &*self.machine).await?;
            plan.check(&pool)?;
            cards = Some(AvailableCards { plan: plan.clone(), pool, machine: self.machine.clone() });
        } else if site.group.is_none() {
            return Ok(None);
        }
        let claimant = self.context.claimant(cards.as_ref());
        let board_entry = BoardEntry::post(&claimant.run, claimant.to_json()).await?;
        let board_entry = self.board_entry.get_or_init(|| board_entry);
        if let Some(group) = &site.group {
            let membership = Membership::join(&self.context, board_entry, group).await?;
            self.membership.get_or_init(|| membership).wait_for_older_runs(&self.context.events).await?;
        }
        let Some(cards) = cards else { return Ok(None) };
        let events = &self.context.events;
        let on_board = Arc::new(BoardLedger::new(board_entry.clone(), &cards.pool.kind, claimant));
        let ledger = JointLedger::new(on_board, self.ledger_on_engine(&cards).await, events.clone());
        Ok(Some(QueueClient::new(cards, Arc::new(ledger), events.clone())))
    }

    async fn ledger_on_engine(&self, cards: &AvailableCards) -> Option<Arc<dyn Ledger>> {
        let context = &self.context;
        let engine = Engine::on_this_machine(&context.plan.config, &context.plan.environment).await?;
        let guest = self.guest.get_or_init(|| EngineGuest::new(engine, context));
        let joining = guest.ledger(&cards.pool.kind, context.claimant(Some(cards)), context);
        let why = match tokio::time::timeout(OTHER_LEDGER_TIMEOUT, joining).await {
            Ok(Ok(ledger)) => return Some(ledger),
            Ok(Err(fault)) => fault.reason,
            Err(_) => "it gave no answer".into(),
        };
        context.events.send(Event::OtherQueueLost { why });
        None
    }

    async fn start_processes(&self) -> Result<Arc<Processes>, Fault> {
        let lock = self.board_entry.get().map(|board_entry| &*board_entry.lock);
        let processes = Processes::start(&self.context.plan.environment, self.context.marks, lock).await;
        let processes = processes.map_err(|error| FaultKind::Engine.io("cannot start a shell", &error))?;
        Ok(self.processes.get_or_init(|| processes).clone())
    }
}

#[async_trait]
impl Runner for HostRunner {
    fn host(&self) -> HostFacts {
        HostFacts {
            container: false,
            os: std::env::consts::OS.into(),
            arch: std::env::consts::ARCH.into(),
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
        }
    }

    async fn start(&self, site: Arc<RunnerPlan>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome> {
        let events = &self.context.events;
        if !site.container.ignored.is_empty() {
            events.note(format!("host: there is no container, so this ignores {}", site.container.ignored.join(", ")));
        }
        let (layers, queue) = tokio::try_join!(sources, async { Ok(self.prepare(&site).await?) })?;
        let created = workspace::create(self.context.clone(), site.clone(), layers).await;
        let (exec, cache_locks) = created.map_err(|error| FaultKind::Disk.io("cannot make the workspace", &error))?;
        *self.cache_locks.lock().unwrap() = cache_locks;
        for cache in &site.caches {
            HostCaches(self.context.home.clone()).fill(cache, &*self.machine, &self.context).await?;
        }
        let processes = self.start_processes().await?;
        events.note(format!("workspace: a copy in {}", exec.workspace));

        let cards = queue.map(|queue| {
            let AvailableCards { pool, machine, .. } = queue.cards.clone();
            let supply = HostCards { queue, processes: processes.clone(), events: events.clone() };
            JobCards { pool, machine, allocation: Allocation::OnRequest(Box::new(supply)) }
        });
        Ok(StartedJob {
            executor: Arc::new(HostExecutor { exec, processes }),
            host: self.host(),
            image: String::new(),
            cards,
        })
    }

    async fn lost(&self) -> Outcome {
        match self.processes.get() {
            Some(processes) => processes.keeper_ended.cancelled().await,
            None => std::future::pending().await,
        }
        FaultKind::Engine.because("the shell that guards the job's processes was killed").into()
    }

    async fn halt(&self) {
        if let Some(processes) = self.processes.get() {
            processes.halt().await;
        }
        if let Some(membership) = self.membership.get() {
            membership.stop_watching();
        }
        if let Some(board_entry) = self.board_entry.get() {
            board_entry.withdraw().await;
        }
        if let Some(guest) = self.guest.get() {
            guest.leave().await;
        }
    }

    /// The workspace goes with the run's work folder.
    async fn clean(&self) -> Result<(), Fault> {
        let Context { plan, home, events, .. } = &self.context;
        if let Some(guest) = self.guest.get() {
            guest.clean().await;
        }
        self.cache_locks.lock().unwrap().clear();
        if !plan.job.caches.is_empty() {
            <dyn JobCaches>::evict_and_tell(&HostCaches(home.clone()), &plan.config.limits, events).await;
        }
        Ok(())
    }
}
