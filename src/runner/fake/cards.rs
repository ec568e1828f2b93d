//! The fake runner's leases, which go through the real queue.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::script::FakeExecutor;
use crate::{
    cards::{CardId, ids, named, queue::LeaseTerms},
    model::outcome::Fault,
    runner::{
        contract::{AfterRelease, CardSupply, Lease},
        queue_client::QueueClient,
    },
};

pub struct FakeCards {
    pub queue: QueueClient,
    pub executor: Arc<FakeExecutor>,
}

#[async_trait]
impl CardSupply for FakeCards {
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault> {
        self.executor.assert_nothing_runs();
        let began = Instant::now();
        let cards = self.queue.acquire(terms).await?;
        self.executor.machine.write_down(format!("lease {}", named(&ids(&cards))));
        Ok(Lease { cards, confined: true, since: Instant::now(), waited: began.elapsed() })
    }

    async fn keep_only(&self, cards: &[CardId]) -> Result<(), Fault> {
        self.queue.keep_only(cards).await?;
        self.executor.machine.write_down(format!("keep only {}", named(cards)));
        Ok(())
    }

    async fn release(&self, after: AfterRelease) -> Result<Instant, Fault> {
        self.executor.assert_nothing_runs();
        self.queue.leave().await?;
        self.executor.machine.write_down(format!("release, then {after:?}"));
        Ok(Instant::now())
    }
}
