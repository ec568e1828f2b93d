//! Runs a phase's script once for each item, several at a time and spread over the cards.

use std::sync::atomic::{AtomicUsize, Ordering};

use futures::FutureExt;
use tokio::time::Instant;

use super::{
    attempt::Attempt,
    cards::id_texts,
    step::{Ended, Task},
};
use crate::{
    base::{blocking::blocking, invalid::Invalid, text::brief, units::seconds, worker::Worker},
    devices::{Card, ids},
    lang::expr::{Scope, Truth, Value},
    model::{
        clock::Grace,
        event::Event,
        listener::Events,
        outcome::{FaultKind, Outcome},
        result::{ItemResult, PhaseResult},
    },
    plan::Step,
    report::Spool,
    runner::{ExecUser, Process},
    spec::job::Phase,
};

const MAX_PARALLEL: usize = 256;

/// The list, as all who work on it share it.
struct Work<'a> {
    phase: &'a Phase,
    grace: Grace,
    items: &'a [Value],
    next: AtomicUsize,
    /// Whether items run side by side, so that each one's log must be kept aside.
    is_parallel: bool,
}

/// An item as a script gets it.
pub fn text_of(item: &Value) -> String {
    item.as_str().map_or_else(|| serde_json::to_string(item).unwrap_or_default(), str::to_owned)
}

/// For each script that may run at once, the cards that it is told of. Every card has one before any has two.
fn lanes(cards: &[Card], per_device: Option<usize>, max_parallel: Option<usize>) -> Vec<Vec<Card>> {
    let most = max_parallel.unwrap_or(usize::MAX).min(MAX_PARALLEL);
    match per_device {
        Some(each) if !cards.is_empty() => cards
            .iter()
            .cycle()
            .take(most.min(each.saturating_mul(cards.len())))
            .map(|card| vec![card.clone()])
            .collect(),
        _ => vec![cards.to_vec(); most.min(max_parallel.or(per_device).unwrap_or(1))],
    }
}

impl Attempt<'_> {
    /// All items run even if one fails. The first in the list that failed gives the outcome.
    pub async fn run_items(
        &self,
        phase: &Phase,
        items: &[Value],
        grace: Grace,
        result: &mut PhaseResult,
    ) -> Result<Outcome, Invalid> {
        let scope = self.scope();
        let number = |count: Option<std::num::NonZeroU32>| count.map(|count| count.get() as usize);
        let mut lanes =
            lanes(&self.leased(), number(scope.get(&phase.per_device)?), number(scope.get(&phase.max_parallel)?));
        lanes.truncate(items.len());
        if let [only] = items
            && only.as_str().is_some_and(|text| text.trim().contains([' ', '\n', '*']))
        {
            self.run.events.note(
                "each: there is one item; text is not split or matched against files, but `| split` makes a list",
            );
        }
        let work = Work { phase, grace, items, next: 0.into(), is_parallel: lanes.len() > 1 };
        let mut done: Vec<_> = futures::future::join_all(lanes.iter().map(|cards| self.work_through(&work, cards)))
            .await
            .into_iter()
            .flatten()
            .collect();
        done.sort_by_key(|(index, ..)| *index);
        let interrupted =
            self.run.interruption(Some(&*self.runner), grace).now_or_never().filter(|_| done.len() < items.len());
        let wrong = || done.iter().map(|(_, ended, _)| ended).filter(|ended| !ended.outcome.is_success());
        // An unhealthy card says more than the failures around it.
        let is_unhealthy = |ended: &&Ended| ended.outcome.fault() == Some(FaultKind::Device);
        let decisive = wrong().find(is_unhealthy).or(wrong().find(|ended| !ended.allowed)).or(wrong().next());
        result.exit_code = decisive.map_or(Some(0), |ended| ended.exit_code);
        result.last_lines = decisive.map(|ended| ended.last_lines.clone()).unwrap_or_default();
        result.allowed = interrupted.is_none() && decisive.is_some_and(|ended| ended.allowed);
        let outcome =
            decisive.filter(|ended| !ended.allowed || interrupted.is_none()).map(|ended| ended.outcome.clone());
        for (_, ended, item) in done {
            (result.attempts, result.flaky) = (result.attempts.max(item.attempts), result.flaky || item.flaky);
            result.outputs.extend(ended.outputs);
            result.items.push(item);
        }
        Ok(outcome.or(interrupted).unwrap_or(Outcome::Passed))
    }

    async fn work_through(&self, work: &Work<'_>, cards: &[Card]) -> Vec<(usize, Ended, ItemResult)> {
        let (mut done, mut spare, scope) = (Vec::new(), None, self.scope_on(cards));
        while self.run.interruption(Some(&*self.runner), work.grace).now_or_never().is_none()
            && !self.state.lock().unwrap().unfit
        {
            let index = work.next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = work.items.get(index) else { break };
            let mut scope = scope.clone();
            scope.set("item", item.clone());
            let (began, text) = (Instant::now(), text_of(item));
            let ended = self.run_item(work, &text, &scope, cards, &mut spare).await.unwrap_or_else(Ended::from);
            let item = ItemResult {
                item: text,
                status: ended.outcome.status(),
                exit_code: ended.exit_code,
                start: self.run.clock.offset(began),
                seconds: seconds(began.elapsed()),
                attempts: ended.attempts,
                flaky: ended.is_flaky(),
                devices: id_texts(cards),
            };
            let is_unhealthy = ended.outcome.fault() == Some(FaultKind::Device);
            done.push((index, ended, item));
            // The rest of the list is left to the other cards.
            if is_unhealthy {
                break;
            }
        }
        done
    }

    async fn run_item(
        &self,
        work: &Work<'_>,
        item: &str,
        scope: &Scope,
        cards: &[Card],
        spare: &mut Option<(ExecUser, Process)>,
    ) -> Result<Ended, Outcome> {
        let (phase, run) = (work.phase, self.run);
        if scope.holds(phase.condition.as_ref())? == Truth::False {
            return Ok(Outcome::Skipped(String::new()).into());
        }
        let (step, title) = (
            Step::new(&run.plan, phase, scope)?,
            format!("{} [{}]", phase.name, brief(&run.events.secrets.mask(item))),
        );
        let unwritable = |error| FaultKind::Disk.io("cannot keep an item's log", &error);
        let mut events = run.events.clone();
        let mut spool = None;
        if work.is_parallel {
            let path = self.scratch.join(format!("log-{}", self.new_mark()));
            let limit = run.plan.config.limits.log;
            let created = Worker::start(blocking(move || Spool::create(path, limit)).await.map_err(unwritable)?);
            events = Events::new(created.clone(), events.secrets);
            events.send(Event::ItemLogStarted { title: title.clone() });
            spool = Some(created);
        }
        let events = &events;
        let began = Instant::now();
        run.events.send(Event::ItemStarted { title: title.clone(), cards: ids(cards) });
        let task = Task { phase, step: &step, grace: work.grace, title: &title, item: Some(item), cards, events };
        // Starting a shell takes long enough to leave a card idle, so the next item's starts beside this one.
        let next_shell = async {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            let is_wanted = work.is_parallel && work.next.load(Ordering::Relaxed) < work.items.len();
            let who = self.executor.exec_context(step.user.as_deref()).await.ok().filter(|_| is_wanted)?.who;
            Some((who.clone(), self.executor.shell(&who).await.ok()?))
        };
        let mut running = std::pin::pin!(self.run_task(&task, spare.take()));
        let ended = tokio::select! {
            ended = &mut running => ended,
            shell = next_shell => {
                *spare = shell;
                running.await
            }
        };
        let outcome = ended.outcome.clone().map_reason(|reason| reason.replace(&format!("phase {title} "), ""));
        events.send(Event::ItemEnded {
            title: title.clone(),
            outcome,
            attempts: ended.attempts,
            took: began.elapsed(),
        });
        if let Some(spool) = &spool {
            let recording = spool.call(Spool::finish).await;
            run.events.replay(|listener| recording.play(listener)).await.map_err(unwritable)?;
        }
        Ok(ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_card_gets_an_item_before_any_gets_two() {
        let cards = [4, 5].map(Card::numbered);
        let told = |cards: &[Card], per_device, most| {
            lanes(cards, per_device, most).iter().map(|lane| ids(lane)).collect::<Vec<_>>()
        };
        assert_eq!(told(&cards, Some(2), None), [[4], [5], [4], [5]]);
        assert_eq!(told(&cards, Some(2), Some(3)), [[4], [5], [4]]);
        assert_eq!(told(&cards, None, Some(2)), [[4, 5], [4, 5]]);
        assert_eq!(told(&cards, None, None), [[4, 5]]);
        assert_eq!(told(&[], Some(2), None), [[0; 0]; 2]);
    }
}
