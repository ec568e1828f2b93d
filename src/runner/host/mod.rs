//! The runner that has no container: phases are local processes of the caller.

mod board;
mod caches;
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
use board::BoardEntry;
pub use board::{forget, tickets};
pub use caches::HostCaches;
use cards::HostCards;
use executor::HostExecutor;
use group::Membership;
use processes::Processes;

use super::{Allocation, Context, JobCaches, JobCards, PendingSources, Runner, StartedJob};
use crate::{
    devices::{Machine, Pool, ThisMachine, ids},
    model::outcome::{Fault, FaultKind, Outcome},
    plan::{HostFacts, Site},
};

/// The optional parts are there once `start` has made them, for `halt` to end.
pub struct HostRunner {
    context: Context,
    machine: Arc<dyn Machine>,
    /// Present when other runs need to know of this one.
    board_entry: OnceLock<BoardEntry>,
    membership: OnceLock<Membership>,
    processes: OnceLock<Arc<Processes>>,
    cache_locks: Mutex<Vec<File>>,
}

impl HostRunner {
    pub fn new(context: Context) -> Self {
        let machine = Arc::new(ThisMachine {
            idle_timeout: context.plan.config.limits.idle,
            helpers: Some(context.helpers),
            environment: context.plan.environment.clone(),
        });
        Self {
            context,
            machine,
            board_entry: OnceLock::new(),
            membership: OnceLock::new(),
            processes: OnceLock::new(),
            cache_locks: Mutex::default(),
        }
    }

    /// Finds the cards, and joins the concurrency group.
    async fn prepare(&self, site: &Site) -> Result<Option<Pool>, Fault> {
        let mut pool = None;
        let mut claim = self.context.claim(String::new(), Vec::new());
        if let Some(plan) = &site.devices {
            let found = Pool::find_with_retries(&plan.kind, plan.listed.as_deref(), &*self.machine).await?;
            plan.check(&found)?;
            claim = self.context.claim(plan.count.to_string(), ids(&found.cards));
            pool = Some(found);
        } else if site.group.is_none() {
            return Ok(None);
        }
        let board_entry = BoardEntry::post(&self.context.plan.run_id, claim).await?;
        let board_entry = self.board_entry.get_or_init(|| board_entry);
        if let Some(group) = &site.group {
            let membership = Membership::join(&self.context, board_entry, group).await?;
            self.membership.get_or_init(|| membership).wait_for_older_runs(&self.context.events).await?;
        }
        Ok(pool)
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

    async fn start(&self, site: Arc<Site>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome> {
        let events = &self.context.events;
        if !site.container.ignored.is_empty() {
            events.note(format!("host: there is no container, so this ignores {}", site.container.ignored.join(", ")));
        }
        let (layers, pool) = tokio::try_join!(sources, async { Ok(self.prepare(&site).await?) })?;
        let created = workspace::create(self.context.clone(), site.clone(), layers).await;
        let (exec, cache_locks) = created.map_err(|error| FaultKind::Disk.io("cannot make the workspace", &error))?;
        *self.cache_locks.lock().unwrap() = cache_locks;
        let processes = self.start_processes().await?;
        events.note(format!("workspace: a copy in {}", exec.workspace));

        let mut cards = None;
        if let (Some(plan), Some(pool), Some(board_entry)) = (&site.devices, pool, self.board_entry.get()) {
            let supply = HostCards {
                context: self.context.clone(),
                plan: plan.clone(),
                pool: pool.clone(),
                machine: self.machine.clone(),
                processes: processes.clone(),
                board_entry: board_entry.clone(),
                ticket_name: Default::default(),
            };
            let allocation = Allocation::OnRequest(Box::new(supply));
            cards = Some(JobCards { pool, machine: self.machine.clone(), allocation });
        }
        Ok(StartedJob { executor: Arc::new(HostExecutor { exec, processes }), host: self.host(), cards })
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
    }

    /// The workspace goes with the run's work folder.
    async fn clean(&self) -> Result<(), Fault> {
        let Context { plan, home, events, .. } = &self.context;
        self.cache_locks.lock().unwrap().clear();
        if !plan.job.caches.is_empty() {
            <dyn JobCaches>::evict_and_tell(&HostCaches(home.clone()), &plan.config.limits, events).await;
        }
        Ok(())
    }
}
