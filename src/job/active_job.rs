//! A job that has been started on a runner, as all parts of an attempt share it.

use std::{
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::sync::watch;

use super::{passed_items::PassedItems, phases::Ports};
use crate::{
    model::{Clock, Events, Grace, Interrupts},
    plan::{Digester, Plan, RunnerPlan},
    run::RunHistory,
    runner::{CardNeed, Context, Executor},
    shell::Mark,
};

/// The container outlasts jobrun's own deadline by this much, so that jobrun can act first.
const DEADLINE_MARGIN: Duration = Duration::from_secs(6);

pub struct ActiveJob {
    pub plan: Arc<Plan>,
    pub runner_plan: Arc<RunnerPlan>,
    pub executor: Arc<dyn Executor>,
    pub interrupts: Interrupts,
    pub clock: Clock,
    pub events: Events,
    pub history: RunHistory,
    pub reuse: Reuse,
    pub ports: Ports,
    /// A directory on this machine that is the attempt's own.
    pub scratch: PathBuf,
    /// The first phase under which a card became unhealthy.
    pub lost_card_in: OnceLock<String>,
    pub card_need: watch::Sender<CardNeed>,
    first_mark: Mark,
    marks_used: AtomicU64,
    is_usable: AtomicBool,
}

/// What it takes to know an item's inputs, and whether it has passed with them.
pub struct Reuse {
    /// The digest of the attempt's own inputs.
    pub inputs: String,
    pub digester: Digester,
    pub passed_items: PassedItems,
}

impl ActiveJob {
    pub fn new(context: Context, runner_plan: Arc<RunnerPlan>, executor: Arc<dyn Executor>, reuse: Reuse) -> Self {
        let Context { run, plan, scratch, marks: first_mark, loss, card_need } = context;
        Self {
            plan,
            runner_plan,
            executor,
            interrupts: run.interrupts(loss),
            clock: run.clock.clone(),
            events: run.events.clone(),
            history: run.history.clone(),
            reuse,
            ports: Ports::default(),
            scratch,
            lost_card_in: OnceLock::new(),
            card_need,
            first_mark,
            marks_used: AtomicU64::new(0),
            is_usable: true.into(),
        }
    }

    /// Tells the runner how long work with this much grace may go on.
    pub async fn renew_deadline(&self, grace: Grace) {
        self.renew_deadline_for(grace, Duration::ZERO).await;
    }

    /// The same, for work that must have this long even if the job's time is up.
    pub async fn renew_deadline_for(&self, grace: Grace, at_least: Duration) {
        // After a suspension, the job's cards may be another run's by now.
        if self.clock.is_past_kill_time() {
            return;
        }
        let from_now = self.clock.left(grace.deadline).max(at_least) + DEADLINE_MARGIN;
        self.clock.set_kill_time(from_now);
        self.executor.set_deadline(from_now).await;
    }

    pub fn new_mark(&self) -> Mark {
        self.first_mark.nth(self.marks_used.fetch_add(1, Ordering::Relaxed))
    }

    /// False once some of its processes could not be ended, or it has outlasted its lease. No script may start then.
    pub fn is_usable(&self) -> bool {
        self.is_usable.load(Ordering::Relaxed) && !self.clock.is_past_kill_time()
    }

    pub fn mark_unusable(&self) {
        self.is_usable.store(false, Ordering::Relaxed);
    }
}
