//! Tells everyone who waits for it how the run ended.

use std::{io, time::Duration};

use super::{Destinations, Run, RunResources};
use crate::{
    base::{
        files,
        units::{seconds, show_duration},
    },
    forge::{
        ci_agent,
        github::{CommitStatus, GitHub},
    },
    model::{
        cancel,
        event::Event,
        outcome::{FaultKind, Outcome},
        result::RunResult,
    },
    plan::repeat_command,
    report::actions,
    store::record,
};

pub fn deliver(result: &impl serde::Serialize, destinations: &Destinations) -> io::Result<()> {
    let Some(path) = &destinations.result else { return Ok(()) };
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    files::write_atomically(path, &record::to_json(result))
}

impl Run {
    /// With no outcome, that the run is under way. GitHub's trouble does not change the verdict.
    pub async fn post_status(&self, outcome: Option<&Outcome>) {
        let plan = &self.plan;
        let Some((repo, sha)) =
            plan.change.repo.clone().zip(plan.change.sha.clone()).filter(|_| plan.request.post_status)
        else {
            return;
        };
        let (context, idle) = (format!("jobrun/{}", plan.title()), plan.config.limits.idle);
        let status = CommitStatus {
            repo,
            sha,
            context,
            url: ci_agent::run_url(&plan.environment),
            github: GitHub::new(&plan.environment, idle, self.events.clone()),
        };
        let description = match outcome.map(|outcome| (outcome.status(), outcome.reason())) {
            None => format!("run {}, by {}", plan.run_id, plan.environment.account),
            Some((status, None)) => format!("{status} in {}", show_duration(self.began.elapsed())),
            Some((status, Some(reason))) => format!("{status}: {reason}"),
        };
        let posted = tokio::select! {
            posted = status.post(outcome.map(Outcome::status), &description) => posted.map_err(|fault| fault.reason),
            _ = self.cancel.strictly_after(if outcome.is_some() { cancel::CLEANUP } else { Duration::ZERO }) => Err("the run was cancelled".into()),
        };
        posted.unwrap_or_else(|why| self.events.warn(format!("the commit status was not posted: {why}")));
    }

    /// Gives the verdict, to the record, the caller and the log.
    pub(super) fn conclude(
        &self,
        mut outcome: Outcome,
        resources: &RunResources,
        destinations: &Destinations,
    ) -> RunResult {
        let (lost, truncated) = {
            let log = &resources.reporter.lock().unwrap().log;
            (log.error.as_ref().map(|error| FaultKind::Disk.io("cannot write the log", error)), log.is_over_limit())
        };
        match lost {
            Some(fault) if outcome.is_success() => outcome = fault.into(),
            Some(fault) => self.events.warn(fault.reason),
            None if truncated => {
                self.events.warn("the log grew past limits.log, so its file keeps only the head and the tail")
            }
            None => {}
        }
        let (mut result, summary) = (self.result.lock().unwrap().clone(), self.summary.lock().unwrap().clone());
        result.conclude(&outcome);
        result.seconds = seconds(self.began.elapsed());
        result.command = Some(repeat_command(&self.plan, result.attempts.last().map(|attempt| &*attempt.runner)));
        result.warnings = resources.reporter.lock().unwrap().warnings.clone();
        result.mask(&self.events.secrets);
        if !result.artifacts.is_empty() {
            self.events
                .send(Event::ArtifactsCollected { count: result.artifacts.len(), folder: self.artifacts.clone() });
        }
        for (saved, place) in [
            (self.record.conclude(&result, &summary), "its record"),
            (deliver(&result, destinations), "--result"),
            (actions::conclude(&result, &summary, &self.plan.environment), "the step's outputs and summary"),
        ] {
            saved.unwrap_or_else(|error| self.events.warn(format!("cannot write the result to {place}: {error}")));
        }
        self.events.send(Event::Finished { result: result.clone().into(), summary, log: self.record.log() });
        resources.reporter.lock().unwrap().log.settle();
        result
    }
}
