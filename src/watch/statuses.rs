//! The job's commit statuses, which are the watch's only memory that matters.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;

use crate::{
    base::{blocking::blocking, names::Repo},
    forge::github::{CommitStatus, GitHub, Poller, PostedStatus, RequestError, State},
    model::outcome::{Fault, Status},
    store::{home::Home, unposted_status::UnpostedStatus},
};

const PRIMARY_PASSED: &str = "passed: the primary job passed first";
/// GitHub asks for this between two writes.
const PAUSE_BETWEEN_POSTS: Duration = Duration::from_secs(1);

/// What earlier runs have said of a commit.
#[derive(Debug, PartialEq)]
pub enum Standing {
    HasVerdict,
    /// A run is going on, here or elsewhere.
    Running,
    Open {
        faults: usize,
        /// A run of ours that died, and left its status pending.
        dead_run: Option<String>,
    },
}

pub struct Statuses {
    pub github: GitHub,
    pub repo: Repo,
    pub context: String,
    pub home: Home,
    /// Ours, as `user@host`.
    pub account: String,
    /// After this, a run on another machine is taken for dead.
    pub longest_run: Duration,
}

impl Statuses {
    pub async fn standing(&self, poller: &mut Poller, sha: &str) -> Result<Standing, RequestError> {
        let mut statuses = poller.statuses(sha, &self.context).await?;
        if statuses.iter().any(|status| status.state.is_verdict()) {
            return Ok(Standing::HasVerdict);
        }
        // These are the primary's own, and that is known to be down.
        statuses.retain(|status| !status.is_from_actions());
        let faults = statuses.iter().filter(|status| status.state == State::Error && !status.is_of_cancelled_run());
        let faults = faults.count();
        let Some((pending, starter)) = statuses.first().and_then(|status| Some((status, status.starter()?))) else {
            return Ok(Standing::Open { faults, dead_run: None });
        };
        let age = Duration::try_from(Timestamp::now().duration_since(pending.created_at)).unwrap_or_default();
        let is_alive = self.home.is_alive(&starter.run);
        let is_alive = is_alive.unwrap_or(starter.account != self.account && age < self.longest_run);
        Ok(if is_alive {
            Standing::Running
        } else {
            Standing::Open { faults: faults + 1, dead_run: Some(starter.run) }
        })
    }

    pub async fn post_killed(&self, sha: &str, run: &str) -> Result<(), Fault> {
        self.post(sha, Status::Fault, &UnpostedStatus::if_killed(run)).await
    }

    /// The runs that have ended without posting their outcome. The newest comes first, so that its verdict stands.
    pub async fn owed_by_ended_runs(&self) -> Vec<(String, UnpostedStatus)> {
        let mut all = self.owed().await;
        all.retain(|(run, _)| self.home.is_alive(run) == Some(false));
        all.sort_by_cached_key(|(run, _)| Reverse(self.start_of(run)));
        all
    }

    /// Posts it, unless a later run has made it pointless.
    pub async fn settle(&self, poller: &mut Poller, run: &str, owed: &UnpostedStatus) -> Result<(), RequestError> {
        let statuses = poller.statuses(&owed.sha, &self.context).await?;
        let is_pending = statuses.first().and_then(PostedStatus::starter).is_some_and(|starter| starter.run == run);
        let last_verdict = statuses.iter().find(|status| status.state.is_verdict());
        let is_news = match (State::of(owed.status), last_verdict) {
            (state, None) => state.is_verdict(),
            // Only a failure relies on GitHub's clock and ours to agree. A wrong success is worse.
            (State::Failure, Some(last)) => self.start_of(run).is_none_or(|start| last.created_at < start),
            (_, Some(_)) => false,
        };
        if is_pending || is_news {
            self.post(&owed.sha, owed.status, &owed.description).await?;
            tokio::time::sleep(PAUSE_BETWEEN_POSTS).await;
        }
        let record = self.home.record(run);
        blocking(move || UnpostedStatus::remove(&record)).await;
        Ok(())
    }

    /// Makes the live run for `sha` post success when it is cancelled. Returns false if it is not ready for that,
    /// or has a verdict of its own.
    pub async fn owe_success(&self, sha: &str) -> bool {
        let is_ours = |(run, owed): &(String, UnpostedStatus)| {
            owed.sha == sha && !State::of(owed.status).is_verdict() && self.home.is_alive(run) == Some(true)
        };
        let Some((run, _)) = self.owed().await.into_iter().find(is_ours) else { return false };
        let owed = UnpostedStatus::new(&self.repo, sha, &self.context, Status::Passed, PRIMARY_PASSED.into());
        let record = self.home.record(&run);
        blocking(move || owed.write(&record)).await.is_ok()
    }

    fn start_of(&self, run: &str) -> Option<Timestamp> {
        Some(self.home.stored(run).ok()?.result.started)
    }

    async fn owed(&self) -> Vec<(String, UnpostedStatus)> {
        let home = self.home.clone();
        let mut all = blocking(move || home.owed_statuses()).await;
        all.retain(|(_, owed)| owed.repo.eq_ignore_ascii_case(&self.repo) && owed.context == self.context);
        all
    }

    async fn post(&self, sha: &str, status: Status, description: &str) -> Result<(), Fault> {
        let commit = CommitStatus {
            repo: self.repo.clone(),
            sha: sha.into(),
            context: self.context.clone(),
            url: None,
            github: self.github.clone(),
        };
        commit.post(Some(status), description).await
    }
}
