//! Runs a phase's script once for each item, several at a time and spread over the cards.

use std::{
    collections::HashSet,
    num::NonZeroU32,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use tokio::time::Instant;

use super::{
    job_scope::JobScope,
    phase_env::Exports,
    script::{Script, ScriptEnd, ScriptRunner, SpareShell},
};
use crate::{
    base::{blocking::blocking, invalid::Invalid, text::brief, units::seconds, worker::Worker},
    devices::{Card, CardId, id_texts, ids},
    lang::expr::{Scope, Truth, Value},
    model::{
        cancel,
        clock::Grace,
        event::Event,
        listener::Events,
        outcome::{Fault, FaultKind, Outcome},
        result::{ItemResult, PhaseResult},
    },
    plan::Step,
    report::Spool,
    spec::job::Phase,
};

const MAX_PARALLEL: usize = 256;
/// How long an item has the machine to itself before the next item's shell starts beside it.
const SPARE_SHELL_DELAY: Duration = Duration::from_millis(300);

/// An item as a script gets it.
pub fn text_of(item: &Value) -> String {
    item.as_str().map_or_else(|| serde_json::to_string(item).unwrap_or_default(), str::to_owned)
}

/// For each script that may run at once, the cards that are assigned to it. Every card has one before any has two.
fn lanes(cards: &[Card], per_device: Option<usize>, max_parallel: Option<usize>) -> Vec<Vec<Card>> {
    let limit = max_parallel.unwrap_or(usize::MAX).min(MAX_PARALLEL);
    match per_device {
        Some(per_card) if !cards.is_empty() => {
            let count = limit.min(per_card.saturating_mul(cards.len()));
            cards.iter().cycle().take(count).map(|card| vec![card.clone()]).collect()
        }
        _ => vec![cards.to_vec(); limit.min(max_parallel.or(per_device).unwrap_or(1))],
    }
}

pub struct ItemRunner<'a> {
    scripts: ScriptRunner<'a>,
    scope: &'a JobScope<'a>,
    phase: &'a Phase,
    grace: Grace,
    items: &'a [Value],
    lanes: Vec<Vec<Card>>,
    /// The index of the first item that no lane has taken.
    next: AtomicUsize,
    /// The cards of each lane that an unhealthy card has ended.
    lost: Mutex<HashSet<Vec<CardId>>>,
}

struct FinishedItem {
    index: usize,
    end: ScriptEnd,
    result: ItemResult,
    exports: Exports,
}

impl<'a> ItemRunner<'a> {
    pub fn new(
        scripts: ScriptRunner<'a>,
        scope: &'a JobScope<'a>,
        phase: &'a Phase,
        grace: Grace,
        items: &'a [Value],
    ) -> Result<Self, Invalid> {
        let names = scope.current(scripts.cards);
        let number = |count: Option<NonZeroU32>| count.map(|count| count.get() as usize);
        let per_device = number(names.get(&phase.per_device)?);
        let max_parallel = number(names.get(&phase.max_parallel)?);
        let mut lanes = lanes(scripts.cards.leased(), per_device, max_parallel);
        lanes.truncate(items.len());
        Ok(Self { scripts, scope, phase, grace, items, lanes, next: AtomicUsize::new(0), lost: Mutex::default() })
    }

    /// All items run even if one fails. It fills in the parts of `result` that come from them.
    pub async fn run_all(&self, result: &mut PhaseResult) -> Outcome {
        let job = self.scripts.job;
        if let [only] = self.items
            && only.as_str().is_some_and(|text| text.trim().contains([' ', '\n', '*']))
        {
            job.events.note(
                "each: there is one item; text is not split or matched against files, but `| split` makes a list",
            );
        }
        let by_lane = join_all(self.lanes.iter().map(|cards| self.run_lane(cards))).await;
        let mut finished: Vec<FinishedItem> = by_lane.into_iter().flatten().collect();
        finished.sort_by_key(|item| item.index);
        if self.has_lost_too_many_cards() {
            let items_left = self.items.len() - finished.len();
            job.events.send(Event::SeveralCardsLost { phase: self.phase.name.clone(), items_left });
        }

        let interruption = if finished.len() < self.items.len() { job.interrupts.now(self.grace) } else { None };
        let decisive = decisive_failure(&finished);
        result.exit_code = decisive.map_or(Some(0), |end| end.exit_code);
        result.last_lines = decisive.map(|end| end.last_lines.clone()).unwrap_or_default();
        result.allowed = interruption.is_none() && decisive.is_some_and(|end| end.allowed);
        let outcome = match (decisive, interruption) {
            (Some(end), _) if !end.allowed => end.outcome(),
            (_, Some(interruption)) => interruption,
            (Some(allowed), None) => allowed.outcome(),
            (None, None) => Outcome::Passed,
        };
        for item in finished {
            result.attempts = result.attempts.max(item.result.attempts);
            result.flaky |= item.result.flaky;
            result.outputs.extend(item.end.outputs);
            result.items.push(item.result);
            self.scripts.env.add(item.exports);
        }
        outcome
    }

    /// Takes one item after another from the list, and runs it on `cards`.
    async fn run_lane(&self, cards: &[Card]) -> Vec<FinishedItem> {
        let job = self.scripts.job;
        let mut names = self.scope.with_assigned(self.scripts.cards, cards);
        let mut finished = Vec::new();
        let mut spare = None;
        while job.interrupts.now(self.grace).is_none() && job.is_usable() && !self.has_lost_too_many_cards() {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = self.items.get(index) else { break };
            names.set("item", item.clone());
            let began = Instant::now();
            let text = text_of(item);
            let env = self.scripts.env.for_item();
            let scripts = ScriptRunner { env: &env, ..self.scripts };
            let end = self.run_item(scripts, &text, &names, cards, &mut spare).await;
            let end = end.unwrap_or_else(ScriptEnd::caused_elsewhere);
            let result = ItemResult {
                item: text,
                status: end.bare_outcome.status(),
                exit_code: end.exit_code,
                start: job.clock.offset(began),
                seconds: seconds(began.elapsed()),
                attempts: end.attempts,
                flaky: end.is_flaky(),
                devices: id_texts(cards),
            };
            let is_unhealthy = end.blames_a_card();
            finished.push(FinishedItem { index, end, result, exports: env.into_own_exports() });
            // The rest of the list is left to the other cards.
            if is_unhealthy {
                self.lost.lock().unwrap().insert(ids(cards));
                break;
            }
        }
        finished
    }

    async fn run_item(
        &self,
        scripts: ScriptRunner<'_>,
        item: &str,
        names: &Scope,
        cards: &[Card],
        spare: &mut Option<SpareShell>,
    ) -> Result<ScriptEnd, Outcome> {
        let Self { phase, grace, .. } = *self;
        let job = self.scripts.job;
        if names.holds(phase.condition.as_ref())? == Truth::False {
            return Ok(ScriptEnd::caused_elsewhere(Outcome::Skipped(String::new())));
        }
        let step = Step::new(&job.plan, phase, names)?;
        let title = format!("{} [{}]", phase.name, brief(&job.events.secrets.mask(item)));
        let spool = if self.is_parallel() { Some(self.create_spool(title.clone()).await?) } else { None };
        let began = Instant::now();
        job.events.send(Event::ItemStarted { title: title.clone(), cards: ids(cards) });
        let mut events = job.events.clone();
        if let Some(spool) = &spool {
            events = Events::new(spool.clone(), events.secrets);
            events.send(Event::ItemLogStarted { title: title.clone() });
        }
        let script = Script { phase, step: &step, grace, title: &title, item: Some(item), cards, events: &events };
        let end = self.run_and_start_spare(scripts, &script, spare).await;
        let outcome = end.bare_outcome.clone();
        events.send(Event::ItemEnded { title, outcome, attempts: end.attempts, took: began.elapsed() });
        if let Some(spool) = spool {
            let recording = spool.call(Spool::finish).await;
            let cancel = job.interrupts.cancel.clone();
            let is_late = move || cancel.is_older_than(cancel::ITEM_LOGS);
            job.events.replay(|listener| recording.play(listener, is_late)).await.map_err(cannot_keep_log)?;
        }
        Ok(end)
    }

    /// Starting a shell takes long enough to leave a card idle, so the next item's starts beside this one.
    async fn run_and_start_spare(
        &self,
        scripts: ScriptRunner<'_>,
        script: &Script<'_>,
        spare: &mut Option<SpareShell>,
    ) -> ScriptEnd {
        let mut running = std::pin::pin!(scripts.run(script, spare.take()));
        tokio::select! {
            end = &mut running => end,
            shell = self.start_spare(script.step) => {
                *spare = shell;
                running.await
            }
        }
    }

    async fn start_spare(&self, step: &Step) -> Option<SpareShell> {
        tokio::time::sleep(SPARE_SHELL_DELAY).await;
        if !self.is_parallel() || self.next.load(Ordering::Relaxed) >= self.items.len() {
            return None;
        }
        let executor = &self.scripts.job.executor;
        let who = executor.exec_context(step.user.as_deref()).await.ok()?.who;
        Some(SpareShell { process: executor.shell(&who).await.ok()?, who })
    }

    /// The items may be what breaks them, and must not go on to break the rest.
    fn has_lost_too_many_cards(&self) -> bool {
        self.lost.lock().unwrap().len() > 1
    }

    /// Whether items run side by side, so that each one's log must be kept aside.
    fn is_parallel(&self) -> bool {
        self.lanes.len() > 1
    }

    async fn create_spool(&self, title: String) -> Result<Worker<Spool>, Fault> {
        let job = self.scripts.job;
        let path = job.scratch.join(format!("log-{}", job.new_mark()));
        let limit = job.plan.config.limits.log;
        blocking(move || Spool::create(path, &title, limit)).await.map(Worker::start).map_err(cannot_keep_log)
    }
}

fn cannot_keep_log(error: std::io::Error) -> Fault {
    FaultKind::Disk.io("cannot keep an item's log", &error)
}

/// The failure that stands for the phase. An unhealthy card says more than the failures around it, and an exit
/// code more than a timeout.
fn decisive_failure(finished: &[FinishedItem]) -> Option<&ScriptEnd> {
    let failures: Vec<&ScriptEnd> = finished.iter().map(|item| &item.end).filter(|end| !end.is_success()).collect();
    let on_unhealthy_card = failures.iter().find(|end| end.blames_a_card());
    let not_allowed =
        failures.iter().filter(|end| !end.allowed).min_by_key(|end| matches!(end.bare_outcome, Outcome::TimedOut(_)));
    on_unhealthy_card.or(not_allowed).or(failures.first()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_card_gets_an_item_before_any_gets_two() {
        let cards = [4, 5].map(Card::numbered);
        let assigned = |cards: &[Card], per_device, max_parallel| {
            lanes(cards, per_device, max_parallel).iter().map(|lane| ids(lane)).collect::<Vec<_>>()
        };
        assert_eq!(assigned(&cards, Some(2), None), [[4], [5], [4], [5]]);
        assert_eq!(assigned(&cards, Some(2), Some(3)), [[4], [5], [4]]);
        assert_eq!(assigned(&cards, None, Some(2)), [[4, 5], [4, 5]]);
        assert_eq!(assigned(&cards, None, None), [[4, 5]]);
        assert_eq!(assigned(&[], Some(2), None), [[0; 0]; 2]);
    }
}
