//! Decides which phases run, and what their ends mean for the job.

use futures::FutureExt;
use tokio::time::Instant;

use super::{attempt::Attempt, clock::Slack};
use crate::{
    event::Event,
    job::{Phase, When},
    outcome::{FaultKind, Outcome},
    result::PhaseResult,
    units::seconds,
};

impl Attempt<'_> {
    /// The first thing that goes wrong is the outcome, unless the run is cancelled.
    pub async fn run_phases(&self) -> Outcome {
        let mut outcome = Outcome::Passed;
        self.allow(Slack::NONE).await;
        for phase in &self.run.plan.job.phases {
            if outcome.is_success() {
                outcome = self.run.interruption(Some(&*self.runner), Slack::NONE).now_or_never().unwrap_or(outcome);
            }
            outcome = self.run.cancel.outcome().unwrap_or(outcome);
            let mut result = PhaseResult::skipped(&phase.name);
            if let Some(slack) = self.slack_for(phase, &outcome) {
                let ended = self.run_phase(phase, slack, &mut result).await;
                if outcome.is_success() && !result.allowed && !ended.is_success() {
                    outcome = ended;
                }
            }
            self.state.lock().unwrap().phases.push(result.clone());
            self.run.update(|run| run.phases.push(result));
        }
        self.run.cancel.outcome().unwrap_or(outcome)
    }

    /// How long the phase may go on once the run is ending, or nothing if it is not to run.
    fn slack_for(&self, phase: &Phase, so_far: &Outcome) -> Option<Slack> {
        let deadline = if so_far.is_success() { Slack::NONE } else { Slack::LAST_PHASES }.deadline;
        let slack = match (phase.when, so_far) {
            (When::Always, _) => Slack { deadline, ..Slack::LAST_PHASES },
            (When::Success, Outcome::Passed) => Slack::NONE,
            (When::Success, _) | (When::Failure, Outcome::Passed | Outcome::Cancelled(_)) => return None,
            (When::Failure, _) => Slack { deadline, ..Slack::NONE },
        };
        let too_late = self.run.interruption(Some(&*self.runner), slack).now_or_never().is_some();
        (so_far.is_success() || !too_late && !self.state.lock().unwrap().unfit).then_some(slack)
    }

    async fn run_phase(&self, phase: &Phase, slack: Slack, result: &mut PhaseResult) -> Outcome {
        let (scope, events) = (self.scope(), &self.run.events);
        let step = match scope.holds(phase.condition.as_ref()) {
            Ok(Some(true)) => self.run.plan.step(phase, &scope),
            Ok(_) => return Outcome::Skipped(String::new()),
            Err(invalid) => Err(invalid),
        };
        if !slack.deadline.is_zero() {
            self.allow(slack).await;
        }
        let began = Instant::now();
        events.send(Event::PhaseStarted { name: &phase.name });
        let outcome = match &step {
            Ok(step) => self.run_step(phase, step, slack, result).await,
            Err(invalid) => invalid.clone().into(),
        };
        let is_own_doing = match &outcome {
            Outcome::Failed { .. } => self.runner.lost().now_or_never().is_none(),
            Outcome::TimedOut(_) => self.run.clock.outcome().is_none(),
            other => other.fault() == Some(FaultKind::Phase),
        };
        result.allowed = is_own_doing && step.is_ok_and(|step| step.allow_failure) && !self.state.lock().unwrap().unfit;
        (result.status, result.seconds) = (outcome.status(), seconds(began.elapsed()));
        if let Some(reason) = outcome.reason() {
            events.note(reason);
        }
        events.send(Event::PhaseEnded { name: &phase.name, status: result.status, took: began.elapsed() });
        outcome
    }
}
