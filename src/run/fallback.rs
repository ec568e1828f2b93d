//! Tries the runners in order, until one gives a verdict that another could not change.

use std::fs;

use tokio::time::Instant;

use super::Run;
use crate::{
    base::{files, names::Identifier, units::seconds},
    model::{
        clock::Grace,
        event::Event,
        outcome::{FaultKind, Outcome},
        result::AttemptResult,
    },
    runner::{self, Context, fit},
    scripts::Mark,
    spec::config::NamedRunner,
    store::home,
};

impl Run {
    pub(super) async fn attempts(&self) -> Outcome {
        let has_room = |folder: &std::path::PathBuf| home::check_room(folder, self.plan.config.limits.min_free);
        if let Err(fault) = has_room(&self.home.state).and(has_room(&self.home.cache)) {
            return fault.into();
        }
        let is_given =
            |name: &Identifier| self.plan.request.env.iter().any(|(given, value)| given == name && value.is_some());
        for name in
            self.plan.job.all_secrets().filter(|name| self.plan.environment.get(name).is_none() && !is_given(name))
        {
            self.events.warn(format!("the secret {name} is not set"));
        }
        let (mut able, mut objections) = (Vec::new(), Vec::new());
        for runner in &self.plan.runners {
            match fit::objection(&self.plan, runner) {
                None => able.push(runner),
                Some(fault) => objections.push(fault.reason),
            }
        }
        let mut outcome = FaultKind::Device.because(objections.join("; ")).into();
        if !able.is_empty() {
            objections.into_iter().for_each(|reason| self.events.send(Event::RunnerSkipped { reason }));
        }
        for (index, runner) in able.iter().enumerate() {
            let began = Instant::now();
            outcome = self.attempt(runner, index + 1).await;
            let attempt = AttemptResult {
                runner: runner.name.clone(),
                status: outcome.status(),
                fault: outcome.fault(),
                reason: outcome.reason().map(str::to_owned),
                start: self.offset(began),
                seconds: seconds(began.elapsed()),
                phases: Vec::new(),
            };
            self.update(|result| result.attempts.push(attempt.clone()));
            let next = if self.could_go_better(&outcome) { able.get(index + 1) } else { None };
            self.events.send(Event::AttemptEnded { result: attempt, next_runner: next.map(|next| next.name.clone()) });
            if next.is_none() {
                break;
            }
        }
        outcome
    }

    /// Sources and GitHub are asked from this machine, whichever the runner.
    fn could_go_better(&self, outcome: &Outcome) -> bool {
        match outcome {
            Outcome::Fault(fault) => !matches!(fault.kind, FaultKind::Source | FaultKind::Github),
            Outcome::Failed { .. } | Outcome::TimedOut(_) => {
                self.plan.request.fall_back_on_failure && !self.result.lock().unwrap().phases.is_empty()
            }
            Outcome::Passed | Outcome::Skipped(_) | Outcome::Cancelled(_) => false,
        }
    }

    async fn attempt(&self, named: &NamedRunner, number: usize) -> Outcome {
        self.events.send(Event::AttemptStarted { runner: named.name.clone() });
        self.clock.restart();
        let context = Context {
            plan: self.plan.clone(),
            home: self.home.clone(),
            scratch: home::attempt_folder(&self.home.work(&self.plan.run_id), number),
            events: self.events.clone(),
            cancel: self.cancel.clone(),
            marks: Mark::random(),
            helpers: self.helpers,
        };
        let connecting = async {
            fs::create_dir(&context.scratch)
                .map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))?;
            Ok(runner::connect(&named.config.kind, context.clone()).await?)
        };
        let runner = match self.guarded(None, Grace::NONE, connecting).await {
            Ok(runner) => runner,
            Err(outcome) => return outcome,
        };
        self.runners.lock().unwrap().push(runner.clone());
        self.attempt_on(named, runner, &context).await
    }

    /// Makes room for a new attempt's phases. Until now, an earlier one's were the best that there was.
    pub(super) fn set_earlier_attempt_aside(&self) {
        self.summary.lock().unwrap().clear();
        self.update(|result| {
            let ran = |attempt: &AttemptResult| result.phases.iter().any(|phase| phase.start >= attempt.start);
            let index = result.attempts.iter().rposition(ran).unwrap_or_default();
            if let Some(attempt) = result.attempts.get_mut(index) {
                attempt.phases = std::mem::take(&mut result.phases);
            }
            result.tests = None;
            for name in result.artifacts.drain(..) {
                let (from, to) = (
                    self.artifacts.join(&name),
                    self.record.folder.join(format!("artifacts-{}", index + 1)).join(&name),
                );
                let moved = fs::create_dir_all(to.parent().unwrap_or(&to)).and_then(|()| fs::rename(&from, &to));
                moved.or_else(|_| fs::copy(&from, &to).map(drop)).and(files::remove(&from)).ok();
            }
        });
    }
}
