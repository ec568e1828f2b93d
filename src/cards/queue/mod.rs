//! Leases: all or nothing, in the order of arrival and priority.
//!
//! Every run that wants cards has a *ticket*, which dies with the run and whose name says where it
//! stands. Taking a name is atomic, and no two tickets can have the same one.
//!
//! 1. A run takes a waiting number, from the time and its [`Priority`].
//! 2. When the schedule gives it cards, it takes the gate.
//! 3. It looks again, since another may have thought the same.
//! 4. It takes the name of a holder, which claims its cards and opens the gate in one step.
//!
//! Only the gate keeps two runs from one card. So runs may disagree about the schedule, as those of two releases do.

mod demand;
#[cfg(test)]
pub mod fake;
mod joint;
mod knowledge;
mod priority;
mod request;
mod schedule;
#[cfg(test)]
mod simulated_day;
#[cfg(test)]
mod tests;
mod view;
mod waiter;

use std::time::Duration;

use async_trait::async_trait;
pub use demand::Demand;
use jiff::Timestamp;
pub use joint::{JointLedger, OTHER_LEDGER_TIMEOUT, merge_tickets};
pub use priority::Priority;
pub use request::{LeaseRequest, LeaseTerms};
use serde::{Deserialize, Serialize};

use super::{
    card::{Card, CardId, joined},
    kind::Kind,
};
use crate::model::outcome::Fault;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Waiting(u64),
    Gate,
    Holding(Hold),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub cards: Vec<CardId>,
    /// When the holder's timeouts free them at the latest, in whole seconds. None if that is not known.
    pub until: Option<Timestamp>,
}

impl Hold {
    pub fn new(cards: Vec<CardId>, until: Option<Timestamp>) -> Self {
        Self { cards, until: until.and_then(|until| Timestamp::from_second(until.as_second()).ok()) }
    }
}

impl Place {
    /// `tag` tells apart the holders' names, which need not be fought over.
    pub fn name(&self, kind: &str, tag: &str) -> String {
        match self {
            Self::Waiting(number) => format!("jobrun-wait.{number}.{kind}"),
            Self::Gate => format!("jobrun-gate.{kind}"),
            Self::Holding(Hold { cards, until }) => {
                let until = until.map(|until| format!("-{}", until.as_second())).unwrap_or_default();
                format!("jobrun-hold.{}.{tag}{until}.{kind}", joined(cards, "-"))
            }
        }
    }

    /// The kind of card, if this is the name of a waiting ticket.
    pub fn kind_awaited_by(name: &str) -> Option<&str> {
        Some(name.strip_prefix("jobrun-wait.")?.split_once('.')?.1)
    }

    /// Whether a waiter may have something to gain when a ticket gives up this name.
    pub fn is_obstacle(name: &str) -> bool {
        name.starts_with("jobrun-hold.") || name.starts_with("jobrun-wait.")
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
            ["jobrun-hold", cards, tag] => {
                let cards = cards.split('-').map(|id| id.parse().ok()).collect::<Option<_>>()?;
                let until =
                    tag.split_once('-').and_then(|(_, second)| Timestamp::from_second(second.parse().ok()?).ok());
                Some(Self::Holding(Hold { cards, until }))
            }
            _ => None,
        }
    }
}

/// What a ticket tells others. Runs of different releases read each other's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TicketInfo {
    pub run: String,
    /// The job, and who started it where.
    pub about: String,
    pub wants: String,
    /// The cards that it chooses from.
    pub pool: Vec<CardId>,
    /// None in the first release, which has only `wants`.
    pub demand: Option<Demand>,
    pub priority: Priority,
    /// The job's timeout. It holds no cards for longer.
    pub timeout_seconds: Option<u64>,
    /// The id of the run's engine, unless that is rootless. Two such engines have separate queues.
    pub engine: Option<String>,
}

impl TicketInfo {
    /// For a lease that needs fewer cards than the job's `count`, or must do without some.
    pub fn with_demand(&self, demand: Demand, pool: &[CardId]) -> Self {
        Self { wants: demand.count(pool.len()).to_string(), demand: Some(demand), pool: pool.to_vec(), ..self.clone() }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a claimant is plain data")
    }
}

#[derive(Debug, Clone)]
pub struct Ticket {
    pub place: Place,
    pub claimant: TicketInfo,
    /// A dead one keeps its name for a moment, and counts for nothing else.
    pub alive: bool,
}

/// Where one kind's tickets are kept.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// The time by a clock that all runs in the queue share.
    fn now(&self) -> Timestamp;

    /// Says what our own ticket is for. It must be outside the queue.
    async fn declare(&self, demand: Demand, pool: &[CardId]) -> Result<(), Fault>;

    async fn tickets(&self) -> Result<Vec<Ticket>, Fault>;

    /// Moves our own ticket. Returns false if another has that place. One that has lapsed can only go back to waiting.
    async fn move_to(&self, place: &Place) -> Result<bool, Fault>;

    /// Takes our own ticket out of the queue, which frees its cards.
    async fn leave(&self) -> Result<(), Fault>;

    /// Lets our ticket lapse after `life`, unless this is called again.
    async fn renew(&self, life: Duration);

    /// Resolves when a holder or a waiter may have gone since the last call. It need not notice every such change.
    async fn changed(&self);

    /// Adds what the vendor's tool does not know: which cards are drained, or closed by another container.
    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault>;
}
