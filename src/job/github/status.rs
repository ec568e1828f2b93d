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
    report::status_line,
    store::record::UnpostedStatus,
};

/// GitHub's trouble does not change the verdict: it is only a warning.
pub struct StatusPoster<'a> {
    run: &'a JobRun,
    /// Absent if no status is wanted, or the commit is not known.
    status: Option<CommitStatus>,
    /// The page of the CI agent's own run.
    agent_url: Option<String>,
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
                github: GitHub::new(&plan.environment, plan.config.limits.idle, run.events.clone()),
            }),
            _ => None,
        };
        Self { run, status, agent_url: agent.and_then(|agent| agent.run_url(&plan.environment)) }
    }

    pub async fn post_pending(&self) {
        let plan = &self.run.plan;
        // A gate's status stays pending on purpose.
        if !plan.request.gate {
            self.owe(Status::Fault, &UnpostedStatus::if_killed(&plan.run_id), None).await;
        }
        let starter = Starter { run: plan.run_id.clone(), account: plan.environment.account.to_string() };
        self.post(None, &starter.to_string(), self.agent_url.as_deref(), Duration::ZERO).await;
    }

    /// Notes the run's last status in its record, where `jobrun watch` finds it if the run is killed now.
    pub async fn owe_outcome(&self, outcome: &Outcome) -> Option<UnpostedStatus> {
        self.status.as_ref()?;
        let record = self.run.home.record(&self.run.plan.run_id);
        let owed = blocking(move || UnpostedStatus::read(&record)).await;
        let status = outcome.status();
        // `jobrun watch` has cancelled the run because the primary job passed.
        if status == Status::Cancelled && owed.as_ref().is_some_and(|owed| owed.status == Status::Passed) {
            return owed;
        }
        let result = self.run.preview(outcome).await;
        let description = match status_line::failures(&result).or(result.reason) {
            Some(reason) => format!("{status}: {reason}"),
            None => format!("{status} in {}", show_duration(self.run.clock.since_start())),
        };
        self.owe(status, &description, result.link).await
    }

    pub async fn post_outcome(&self, outcome: &Outcome) {
        let Some(UnpostedStatus { status, description, link, .. }) = self.owe_outcome(outcome).await else { return };
        // By its link to the workflow, `jobrun watch` tells the primary's faults from its own.
        let link = match self.agent_url.clone() {
            Some(url) if !status.is_verdict() => Some(url),
            url => link.or(url),
        };
        if self.post(Some(status), &description, link.as_deref(), cancel::CLEANUP).await {
            let record = self.run.home.record(&self.run.plan.run_id);
            blocking(move || UnpostedStatus::remove(&record)).await;
        }
    }

    /// Notes what should be posted if this run cannot do it.
    async fn owe(&self, status: Status, description: &str, link: Option<String>) -> Option<UnpostedStatus> {
        let CommitStatus { repo, sha, context, .. } = self.status.as_ref()?;
        let mut owed = UnpostedStatus::new(repo, sha, context, status, self.run.events.secrets.mask(description));
        owed.link = link;
        let record = self.run.home.record(&self.run.plan.run_id);
        blocking(move || {
            // On a full disk, the status can still be posted.
            owed.write(&record).ok();
            Some(owed)
        })
        .await
    }

    /// Gives up `grace` after a cancel. Returns whether it was posted.
    async fn post(&self, state: Option<Status>, description: &str, link: Option<&str>, grace: Duration) -> bool {
        let Some(status) = &self.status else { return false };
        let posted = tokio::select! {
            posted = status.post(state, description, link) => posted.map_err(|fault| fault.reason),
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
