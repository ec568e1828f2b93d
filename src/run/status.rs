//! Reports a run as the status of the commit that it tests, for `--post-status`.

use std::time::Duration;

use super::Run;
use crate::{
    base::units::show_duration,
    forge::{
        ci_agent::Agent,
        github::{CommitStatus, GitHub},
    },
    model::{
        cancel,
        outcome::{Outcome, Status},
    },
};

/// GitHub's trouble does not change the verdict: it is only a warning.
pub struct StatusPoster<'a> {
    run: &'a Run,
    /// Absent if no status is wanted, or the commit is not known.
    status: Option<CommitStatus>,
}

impl<'a> StatusPoster<'a> {
    pub fn new(run: &'a Run, agent: Option<Agent>) -> Self {
        let plan = &run.plan;
        let status = match (&plan.change.repo, &plan.change.sha) {
            _ if plan.request.post_status && !plan.request.items.is_empty() => {
                run.events.note("no commit status is posted, since --item runs only a part of the job");
                None
            }
            (Some(repo), Some(sha)) if plan.request.post_status => Some(CommitStatus {
                repo: repo.clone(),
                sha: sha.clone(),
                context: format!("jobrun/{}", plan.title()),
                url: agent.and_then(|agent| agent.run_url(&plan.environment)),
                github: GitHub::new(&plan.environment, plan.config.limits.idle, run.events.clone()),
            }),
            _ => None,
        };
        Self { run, status }
    }

    pub async fn post_pending(&self) {
        let plan = &self.run.plan;
        self.post(None, &format!("run {}, by {}", plan.run_id, plan.environment.account), Duration::ZERO).await;
    }

    pub async fn post_outcome(&self, outcome: &Outcome) {
        let status = outcome.status();
        let description = match outcome.reason() {
            None => format!("{status} in {}", show_duration(self.run.clock.since_start())),
            Some(reason) => format!("{status}: {reason}"),
        };
        self.post(Some(status), &description, cancel::CLEANUP).await;
    }

    /// Gives up `grace` after a cancel.
    async fn post(&self, state: Option<Status>, description: &str, grace: Duration) {
        let Some(status) = &self.status else { return };
        let posted = tokio::select! {
            posted = status.post(state, description) => posted.map_err(|fault| fault.reason),
            _ = self.run.cancel.strictly_after(grace) => Err("the run was cancelled".into()),
        };
        if let Err(why) = posted {
            self.run.events.warn(format!("the commit status was not posted: {why}"));
        }
    }
}
