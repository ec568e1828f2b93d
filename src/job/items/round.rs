//! Runs the open items of a list on the cards of one lease. It starts what the packer says, and decides what each end means.

use std::{collections::HashMap, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::{
    failure_count::{FailureCount, Limit},
    list::ItemRunner,
    one_try::{ItemLog, ItemTry, TryEnd},
    state::{ItemState, Progress},
    stop::ListStop,
    suspects::{BadCards, Suspects},
    workspace_watch::WorkspaceWatch,
};
use crate::{
    base::text::first_names,
    cards::{Card, CardId, ids, named},
    job::phases::{ScriptEnd, ScriptRunner},
    model::{Event, Fault, Grace, Outcome},
    plan::{CardUse, ItemList, Packer, Placement, Waiting},
    spec::job::{Order, Phase},
};

/// How long cards stay idle at the end of a list before they are given back. Often the list ends first.
const IDLE_BEFORE_RETURN: Duration = Duration::from_secs(1);
/// How often failures are counted again while their cards are in doubt.
const RECOUNT: Duration = Duration::from_secs(1);

pub struct Round<'a> {
    scripts: ScriptRunner<'a>,
    phase: &'a Phase,
    grace: Grace,
    list: &'a ItemList,
    states: &'a mut [ItemState],
    /// How often a card has become unhealthy under the list.
    cards_lost: &'a mut usize,
    workspace: &'a WorkspaceWatch,
    cards: Vec<Card>,
    slots: usize,
    /// The seconds of each item of the list.
    lengths: &'a [f64],
    packer: Packer,
    suspects: Suspects,
    /// Whether the list would have been stopped, if no card were in doubt.
    is_in_doubt: bool,
    stop: ListStop,
    running: Vec<Placement>,
    /// The logs of the items that wait for a retry.
    open_logs: HashMap<usize, ItemLog>,
    /// How many of those are still in their `retry.delay`.
    delayed: usize,
    /// Set while idle cards may be given back, and that is not under way.
    may_return_cards: bool,
    /// What the round must wait for.
    work: FuturesUnordered<BoxFuture<'a, Done>>,
    /// What it drops when it ends.
    extras: FuturesUnordered<BoxFuture<'a, Done>>,
}

enum Done {
    Tried(Box<TryEnd>),
    DelayOver(Waiting),
    LogCopied(usize, Result<(), Fault>),
    IdleLongEnough,
    CardsReturned,
    StopSignalled,
}

impl<'a> Round<'a> {
    pub fn new(
        runner: &'a mut ItemRunner<'_>,
        scripts: ScriptRunner<'a>,
        lengths: &'a [f64],
        may_return_cards: bool,
    ) -> Self {
        let ItemRunner { phase, grace, list, states, cards_lost, workspace, urgent } = runner;
        let cards =
            if list.card_use == CardUse::Whole { scripts.cards.leased().to_vec() } else { scripts.cards.good() };
        let open = Vec::from_iter((0..states.len()).filter(|index| states[*index].progress == Progress::Open));
        let has_cards = !scripts.cards.leased().is_empty();
        let slots = list.slots(&Vec::from_iter(open.iter().map(|index| &list.items[*index])), cards.len());
        let items_per_card = if let CardUse::PerCard(count) = list.card_use { count } else { 1 };
        let may_reorder = slots > 1 && list.order == Order::Any;
        let mut packer = Packer::new(&scripts.cards.layout(), &ids(&cards), items_per_card, slots, may_reorder);
        let waiting = |index: usize| Waiting {
            index,
            width: if has_cards { list.items[index].width } else { 0 },
            avoid: Vec::new(),
        };
        let items = open.into_iter().map(|index| (waiting(index), lengths[index])).collect();
        let first = packer.add_list(items, &std::mem::take(urgent));
        if !first.is_empty() {
            let names = first_names(first.iter().map(|index| &list.items[*index].name), ", ");
            scripts.job.events.note(format!("starting first what failed when this pull request last ran it: {names}"));
        }
        Self {
            may_return_cards: may_return_cards && has_cards && list.card_use != CardUse::Whole,
            scripts,
            phase,
            grace: *grace,
            list,
            states,
            cards_lost,
            workspace,
            cards,
            slots,
            lengths,
            packer,
            suspects: Suspects::default(),
            is_in_doubt: false,
            stop: ListStop::default(),
            running: Vec::new(),
            open_logs: HashMap::new(),
            delayed: 0,
            work: FuturesUnordered::new(),
            extras: FuturesUnordered::new(),
        }
    }

    pub async fn run(mut self) {
        self.set_stranded_aside();
        loop {
            self.start_what_fits();
            let done = tokio::select! {
                biased;
                done = self.work.next() => done,
                Some(done) = self.extras.next() => Some(done),
                () = sleep(RECOUNT), if self.is_in_doubt => continue,
            };
            match done {
                Some(done) => self.handle(done),
                None if self.open_logs.is_empty() => break,
                // The round was stopped while these waited for a retry.
                None => {
                    Vec::from_iter(self.open_logs.keys().copied()).into_iter().for_each(|index| self.close_log(index))
                }
            }
        }
        self.stop.finish(self.scripts, self.grace, self.states).await;
    }

    fn handle(&mut self, done: Done) {
        match done {
            Done::Tried(end) => self.take_in(*end),
            Done::DelayOver(item) => {
                self.delayed -= 1;
                self.packer.add_first(item);
                self.set_stranded_aside();
            }
            Done::LogCopied(index, Err(fault)) => {
                self.states[index].end = Some(ScriptEnd::caused_elsewhere(fault.into()))
            }
            Done::LogCopied(_, Ok(())) | Done::StopSignalled => {}
            Done::IdleLongEnough => self.return_idle_cards(),
            Done::CardsReturned => self.may_return_cards = true,
        }
    }

    fn start_what_fits(&mut self) {
        let job = self.scripts.job;
        // The items may be what breaks cards, and must not go on to break the rest.
        let max_lost = if self.list.card_use == CardUse::Whole { 0 } else { 1 };
        let is_stopped = job.interrupts.now(self.grace).is_some() || !job.is_usable() || *self.cards_lost > max_lost;
        if is_stopped || self.stop.has_begun() {
            return;
        }
        self.apply_max_failures();
        // One at a time, items keep the list's order.
        if self.stop.has_begun() || self.slots == 1 && self.delayed > 0 {
            return;
        }
        // A short item settles a doubt soonest.
        while let Some(placement) =
            if self.is_in_doubt { self.packer.start_shortest(self.lengths) } else { self.packer.start_next() }
        {
            self.start(placement);
        }
        if self.may_return_cards && !self.idle_cards().is_empty() {
            self.may_return_cards = false;
            self.extras.push(sleep(IDLE_BEFORE_RETURN).map(|()| Done::IdleLongEnough).boxed());
        }
    }

    fn apply_max_failures(&mut self) {
        let Some(max_failures) = self.list.max_failures else { return };
        let job = self.scripts.job;
        let count = FailureCount {
            states: self.states,
            suspects: &self.suspects,
            running: &self.running,
            cards: self.packer.cards(),
            has_waiting_items: self.packer.waiting_count() + self.delayed > 0,
            now: job.clock.offset(Instant::now()),
        };
        let has_more_to_run = self.states.iter().any(ItemState::lacks_a_verdict);
        let was_in_doubt = std::mem::take(&mut self.is_in_doubt);
        match count.compare_with(max_failures) {
            Limit::InDoubt(cards) if has_more_to_run => {
                self.is_in_doubt = true;
                if !was_in_doubt {
                    let cards = named(&cards);
                    job.events.note(format!("`max_failures` is reached, but the list goes on until it is clear that {cards} did not cause that"));
                }
            }
            Limit::Reached if has_more_to_run => {
                job.events.note(format!("`max_failures` of {max_failures} is reached, so the list is stopped"));
                count.unsettled_items().into_iter().for_each(|index| self.states[index].progress = Progress::Open);
                self.work.push(self.stop.begin(self.scripts, self.grace).map(|()| Done::StopSignalled).boxed());
            }
            _ => {}
        }
    }

    fn start(&mut self, placement: Placement) {
        let Self { scripts, phase, grace, list, .. } = *self;
        let mut cards = self.cards.clone();
        cards.retain(|card| list.card_use == CardUse::Whole || placement.cards.contains(&card.id));
        let item = &list.items[placement.index];
        let one_try = ItemTry {
            env: self.states[placement.index].env.take().unwrap_or_else(|| scripts.env.for_item()),
            log: self.open_logs.remove(&placement.index),
            is_beside_others: self.slots > 1,
            attempts_used: self.states[placement.index].attempts_used,
            placement: placement.clone(),
            stop: self.stop.signal.clone(),
            scripts,
            phase,
            grace,
            item,
            cards,
        };
        // No item can use the files of the last one.
        let workspace = Some(self.workspace).filter(|_| placement.index + 1 < list.items.len());
        let trying = async move {
            let end = one_try.run().await;
            if let Some(workspace) = workspace {
                workspace.look(scripts.job, grace).await;
            }
            Done::Tried(end.into())
        };
        self.work.push(trying.boxed());
        self.states[placement.index].try_start = scripts.job.clock.offset(Instant::now());
        self.running.push(placement);
    }

    fn take_in(&mut self, tried: TryEnd) {
        let TryEnd { placement, mut end, env, log, attempts, delay } = tried;
        let Placement { index, cards, .. } = placement.clone();
        self.packer.finish(&placement);
        self.running.retain(|running| *running != placement);
        self.open_logs.extend(log.map(|log| (index, log)));
        if self.workspace.has_changed() {
            self.states[index].changed_files = true;
            self.run_reused_items_after(index);
        }
        let state = &mut self.states[index];
        let is_probe = state.progress == Progress::Probing;
        state.env = Some(env);
        state.tries.append(&mut end.tries);
        state.attempts_used += u32::from(!is_probe);
        state.progress = Progress::Ended;

        let is_on_bad_card = cards.iter().any(|id| self.scripts.cards.is_out_of_service(*id));
        let is_card_fault = !end.unhealthy.is_empty() || end.is_repeatable_failure() && is_on_bad_card;
        if self.stop.has_begun() {
            // Nothing runs again now, so no more can be learned about a card either.
            let wants_a_retry = end.is_repeatable_failure() && state.attempts_used < attempts;
            let outcome = end.bare_outcome.clone();
            self.scripts.cards.take_out_of_service(&end.unhealthy);
            if is_card_fault {
                state.excuse(&cards);
            }
            if !is_probe && (is_card_fault || wants_a_retry) {
                state.cut_off();
            } else if !is_probe {
                state.end = Some(end);
            }
            return self.close_log_with(index, outcome);
        }
        if is_card_fault {
            return self.move_off_bad_cards(index, &cards, end, is_probe);
        }
        if end.bare_outcome == Outcome::Passed {
            self.suspects.add_pass(index, &cards, state.tries.len() == 1);
        } else if end.is_repeatable_failure() && !end.allowed {
            self.suspects.add_failure(index, &cards);
        }
        let verdict = self.suspects.take_verdict();
        let is_excused = verdict.as_ref().is_some_and(|verdict| verdict.items.contains(&index));
        state.has_earned_a_pass |= !is_probe && end.is_success();
        if is_probe && !is_excused && !state.has_earned_a_pass {
            // The job has not asked for this try, so by itself it cannot make a failed item pass.
            self.close_log_with(index, end.bare_outcome);
        } else if !is_probe && end.is_repeatable_failure() && state.attempts_used < attempts {
            self.retry(index, cards, end, attempts, delay);
        } else {
            state.end = Some(end);
            verdict.iter().for_each(|verdict| self.states[index].excuse(&verdict.cards));
            self.close_log(index);
        }
        match verdict {
            Some(verdict) => self.set_aside(verdict),
            None => self.probe_a_suspect(),
        }
    }

    /// They passed in a workspace without this item's files.
    fn run_reused_items_after(&mut self, first: usize) {
        let has_cards = !self.scripts.cards.leased().is_empty();
        for (index, state) in self.states.iter_mut().enumerate().skip(first + 1) {
            if state.reused.take().is_some() {
                state.end = None;
                state.progress = Progress::Open;
                let width = if has_cards { self.list.items[index].width } else { 0 };
                self.packer.add_in_order(Waiting { index, width, avoid: Vec::new() });
            }
        }
        self.set_stranded_aside();
    }

    fn retry(&mut self, index: usize, cards: Vec<CardId>, end: ScriptEnd, attempts: u32, delay: Duration) {
        let state = &mut self.states[index];
        if let Some(log) = self.open_logs.get(&index) {
            log.events.send(Event::Retrying {
                outcome: end.outcome(),
                attempt: state.attempts_used + 1,
                attempts,
                delay,
            });
        }
        state.end = Some(end);
        state.progress = Progress::Open;
        let again = Waiting { index, width: cards.len(), avoid: cards };
        if delay.is_zero() {
            return self.packer.add_first(again);
        }
        self.delayed += 1;
        let interruption = self.scripts.job.interrupts.wait(self.grace);
        let waiting = self.stop.signal.clone().run_until_cancelled_owned(tokio::time::timeout(delay, interruption));
        self.work.push(waiting.map(|_| Done::DelayOver(again)).boxed());
    }

    fn move_off_bad_cards(&mut self, index: usize, cards: &[CardId], end: ScriptEnd, is_probe: bool) {
        if self.scripts.cards.take_out_of_service(&end.unhealthy) {
            *self.cards_lost += 1;
        }
        self.packer.remove_cards(&ids(&end.unhealthy));
        self.states[index].excuse(cards);
        self.close_log_with(index, end.bare_outcome.clone());
        if !is_probe || self.states[index].has_earned_a_pass || self.states[index].has_failed_only_on_bad_cards() {
            self.states[index].end = Some(end);
            if self.list.card_use != CardUse::Whole {
                self.run_again(index, cards.len());
            }
        }
        self.set_stranded_aside();
    }

    fn run_again(&mut self, index: usize, width: usize) {
        self.states[index].progress = Progress::Open;
        self.packer.add_first(Waiting { index, width, avoid: Vec::new() });
    }

    /// Tries one failure of a suspicious card again, unless one is being tried.
    fn probe_a_suspect(&mut self) {
        let failures = self.suspects.worth_a_try();
        if failures.iter().any(|failure| self.states[failure.item].progress != Progress::Ended) {
            return;
        }
        // A try on another card that fails everything would tell nothing, so that is the last choice.
        let choices =
            [true, false].into_iter().flat_map(|is_careful| failures.iter().map(move |one| (one, is_careful)));
        let mut probes = choices.filter(|(failure, _)| !failure.is_probed).map(|(failure, is_careful)| {
            let is_avoided = |id: &CardId| match failure.needs_same_cards() {
                true => !failure.cards.contains(id),
                false => failure.cards.contains(id) || is_careful && self.suspects.has_just_failed(*id),
            };
            let avoid = ids(&self.cards).into_iter().filter(is_avoided).collect();
            (failure, Waiting { index: failure.item, width: failure.cards.len(), avoid })
        });
        let Some((failure, probe)) = probes.find(|(_, probe)| self.packer.has_room(probe.width, &probe.avoid)) else {
            return;
        };
        self.scripts.job.events.send(Event::CardSuspected { cards: failure.cards.clone() });
        self.suspects.add_probe(probe.index);
        self.states[probe.index].progress = Progress::Probing;
        self.packer.add_first(probe);
    }

    fn set_aside(&mut self, BadCards { cards, items }: BadCards) {
        let why = format!(
            "{} items in a row failed on it, and one of them twice failed there and passed elsewhere",
            items.len()
        );
        let broken = self.cards.iter().filter(|card| cards.contains(&card.id));
        let broken = broken.map(|card| Card { unhealthy: Some(why.clone()), ..card.clone() });
        self.scripts.cards.take_out_of_service(&Vec::from_iter(broken));
        self.packer.remove_cards(&cards);
        for index in items {
            let state = &mut self.states[index];
            state.excuse(&cards);
            match state.progress {
                Progress::Ended if !state.has_passed() => self.run_again(index, self.list.items[index].width),
                Progress::Probing => state.progress = Progress::Open,
                _ => {}
            }
        }
        self.set_stranded_aside();
    }

    fn set_stranded_aside(&mut self) {
        for index in self.packer.take_stranded() {
            let state = &mut self.states[index];
            state.progress = if state.progress == Progress::Probing { Progress::Ended } else { Progress::Stranded };
        }
    }

    fn close_log(&mut self, index: usize) {
        if let Some(end) = &self.states[index].end {
            self.close_log_with(index, end.bare_outcome.clone());
        }
    }

    fn close_log_with(&mut self, index: usize, outcome: Outcome) {
        if let Some(log) = self.open_logs.remove(&index) {
            let attempts = self.states[index].tries.iter().filter(|one| !one.card_fault).count() as u32;
            let copying = log.close(self.scripts.job, outcome, attempts);
            self.work.push(copying.map(move |copied| Done::LogCopied(index, copied)).boxed());
        }
    }

    /// The cards that no item will need any more.
    fn idle_cards(&self) -> Vec<CardId> {
        let is_probing = self.states.iter().any(|state| state.progress == Progress::Probing);
        if self.packer.waiting_count() > 0 || self.delayed > 0 || self.running.is_empty() || is_probing {
            return Vec::new();
        }
        let may_need_other_cards = |running: &&Placement| {
            self.list.items[running.index].may_be_retried
                || running.cards.iter().any(|id| self.suspects.has_just_failed(*id))
        };
        let widest = self.running.iter().filter(may_need_other_cards).map(|running| running.cards.len()).max();
        let mut idle = self.packer.unneeded_cards(widest.unwrap_or_default());
        idle.retain(|id| !self.suspects.may_need_a_try(*id));
        idle
    }

    fn return_idle_cards(&mut self) {
        let idle = self.idle_cards();
        self.packer.remove_cards(&idle);
        let cards = self.scripts.cards;
        self.work.push(async move { cards.give_back_some(&idle).await }.map(|()| Done::CardsReturned).boxed());
    }
}

impl ItemRunner<'_> {
    /// Runs the open items on the cards that the job holds. Without `max_failures`, all run even if one fails.
    ///
    /// `known` has the seconds that items have taken before, by their masked names.
    pub async fn run_round(&mut self, scripts: ScriptRunner<'_>, known: &HashMap<String, f64>, may_return_cards: bool) {
        for state in self.states.iter_mut().filter(|state| state.progress == Progress::Stranded) {
            state.progress = Progress::Open;
        }
        let lengths = self.lengths(known, &scripts.job.events.secrets);
        Round::new(self, scripts, &lengths, may_return_cards).run().await;
    }
}
