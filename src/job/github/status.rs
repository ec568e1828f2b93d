//! What a run claims about its commit: the status of `--post-status`, and the check that it has tested that commit.

use std::time::Duration;

use super::facts::GitHubFacts;
use crate::{
    base::{blocking, show_duration},
    forge::{
        ci_agent::Agent,
        github::{CommitStatus, GitHub, Starter},
    },
    job::job_run::JobRun,
    model::{Coverage, Fault, FaultKind, Outcome, Status, Tested, cancel},
    plan::{CommitMatch, ExportPlan, Plan},
    store::record::UnpostedStatus,
};

/// GitHub's trouble does not change the verdict: it is only a warning.
pub struct StatusPoster<'a> {
    run: &'a JobRun,
    /// Absent if no status is wanted, or the commit is not known.
    status: Option<CommitStatus>,
}

impl<'a> StatusPoster<'a> {
    pub fn new(run: &'a JobRun, agent: Option<Agent>) -> Self {
        let plan = &run.plan;
        let status = match (&plan.change.repo, &plan.change.sha) {
            _ if plan.request.post_status && plan.coverage() == Coverage::Part => {
                run.events.note("no commit status is posted, since --item runs only a part of the job");
                None
            }
            (Some(repo), Some(sha)) if plan.request.post_status => Some(CommitStatus {
                repo: repo.clone(),
                sha: sha.clone(),
                context: plan.status_context(),
                url: agent.and_then(|agent| agent.run_url(&plan.environment)),
                github: GitHub::new(&plan.environment, plan.config.limits.idle, run.events.clone()),
            }),
            _ => None,
        };
        Self { run, status }
    }

    pub async fn post_pending(&self) {
        let plan = &self.run.plan;
        // A gate's status stays pending on purpose.
        if !plan.request.gate {
            self.owe(Status::Fault, &UnpostedStatus::if_killed(&plan.run_id)).await;
        }
        let starter = Starter { run: plan.run_id.clone(), account: plan.environment.account.to_string() };
        self.post(None, &starter.to_string(), Duration::ZERO).await;
    }

    pub async fn post_outcome(&self, outcome: &Outcome) {
        if self.status.is_none() {
            return;
        }
        let record = self.run.home.record(&self.run.plan.run_id);
        let owed = blocking({
            let record = record.clone();
            move || UnpostedStatus::read(&record)
        });
        let status = outcome.status();
        let (status, description) = match (owed.await, outcome.reason()) {
            // `jobrun watch` has cancelled the run because the primary job passed.
            (Some(owed), _) if status == Status::Cancelled && owed.status == Status::Passed => {
                (owed.status, owed.description)
            }
            (_, None) => (status, format!("{status} in {}", show_duration(self.run.clock.since_start()))),
            (_, Some(reason)) => (status, format!("{status}: {reason}")),
        };
        self.owe(status, &description).await;
        if self.post(Some(status), &description, cancel::CLEANUP).await {
            blocking(move || UnpostedStatus::remove(&record)).await;
        }
    }

    /// Notes what should be posted if this run cannot do it.
    async fn owe(&self, status: Status, description: &str) {
        let Some(CommitStatus { repo, sha, context, .. }) = &self.status else { return };
        let owed = UnpostedStatus::new(repo, sha, context, status, self.run.events.secrets.mask(description));
        let record = self.run.home.record(&self.run.plan.run_id);
        // On a full disk, the status can still be posted.
        blocking(move || owed.write(&record)).await.ok();
    }

    /// Gives up `grace` after a cancel. Returns whether it was posted.
    async fn post(&self, state: Option<Status>, description: &str, grace: Duration) -> bool {
        let Some(status) = &self.status else { return false };
        let posted = tokio::select! {
            posted = status.post(state, description) => posted.map_err(|fault| fault.reason),
            _ = self.run.cancel.strictly_after(grace) => Err("the run was cancelled".into()),
        };
        posted.inspect_err(|why| self.run.events.warn(format!("the commit status was not posted: {why}"))).is_ok()
    }
}

/// It is asked before the phases, so that no card is wasted, and again after them.
pub async fn check(
    run: &JobRun,
    commit: &CommitMatch,
    exports: &[ExportPlan],
    tested: &mut Tested,
) -> Result<(), Fault> {
    let plan = &run.plan;
    let claim = match exports.iter().find(|export| export.names_the_commit) {
        Some(export) => format!("the export {}", export.name),
        None if plan.request.post_status => "--post-status".into(),
        None => return Ok(()),
    };
    let Some(sha) = plan.change.sha.as_ref().filter(|_| tested.coverage != Coverage::Part) else { return Ok(()) };
    if *commit == CommitMatch::UntilNextPush {
        let head = GitHubFacts::new(plan, &run.events).head().await?;
        if let Some(head) = head.filter(|head| !head.starts_with(sha)) {
            tested.mismatch =
                Some(format!("the job fetches the pull request by its number, and that is now at {head:.12}"));
        }
    }
    match &tested.mismatch {
        Some(why) => Err(FaultKind::Request.because(format!("{claim} needs the commit {sha:.12}, but {why}"))),
        None => Ok(()),
    }
}

/// A skip or a selection of tests says nothing about the commit, if it comes from another commit's changes.
pub fn check_changed_files(plan: &Plan) -> Result<(), Fault> {
    match (&plan.request.changed_in, &plan.change.sha) {
        (Some(checkout), Some(sha)) if !checkout.commits.iter().any(|commit| commit.starts_with(sha)) => {
            Err(FaultKind::Request.because(format!(
                "--post-status needs the commit {sha:.12}, but --changed-since looks at a checkout of {:.12}",
                checkout.commits[0]
            )))
        }
        _ => Ok(()),
    }
}
