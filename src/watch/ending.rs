//! Decides why a job on GitHub Actions has failed or was cancelled. Its conclusion alone does not say.
//!
//! GitHub gives its own reasons in the job's annotations, which a fine-grained token may not read. The agent gives
//! its reasons in the log, which is missing if the agent has vanished. So the steps must often be enough.

use jiff::SignedDuration;

use crate::forge::{
    ci_agent::ENDED_ON_PURPOSE,
    github::{
        Poller, RequestError,
        activity::{ActionsJob, Conclusion},
    },
};

const LOST_CONTACT: &str = "lost communication with the server";
const SHUT_DOWN: [&str; 2] = ["received a shutdown signal", "Operating system is shutting down"];
const NOT_TAKEN: [&str; 2] = ["while awaiting a runner", "not acquired by Runner"];
const TIMED_OUT: &str = "exceeded the maximum execution time of";
/// By a person, and by `concurrency`.
const RUN_CANCELLED: [&str; 2] = ["The run was canceled", "Canceling since"];
const STEP_CANCELLED: &str = "The operation was canceled";
const EXITED: &str = "Process completed with exit code";
const EXITED_BY_TERM: &str = "Process completed with exit code 143";

/// GitHub cancels a job within seconds when it has been queued for this long.
const QUEUE_LIMIT: SignedDuration = SignedDuration::from_hours(24);
const QUEUE_LIMIT_MARGIN: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    /// Its build or tests failed, or took too long.
    Failed,
    /// Somebody wanted it to stop.
    Cancelled,
    LostAgent,
    /// GitHub gave up waiting for an agent.
    Expired,
}

/// What is known about a job that has failed or was cancelled.
pub struct Evidence<'a> {
    job: &'a ActionsJob,
    /// Whether the workflow run has failed, although none of its jobs has.
    run_failed_by_itself: bool,
    /// None if the token may not read them.
    annotations: Option<Vec<String>>,
    /// The last errors in the log, in order.
    log: Vec<String>,
}

impl<'a> Evidence<'a> {
    pub async fn gather(
        poller: &mut Poller,
        job: &'a ActionsJob,
        run_failed_by_itself: bool,
    ) -> Result<Self, RequestError> {
        let annotations = poller.annotations(job).await?;
        let mut evidence = Self { job, run_failed_by_itself, annotations, log: Vec::new() };
        // Most jobs have simply failed. A log can be large, so theirs is not read if the annotations show that.
        let has_simply_failed =
            job.failed_steps() > 0 && evidence.annotations.is_some() && !evidence.says(EXITED_BY_TERM);
        if !job.steps.is_empty() && !has_simply_failed {
            evidence.log = poller.last_errors_in_log(job).await?;
        }
        Ok(evidence)
    }

    pub fn ending(&self) -> Ending {
        let job = self.job;
        if self.says(ENDED_ON_PURPOSE) || self.says(TIMED_OUT) {
            Ending::Failed
        } else if job.failed_steps() > 0 && !self.has_a_shutdown_killed_the_step() {
            // A test can write any message, so no other message excuses a failed step.
            Ending::Failed
        } else if RUN_CANCELLED.into_iter().any(|words| self.says(words)) {
            Ending::Cancelled
        } else if NOT_TAKEN.into_iter().any(|words| self.says(words)) || self.looks_expired() {
            Ending::Expired
        } else if self.says(LOST_CONTACT) || self.was_shut_down() {
            Ending::LostAgent
        } else if job.conclusion == Some(Conclusion::Cancelled) {
            Ending::Cancelled
        } else if job.was_interrupted() && !self.has_a_step_exited_by_itself() {
            // After a cancel or a timeout, the job would be cancelled too, and not failed.
            Ending::LostAgent
        } else {
            Ending::Failed
        }
    }

    fn messages(&self) -> impl Iterator<Item = &String> {
        self.annotations.iter().flatten().chain(&self.log)
    }

    fn says(&self, words: &str) -> bool {
        self.messages().any(|message| message.contains(words))
    }

    /// A shutdown that came after a cancel is not why the job ended.
    fn was_shut_down(&self) -> bool {
        let before_the_cancel = self.log.iter().take_while(|error| !error.contains(STEP_CANCELLED));
        let mut messages = self.annotations.iter().flatten().chain(before_the_cancel);
        messages.any(|message| SHUT_DOWN.iter().any(|words| message.contains(words)))
    }

    /// TERM may reach the step before the agent. If a later step was interrupted, the failure came before the shutdown.
    fn has_a_shutdown_killed_the_step(&self) -> bool {
        self.job.failed_steps() == 1
            && !self.job.was_interrupted()
            && self.was_shut_down()
            && self.says(EXITED_BY_TERM)
            && !self.has_a_step_exited_by_itself()
    }

    fn has_a_step_exited_by_itself(&self) -> bool {
        self.messages().any(|message| message.contains(EXITED) && !message.contains(EXITED_BY_TERM))
    }

    /// Without annotations, an expired job looks like one that a person cancelled in the queue. But a person would
    /// do that at another time, and would leave the workflow run cancelled too.
    fn looks_expired(&self) -> bool {
        let job = self.job;
        let waited = job.completed_at.map(|end| end.duration_since(job.created_at));
        let is_at_the_limit = waited.is_some_and(|waited| (waited - QUEUE_LIMIT).abs() <= QUEUE_LIMIT_MARGIN);
        self.annotations.is_none()
            && job.conclusion == Some(Conclusion::Cancelled)
            && !job.had_an_agent()
            && (is_at_the_limit || self.run_failed_by_itself)
    }
}
