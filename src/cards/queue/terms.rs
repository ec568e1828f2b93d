//! What a run asks for in one lease, and whether a machine could ever give it.

use std::time::Duration;

use jiff::Timestamp;

use super::ticket::{Demand, Priority, TicketInfo};
use crate::{
    cards::{
        card::{Card, ids},
        pool::CardPool,
    },
    model::Fault,
};

/// Longer than anyone waits.
const HOLDER_HEAD_START: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug, Clone, Default)]
pub struct LeaseTerms {
    pub demand: Demand,
    /// By the job's timeouts. None if they set no limit.
    pub longest_hold: Option<Duration>,
    /// Cards that this run has found to be unhealthy.
    pub excluded: Vec<Card>,
    pub priority: Priority,
    /// Whether a card that must be skipped is a fault.
    pub require_all: bool,
    pub wait: Duration,
}

impl LeaseTerms {
    pub fn ticket_info(&self, run: &str, about: &str, pool: &CardPool) -> TicketInfo {
        let usable = Vec::from_iter(ids(&pool.cards).into_iter().filter(|id| !ids(&self.excluded).contains(id)));
        TicketInfo {
            run: run.into(),
            about: about.into(),
            wants: self.demand.count(usable.len()).to_string(),
            pool: usable,
            demand: self.demand,
            priority: self.priority,
            timeout_seconds: self.longest_hold.map(|hold| hold.as_secs() + 1),
            holds: pool.own_cards.clone(),
        }
    }

    /// Its number in the queue, if it arrives now. One that holds cards must not wait behind runs that wait for those.
    pub fn number_at(&self, now: Timestamp, pool: &CardPool) -> u64 {
        let head_start = if pool.own_cards.is_empty() { Duration::ZERO } else { HOLDER_HEAD_START };
        self.priority.number_at(now).saturating_sub(head_start.as_millis() as u64)
    }

    /// Marks the excluded ones among `cards`. Fails if no amount of waiting would help.
    pub fn check_enough(&self, pool: &CardPool, mut cards: Vec<Card>) -> Result<Vec<Card>, Fault> {
        for card in &mut cards {
            let excluded = self.excluded.iter().find(|excluded| excluded.id == card.id);
            card.unhealthy = card.unhealthy.take().or(excluded.and_then(|excluded| excluded.unhealthy.clone()));
        }
        pool.check_enough(&cards, self.demand.fewest())?;
        if self.require_all {
            pool.check_complete(&cards)?;
        }
        Ok(cards)
    }
}
