//! A commit's status, which is how a run outside GitHub's own agents shows on a pull request.

use serde_json::json;

use super::{Api, GitHub};
use crate::{
    base::names::Repo,
    model::outcome::{Fault, Status},
};

const MAX_DESCRIPTION_LENGTH: usize = 140;

pub struct CommitStatus {
    pub repo: Repo,
    pub sha: String,
    pub context: String,
    pub url: Option<String>,
    pub github: GitHub,
}

impl CommitStatus {
    /// No status means pending.
    pub async fn post(&self, status: Option<Status>, description: &str) -> Result<(), Fault> {
        let state = match status {
            None => "pending",
            Some(Status::Passed | Status::Skipped) => "success",
            Some(Status::Failed | Status::TimedOut) => "failure",
            Some(Status::Fault | Status::Cancelled) => "error",
        };
        // GitHub refuses characters of four bytes here.
        let description = self.github.events.secrets.mask(description);
        let description: String =
            description.chars().filter(|c| c.len_utf8() < 4 && !c.is_control()).take(MAX_DESCRIPTION_LENGTH).collect();
        let body = json!({"state": state, "context": self.context, "description": description, "target_url": self.url});
        // A new client each time, since an outage at the start says nothing about the end.
        Api::new(&self.repo, &self.github).post(&format!("statuses/{}", self.sha), &body).await
    }
}
