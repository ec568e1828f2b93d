//! The fake runner's leases, which go through the real queue.

use std::sync::Arc;

use async_trait::async_trait;

use super::script::FakeExecutor;
use crate::{
    cards::{CardId, Pool, ids, named, queue::LeaseTerms},
    machine::{Lease, Tenant},
    model::outcome::Fault,
    runner::contract::{AfterRelease, CardSupply},
    shell::Shell,
};

pub struct FakeCards {
    pub pool: Pool,
    pub tenant: Tenant,
    pub executor: Arc<FakeExecutor>,
}

#[async_trait]
impl CardSupply for FakeCards {
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault> {
        self.executor.assert_nothing_runs();
        let board = &self.executor.machine.board;
        let shell: Arc<dyn Shell> = Arc::new(board.clone());
        let lease = Lease::acquire(vec![Arc::new(board.ledger())], &shell, &self.tenant, &self.pool, terms).await?;
        self.executor.machine.write_down(format!("lease {}", named(&ids(&lease.cards))));
        Ok(lease)
    }

    async fn keep_only(&self, lease: &Lease, cards: &[CardId]) -> Result<(), Fault> {
        lease.shrink(cards).await;
        self.executor.machine.write_down(format!("keep only {}", named(cards)));
        Ok(())
    }

    async fn release(&self, lease: &Lease, after: AfterRelease) -> Result<(), Fault> {
        self.executor.assert_nothing_runs();
        lease.release().await;
        self.executor.machine.write_down(format!("release, then {after:?}"));
        Ok(())
    }
}
