//! Finds the pull requests that need the fallback, with as few requests as it can.

use std::collections::VecDeque;

use jiff::Timestamp;

use super::{
    children::PullHead,
    primary::{Primary, PrimaryRule, Trouble},
    scan::{Candidate, Scan},
    statuses::{Standing, Statuses},
    tries::MAX_TRIES,
};
use crate::forge::github::{Extent, Poller, RequestError};

/// GitHub also limits the requests in one minute, and there it counts unchanged answers too.
const MAX_LEADS_PER_POLL: usize = 150;
/// The token is shared with other tools, so the watch keeps within a fifth of its hourly limit. Past these shares it
/// leaves out what is not urgent, and then all but the first pages of four lists. Those cost at most 4.8% of 5,000.
const SHARE_FOR_ANYTHING: f64 = 0.06;
const SHARE_FOR_SUSPECTS: f64 = 0.14;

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
