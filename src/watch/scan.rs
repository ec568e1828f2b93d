//! Remembers the open pull requests and their workflow runs, and chooses which runs to look into.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::primary::Primary;
use crate::forge::github::{
    Extent, Poller, RequestError,
    activity::{PullSummary, RunQuery, RunState, WorkflowRun},
};

/// A run that began before this is not looked for among the failed ones.
const MAX_AGE_OF_FAILED_RUNS: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A workflow run for the head of an open pull request.
pub struct Candidate {
    pub pull: PullSummary,
    pub run: WorkflowRun,
    /// Whether there is a reason to think that the primary job is down.
    pub is_suspect: bool,
}

/// What the last look into a run showed.
struct Look {
    at: Timestamp,
    attempt: Option<u32>,
    had_ended: bool,
    /// None if GitHub did not answer.
    primary: Option<Primary>,
}

pub struct Scan {
    queued_for: Duration,
    pulls: HashMap<u64, PullSummary>,
    runs: HashMap<u64, WorkflowRun>,
    looks: HashMap<u64, Look>,
    /// Those in which the primary job has been seen.
    workflows: HashSet<Option<u64>>,
}

impl Scan {
    pub fn new(queued_for: Duration) -> Self {
        Self {
            queued_for,
            pulls: HashMap::new(),
            runs: HashMap::new(),
            looks: HashMap::new(),
            workflows: HashSet::new(),
        }
    }

    /// First pages only add to what is known. So it may be out of date, and must be confirmed before a run.
    pub async fn refresh(&mut self, poller: &mut Poller, extent: Extent) -> Result<(), RequestError> {
        let pulls = poller.open_pulls(extent).await?;
        if pulls.extent == Extent::Whole {
            self.pulls.clear();
        }
        self.pulls.extend(pulls.items.into_iter().map(|pull| (pull.number, pull)));

        let begun_since = TimeZone::UTC.to_datetime(Timestamp::now() - MAX_AGE_OF_FAILED_RUNS).date();
        let mut lists = Vec::new();
        for query in [RunQuery::Queued, RunQuery::InProgress, RunQuery::Failed { begun_since }] {
            lists.push(poller.runs(query, extent).await?);
        }
        if lists.iter().all(|list| list.extent == Extent::Whole) {
            self.runs.clear();
        }
        self.runs.extend(lists.into_iter().flat_map(|list| list.items).map(|run| (run.id, run)));
        self.looks.retain(|run, _| self.runs.contains_key(run));
        Ok(())
    }

    pub fn heads(&self) -> HashSet<&str> {
        self.pulls.values().map(|pull| pull.head.sha.as_str()).collect()
    }

    /// Suspects come first, and among them the one that has waited longest for a look.
    pub fn leads(&self, now: Timestamp) -> VecDeque<Candidate> {
        let mut by_head = HashMap::<&str, Vec<&PullSummary>>::new();
        for pull in self.pulls.values() {
            by_head.entry(&pull.head.sha).or_default().push(pull);
        }
        let mut leads = Vec::new();
        for run in self.runs.values() {
            let pulls = by_head.get(run.head_sha.as_str()).into_iter().flatten();
            let pull = pulls.filter(|pull| pull.is_tested_by(run)).min_by_key(|pull| pull.number);
            if let Some((pull, is_suspect)) = pull.zip(self.suspicion(run, now)) {
                leads.push(Candidate { pull: (*pull).clone(), run: run.clone(), is_suspect });
            }
        }
        leads.sort_by_key(|Candidate { run, is_suspect, .. }| {
            let last_look = self.looks.get(&run.id).map_or(run.created_at, |look| look.at);
            (!is_suspect, !self.workflows.contains(&run.workflow_id), last_look, run.id)
        });
        leads.into()
    }

    /// None if there is no more to learn from the run.
    fn suspicion(&self, run: &WorkflowRun, now: Timestamp) -> Option<bool> {
        let since = |time| Duration::try_from(now.duration_since(time)).unwrap_or_default();
        let look = self.looks.get(&run.id);
        let look = look.filter(|look| look.attempt == run.run_attempt && look.had_ended == has_ended(run));
        match look {
            None => Some(has_ended(run) || since(run.created_at) >= self.queued_for),
            Some(Look { primary: None | Some(Primary::Down(_)), .. }) => Some(true),
            Some(Look { had_ended: true, .. }) => None,
            Some(Look { primary: Some(Primary::Queued { waited }), at, .. }) => {
                Some(*waited + since(*at) >= self.queued_for)
            }
            Some(_) => Some(false),
        }
    }

    pub fn record(&mut self, run: &WorkflowRun, primary: Option<Primary>) {
        if primary.as_ref().is_some_and(Primary::is_present) {
            self.workflows.insert(run.workflow_id);
        }
        let look = Look { at: Timestamp::now(), attempt: run.run_attempt, had_ended: has_ended(run), primary };
        self.looks.insert(run.id, look);
    }

    pub fn has_seen_the_primary(&self) -> bool {
        !self.workflows.is_empty()
    }
}

fn has_ended(run: &WorkflowRun) -> bool {
    run.status == Some(RunState::Completed)
}
