//! The fake runner's leases, which go through the real queue.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::Instant;

use super::script::FakeExecutor;
use crate::{
    devices::{
        Card, Pool, ids, named,
        queue::{Ledger, fake::FakeLedger},
    },
    model::{listener::Events, outcome::Fault},
    plan::DevicePlan,
    runner::{AfterRelease, CardSupply, Lease},
};

pub struct FakeCards {
    pub plan: DevicePlan,
    pub pool: Pool,
    pub ledger: Arc<FakeLedger>,
    pub executor: Arc<FakeExecutor>,
    pub events: Events,
}

#[async_trait]
impl CardSupply for FakeCards {
    async fn lease(&self, excluded: &[Card]) -> Result<Lease, Fault> {
        self.executor.assert_nothing_runs();
        let began = Instant::now();
        let cards = self.plan.lease_request(&self.pool, excluded, &self.events).acquire(&*self.ledger).await?;
        self.ledger.set_life(Duration::from_secs(24 * 3600));
        self.executor.machine.write_down(format!("lease {}", named(&ids(&cards))));
        Ok(Lease { cards, confined: true, since: Instant::now(), waited: began.elapsed() })
    }

    async fn release(&self, after: AfterRelease) -> Result<Instant, Fault> {
        self.executor.assert_nothing_runs();
        self.ledger.leave().await?;
        self.executor.machine.write_down(format!("release, then {after:?}"));
        Ok(Instant::now())
    }

    fn is_slow_to_keep_files(&self) -> bool {
        false
    }
}
