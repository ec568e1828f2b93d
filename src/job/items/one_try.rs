//! Runs an item's script once, on the cards that the packer has given it.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    base::{Worker, blocking},
    cards::{Card, ids},
    job::{
        active_job::ActiveJob,
        phases::{PhaseEnv, Script, ScriptEnd, ScriptItem, ScriptRunner},
    },
    lang::expr::Truth,
    model::{Event, Events, Fault, FaultKind, Grace, Outcome, cancel},
    plan::{Item, Placement, Step},
    report::Spool,
    spec::job::Phase,
};

pub struct ItemTry<'a> {
    pub scripts: ScriptRunner<'a>,
    pub phase: &'a Phase,
    pub grace: Grace,
    pub item: &'a Item,
    pub placement: Placement,
    pub cards: Vec<Card>,
    pub is_beside_others: bool,
    /// Before this one.
    pub attempts_used: u32,
    /// The item's own, which its siblings do not see.
    pub env: PhaseEnv,
    /// Present if an earlier try has left it open.
    pub log: Option<ItemLog>,
    /// Ends it when its list is stopped.
    pub stop: CancellationToken,
}

pub struct TryEnd {
    pub placement: Placement,
    pub end: ScriptEnd,
    pub env: PhaseEnv,
    pub log: Option<ItemLog>,
    /// From the item's `retry`.
    pub attempts: u32,
    pub delay: Duration,
}

impl ItemTry<'_> {
    pub async fn run(mut self) -> TryEnd {
        let (end, attempts, delay) = match self.run_script().await {
            Ok((end, step)) => (end, step.attempts, step.delay),
            Err(outcome) => (ScriptEnd::caused_elsewhere(outcome), 0, Duration::ZERO),
        };
        TryEnd { placement: self.placement, end, env: self.env, log: self.log, attempts, delay }
    }

    async fn run_script(&mut self) -> Result<(ScriptEnd, Step), Outcome> {
        let Self { scripts, phase, grace, item, .. } = *self;
        let job = scripts.job;
        let mut names = scripts.scope.with_assigned(scripts.cards, &self.cards);
        names.set("item", item.value.clone());
        if names.holds(phase.condition.as_ref())? == Truth::False {
            return Err(Outcome::Skipped(String::new()));
        }
        let mut step = Step::new(&job.plan, phase, &names)?;
        step.allow_failure |= item.is_quarantined;
        let title = format!("{} [{}]", phase.name, job.events.secrets.brief(&item.name));
        // A retry is announced in the item's own log, unless it has moved to other cards.
        if self.log.is_none() || !self.placement.cards.is_empty() {
            job.events.send(Event::ItemStarted { title: title.clone(), cards: ids(&self.cards) });
        }
        let log = match self.log.take() {
            Some(log) => log,
            None => ItemLog::open(job, title, &item.name, self.is_beside_others).await?,
        };
        let log = self.log.insert(log);
        let script = Script {
            phase,
            step: &step,
            grace,
            title: &log.title,
            item: Some(ScriptItem { text: &item.text, slot: self.placement.slot, stop: Some(&self.stop) }),
            cards: &self.cards,
            events: &log.events,
        };
        let end = ScriptRunner { env: &self.env, ..scripts }.try_once(&script).await;
        if end.is_repeatable_failure() && self.attempts_used + 1 < step.attempts {
            scripts.keep_reports(&script).await;
        }
        Ok((end, step))
    }
}

pub struct ItemLog {
    pub title: String,
    /// Masked.
    name: String,
    /// Where the item's events go.
    pub events: Events,
    spool: Option<Worker<Spool>>,
    began: Instant,
}

impl ItemLog {
    pub async fn open(job: &ActiveJob, title: String, name: &str, is_beside_others: bool) -> Result<Self, Fault> {
        let name = job.events.secrets.mask(name);
        let mut spool_path = None;
        let mut log =
            Self { title, name: name.clone(), events: job.events.clone(), spool: None, began: Instant::now() };
        if is_beside_others {
            let path = job.scratch.join(format!("log-{}", job.new_mark()));
            spool_path = Some(path.clone());
            let title = log.title.clone();
            let limit = job.plan.config.limits.log;
            let spool = Worker::start(blocking(move || Spool::create(path, &title, limit)).await.map_err(cannot_keep)?);
            log.events = Events::new(spool.clone(), job.events.secrets.clone());
            log.events.send(Event::ItemLogStarted { title: log.title.clone() });
            log.spool = Some(spool);
        }
        job.events.send(Event::ItemLogOpened { name, spool: spool_path });
        Ok(log)
    }

    /// Ends it at once. The future copies what was kept aside to the run's log.
    pub fn close(self, job: &ActiveJob, outcome: Outcome, attempts: u32) -> impl Future<Output = Result<(), Fault>> {
        let took: Duration = self.began.elapsed();
        self.events.send(Event::ItemEnded { name: self.name, title: self.title, outcome, attempts, took });
        async move {
            let Some(spool) = self.spool else { return Ok(()) };
            let recording = spool.call(Spool::finish).await;
            let cancel = job.interrupts.cancel.clone();
            let is_late = move || cancel.is_older_than(cancel::ITEM_LOGS);
            job.events.replay(|listener| recording.play(listener, is_late)).await.map_err(cannot_keep)
        }
    }
}

fn cannot_keep(error: std::io::Error) -> Fault {
    FaultKind::Disk.io("cannot keep an item's log", &error)
}
