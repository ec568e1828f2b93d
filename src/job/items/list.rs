//! A list from its start to its outcome.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    state::{ItemState, Progress},
    workspace_watch::WorkspaceWatch,
};
use crate::{
    base::Secrets,
    job::{
        active_job::ActiveJob,
        phases::{ScriptEnd, ScriptRunner},
    },
    model::{Event, FaultKind, Grace, Outcome, PhaseResult, Subject},
    plan::{CardUse, InputDigests, Item, ItemList},
    spec::job::{Order, Phase},
};

pub struct ItemRunner<'a> {
    pub phase: &'a Phase,
    pub grace: Grace,
    pub list: ItemList,
    /// One for each item.
    pub states: Vec<ItemState>,
    /// How often a card has become unhealthy under the list.
    pub cards_lost: usize,
    pub workspace: WorkspaceWatch,
    /// The places of the items that should start first, since they failed when the pull request last ran them.
    pub urgent: BTreeSet<usize>,
}

impl<'a> ItemRunner<'a> {
    /// `inputs` has those of each item.
    pub async fn new(
        job: &ActiveJob,
        phase: &'a Phase,
        grace: Grace,
        list: ItemList,
        inputs: Vec<Option<InputDigests>>,
    ) -> Self {
        let may_leave_out = job.plan.why_all_items_run(phase).is_none();
        let state = |(item, inputs): (&Item, Option<InputDigests>)| {
            let subject = Subject::item(&phase.name, &job.events.secrets.mask(&item.name));
            let reusable = inputs.as_ref().filter(|_| may_leave_out);
            let passed_in = reusable.and_then(|inputs| job.reuse.passed_items.run_of(&subject, inputs));
            ItemState::new(item, inputs, passed_in)
        };
        let states = Vec::from_iter(list.items.iter().zip(inputs).map(state));
        if may_leave_out {
            explain_unused_passes(job, phase, &list, &states);
        }
        let urgent = failed_before(job, phase, &list).await;
        Self { phase, grace, states, list, cards_lost: 0, workspace: WorkspaceWatch::default(), urgent }
    }

    /// Says which items are left out, and notes the workspace's state if items may depend on each other's files.
    pub async fn begin(&mut self, scripts: ScriptRunner<'_>) {
        let job = scripts.job;
        if let Some((shard, whole)) = job.plan.request.shard.zip(self.list.whole.clone()) {
            job.events.send(Event::ListDivided { shard, own: self.list.items.len(), whole });
        }
        if self.list.order == Order::Listed || self.is_in_order(scripts) {
            self.urgent.clear();
        }
        if let Some(why) = job.plan.why_all_items_run(self.phase) {
            if job.reuse.passed_items.is_wanted && self.phase.may_run_in_part() {
                job.events.note(format!("all items of {} run, since {why}", self.phase.name));
            }
            return;
        }
        if let count @ 1.. = self.states.iter().filter(|state| state.reused.is_some()).count() {
            job.events.send(Event::ItemsReused { count });
        }
        if self.is_in_order(scripts) && !self.open_items().is_empty() {
            self.workspace = WorkspaceWatch::start(job, &scripts.scope.current(scripts.cards), self.grace).await;
        }
    }

    /// Whether an item may use the files of those before it.
    fn is_in_order(&self, scripts: ScriptRunner<'_>) -> bool {
        let devices = scripts.job.runner_plan.devices.as_ref();
        let cards = devices.map_or(0, |devices| devices.count_among(scripts.cards.pool().len()));
        self.phase.run_all != Some(false) && self.list.keeps_its_order(cards)
    }

    pub fn list(&self) -> &ItemList {
        &self.list
    }

    /// Those that have yet to run, or to run again.
    pub fn open_items(&self) -> Vec<&Item> {
        let all = self.list.items.iter().zip(&self.states);
        all.filter(|(_, state)| state.progress != Progress::Ended).map(|(item, _)| item).collect()
    }

    /// Whether the list is empty, or its `if` has ruled out every item, and the job does not allow that.
    pub fn is_wrongly_empty(&self) -> bool {
        let is_skipped = |end: &ScriptEnd| matches!(end.bare_outcome, Outcome::Skipped(_));
        !self.list.may_be_empty && self.states.iter().all(|state| state.end.as_ref().is_some_and(is_skipped))
    }

    /// Whether items are left that other cards could run.
    pub fn needs_other_cards(&self) -> bool {
        self.cards_lost <= 1 && self.states.iter().any(|state| state.progress == Progress::Stranded)
    }

    /// An item of which nothing is known counts as one of middling length.
    pub fn lengths(&self, known: &HashMap<String, f64>, secrets: &Secrets) -> Vec<f64> {
        let length = |item: &Item| {
            known.get(&secrets.mask(&item.name)).copied().or(item.estimate.map(|estimate| estimate.as_secs_f64()))
        };
        let lengths = Vec::from_iter(self.list.items.iter().map(length));
        let count = lengths.iter().flatten().count();
        let mean = if count == 0 { 1.0 } else { lengths.iter().flatten().sum::<f64>() / count as f64 };
        lengths.into_iter().map(|length| length.unwrap_or(mean)).collect()
    }

    /// Gives the phase's outcome, and fills in the parts of `result` that come from the items.
    pub fn conclude(mut self, scripts: ScriptRunner<'_>, result: &mut PhaseResult) -> Outcome {
        let job = scripts.job;
        let interruption = if self.open_items().is_empty() { None } else { job.interrupts.now(self.grace) };
        if self.cards_lost > 1 {
            let items_left = self.states.iter().filter(|state| state.end.is_none()).count();
            job.events.send(Event::SeveralCardsLost { phase: self.phase.name.clone(), items_left });
        }
        self.end_open_items(interruption.as_ref(), &job.events.secrets);

        result.whole_list = self.list.whole.clone();
        result.in_order = self.is_in_order(scripts);
        let decisive = decisive_failure(&self.states);
        result.exit_code = decisive.map_or(Some(0), |end| end.exit_code);
        result.last_lines = decisive.map(|end| end.last_lines.clone()).unwrap_or_default();
        result.allowed = interruption.is_none() && decisive.is_some_and(|end| end.allowed);
        let outcome = match (decisive, interruption) {
            (Some(end), _) if !end.allowed => end.outcome(),
            (_, Some(interruption)) => interruption,
            _ if self.states.iter().any(|state| state.end.is_none()) => {
                result.allowed = false;
                FaultKind::Device.because(format!("phase {} could not run all its items", self.phase.name)).into()
            }
            (Some(allowed), None) => allowed.outcome(),
            (None, None) => Outcome::Passed,
        };
        let now = job.clock.offset(tokio::time::Instant::now());
        // The inputs of an item that gets all cards say how many the machine has. It may have got only the healthy ones.
        let has_all = self.list.card_use == CardUse::Whole && !scripts.cards.leased().is_empty();
        let flexible = job.runner_plan.devices.as_ref().filter(|devices| has_all && devices.is_flexible());
        let all_cards = flexible.map_or(0, |devices| devices.count_among(scripts.cards.pool().len()));
        for (item, state) in self.list.items.iter().zip(self.states) {
            let Some(mut item) = state.result(item, now) else { continue };
            if item.reused.is_none() && item.devices.len() < all_cards {
                item.inputs = None;
            }
            result.attempts = result.attempts.max(item.attempts);
            result.flaky |= item.flaky;
            result.items.push(item);
            result.outputs.extend(state.end.into_iter().flat_map(|end| end.outputs));
            state.env.into_iter().for_each(|env| scripts.env.add(env.into_own_exports()));
        }
        match result.stop_words() {
            Some(words) => outcome.map_reason(|reason| format!("{reason}; the list was {words}")),
            None => outcome,
        }
    }

    /// Sets the outcome of items that still wait for a retry.
    fn end_open_items(&mut self, interruption: Option<&Outcome>, secrets: &Secrets) {
        for (item, state) in self.list.items.iter().zip(&mut self.states) {
            let is_excused = state.tries.last().is_some_and(|last| last.card_fault);
            let outcome = match (state.progress, &state.end, interruption) {
                (Progress::Ended | Progress::Probing, ..) => continue,
                (_, Some(_), Some(interruption)) => interruption.clone(),
                (_, Some(end), None) if end.blames_a_card() || !is_excused => continue,
                (Progress::Open, None, _) | (_, None, Some(_)) => continue,
                _ => {
                    let Item { name, width, .. } = item;
                    let title = format!("{} [{}]", self.phase.name, secrets.brief(name));
                    let reason = format!(
                        "phase {title} needs {width} good cards that can work together, and the job has too few"
                    );
                    FaultKind::Device.because(reason).into()
                }
            };
            state.end = Some(ScriptEnd::caused_elsewhere(outcome));
        }
    }
}

/// It is said before the cards are taken, since these items may need more than the machine has.
fn explain_unused_passes(job: &ActiveJob, phase: &Phase, list: &ItemList, states: &[ItemState]) {
    let Some(rerun) = &job.plan.request.rerun else { return };
    let earlier = rerun.phases.iter().filter(|earlier| earlier.name == phase.name);
    let passed = HashSet::<_>::from_iter(earlier.flat_map(PhaseResult::reusable_items).map(|(_, item)| &item.item));
    let mut open = list.items.iter().zip(states).filter(|(_, state)| state.progress == Progress::Open);
    if open.any(|(item, _)| passed.contains(&item.text)) {
        job.events.note(format!(
            "items of {} that have passed run again, since their inputs differ, such as what an earlier phase wrote",
            phase.name
        ));
    }
}

/// The places of the items that failed when the pull request last ran them, and that can fail the job now.
async fn failed_before(job: &ActiveJob, phase: &Phase, list: &ItemList) -> BTreeSet<usize> {
    let Some(pr) = job.plan.request.pr else { return BTreeSet::new() };
    let names = job.history.open_failures(pr, &phase.name).await;
    let has_failed = |item: &Item| !item.is_quarantined && names.contains(&job.events.secrets.mask(&item.name));
    (0..list.items.len()).filter(|index| has_failed(&list.items[*index])).collect()
}

/// The failure that stands for the phase. A bad card or a match of `fault_on` may have caused the failures around it,
/// and an exit code says more than a timeout.
fn decisive_failure(states: &[ItemState]) -> Option<&ScriptEnd> {
    let failures: Vec<&ScriptEnd> =
        states.iter().flat_map(|state| &state.end).filter(|end| !end.is_success()).collect();
    let on_bad_card = failures.iter().find(|end| end.blames_a_card());
    let rank = |end: &&&ScriptEnd| match &end.bare_outcome {
        outcome if outcome.fault() == Some(FaultKind::Phase) => 0,
        Outcome::TimedOut(_) => 2,
        _ => 1,
    };
    let not_allowed = failures.iter().filter(|end| !end.allowed).min_by_key(rank);
    on_bad_card.or(not_allowed).or(failures.first()).copied()
}
