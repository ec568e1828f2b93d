//! Leases for `host` runs.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::processes::Processes;
use crate::{
    cards::{CardId, queue::LeaseTerms},
    model::{event::CardChange, listener::Events, outcome::Fault},
    runner::{
        contract::{AfterRelease, CardSupply, Lease},
        left_processes,
        queue_client::QueueClient,
    },
};

pub struct HostCards {
    pub queue: QueueClient,
    pub processes: Arc<Processes>,
    pub events: Events,
}

#[async_trait]
impl CardSupply for HostCards {
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault> {
        let began = Instant::now();
        let cards = self.queue.acquire(terms).await?;
        Ok(Lease { cards, confined: false, since: Instant::now(), waited: began.elapsed() })
    }

    async fn keep_only(&self, cards: &[CardId]) -> Result<(), Fault> {
        self.queue.keep_only(cards).await
    }

    async fn release(&self, _: AfterRelease) -> Result<Instant, Fault> {
        let (listing, ended) = self.processes.end_left_processes().await;
        left_processes::report(&listing, CardChange::GiveBack, &self.events);
        ended?;
        self.queue.leave().await?;
        Ok(Instant::now())
    }
}
