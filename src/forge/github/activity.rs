//! What goes on in a repository: its open pull requests, their jobs on GitHub Actions, and their statuses.

use std::convert::identity;

use jiff::{SignedDuration, Timestamp, civil::Date};
use serde::Deserialize;

use super::{
    api::{Cause, RequestError},
    poller::{Extent, Listed, Poller},
    status::PostedStatus,
};

/// GitHub may publish a job's log this long after the job's end.
const LOG_DELAY: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, Clone, Deserialize)]
pub struct PullSummary {
    pub number: u64,
    state: Option<String>,
    pub head: Head,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Head {
    pub sha: String,
    #[serde(rename = "ref")]
    branch: Option<String>,
    repo: Option<Repository>,
}

#[derive(Debug, Clone, Deserialize)]
struct Repository {
    full_name: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct WorkflowRun {
    pub id: u64,
    pub workflow_id: Option<u64>,
    pub status: Option<RunState>,
    pub conclusion: Option<Conclusion>,
    pub run_attempt: Option<u32>,
    pub created_at: Timestamp,
    pub head_sha: String,
    head_branch: Option<String>,
    head_repository: Option<Repository>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct ActionsJob {
    pub id: u64,
    pub name: String,
    pub status: RunState,
    pub conclusion: Option<Conclusion>,
    pub created_at: Timestamp,
    pub completed_at: Option<Timestamp>,
    #[serde(default)]
    pub steps: Vec<JobStep>,
    /// Absent or empty until an agent takes the job.
    runner_name: Option<String>,
    check_run_url: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct JobStep {
    conclusion: Option<Conclusion>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    InProgress,
    Completed,
    /// It waits for an approval, or for another run of its concurrency group.
    #[serde(other)]
    Held,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Conclusion {
    Success,
    Failure,
    TimedOut,
    Cancelled,
    Skipped,
    /// It waits for a maintainer's approval.
    ActionRequired,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Copy)]
pub enum RunQuery<'a> {
    Queued,
    InProgress,
    Failed { begun_since: Date },
    Cancelled { begun_since: Date },
    OfCommit(&'a str),
}

impl PullSummary {
    pub fn is_open(&self) -> bool {
        self.state.as_deref() != Some("closed")
    }

    /// Anyone can open a second pull request for a commit. A run that was let in for the first says nothing of that.
    pub fn is_tested_by(&self, run: &WorkflowRun) -> bool {
        let name = |repo: &Option<Repository>| repo.as_ref()?.full_name.clone();
        let agree = |ours: Option<String>, theirs: Option<String>| ours.zip(theirs).is_none_or(|(a, b)| a == b);
        self.head.sha == run.head_sha
            && agree(self.head.branch.clone(), run.head_branch.clone())
            && agree(name(&self.head.repo), name(&run.head_repository))
    }
}

impl WorkflowRun {
    /// Whether it has completed, and none of its jobs has failed or was cancelled.
    pub fn has_ended_well(&self) -> bool {
        self.status == Some(RunState::Completed)
            && matches!(self.conclusion, Some(Conclusion::Success | Conclusion::Skipped))
    }

    pub fn awaits_approval(&self) -> bool {
        self.conclusion == Some(Conclusion::ActionRequired)
    }
}

impl ActionsJob {
    /// A step with `continue-on-error` never counts as failed.
    pub fn failed_steps(&self) -> usize {
        self.steps.iter().filter(|step| step.conclusion == Some(Conclusion::Failure)).count()
    }

    pub fn had_an_agent(&self) -> bool {
        !self.steps.is_empty() || self.runner_name.as_ref().is_some_and(|name| !name.is_empty())
    }

    /// Whether an agent took the job, and then cancelled a step or never reported its end.
    pub fn was_interrupted(&self) -> bool {
        let is_cut_off = |step: &JobStep| matches!(step.conclusion, None | Some(Conclusion::Cancelled));
        self.had_an_agent() && (self.steps.is_empty() || self.steps.iter().any(is_cut_off))
    }
}

impl Poller {
    /// The one that changed last comes first.
    pub async fn open_pulls(&mut self, extent: Extent) -> Result<Listed<PullSummary>, RequestError> {
        self.list("pulls?state=open&sort=updated&direction=desc", extent, identity).await
    }

    pub async fn pull(&mut self, number: u64) -> Result<PullSummary, RequestError> {
        self.get(&format!("pulls/{number}")).await
    }

    /// The newest comes first. GitHub lists no more than 1,000.
    pub async fn runs(&mut self, query: RunQuery<'_>, extent: Extent) -> Result<Listed<WorkflowRun>, RequestError> {
        #[derive(Clone, Deserialize)]
        struct Page {
            workflow_runs: Vec<WorkflowRun>,
        }
        let query = match query {
            RunQuery::Queued => "status=queued".into(),
            RunQuery::InProgress => "status=in_progress".into(),
            RunQuery::Failed { begun_since } => format!("status=failure&created=%3E%3D{begun_since}"),
            RunQuery::Cancelled { begun_since } => format!("status=cancelled&created=%3E%3D{begun_since}"),
            RunQuery::OfCommit(sha) => format!("head_sha={sha}"),
        };
        self.list(&format!("actions/runs?{query}"), extent, |page: Page| page.workflow_runs).await
    }

    /// Those of the run's last attempt.
    pub async fn jobs(&mut self, run: u64) -> Result<Vec<ActionsJob>, RequestError> {
        #[derive(Clone, Deserialize)]
        struct Page {
            jobs: Vec<ActionsJob>,
        }
        let path = format!("actions/runs/{run}/jobs?filter=latest");
        Ok(self.list(&path, Extent::Whole, |page: Page| page.jobs).await?.items)
    }

    /// The messages on a job's page, or None if GitHub does not give them. No fine-grained token may read them.
    pub async fn annotations(&mut self, job: &ActionsJob) -> Result<Option<Vec<String>>, RequestError> {
        #[derive(Clone, Deserialize)]
        struct Annotation {
            message: Option<String>,
        }
        if !self.may_read_annotations {
            return Ok(None);
        }
        let check_run = job.check_run_url.as_ref().and_then(|url| url.rsplit('/').next()?.parse().ok());
        let path = format!("check-runs/{}/annotations", check_run.unwrap_or(job.id));
        match self.list(&path, Extent::Whole, identity::<Vec<Annotation>>).await {
            Ok(listed) => Ok(Some(listed.items.into_iter().filter_map(|annotation| annotation.message).collect())),
            Err(RequestError { cause: cause @ (Cause::Forbidden | Cause::Final), .. }) => {
                self.may_read_annotations = cause != Cause::Forbidden;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// For a job that has ended. There are none if its log cannot be had.
    pub async fn last_errors_in_log(&mut self, job: &ActionsJob) -> Result<Vec<String>, RequestError> {
        let errors_in = |log: &str| {
            // Each line starts with a time.
            let errors = log.lines().filter_map(|line| line.split_once(' ')?.1.strip_prefix("##[error]"));
            errors.map(str::to_owned).collect()
        };
        let may_come_later = job.completed_at.is_some_and(|end| Timestamp::now().duration_since(end) < LOG_DELAY);
        self.end_of_file(&format!("actions/jobs/{}/logs", job.id), may_come_later, errors_in).await
    }

    /// The newest comes first.
    pub async fn statuses(&mut self, sha: &str, context: &str) -> Result<Vec<PostedStatus>, RequestError> {
        let path = format!("commits/{sha}/statuses");
        let mut statuses: Vec<PostedStatus> = self.list(&path, Extent::Whole, identity).await?.items;
        statuses.retain(|status| status.context.eq_ignore_ascii_case(context));
        Ok(statuses)
    }
}
