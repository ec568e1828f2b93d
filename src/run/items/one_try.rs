//! Runs an item's script once, on the cards that the packer has given it.

use std::time::Duration;

use super::log::ItemLog;
use crate::{
    devices::{Card, ids},
    lang::expr::Truth,
    model::{clock::Grace, event::Event, outcome::Outcome},
    plan::{Item, Placement, Step},
    run::{
        phase_env::PhaseEnv,
        script::{Script, ScriptEnd, ScriptItem, ScriptRunner},
    },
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
            item: Some(ScriptItem { text: &item.text, slot: self.placement.slot }),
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
