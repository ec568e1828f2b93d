//! The job's commit statuses, which are the watch's only memory that matters.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    base::{Repo, blocking},
    forge::github::{CommitStatus, GitHub, Poller, PostedStatus, RequestError, State},
    model::{Fault, Status},
    store::{home::Home, record::UnpostedStatus},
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
        self.post(sha, Status::Fault, &UnpostedStatus::if_killed(run), None).await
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
            self.post(&owed.sha, owed.status, &owed.description, owed.link.as_deref()).await?;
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

    async fn post(&self, sha: &str, status: Status, description: &str, link: Option<&str>) -> Result<(), Fault> {
        let commit = CommitStatus {
            repo: self.repo.clone(),
            sha: sha.into(),
            context: self.context.clone(),
            github: self.github.clone(),
        };
        commit.post(Some(status), description, link).await
    }
}

/// How many runs a commit gets, if each ends in a fault.
pub const MAX_TRIES: usize = 3;

enum Commit {
    Done,
    Faulted { times: u32, next_try: Instant },
}

/// The runs for each commit since the watch began. The statuses count them too, but this count holds even when no
/// status can be posted, and it saves requests.
pub struct Tries {
    /// The pause after the first fault. It doubles with each further one.
    first_pause: Duration,
    commits: HashMap<String, Commit>,
}

impl Tries {
    pub fn new(first_pause: Duration) -> Self {
        Self { first_pause, commits: HashMap::new() }
    }

    pub fn may_try(&self, sha: &str) -> bool {
        match self.commits.get(sha) {
            None => true,
            Some(Commit::Faulted { next_try, .. }) => *next_try <= Instant::now(),
            Some(Commit::Done) => false,
        }
    }

    pub fn set_done(&mut self, sha: &str) {
        self.commits.insert(sha.into(), Commit::Done);
    }

    /// Returns whether there will be another try.
    pub fn count_fault(&mut self, sha: &str) -> bool {
        let earlier = if let Some(Commit::Faulted { times, .. }) = self.commits.get(sha) { *times } else { 0 };
        let times = earlier + 1;
        let has_more = (times as usize) < MAX_TRIES;
        let next_try = Instant::now() + self.first_pause * 2u32.pow(earlier);
        self.commits.insert(sha.into(), if has_more { Commit::Faulted { times, next_try } } else { Commit::Done });
        has_more
    }

    pub fn keep_only(&mut self, heads: &HashSet<&str>) {
        self.commits.retain(|sha, _| heads.contains(sha.as_str()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pause_doubles_and_the_third_fault_is_the_last() {
        let mut tries = Tries::new(Duration::from_secs(120));
        let mut minutes_of_tries = Vec::new();
        for minute in 0..60 {
            if tries.may_try("abc") {
                minutes_of_tries.push(minute);
                tries.count_fault("abc");
            }
            tokio::time::advance(Duration::from_secs(60)).await;
        }
        assert_eq!(minutes_of_tries, [0, 2, 6]);
    }
}
