//! How a started job gets its cards.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;

use crate::{
    devices::{Card, CardId, Machine, Pool, queue::LeaseTerms},
    model::outcome::Fault,
};

pub struct JobCards {
    /// The cards that the job may get.
    pub pool: Pool,
    /// Where to ask about their health.
    pub machine: Arc<dyn Machine>,
    pub allocation: Allocation,
}

pub enum Allocation {
    /// The job takes cards when it needs them, and gives them back.
    OnRequest(Box<dyn CardSupply>),
    /// The cards came with the place to run in, and go with it.
    Fixed(Lease),
}

/// Nothing of the job runs during `lease` and `release`. They keep every file, and may end processes that it left running.
#[async_trait]
pub trait CardSupply: Send + Sync {
    /// Waits for cards, and makes them usable. After an error, the job has no cards and is out of the queue.
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault>;

    /// Gives back all cards but these, while scripts run on these. No process may be using the others.
    async fn keep_only(&self, cards: &[CardId]) -> Result<(), Fault>;

    /// Gives the leased cards back once no process can be using them. Returns when they became free.
    async fn release(&self, after: AfterRelease) -> Result<Instant, Fault>;
}

/// What the job will do once it has given its cards back. The less that is, the quicker the release can be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AfterRelease {
    RunPhases,
    ReadFiles,
    Nothing,
}

#[derive(Debug, Clone)]
pub struct Lease {
    /// Each with the ordinal that the job's processes know it by.
    pub cards: Vec<Card>,
    /// Whether the job can open these cards and no others.
    pub confined: bool,
    pub since: Instant,
    /// How long the job was in the queue for them.
    pub waited: Duration,
}
