//! Finds the pull requests that need the fallback, with as few requests as it can.

use std::collections::VecDeque;

use jiff::Timestamp;

use super::{
    budget::Allowance,
    children::PullHead,
    primary::{Primary, PrimaryRule, Trouble},
    scan::{Candidate, Scan},
    statuses::{Standing, Statuses},
    tries::MAX_TRIES,
};
use crate::forge::github::{Extent, Poller, RequestError};

/// GitHub also limits the requests in one minute, and there it counts unchanged answers too.
const MAX_LEADS_PER_POLL: usize = 150;
/// The first pages of the lists are read in every poll, whatever is left of the allowances.
const LISTS: u64 = 4;

pub enum Finding {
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
    max_leads: usize,
    pages: Allowance,
    details: Allowance,
    /// How much of the poller's cost the allowances have been told of.
    counted: u64,
}

impl Finder {
    /// For polling again and again.
    pub fn sparing(poller: Poller, rule: PrimaryRule) -> Self {
        let (pages, details) = (Allowance::for_pages(), Allowance::for_details());
        Self { pages, details, max_leads: MAX_LEADS_PER_POLL, ..Self::thorough(poller, rule) }
    }

    /// For a single poll, which must miss nothing.
    pub fn thorough(poller: Poller, rule: PrimaryRule) -> Self {
        Self {
            scan: Scan::new(rule.queued_for),
            leads: VecDeque::new(),
            max_leads: usize::MAX,
            pages: Allowance::unlimited(),
            details: Allowance::unlimited(),
            counted: 0,
            poller,
            rule,
        }
    }

    /// Reads the lists, and lines up the leads.
    pub async fn refresh(&mut self) -> Result<(), RequestError> {
        self.count_details();
        let extent = if self.pages.has_any() { Extent::Whole } else { Extent::FirstPage };
        let refreshed = self.scan.refresh(&mut self.poller, extent).await;
        self.pages.spend((self.poller.cost - self.counted).saturating_sub(LISTS), self.poller.hourly_limit);
        self.counted = self.poller.cost;
        refreshed?;
        self.leads = self.scan.leads(Timestamp::now());
        Ok(())
    }

    /// Drops the leads of this poll that are not wanted, and those past the limit.
    pub fn keep_leads(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.leads.retain(|lead| is_wanted(&lead.pull.head.sha));
        self.leads.truncate(self.max_leads);
    }

    /// None if there is no more, or the allowance is too low for it.
    pub fn next_lead(&mut self) -> Option<Candidate> {
        self.count_details();
        let lead = self.leads.pop_front()?;
        let can_pay = if lead.is_suspect { self.details.has_any() } else { self.details.has_plenty() };
        can_pay.then_some(lead)
    }

    fn count_details(&mut self) {
        self.details.spend(self.poller.cost - self.counted, self.poller.hourly_limit);
        self.counted = self.poller.cost;
    }

    pub async fn examine(&mut self, lead: &Candidate, statuses: &Statuses) -> Result<Finding, RequestError> {
        let primary = self.rule.state_of_run(&mut self.poller, &lead.run).await;
        // A run that cannot be read goes to the back of the line too.
        self.scan.record(&lead.run, primary.as_ref().ok().cloned());
        if !matches!(primary?, Primary::Down(_)) {
            return Ok(Finding::Nothing);
        }
        let (faults, dead_run) = match statuses.standing(&mut self.poller, &lead.pull.head.sha).await? {
            Standing::HasVerdict => return Ok(Finding::HasVerdict),
            Standing::Running => return Ok(Finding::Nothing),
            Standing::Open { faults, dead_run } => (faults, dead_run),
        };
        if faults >= MAX_TRIES {
            return Ok(Finding::OutOfTries { dead_run });
        }
        let pull = self.poller.pull(lead.pull.number).await?;
        if !pull.is_open() || pull.head.sha != lead.pull.head.sha {
            return Ok(Finding::Nothing);
        }
        Ok(match self.rule.state_of_pull(&mut self.poller, &pull).await? {
            Primary::Down(trouble) => Finding::NeedsRun { trouble, dead_run },
            _ => Finding::Nothing,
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
