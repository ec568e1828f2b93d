//! Decides which phases run, and what their ends mean for the job.

use futures::FutureExt;
use tokio::time::Instant;

use super::{attempt::Attempt, cards::id_texts, step::Task};
use crate::{
    base::units::seconds,
    lang::expr::{Data, Truth},
    model::{clock::Grace, event::Event, outcome::Outcome, result::PhaseResult},
    plan::{ShellMode, Step},
    runner::AfterRelease,
    spec::job::{Phase, When},
};

impl Attempt<'_> {
    /// The first thing that goes wrong is the outcome, unless the run is cancelled.
    pub async fn run_phases(&self) -> Outcome {
        let mut outcome = Outcome::Passed;
        self.allow(Grace::NONE).await;
        for (index, phase) in self.run.plan.job.phases.iter().enumerate() {
            if outcome.is_success() {
                outcome = self.run.interruption(Some(&*self.runner), Grace::NONE).now_or_never().unwrap_or(outcome);
            }
            outcome = self.run.cancel.outcome().unwrap_or(outcome);
            let mut result = PhaseResult::skipped(&phase.name);
            if let Some(grace) = self.slack_for(index, &outcome) {
                let ended = self.run_phase(index, grace, &outcome, &mut result).await.unwrap_or_else(|early| early);
                if result.status != ended.status() {
                    self.run.events.send(Event::PhaseFailed { outcome: ended.clone() });
                    result.status = ended.status();
                }
                if outcome.is_success() && !result.allowed && !ended.is_success() {
                    if self.invites_shell(&ended) {
                        self.shell_after(phase, &result).await;
                    }
                    outcome = ended;
                }
            }
            self.state.lock().unwrap().phases.push(result.clone());
            self.run.events.send(Event::PhaseConcluded(result.into()));
        }
        self.run.cancel.outcome().unwrap_or(outcome)
    }

    /// Whether a shell was asked for, and there is still a place to open it in.
    fn invites_shell(&self, ended: &Outcome) -> bool {
        let is_there = !self.state.lock().unwrap().unfit && self.runner.lost().now_or_never().is_none();
        self.run.plan.request.shell == ShellMode::OnFailure && is_there && !matches!(ended, Outcome::Cancelled(_))
    }

    /// How long a phase may go on once the run is ending, or nothing if it is not to run.
    fn slack_for(&self, index: usize, so_far: &Outcome) -> Option<Grace> {
        let deadline = if so_far.is_success() { Grace::NONE } else { Grace::LAST_PHASES }.deadline;
        let grace = match (self.run.plan.job.phases[index].when, so_far) {
            (When::Always, _) => Grace { deadline, ..Grace::LAST_PHASES },
            (When::Success, Outcome::Passed) => Grace::NONE,
            (When::Success, _) | (When::Failure, Outcome::Passed | Outcome::Cancelled(_)) => return None,
            (When::Failure, _) => Grace { deadline, ..Grace::NONE },
        };
        let too_late = self.run.interruption(Some(&*self.runner), grace).now_or_never().is_some();
        let state = self.state.lock().unwrap();
        let is_ending = state.denied_cards || matches!(so_far, Outcome::Cancelled(_) | Outcome::TimedOut(_));
        let lacks_cards = self.needs_cards(index) && state.lease.is_none() && is_ending;
        (so_far.is_success() || !too_late && !state.unfit && !lacks_cards).then_some(grace)
    }

    /// Whether this phase or a later one may yet need the cards.
    fn will_need_cards(&self, from: usize, so_far: &Outcome) -> bool {
        let (scope, phases) = (self.scope(), &self.run.plan.job.phases);
        let may_run = |phase: &Phase| {
            (so_far.is_success() || phase.when != When::Success)
                && !matches!(scope.holds(phase.condition.as_ref()), Ok(Truth::False))
        };
        (from..phases.len()).any(|index| self.needs_cards(index) && may_run(&phases[index]))
    }

    /// An error is an end before the phase began.
    async fn run_phase(
        &self,
        index: usize,
        grace: Grace,
        so_far: &Outcome,
        result: &mut PhaseResult,
    ) -> Result<Outcome, Outcome> {
        let (phase, events) = (&self.run.plan.job.phases[index], &self.run.events);
        let uses_cards = |expression: &crate::lang::expr::Expression| expression.uses("devices.ids");
        let asks_cards = self.needs_cards(index) && phase.condition.iter().any(|condition| uses_cards(&condition.0));
        // A condition that is pending is about `item`, and is asked again for each.
        let holds = || {
            let holds = self.scope().holds(phase.condition.as_ref())?;
            if holds == Truth::False { Err(Outcome::Skipped(String::new())) } else { Ok(()) }
        };
        if !asks_cards {
            holds()?;
        }
        self.guarded(grace, self.learn_affected(phase)).await?;
        if !asks_cards {
            holds()?;
        }
        let items = || phase.each.as_deref().map(|each| self.scope().items(each)).transpose();
        let lists_cards =
            phase.each.iter().flatten().flat_map(Data::templates).any(|item| item.expressions().any(uses_cards));
        if self.needs_cards(index) && (lists_cards || items()?.is_none_or(|items| !items.is_empty())) {
            self.take_cards(grace).await?;
            holds()?;
        } else if !self.will_need_cards(index + 1, so_far) {
            self.give_cards_back(AfterRelease::RunPhases, grace).await?;
        }
        if !grace.deadline.is_zero() {
            self.allow(grace).await;
        }
        let (began, cards, items) = (Instant::now(), self.leased(), items()?);
        (result.start, result.devices) = (self.run.clock.offset(began), id_texts(&cards));
        events.send(Event::PhaseStarted { name: phase.name.clone() });
        let outcome = match (items, Step::new(&self.run.plan, phase, &self.scope())) {
            (Some(items), _) => self.run_items(phase, &items, grace, result).await.unwrap_or_else(Outcome::from),
            (None, Err(invalid)) => invalid.into(),
            (None, Ok(step)) => {
                let task = Task { phase, step: &step, grace, title: &phase.name, item: None, cards: &cards, events };
                let ended = self.run_task(&task, None).await;
                (result.flaky, result.attempts, result.allowed) = (ended.is_flaky(), ended.attempts, ended.allowed);
                (result.exit_code, result.outputs, result.last_lines) =
                    (ended.exit_code, ended.outputs, ended.last_lines);
                ended.outcome
            }
        };
        (result.status, result.seconds) = (outcome.status(), seconds(began.elapsed()));
        if !outcome.is_success() {
            events.send(Event::PhaseFailed { outcome: outcome.clone() });
        }
        events.send(Event::PhaseEnded { name: phase.name.clone(), status: result.status, took: began.elapsed() });
        Ok(outcome)
    }
}
