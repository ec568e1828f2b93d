//! Counts the runs for each commit since the watch began.
//!
//! The statuses on GitHub count them too. This count holds even when no status can be posted, and it saves requests.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

/// How many runs a commit gets, if each ends in a fault.
pub const MAX_TRIES: usize = 3;

enum Commit {
    Done,
    Faulted { times: u32, next_try: Instant },
}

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
