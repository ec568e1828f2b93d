//! A commit's status, which is how a run outside GitHub's own agents shows on a pull request.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::{Api, GitHub};
use crate::{
    base::Repo,
    model::{Fault, Status},
};

const MAX_DESCRIPTION_LENGTH: usize = 140;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Success,
    Failure,
    Error,
}

impl State {
    pub fn of(status: Status) -> Self {
        match status {
            Status::Passed | Status::Skipped => Self::Success,
            Status::Failed | Status::TimedOut => Self::Failure,
            Status::Fault | Status::Cancelled => Self::Error,
        }
    }

    /// Whether it says something about the commit.
    pub fn is_verdict(self) -> bool {
        matches!(self, Self::Success | Self::Failure)
    }
}

/// The description of a pending status. Other releases read it, so its form must not change.
#[derive(Debug, PartialEq)]
pub struct Starter {
    pub run: String,
    /// As `user@host`.
    pub account: String,
}

impl fmt::Display for Starter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "run {}, by {}", self.run, self.account)
    }
}

/// A status that a commit has.
#[derive(Debug, Clone, Deserialize)]
pub struct PostedStatus {
    pub state: State,
    pub context: String,
    pub description: Option<String>,
    pub target_url: Option<String>,
    pub created_at: Timestamp,
}

impl PostedStatus {
    /// Who posted it, if it is pending.
    pub fn starter(&self) -> Option<Starter> {
        let (run, account) = self.description.as_ref()?.strip_prefix("run ")?.split_once(", by ")?;
        (self.state == State::Pending).then(|| Starter { run: run.into(), account: account.into() })
    }

    /// The description of an outcome begins with the run's status.
    pub fn is_of_cancelled_run(&self) -> bool {
        self.description.as_ref().is_some_and(|text| text.starts_with(&Status::Cancelled.to_string()))
    }

    pub fn is_from_actions(&self) -> bool {
        self.target_url.as_ref().is_some_and(|url| url.contains("/actions/runs/"))
    }
}

pub struct CommitStatus {
    pub repo: Repo,
    pub sha: String,
    pub context: String,
    pub github: GitHub,
}

impl CommitStatus {
    /// No status means pending.
    pub async fn post(&self, status: Option<Status>, description: &str, link: Option<&str>) -> Result<(), Fault> {
        let state = status.map_or(State::Pending, State::of);
        // GitHub refuses characters of four bytes here.
        let description = self.github.events.secrets.mask(description);
        let description: String =
            description.chars().filter(|c| c.len_utf8() < 4 && !c.is_control()).take(MAX_DESCRIPTION_LENGTH).collect();
        let body = json!({"state": state, "context": self.context, "description": description, "target_url": link});
        // A new client each time, since an outage at the start says nothing about the end.
        Api::new(&self.repo, &self.github).post(&format!("statuses/{}", self.sha), &body).await
    }
}
