//! Finds the pull requests that need the fallback, with as few requests as it can.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::{
    children::PullHead,
    primary::{Primary, PrimaryRule, Trouble},
    statuses::{MAX_TRIES, Standing, Statuses},
};
use crate::forge::github::{
    Extent, Poller, RequestError,
    activity::{PullSummary, RunQuery, RunState, WorkflowRun},
};

/// GitHub also limits the requests in one minute, and there it counts unchanged answers too.
const MAX_LEADS_PER_POLL: usize = 150;
/// The token is shared with other tools, so the watch keeps within a fifth of its hourly limit. Past these shares it
/// leaves out what is not urgent, and then all but the first pages of five lists. Those cost at most 6% of 5,000.
const SHARE_FOR_ANYTHING: f64 = 0.06;
const SHARE_FOR_SUSPECTS: f64 = 0.13;

pub enum Need {
    Nothing,
    HasVerdict,
    OutOfTries { dead_run: Option<String> },
    NeedsRun { trouble: Trouble, dead_run: Option<String> },
}

/// How a pull request stands for which a run is going on.
pub enum News {
    None,
    Closed,
    NewHead,
    PrimaryPassed,
    PrimaryFailed,
}

pub struct Finder {
    pub poller: Poller,
    pub scan: Scan,
    rule: PrimaryRule,
    leads: VecDeque<Candidate>,
    /// A single poll must miss nothing, whatever it costs.
    is_thorough: bool,
}

impl Finder {
    pub fn new(poller: Poller, rule: PrimaryRule, is_thorough: bool) -> Self {
        Self { scan: Scan::new(rule.queued_for), leads: VecDeque::new(), poller, rule, is_thorough }
    }

    fn is_within(&self, share: f64) -> bool {
        self.is_thorough || self.poller.share_used() < share
    }

    /// Reads the lists, and lines up the leads.
    pub async fn refresh(&mut self) -> Result<(), RequestError> {
        let extent = if self.is_within(SHARE_FOR_ANYTHING) { Extent::Whole } else { Extent::FirstPage };
        self.scan.refresh(&mut self.poller, extent).await?;
        self.leads = self.scan.leads(Timestamp::now());
        Ok(())
    }

    /// Drops the leads of this poll that are not wanted, and those past the limit.
    pub fn keep_leads(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.leads.retain(|lead| is_wanted(&lead.pull.head.sha));
        self.leads.truncate(if self.is_thorough { usize::MAX } else { MAX_LEADS_PER_POLL });
    }

    /// None if there is no more, or it would cost too much.
    pub fn next_lead(&mut self) -> Option<Candidate> {
        let lead = self.leads.pop_front()?;
        self.is_within(if lead.is_suspect { SHARE_FOR_SUSPECTS } else { SHARE_FOR_ANYTHING }).then_some(lead)
    }

    pub async fn examine(&mut self, lead: &Candidate, statuses: &Statuses) -> Result<Need, RequestError> {
        let primary = self.rule.state_of_run(&mut self.poller, &lead.run).await;
        // A run that cannot be read goes to the back of the line too.
        self.scan.record(&lead.run, primary.as_ref().ok().cloned());
        if !matches!(primary?, Primary::Down(_)) {
            return Ok(Need::Nothing);
        }
        let (faults, dead_run) = match statuses.standing(&mut self.poller, &lead.pull.head.sha).await? {
            Standing::HasVerdict => return Ok(Need::HasVerdict),
            Standing::Running => return Ok(Need::Nothing),
            Standing::Open { faults, dead_run } => (faults, dead_run),
        };
        if faults >= MAX_TRIES {
            return Ok(Need::OutOfTries { dead_run });
        }
        let pull = self.poller.pull(lead.pull.number).await?;
        if !pull.is_open() || pull.head.sha != lead.pull.head.sha {
            return Ok(Need::Nothing);
        }
        Ok(match self.rule.state_of_pull(&mut self.poller, &pull).await? {
            Primary::Down(trouble) => Need::NeedsRun { trouble, dead_run },
            _ => Need::Nothing,
        })
    }

    pub async fn news_of(&mut self, head: &PullHead) -> Result<News, RequestError> {
        let pull = self.poller.pull(head.number).await?;
        Ok(if !pull.is_open() {
            News::Closed
        } else if pull.head.sha != head.sha {
            News::NewHead
        } else {
            match self.rule.state_of_pull(&mut self.poller, &pull).await? {
                Primary::Passed => News::PrimaryPassed,
                Primary::Failed => News::PrimaryFailed,
                _ => News::None,
            }
        })
    }
}

/// A run that began before this is not looked for among those that have ended.
const MAX_AGE_OF_ENDED_RUNS: SignedDuration = SignedDuration::from_hours(7 * 24);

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

        let begun_since = TimeZone::UTC.to_datetime(Timestamp::now() - MAX_AGE_OF_ENDED_RUNS).date();
        let mut lists = Vec::new();
        // A job that has expired in the queue leaves its run cancelled.
        let ended = [RunQuery::Cancelled { begun_since }, RunQuery::Failed { begun_since }];
        for query in [RunQuery::Queued, RunQuery::InProgress].into_iter().chain(ended) {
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
