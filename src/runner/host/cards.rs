//! Leases for `host` runs. A ticket is one of the run's names on the board.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use tokio::time::Instant;

use super::{
    board::{self, BoardEntry},
    processes::Processes,
};
use crate::{
    base::blocking::blocking,
    devices::{
        Card, Machine, Pool,
        queue::{Ledger, Place, Ticket},
    },
    model::outcome::Fault,
    plan::DevicePlan,
    runner::{AfterRelease, CardSupply, Context, Lease},
};

pub struct HostCards {
    pub context: Context,
    pub plan: DevicePlan,
    pub pool: Pool,
    pub machine: Arc<dyn Machine>,
    pub processes: Arc<Processes>,
    pub board_entry: BoardEntry,
    /// Absent while the run is outside the queue.
    pub ticket_name: Mutex<Option<String>>,
}

impl HostCards {
    /// Returns false if another run has that name.
    async fn rename_ticket(&self, new: Option<String>) -> Result<bool, Fault> {
        let old = self.ticket_name.lock().unwrap().clone();
        let is_renamed = self.board_entry.rename(old, new.clone()).await?;
        if is_renamed {
            *self.ticket_name.lock().unwrap() = new;
        }
        Ok(is_renamed)
    }
}

#[async_trait]
impl Ledger for HostCards {
    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        board::tickets(&self.pool.kind).await
    }

    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        self.rename_ticket(Some(place.name(&self.pool.kind.name, &self.context.plan.run_id))).await
    }

    async fn leave(&self) -> Result<(), Fault> {
        self.rename_ticket(None).await.map(drop)
    }

    async fn renew(&self, life: Duration) {
        let file = self.board_entry.lock.clone();
        blocking(move || file.set_modified(SystemTime::now() + life)).await.ok();
    }

    async fn survey(&self) -> Result<Vec<Card>, Fault> {
        self.pool.refresh_with_retries(&*self.machine).await
    }
}

#[async_trait]
impl CardSupply for HostCards {
    async fn lease(&self, excluded: &[Card]) -> Result<Lease, Fault> {
        let began = Instant::now();
        let cards = self.plan.lease_request(&self.pool, excluded, &self.context.events).acquire(self).await?;
        Ok(Lease { cards, confined: false, since: Instant::now(), waited: began.elapsed() })
    }

    async fn release(&self, _: AfterRelease) -> Result<Instant, Fault> {
        self.processes.end(None, Duration::from_millis(500)).await?;
        self.leave().await?;
        Ok(Instant::now())
    }

    fn is_slow_to_keep_files(&self) -> bool {
        false
    }
}
