//! Runs whose work is a job file: attempts, phases, items, artifacts, exports and the verdict.
//!
//! A run reads nothing from the process. It gets a [`Plan`], which has the environment variables and
//! the working directory, and a [`RunContext`]. So one process can have many runs.

mod active_job;
mod attempt;
pub mod cards;
mod exports;
mod fallback;
mod files;
pub mod github;
mod items;
mod job_run;
mod passed_items;
pub mod phases;
mod placement;
mod publishing;
mod scope;
mod test_reports;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use fallback::Attempts;
use github::{consult_github, facts, status::StatusPoster};
pub use job_run::UserTerminal;
use job_run::{ArtifactDirectory, JobRun};

use crate::{
    base::{Origin, blocking},
    forge::ci_agent::Agent,
    model::{
        Coverage, Event, FaultKind, Listener, Outcome, RunResult,
        cancel::{self, Cancel},
    },
    plan::{Plan, repeat_command, rerun_command},
    report::Destinations,
    run::{Run, RunEnd, RunSettings, catch_panic},
    runner::Connector,
    source::{Fetcher, Sources},
    store::home::Home,
};

/// What a run gets from its caller, beside its plan.
pub struct RunContext {
    pub home: Home,
    pub cancel: Cancel,
    /// The CI agent that started the run.
    pub agent: Option<Agent>,
    /// Gets every event, after the run's own record has.
    pub listener: Box<dyn Listener>,
    pub destinations: Destinations,
    /// Where a person can use a shell in the job.
    pub terminal: Option<Arc<dyn UserTerminal>>,
    pub connector: Arc<dyn Connector>,
}

/// Runs the job, reports it and cleans up. The result is masked.
pub async fn run(plan: Plan, context: RunContext) -> RunResult {
    let RunContext { home, cancel, agent, listener, destinations, terminal, connector } = context;
    let mut result = first_result(&plan);
    let settings = RunSettings {
        result: result.clone(),
        title: plan.title(),
        origin: plan.job.origin.to_string(),
        about: plan.about(),
        config: plan.config.clone(),
        environment: plan.environment.clone(),
        secrets: plan.secrets.clone(),
        destinations: destinations.clone(),
        home,
        cancel,
        listener,
    };
    let work = async |run: Arc<Run>| {
        let mut plan = plan;
        let skip_reason = learn_facts(&mut plan, &run).await;
        if skip_reason == Ok(None) && !plan.request.gate {
            publishing::recall_pull_request(&plan, &run, &result).await;
        }
        let artifacts = ArtifactDirectory {
            path: run.artifacts_directory.clone(),
            is_shared: destinations.artifacts.is_some(),
            home: run.home.clone(),
            run: run.id.clone(),
        };
        // A timeout that cannot be used has already ended the run.
        run.clock.set_timeout(plan.timeout().unwrap_or_default());
        let sources = sources_of(&plan, &run, &destinations);
        JobRun { run, plan: Arc::new(plan), sources, artifacts, connector, terminal }.conclude(skip_reason, agent).await
    };
    match Run::execute(settings, work).await {
        Ok(result) => result,
        Err(fault) => {
            result.conclude(&fault.into());
            deliver_without_record(result, destinations).await
        }
    }
}

/// Completes the plan with what GitHub and the history know. Gives the reason to skip the job, if there is one.
async fn learn_facts(plan: &mut Plan, run: &Run) -> Result<Option<String>, Outcome> {
    let Run { events, history, cancel, .. } = run;
    let skip_reason = tokio::select! {
        outcome = cancel.after(Duration::ZERO) => Err(outcome),
        asked = consult_github(plan, events) => asked,
    };
    events.send(Event::ChangeKnown {
        sha: plan.change.sha.clone(),
        base: plan.base(),
        outside_text: plan.change.outside_text(),
    });
    if plan.job.users_of("history").next().is_some() {
        let base = facts::base_branch(plan, history, events).await;
        plan.flaky_items = Some(history.flaky_items(base).await);
    }
    skip_reason
}

impl JobRun {
    async fn conclude(self, skip_reason: Result<Option<String>, Outcome>, agent: Option<Agent>) -> RunEnd {
        let plan = &self.plan;
        let status = StatusPoster::new(&self, agent);
        let mut attempts = Attempts::default();
        let has_all_facts = skip_reason == Ok(None);
        let outcome = match skip_reason {
            Ok(Some(reason)) => Outcome::Skipped(reason),
            Ok(None) if plan.request.gate => {
                // Nothing was tested, so the commit must not look as if it had passed.
                status.post_pending().await;
                return self.end(Outcome::Passed, &attempts);
            }
            Ok(None) => {
                // The commit must get its status even after a bug.
                let (made, ()) = tokio::join!(catch_panic(attempts.make(&self)), status.post_pending());
                made.unwrap_or_else(Outcome::from)
            }
            Err(outcome) => outcome,
        };
        status.owe_outcome(&outcome).await;
        // If this run has saved none, an earlier run's would pass for its own. But a skip may be there to keep them.
        let is_skipped = matches!(outcome, Outcome::Skipped(_)) || plan.request.gate;
        if !is_skipped && let Err(fault) = self.artifacts.clear().await {
            self.events.warn(fault.reason);
        }
        let started = attempts.started.as_ref().map(|(inputs, runner)| (inputs, runner.as_str()));
        let is_saved = has_all_facts && job_run::save(&self, started).await;
        let mut end = self.end(outcome, &attempts);
        let result = self.preview(&end.outcome).await;
        if is_saved && end.outcome.fault() != Some(FaultKind::Request) {
            end.rerun_command = Some(rerun_command(plan, &result, None));
        }
        // The status comes last, since it has a label and a link.
        self.until_after_cancel(cancel::HISTORY, Box::pin(self.label_failures(result))).await;
        publishing::publish(&self, &mut end).await;
        status.post_outcome(&end.outcome).await;
        end
    }

    fn end(&self, outcome: Outcome, attempts: &Attempts) -> RunEnd {
        let plan = &self.plan;
        RunEnd {
            repeat_command: (!plan.is_foreign()).then(|| repeat_command(plan, attempts.last_runner.as_deref())),
            rerun_command: None,
            has_used_caches: !plan.job.caches.is_empty() && attempts.last_runner.is_some(),
            outcome,
        }
    }

    async fn label_failures(&self, mut result: RunResult) {
        if !result.has_failures() {
            return;
        }
        self.history.add(result.clone()).await;
        let asking = facts::base_branch(&self.plan, &self.history, &self.events);
        result.base = result.base.or(self.until_after_cancel(Duration::ZERO, asking).await.flatten());
        publishing::recall_branch(&self.plan, self, &result).await;
        let base = result.base.clone();
        self.events.send(Event::FailuresLabelled { base, findings: self.history.findings(result).await });
    }
}

/// What is known of the result as the run begins.
fn first_result(plan: &Plan) -> RunResult {
    let mut result = RunResult {
        repo: plan.change.repo.as_deref().map(str::to_owned),
        project: plan.project(),
        pr: plan.request.pr,
        params: plan.params.texts(),
        matrix: plan.params.matrix_cell(),
        shard: plan.request.shard,
        rerun_of: plan.request.rerun.as_ref().map(|rerun| rerun.of.clone()),
        partial: plan.coverage() == Coverage::Part,
        user: Some(plan.environment.account.name.clone().unwrap_or(plan.environment.account.uid.to_string())),
        priority: plan.priority().ok().map(|priority| priority.to_string()),
        ..RunResult::begin(&plan.run_id, &plan.job.name)
    };
    result.mask(&plan.secrets);
    result
}

async fn deliver_without_record(result: RunResult, destinations: Destinations) -> RunResult {
    blocking(move || {
        destinations.deliver_result(&result).ok();
        destinations.deliver_to_step(&result, "").ok();
        result
    })
    .await
}

fn sources_of(plan: &Plan, run: &Run, destinations: &Destinations) -> Sources {
    let job_file = if let Origin::Disk(path) = &plan.job.origin { Some(path) } else { None };
    let own_files = job_file.into_iter().chain(&destinations.result).chain(&destinations.artifacts);
    Sources::new(Fetcher {
        scratch: run.home.work(&plan.run_id),
        home: run.home.clone(),
        since: plan.made,
        pull_request: plan.pull_request(),
        commit: plan.change.sha.clone(),
        repo: plan.change.repo.clone(),
        own_files: own_files.map(|path| plan.environment.absolute(path)).collect(),
        environment: plan.environment.clone(),
        rewrite: plan.config.rewrite.clone(),
        limits: plan.config.limits,
        s3: plan.config.s3,
        events: run.events.clone(),
        helpers: run.helpers,
    })
}
