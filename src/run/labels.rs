//! Gives a run to the history, and gets labels for its failures back.

use std::time::Duration;

use super::{Run, facts::GitHubFacts};
use crate::model::{event::Event, listener::Events, result::RunResult};

/// The verdict waits for the labels, so GitHub does not get long.
const GITHUB_TIMEOUT: Duration = Duration::from_secs(5);

/// `result` is what the run's will be, but for the labels.
pub async fn remember_and_label(run: &Run, mut result: RunResult) {
    run.history.add(result.clone()).await;
    if !result.has_failures() {
        return;
    }
    if result.base.is_none() && result.pr.is_some() && run.history.has_branch_runs().await {
        let github = GitHubFacts::new(&run.plan, &Events::ignored(run.plan.secrets.clone()));
        result.base = tokio::time::timeout(GITHUB_TIMEOUT, github.base()).await.unwrap_or_default();
        if result.base.is_none() {
            run.events.note("GitHub did not tell the pull request's base branch, so failures are not compared with it");
        }
    }
    run.events
        .send(Event::FailuresLabelled { base: result.base.clone(), findings: run.history.findings(result).await });
}
