//! Gives a run to the history, and gets labels for its failures back.

use std::time::Duration;

use super::{Run, facts::GitHubFacts, history::RunHistory};
use crate::{
    model::{event::Event, listener::Events, result::RunResult},
    plan::Plan,
};

/// The verdict waits for the labels, so GitHub does not get long.
const GITHUB_TIMEOUT: Duration = Duration::from_secs(5);

/// `result` is what the run's will be, but for the labels.
pub async fn remember_and_label(run: &Run, mut result: RunResult) {
    run.history.add(result.clone()).await;
    if !result.has_failures() {
        return;
    }
    if result.base.is_none() {
        result.base = base_branch(&run.plan, &run.history, &run.events).await;
    }
    run.events
        .send(Event::FailuresLabelled { base: result.base.clone(), findings: run.history.findings(result).await });
}

/// GitHub is asked only if there are runs of branches to choose from.
pub async fn base_branch(plan: &Plan, history: &RunHistory, events: &Events) -> Option<String> {
    if plan.base().is_some() || plan.change.number.is_none() || !history.has_branch_runs().await {
        return plan.base();
    }
    let github = GitHubFacts::new(plan, &Events::ignored(plan.secrets.clone()));
    let base = tokio::time::timeout(GITHUB_TIMEOUT, github.base()).await.unwrap_or_default();
    if base.is_none() {
        events.note("GitHub did not tell the pull request's base branch, so failures are not compared with it");
    }
    base
}
