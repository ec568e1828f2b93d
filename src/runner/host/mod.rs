//! The runner that has no container: phases are local processes of the caller.

mod executor;
mod group;
mod workspace;

use std::{
    fs::File,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use executor::{HostExecutor, Processes};

use super::{
    context::Context,
    contract::{AfterRelease, AvailableCards, CardSupply, PendingSources, Runner, StartedJob},
    left_processes,
};
use crate::{
    base::blocking,
    cards::queue::LeaseTerms,
    machine::{Lease, Machine, Tenant},
    model::{CardChange, Fault, FaultKind, Outcome},
    plan::{HostFacts, ImageIdentity, RunnerPlan},
    run::{Made, board::OwnNotice},
    store::{HostCaches, home::check_programs_can_run},
};

pub struct HostRunner {
    context: Context,
    machine: Machine,
    processes: Arc<Processes>,
    /// Present while the run is in a concurrency group.
    membership: Mutex<Option<OwnNotice>>,
    cache_locks: Mutex<Vec<File>>,
}

impl HostRunner {
    pub fn new(context: Context) -> Self {
        Self {
            machine: Machine::local(None, &context.config, &context.environment, Some(context.helpers)),
            processes: Arc::new(Processes::new(context.clone())),
            membership: Mutex::default(),
            cache_locks: Mutex::default(),
            context,
        }
    }

    /// Finds the cards, and joins the concurrency group.
    async fn prepare(&self, runner_plan: &RunnerPlan) -> Result<Option<AvailableCards>, Outcome> {
        let mut cards = None;
        if let Some(plan) = &runner_plan.devices {
            cards = Some(AvailableCards::find(plan, self.machine.clone()).await?);
        }
        if let Some(group) = &runner_plan.group {
            let notice = group::join(group, &self.context).await?;
            *self.membership.lock().unwrap() = Some(notice);
        }
        Ok(cards)
    }
}

pub fn facts() -> HostFacts {
    HostFacts {
        container: false,
        os: std::env::consts::OS.into(),
        arch: std::env::consts::ARCH.into(),
        cpus: std::thread::available_parallelism().map_or(1, usize::from),
    }
}

#[async_trait]
impl Runner for HostRunner {
    fn host(&self) -> HostFacts {
        facts()
    }

    async fn start(&self, runner_plan: Arc<RunnerPlan>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome> {
        let events = &self.context.events;
        if !runner_plan.container.ignored.is_empty() {
            events.note(format!(
                "host: there is no container, so this ignores {}",
                runner_plan.container.ignored.join(", ")
            ));
        }
        let Self { context, machine, processes, .. } = self;
        let (layers, available) = tokio::try_join!(sources, self.prepare(&runner_plan))?;
        let created = workspace::create(context.clone(), runner_plan.clone(), layers).await;
        let (exec, cache_locks) = created.map_err(|error| FaultKind::Disk.io("cannot make the workspace", &error))?;
        *self.cache_locks.lock().unwrap() = cache_locks;
        for cache in &runner_plan.caches {
            HostCaches(context.home.clone()).fill(cache, &*machine.shell, context).await?;
        }
        context.journal.add(Made::Processes(context.marks)).await?;
        events.note(format!("workspace: a copy in {}", exec.workspace));
        let home = context.home.clone();
        let why_programs_cannot_run = blocking(move || check_programs_can_run(&home).err()).await;
        if let Some(why) = &why_programs_cannot_run {
            events.warn(why.clone());
        }

        let supply = |available| HostCards { available, tenant: context.tenant(None), processes: processes.clone() };
        Ok(StartedJob {
            executor: Arc::new(HostExecutor {
                exec,
                processes: processes.clone(),
                outside: machine.shell.clone(),
                why_programs_cannot_run,
            }),
            host: self.host(),
            image: ImageIdentity::default(),
            cards: available.map(|available| available.supplied_by(supply(available.clone()))),
        })
    }

    async fn halt(&self) -> bool {
        let are_gone = self.processes.end(None, Duration::ZERO).await.is_ok();
        if are_gone {
            self.context.journal.remove(vec![Made::Processes(self.context.marks)]).await;
        }
        self.membership.lock().unwrap().take();
        are_gone
    }
}

pub struct HostCards {
    pub available: AvailableCards,
    pub tenant: Tenant,
    pub processes: Arc<Processes>,
}

#[async_trait]
impl CardSupply for HostCards {
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault> {
        self.available.machine.lease(&self.tenant, &self.available.pool, terms).await
    }

    async fn release(&self, lease: &Lease, _: AfterRelease) -> Result<(), Fault> {
        left_processes::report(&self.processes.listing().await, CardChange::GiveBack, &self.tenant.run.events);
        self.processes.end(None, left_processes::GRACE).await?;
        lease.release().await;
        Ok(())
    }
}
