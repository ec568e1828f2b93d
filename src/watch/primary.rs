//! Finds out how the primary job stands: the job on GitHub Actions that the fallback stands in for.

use std::{collections::HashSet, fmt, time::Duration};

use jiff::Timestamp;

use super::ending::{Ending, Evidence};
use crate::{
    base::{NamePatterns, show_duration},
    forge::github::{
        Extent, Poller, RequestError,
        activity::{ActionsJob, Conclusion, PullSummary, RunQuery, RunState, WorkflowRun},
    },
};

/// When several jobs match, the state that is last here counts.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Primary {
    /// No job matches.
    #[default]
    Absent,
    /// Every job that matches has passed, and no other can follow.
    Passed,
    Skipped,
    /// It runs, is held back by GitHub, or was cancelled. Or only a part of it has passed.
    Undecided,
    Queued {
        waited: Duration,
    },
    Down(Trouble),
    /// Its build or tests failed, or took too long.
    Failed,
}

impl Primary {
    /// Whether a job that matches has run, or may run.
    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Absent | Self::Skipped)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Stuck { waited: Duration, job: String },
    LostAgent { job: String },
    Expired { job: String },
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stuck { waited, job } => write!(f, "`{job}` has been queued for {}", show_duration(*waited)),
            Self::LostAgent { job } => write!(f, "`{job}` lost its agent"),
            Self::Expired { job } => write!(f, "`{job}` expired in GitHub's queue"),
        }
    }
}

/// Which jobs are the primary, and how long they may be queued.
pub struct PrimaryRule {
    pub names: NamePatterns,
    pub queued_for: Duration,
}

impl PrimaryRule {
    /// Of each workflow, only the newest run counts.
    pub async fn state_of_pull(&self, poller: &mut Poller, pull: &PullSummary) -> Result<Primary, RequestError> {
        let mut runs = poller.runs(RunQuery::OfCommit(&pull.head.sha), Extent::Whole).await?.items;
        runs.retain(|run| pull.is_tested_by(run));
        runs.sort_by_key(|run| std::cmp::Reverse((run.created_at, run.id)));
        let mut workflows = HashSet::new();
        let mut skipping_workflows = HashSet::new();
        let mut state = Primary::Absent;
        for run in runs {
            if run.workflow_id.is_some_and(|workflow| workflows.contains(&workflow)) {
                continue;
            }
            let own = self.state_of_run(poller, &run).await?;
            if own.is_present() {
                workflows.extend(run.workflow_id);
                skipping_workflows.remove(&run.workflow_id);
                state = state.max(own);
            } else if !run.has_ended_well() {
                state = state.max(Primary::Undecided);
            } else if own == Primary::Skipped {
                // A label may start a run in which the job is skipped. That does not replace the run before.
                skipping_workflows.insert(run.workflow_id);
            }
        }
        Ok(if skipping_workflows.is_empty() { state } else { state.max(Primary::Skipped) })
    }

    pub async fn state_of_run(&self, poller: &mut Poller, run: &WorkflowRun) -> Result<Primary, RequestError> {
        if run.awaits_approval() {
            return Ok(Primary::Absent);
        }
        let jobs = poller.jobs(run.id).await?;
        let run_failed_by_itself = run.conclusion == Some(Conclusion::Failure)
            && jobs.iter().all(|job| job.conclusion != Some(Conclusion::Failure));
        let mut states = Vec::new();
        for job in jobs.iter().filter(|job| self.names.matches(&job.name)) {
            states.push(match job.conclusion {
                Some(Conclusion::Failure | Conclusion::Cancelled) => {
                    state_after(Evidence::gather(poller, job, run_failed_by_itself).await?.ending(), job)
                }
                _ => self.state_of_job(job, Timestamp::now()),
            });
        }
        let has_a_pass = states.contains(&Primary::Passed);
        Ok(match states.into_iter().max().unwrap_or_default() {
            // GitHub does not list a job while it waits for its `needs`, and never runs it if one of those fails.
            Primary::Passed if !run.has_ended_well() => Primary::Undecided,
            Primary::Skipped if has_a_pass => Primary::Undecided,
            state => state,
        })
    }

    fn state_of_job(&self, job: &ActionsJob, now: Timestamp) -> Primary {
        let waited = Duration::try_from(now.duration_since(job.created_at)).unwrap_or_default();
        match (job.status, job.conclusion) {
            (RunState::Queued, _) if waited < self.queued_for => Primary::Queued { waited },
            (RunState::Queued, _) => Primary::Down(Trouble::Stuck { waited, job: job.name.clone() }),
            (RunState::InProgress, _) if job.failed_steps() > 0 => Primary::Failed,
            (RunState::InProgress | RunState::Held, _) => Primary::Undecided,
            (_, Some(Conclusion::Success)) => Primary::Passed,
            (_, Some(Conclusion::TimedOut)) => Primary::Failed,
            (_, Some(Conclusion::Skipped)) => Primary::Skipped,
            _ => Primary::Undecided,
        }
    }
}

fn state_after(ending: Ending, job: &ActionsJob) -> Primary {
    let job = job.name.clone();
    match ending {
        Ending::Failed => Primary::Failed,
        Ending::Cancelled => Primary::Undecided,
        Ending::LostAgent => Primary::Down(Trouble::LostAgent { job }),
        Ending::Expired => Primary::Down(Trouble::Expired { job }),
    }
}
