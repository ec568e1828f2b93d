//! Leases for `host` runs.

use std::sync::Arc;

use async_trait::async_trait;

use super::processes::Processes;
use crate::{
    cards::queue::LeaseTerms,
    machine::{Lease, Tenant},
    model::{event::CardChange, outcome::Fault},
    runner::{
        contract::{AfterRelease, AvailableCards, CardSupply},
        left_processes,
    },
};

pub struct HostCards {
    pub available: AvailableCards,
    pub tenant: Tenant,
    pub processes: Arc<Processes>,
}

#[async_trait]
impl CardSupply for HostCards {
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault> {
        self.available.machine.lease(&self.tenant, &self.available.pool, terms).await
    }

    async fn release(&self, lease: &Lease, _: AfterRelease) -> Result<(), Fault> {
        left_processes::report(&self.processes.listing().await, CardChange::GiveBack, &self.tenant.run.events);
        self.processes.end(None, left_processes::GRACE).await?;
        lease.release().await;
        Ok(())
    }
}
