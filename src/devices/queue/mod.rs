//! Leases: all or nothing, and first come, first served.
//!
//! Every run that wants cards has a *ticket*, which dies with the run and whose name says where it
//! stands. Taking a name is atomic, and no two tickets can have the same one.
//!
//! 1. A run takes the waiting number after the highest that it sees.
//! 2. When enough cards are neither held nor wanted by an earlier waiter, it takes the gate.
//! 3. It looks again, since numbers are reused and another may have thought the same.
//! 4. It takes the name of a holder, which claims its cards and opens the gate in one step.

#[cfg(test)]
pub mod fake;
mod demand;
mod priority;
mod request;
mod schedule;
#[cfg(test)]
mod tests;
mod view;

use std::time::Duration;

use async_trait::async_trait;
pub use demand::Demand;
pub use priority::Priority;
pub use request::LeaseRequest;
use serde::{Deserialize, Serialize};

use super::{Card, CardId, Kind, joined};
use crate::model::outcome::Fault;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Waiting(u64),
    Gate,
    Holding(Vec<CardId>),
}

impl Place {
    /// `tag` tells apart the holders' names, which need not be fought over.
    pub fn name(&self, kind: &str, tag: &str) -> String {
        match self {
            Self::Waiting(number) => format!("jobrun-wait.{number}.{kind}"),
            Self::Gate => format!("jobrun-gate.{kind}"),
            Self::Holding(cards) => format!("jobrun-hold.{}.{tag}.{kind}", joined(cards, "-")),
        }
    }

    /// The kind of card, if this is the name of a waiting ticket.
    pub fn kind_awaited_by(name: &str) -> Option<&str> {
        Some(name.strip_prefix("jobrun-wait.")?.split_once('.')?.1)
    }

    /// None if the name is not that of a ticket for these cards.
    pub fn of(name: &str, kind: &Kind) -> Option<Self> {
        [&kind.name].into_iter().chain(&kind.twins).find_map(|kind| Self::parse(name, kind))
    }

    fn parse(name: &str, kind: &str) -> Option<Self> {
        let parts: Vec<&str> = name.strip_suffix(kind)?.strip_suffix('.')?.split('.').collect();
        match parts[..] {
            ["jobrun-wait", number] => number.parse().ok().map(Self::Waiting),
            ["jobrun-gate"] => Some(Self::Gate),
            ["jobrun-hold", cards, _] => {
                cards.split('-').map(|id| id.parse().ok()).collect::<Option<_>>().map(Self::Holding)
            }
            _ => None,
        }
    }
}

/// What a ticket tells others. Runs of different releases read each other's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Claimant {
    pub run: String,
    /// The job, and who started it where.
    pub about: String,
    pub wants: String,
    /// The cards that it chooses from.
    pub pool: Vec<CardId>,
}

#[derive(Debug, Clone)]
pub struct Ticket {
    pub place: Place,
    pub claimant: Claimant,
    /// A dead one keeps its name for a moment, and counts for nothing else.
    pub alive: bool,
}

/// Where one kind's tickets are kept.
#[async_trait]
pub trait Ledger: Send + Sync {
    async fn tickets(&self) -> Result<Vec<Ticket>, Fault>;

    /// Moves our own ticket. Returns false if another has that place. One that has lapsed can only go back to waiting.
    async fn move_to(&self, place: &Place) -> Result<bool, Fault>;

    /// Takes our own ticket out of the queue, which frees its cards.
    async fn leave(&self) -> Result<(), Fault>;

    /// Lets our waiting ticket lapse after `life`, unless this is called again.
    async fn renew(&self, life: Duration);

    /// The pool's cards as they are now.
    async fn survey(&self) -> Result<Vec<Card>, Fault>;
}
