//! A run from its record to its exit code: attempts, the verdict, and the cleanup after it.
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
mod scope;
mod test_reports;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use fallback::Attempts;
use github::{StatusPoster, consult_github, facts};
pub use job_run::UserTerminal;
use job_run::{ArtifactFolder, JobRun};
use tokio::time::Instant;

use crate::{
    base::{blocking::blocking, input::Origin},
    forge::ci_agent::Agent,
    model::{
        cancel::{self, Cancel},
        clock::Clock,
        event::Event,
        listener::{Events, Listener},
        outcome::{FaultKind, Outcome},
        result::{Coverage, RunResult},
    },
    plan::{Plan, repeat_command, rerun_command},
    report::{Destinations, RecordSettings},
    run::{NewRun, RunHistory, RunResources, panics},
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
pub async fn run(mut plan: Plan, context: RunContext) -> RunResult {
    let RunContext { home, cancel, agent, listener, destinations, terminal, connector } = context;
    let began = Instant::now();
    let settings = RecordSettings {
        folder: home.record(&plan.run_id),
        max_log_bytes: plan.config.limits.log,
        secrets: plan.secrets.clone(),
        destinations: destinations.clone(),
        began,
    };
    let artifacts = ArtifactFolder {
        path: settings.artifacts_folder(),
        is_shared: destinations.artifacts.is_some(),
        home: home.clone(),
        run: plan.run_id.clone(),
    };
    let new_run = NewRun {
        result: first_result(&plan),
        title: plan.title(),
        origin: plan.job.origin.to_string(),
        limits: plan.config.limits,
        environment: &plan.environment,
    };
    let resources = match RunResources::take(new_run, &home, &cancel, settings, listener).await {
        Ok(resources) => resources,
        Err(error) => {
            let fault = FaultKind::Disk.because(format!("cannot set up a run in {}: {error}", home.state.display()));
            return end_without_record(&plan, fault.into(), destinations).await;
        }
    };
    let events = resources.events.clone();
    let skip_reason = tokio::select! {
        outcome = cancel.after(Duration::ZERO) => Err(outcome),
        asked = panics::catch(consult_github(&mut plan, &events)) => asked.unwrap_or_else(|bug| Err(bug.into())),
    };
    events.send(Event::ChangeKnown {
        sha: plan.change.sha.clone(),
        base: plan.base(),
        outside_text: plan.change.outside_text(),
    });

    let history = RunHistory::new(&home, &events, &first_result(&plan));
    if plan.job.users_of("history").next().is_some() {
        let base = facts::base_branch(&plan, &history, &events).await;
        plan.flaky_items = Some(history.flaky_items(base).await);
    }

    let helpers = resources.watchdog.group();
    let run = JobRun {
        sources: sources_of(&plan, &home, &events, helpers, &destinations),
        history,
        // A timeout that cannot be used has already ended the run.
        clock: Clock::start(began, plan.timeout().unwrap_or_default()),
        plan: Arc::new(plan),
        home,
        events,
        cancel,
        helpers,
        artifacts,
        connector,
        terminal,
    };
    let mut attempts = Attempts::default();
    let has_all_facts = skip_reason == Ok(None);
    // This future is large. Without the box, each caller would hold a copy of it on its stack.
    let outcome = Box::pin(run.reach_verdict(skip_reason, &mut attempts, agent)).await;
    // If this run has saved none, an earlier run's would pass for its own. But a skip may be there to keep them.
    let is_skipped = matches!(outcome, Outcome::Skipped(_)) || run.plan.request.gate;
    if !is_skipped && let Err(fault) = run.artifacts.clear().await {
        run.events.warn(fault.reason);
    }
    let remembering = async {
        let outcome = outcome.clone();
        let result = resources.recorder.call(move |recorder| recorder.preview(&outcome)).await;
        Box::pin(facts::remember_and_label(&run, result)).await;
        run.history.close().await;
    };
    tokio::select! {
        () = remembering => {}
        _ = run.cancel.strictly_after(cancel::HISTORY) => {}
    }
    let command = repeat_command(&run.plan, attempts.last_runner.as_deref());
    let started = attempts.started.as_ref().map(|(inputs, runner)| (inputs, runner.as_str()));
    let is_saved = has_all_facts && job_run::save(&run, started).await;
    let rerun = (is_saved && outcome.fault() != Some(FaultKind::Request)).then(|| rerun_command(&run.plan));
    let result = resources.recorder.call(|recorder| recorder.conclude(outcome, Some(command), rerun)).await;
    // This lets go of the sources, so that the cache may evict them.
    drop(run);
    resources.clean_up(&attempts.runners).await;
    result
}

impl JobRun {
    async fn reach_verdict(
        &self,
        skip_reason: Result<Option<String>, Outcome>,
        attempts: &mut Attempts,
        agent: Option<Agent>,
    ) -> Outcome {
        let status = StatusPoster::new(self, agent);
        let outcome = match skip_reason {
            Ok(Some(reason)) => Outcome::Skipped(reason),
            Ok(None) if self.plan.request.gate => {
                // Nothing was tested, so the commit must not look as if it had passed.
                status.post_pending().await;
                return Outcome::Passed;
            }
            Ok(None) => {
                let (made, ()) = tokio::join!(panics::catch(attempts.make(self)), status.post_pending());
                match made {
                    Ok(outcome) => outcome,
                    Err(bug) => {
                        attempts.halt_last().await;
                        bug.into()
                    }
                }
            }
            Err(outcome) => outcome,
        };
        status.post_outcome(&outcome).await;
        outcome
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
        rerun_of: plan.request.rerun.as_ref().map(|rerun| rerun.of.clone()),
        partial: plan.coverage() == Coverage::Part,
        user: Some(plan.environment.account.name.clone().unwrap_or(plan.environment.account.uid.to_string())),
        priority: plan.priority().ok().map(|priority| priority.to_string()),
        ..RunResult::begin(&plan.run_id, &plan.job.name)
    };
    result.mask(&plan.secrets);
    result
}

async fn end_without_record(plan: &Plan, outcome: Outcome, destinations: Destinations) -> RunResult {
    let mut result = first_result(plan);
    result.conclude(&outcome);
    blocking(move || {
        destinations.deliver_result(&result).ok();
        destinations.deliver_to_step(&result, "").ok();
        result
    })
    .await
}

fn sources_of(plan: &Plan, home: &Home, events: &Events, helpers: i32, destinations: &Destinations) -> Sources {
    let job_file = if let Origin::Disk(path) = &plan.job.origin { Some(path) } else { None };
    let own_files = job_file.into_iter().chain(&destinations.result).chain(&destinations.artifacts);
    Sources::new(Fetcher {
        scratch: home.work(&plan.run_id),
        home: home.clone(),
        since: plan.made,
        pull_request: plan.pull_request(),
        commit: plan.change.sha.clone(),
        repo: plan.change.repo.clone(),
        own_files: own_files.map(|path| plan.environment.absolute(path)).collect(),
        environment: plan.environment.clone(),
        rewrite: plan.config.rewrite.clone(),
        limits: plan.config.limits,
        events: events.clone(),
        helpers,
    })
}
