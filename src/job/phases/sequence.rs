//! Decides which phases run, and what their ends mean for the job.

use std::collections::HashMap;

use serde::Serialize;
use tokio::time::Instant;

use super::{
    affected::AffectedState, env::PhaseEnv, interactive::ShellOpener, lease_planner::LeasePlanner, script::Script,
    script_runner::ScriptRunner, shard,
};
use crate::{
    base::{Invalid, blocking, seconds},
    cards::id_texts,
    job::{active_job::ActiveJob, cards::CardSession, items::ItemRunner, job_run::UserTerminal, scope::JobScope},
    lang::expr::{Scope, Truth},
    model::{Event, FaultKind, Grace, Outcome, PhaseResult},
    plan::{InputDigests, ItemChoice, ItemList, ListInputs, ShellMode, Step},
    runner::AfterRelease,
    spec::job::{Phase, When},
};

/// The name that is known only while the job holds cards.
const CARD_IDS: &str = "devices.ids";

pub struct PhaseRunner<'a, 'j> {
    job: &'j ActiveJob,
    cards: &'a mut CardSession<'j>,
    scope: &'a mut JobScope<'j>,
    terminal: Option<&'a dyn UserTerminal>,
    env: PhaseEnv,
    affected: AffectedState,
    choice: ItemChoice,
    /// Those of the run's earlier attempts.
    earlier_phases: &'a [PhaseResult],
    /// The first thing that went wrong, or a cancel.
    outcome: Outcome,
}

/// What a phase is to do, once the cards and names that it needs are there.
enum Work<'j> {
    /// Its condition does not hold.
    Skip,
    Script,
    /// With the seconds that items have taken before, by their masked names.
    Items(Box<ItemRunner<'j>>, HashMap<String, f64>),
}

impl<'a, 'j> PhaseRunner<'a, 'j> {
    pub fn new(
        job: &'j ActiveJob,
        cards: &'a mut CardSession<'j>,
        scope: &'a mut JobScope<'j>,
        terminal: Option<&'a dyn UserTerminal>,
        earlier_phases: &'a [PhaseResult],
    ) -> Self {
        Self {
            job,
            cards,
            scope,
            terminal,
            env: PhaseEnv::default(),
            affected: AffectedState::Unknown,
            choice: ItemChoice::new(&job.plan.request),
            earlier_phases,
            outcome: Outcome::Passed,
        }
    }

    /// Also gives a digest of the outputs and variables that the phases wrote.
    pub async fn run_all(mut self) -> (Outcome, String) {
        let job = self.job;
        if job.plan.request.shard.is_some() && !job.plan.job.exports.is_empty() {
            job.events.note("nothing is exported, since a shard runs only a part of the job");
        }
        job.renew_deadline(Grace::NONE).await;
        // Any trouble shows again when the reports are read.
        job.interrupts.guard(Grace::NONE, self.scope.reports.note_older_ones(job, &self.names())).await.ok();
        for (index, phase) in job.plan.job.phases.iter().enumerate() {
            self.notice_interruption();
            let mut result = PhaseResult::skipped(&phase.name);
            if let Some(grace) = self.grace_for(index) {
                let outcome = self.run_phase(index, grace, &mut result).await;
                if self.outcome.is_success() && !outcome.is_success() && !result.allowed {
                    self.offer_shell(phase, &result, &outcome).await;
                    self.outcome = outcome;
                }
            }
            self.scope.phases.push(result.clone());
            self.check_item_flags(index);
            job.events.send(Event::PhaseConcluded(result.into()));
        }
        let outputs = self.outputs_digest();
        (job.interrupts.cancel.outcome().unwrap_or(self.outcome), outputs)
    }

    fn outputs(&self) -> impl Serialize {
        let with_outputs = self.scope.phases.iter().filter(|phase| !phase.outputs.is_empty());
        (Vec::from_iter(with_outputs.map(|phase| (&phase.name, &phase.outputs))), self.env.exports())
    }

    fn outputs_digest(&self) -> String {
        self.job.reuse.digester.digest(self.outputs())
    }

    /// Of all that comes before the next phase. A failure that was allowed may have left files missing.
    fn inputs_of_next_phase(&self) -> InputDigests {
        let end_of = |phase: &PhaseResult| {
            let unfinished = phase.items.iter().filter(|item| item.has_failed() || item.was_cut_off());
            (phase.status, Vec::from_iter(unfinished.map(|item| item.item.clone())))
        };
        let ends = Vec::from_iter(self.scope.phases.iter().map(end_of));
        let reuse = &self.job.reuse;
        InputDigests {
            all: reuse.digester.digest((&reuse.inputs, self.outputs_digest(), &ends)),
            own: reuse.digester.for_any_home((self.outputs(), &ends), self.job.executor.workspace()),
        }
    }

    /// In place of the phases.
    pub async fn run_only_shell(self) -> Outcome {
        let terms = self.planner().terms_for_a_shell();
        match self.cards.take(terms, Grace::NONE).await {
            Ok(()) => self.shell_opener().open_instead_of_phases().await,
            Err(outcome) => outcome,
        }
    }

    /// Once the phase with this index is over and no list is left, each `--item` must have matched.
    fn check_item_flags(&mut self, index: usize) {
        if self.outcome.is_success()
            && !self.job.plan.job.phases[index + 1..].iter().any(Phase::may_run_in_part)
            && let Err(error) = self.choice.check_all_ran(&self.job.plan.request, &self.scope.phases)
        {
            self.outcome = FaultKind::Request.because(error.to_string()).into();
        }
    }

    fn notice_interruption(&mut self) {
        let interrupts = &self.job.interrupts;
        if let Some(cancelled) = interrupts.cancel.outcome() {
            self.outcome = cancelled;
        } else if self.outcome.is_success()
            && let Some(interruption) = interrupts.now(Grace::NONE)
        {
            self.outcome = interruption;
        }
    }

    /// How long a phase may go on once the run is ending. None if it is not to run.
    fn grace_for(&self, index: usize) -> Option<Grace> {
        let when = self.job.plan.job.phases[index].when;
        let cancel = if when == When::Always { Grace::LAST_PHASES } else { Grace::NONE }.cancel;
        if self.outcome.is_success() {
            return (when != When::Failure).then_some(Grace { cancel, ..Grace::NONE });
        }
        let is_cancelled = matches!(self.outcome, Outcome::Cancelled(_));
        if when == When::Success || when == When::Failure && is_cancelled {
            return None;
        }
        let grace = Grace { cancel, ..Grace::LAST_PHASES };
        if self.job.interrupts.now(grace).is_some() || !self.job.is_usable() {
            return None;
        }
        let may_wait_for_cards =
            !is_cancelled && !matches!(self.outcome, Outcome::TimedOut(_)) && !self.cards.was_denied();
        if self.needs_cards(index) && self.cards.leased().is_empty() && !may_wait_for_cards {
            return None;
        }
        Some(grace)
    }

    async fn run_phase(&mut self, index: usize, grace: Grace, result: &mut PhaseResult) -> Outcome {
        let job = self.job;
        let phase = &job.plan.job.phases[index];
        let had_cards = !self.cards.leased().is_empty();
        let items = match self.prepare(index, grace).await {
            Ok(Work::Skip) => return Outcome::Passed,
            Ok(Work::Script) => None,
            Ok(Work::Items(items, lengths)) => Some((*items, lengths)),
            Err(outcome) => {
                result.status = outcome.status();
                job.events.send(Event::PhaseFailed { outcome: outcome.clone() });
                return outcome;
            }
        };
        let began = Instant::now();
        result.start = job.clock.offset(began);
        result.devices = id_texts(self.cards.leased());
        job.events.send(Event::PhaseStarted { name: phase.name.clone() });
        let outcome = match items {
            Some((mut items, lengths)) => {
                self.run_items(index, grace, &mut items, &lengths, had_cards).await;
                let is_wrongly_empty = items.is_wrongly_empty();
                let outcome = items.conclude(self.scripts(), result);
                if is_wrongly_empty { self.fail_for_empty_list(phase, result) } else { Ok(outcome) }
            }
            None => self.run_script(phase, grace, result).await,
        };
        let outcome = outcome.unwrap_or_else(Outcome::from);
        result.status = outcome.status();
        result.seconds = seconds(began.elapsed());
        if !outcome.is_success() {
            job.events.send(Event::PhaseFailed { outcome: outcome.clone() });
        }
        job.events.send(Event::PhaseEnded { name: phase.name.clone(), status: result.status, took: began.elapsed() });
        outcome
    }

    /// Learns the names that a phase uses, and takes or gives back the cards.
    ///
    /// Its condition is asked after each step, so that a skipped phase costs as little as it can.
    async fn prepare(&mut self, index: usize, grace: Grace) -> Result<Work<'j>, Outcome> {
        let job = self.job;
        let phase = &job.plan.job.phases[index];
        let needs_cards = self.needs_cards(index);
        let condition_needs_cards = needs_cards && phase.condition.iter().any(|condition| condition.0.uses(CARD_IDS));
        if !condition_needs_cards && self.is_ruled_out(phase)? {
            return Ok(Work::Skip);
        }
        job.interrupts.guard(grace, self.affected.learn_for(phase, job, self.scope)).await?;
        if !condition_needs_cards && self.is_ruled_out(phase)? {
            return Ok(Work::Skip);
        }
        // All that can be done before the cards are held.
        let lengths = if phase.each.is_some() { job.history.lengths(&phase.name).await } else { HashMap::new() };
        let mut items = if needs_cards && phase.list_uses(CARD_IDS) { None } else { self.items(index, grace).await? };
        if needs_cards && items.as_ref().is_none_or(|items| !items.open_items().is_empty()) {
            self.take_cards(index, grace, items.as_ref()).await?;
            if self.is_ruled_out(phase)? {
                return Ok(Work::Skip);
            }
            if phase.list_uses("devices") {
                items = self.items(index, grace).await?;
            }
        } else if !self.planner().may_need_cards_from(index + 1) {
            self.cards.give_back(AfterRelease::RunPhases, grace).await?;
        }
        if !grace.deadline.is_zero() {
            job.renew_deadline(grace).await;
        }
        Ok(items.map_or(Work::Script, |items| Work::Items(Box::new(items), lengths)))
    }

    /// None if the phase has no `each`. A long list takes long to evaluate, so that can be interrupted.
    async fn items(&mut self, index: usize, grace: Grace) -> Result<Option<ItemRunner<'j>>, Outcome> {
        let job = self.job;
        let phase = &job.plan.job.phases[index];
        if phase.each.is_none() {
            return Ok(None);
        }
        let count = job.runner_plan.devices.as_ref().map(|devices| devices.count);
        let (plan, names, secrets) = (job.plan.clone(), self.names(), job.events.secrets.clone());
        let listing = blocking(move || ItemList::new(&plan.job.phases[index], &names, count, &secrets));
        let mut list = job.interrupts.guard(grace, listing).await?;
        if let Some(shard) = job.plan.shard_of(phase) {
            list = job.interrupts.guard(grace, shard::divide(job, list, shard)).await?;
            shard::check_is_as_before(job, phase, &list, self.earlier_phases)?;
        }
        // The item that `--item` names may be in another shard.
        self.choice.apply(phase, &mut list);
        list.keep_own_part();

        let (plan, digester) = (job.plan.clone(), job.reuse.digester.clone());
        let (names, before) = (self.scope.with_assigned(self.cards, &[]), self.inputs_of_next_phase());
        let workspace = job.executor.workspace().to_owned();
        let digesting = blocking(move || {
            let inputs = ListInputs { plan: &plan, phase: &plan.job.phases[index], names, workspace, before };
            Ok::<_, Outcome>((inputs.of_items(&list, &digester), list))
        });
        let (inputs, list) = job.interrupts.guard(grace, digesting).await?;
        Ok(Some(ItemRunner::new(job, phase, grace, list, inputs).await))
    }

    async fn take_cards(&mut self, index: usize, grace: Grace, items: Option<&ItemRunner<'_>>) -> Result<(), Outcome> {
        let phase = &self.job.plan.job.phases[index];
        if let Some(need) = self.planner().unchecked_need(items) {
            self.cards.make_room_for(&need, grace).await?;
        }
        // Items keep off a card that was set aside, but a script that is told of all cards cannot.
        if !phase.gives_items_cards() && self.cards.good().len() < self.cards.leased().len() {
            if !self.cards.can_change() {
                return Err(FaultKind::Device
                    .because(format!("phase {} needs a card that was set aside", phase.name))
                    .into());
            }
            self.cards.give_back(AfterRelease::RunPhases, grace).await?;
        }
        let terms = self.planner().terms(index, grace, items);
        self.cards.take(terms, grace).await
    }

    async fn run_script(&self, phase: &Phase, grace: Grace, result: &mut PhaseResult) -> Result<Outcome, Invalid> {
        let step = Step::new(&self.job.plan, phase, &self.names())?;
        let cards = self.cards.leased();
        let script =
            Script { phase, step: &step, grace, title: &phase.name, item: None, cards, events: &self.job.events };
        let end = self.scripts().run(&script).await;
        let outcome = end.outcome();
        result.flaky = end.is_flaky();
        result.attempts = end.tries.len() as u32;
        result.tries = if end.tries.len() > 1 { end.tries } else { Vec::new() };
        self.cards.take_out_of_service(&end.unhealthy);
        result.allowed = end.allowed;
        result.exit_code = end.exit_code;
        result.outputs = end.outputs;
        result.last_lines = end.last_lines;
        Ok(outcome)
    }

    fn fail_for_empty_list(&self, phase: &Phase, result: &mut PhaseResult) -> Result<Outcome, Invalid> {
        // An `allow_failure` that asks about `item` has none to ask about.
        result.allowed = matches!(self.names().get(&phase.allow_failure), Ok(Some(true)));
        result.exit_code = None;
        let list = if result.items.is_empty() { "an empty list" } else { "an `if` that is false for every item" };
        Ok(Outcome::failed(format!(
            "phase {} has {list}; if that is no mistake, give it `allow_empty: true`",
            phase.name
        )))
    }

    /// `had_cards` says that an earlier phase ran under the same lease, and may have left processes on any card.
    async fn run_items(
        &mut self,
        index: usize,
        grace: Grace,
        items: &mut ItemRunner<'_>,
        lengths: &HashMap<String, f64>,
        had_cards: bool,
    ) {
        if let [only] = &items.list().items[..]
            && items.list().whole.as_ref().is_none_or(|whole| whole.size == 1)
            && only.value.as_str().is_some_and(|text| text.trim().contains([' ', '\n', '*']))
        {
            self.job.events.note(
                "each: there is one item; text is not split or matched against files, but `| split` makes a list",
            );
        }
        items.begin(self.scripts()).await;
        let has_lease_to_itself = !had_cards && self.cards.can_change() && self.planner().is_last_with_cards(index);
        let may_return_cards = has_lease_to_itself && self.planner().may_return_cards_early();
        items.run_round(self.scripts(), lengths, may_return_cards).await;
        // Taking few cards, or giving some back, must not leave an item without a card to move to.
        if has_lease_to_itself && items.needs_other_cards() && self.planner().could_have_had_more_cards() {
            let changing = async {
                self.cards.give_back(AfterRelease::RunPhases, grace).await?;
                self.take_cards(index, grace, Some(items)).await
            };
            match changing.await {
                Ok(()) => items.run_round(self.scripts(), lengths, may_return_cards).await,
                Err(outcome) => self.job.events.send(Event::PhaseFailed { outcome }),
            }
        }
    }

    /// Opens a shell if one was asked for, and there is still a place to open it in.
    async fn offer_shell(&self, phase: &Phase, result: &PhaseResult, outcome: &Outcome) {
        let is_wanted =
            self.job.plan.request.shell == ShellMode::OnFailure && !matches!(outcome, Outcome::Cancelled(_));
        if is_wanted && self.job.is_usable() && !self.job.interrupts.loss.is_declared() {
            self.shell_opener().open_after_failure(phase, result).await;
        }
    }

    /// A condition that is still pending does not rule a phase out. One about `item` is asked again for each.
    fn is_ruled_out(&self, phase: &Phase) -> Result<bool, Invalid> {
        Ok(self.names().holds(phase.condition.as_ref())? == Truth::False)
    }

    fn needs_cards(&self, index: usize) -> bool {
        self.planner().needs_cards(index)
    }

    fn planner(&self) -> LeasePlanner<'_> {
        let mut earlier_items = self.scope.phases.iter().flat_map(|phase| &phase.items);
        LeasePlanner {
            job: self.job,
            cards: self.cards,
            names: self.names(),
            has_failed: !self.outcome.is_success(),
            is_partial: !self.job.plan.request.items.is_empty() || earlier_items.any(|item| item.reused.is_some()),
        }
    }

    fn names(&self) -> Scope {
        self.scope.current(self.cards)
    }

    fn scripts(&self) -> ScriptRunner<'_> {
        ScriptRunner { job: self.job, cards: self.cards, scope: self.scope, env: &self.env }
    }

    fn shell_opener(&self) -> ShellOpener<'_> {
        ShellOpener { scripts: self.scripts(), terminal: self.terminal }
    }
}
