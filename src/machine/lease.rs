//! Cards that a run holds.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{tenant::Tenant, use_sampler::UseSampler};
use crate::{
    cards::{
        Card, CardId, CardPool, ids,
        queue::{HeldTicket, Hold, JointTicket, LeaseRequest, LeaseTerms, Ledger},
    },
    model::{Event, Fault},
    shell::Shell,
};

/// If it is dropped before its release, the cards stay held until the run's processes are gone.
pub struct Lease {
    /// All that it began with, each with the ordinal that the run's processes know it by.
    pub cards: Vec<Card>,
    /// Whether the run can open these cards and no others.
    pub confined: bool,
    since: Instant,
    tenant: Tenant,
    /// Those that have not been given back.
    held: Arc<Mutex<Vec<CardId>>>,
    /// Absent if a cluster has given the cards.
    ticket: Option<Arc<HeldTicket>>,
    sampling: Option<AbortOnDropHandle<()>>,
}

impl Lease {
    #[tracing::instrument(name = "lease", skip_all, fields(kind = pool.kind.name, demand = ?terms.demand))]
    pub async fn acquire(
        ledgers: Vec<Arc<dyn Ledger>>,
        shell: &Arc<dyn Shell>,
        tenant: &Tenant,
        pool: &CardPool,
        terms: &LeaseTerms,
    ) -> Result<Self, Fault> {
        let began = Instant::now();
        let run = &tenant.run;
        let ticket = JointTicket::new(ledgers, terms.ticket_info(&run.id, &run.about, pool));
        let (cards, hold) =
            LeaseRequest { ticket: &ticket, pool, shell: &**shell, terms, events: &run.events }.acquire().await?;
        let ticket = Arc::new(HeldTicket::new(ticket, hold, run.clock.kill_time(), tenant.loss.clone()));
        Ok(Self::open(cards, Some(ticket), began.elapsed(), shell, tenant, pool))
    }

    /// For the whole `pool`, which came with a pod.
    pub fn of_pod(since: Instant, waited: Duration, shell: &Arc<dyn Shell>, tenant: &Tenant, pool: &CardPool) -> Self {
        let mut lease = Self::open(pool.cards.clone(), None, waited, shell, tenant, pool);
        lease.since = since;
        lease
    }

    fn open(
        cards: Vec<Card>,
        ticket: Option<Arc<HeldTicket>>,
        waited: Duration,
        shell: &Arc<dyn Shell>,
        tenant: &Tenant,
        pool: &CardPool,
    ) -> Self {
        tracing::debug!("took {:?} after {waited:?}", ids(&cards));
        tenant.run.events.send(Event::LeaseTaken { kind: pool.kind.name.clone(), cards: ids(&cards), waited });
        let held = Arc::new(Mutex::new(ids(&cards)));
        let sampling = cards.iter().any(|card| pool.is_listed_by_tool(card.id)).then(|| {
            let ticket = ticket.as_ref().map(Arc::downgrade).unwrap_or_default();
            let sampler = UseSampler {
                pool: pool.clone(),
                shell: shell.clone(),
                tenant: tenant.clone(),
                held: held.clone(),
                ticket,
            };
            AbortOnDropHandle::new(tokio::spawn(sampler.run().in_current_span()))
        });
        Self { cards, confined: false, since: Instant::now(), tenant: tenant.clone(), held, ticket, sampling }
    }

    pub fn held(&self) -> Vec<CardId> {
        self.held.lock().unwrap().clone()
    }

    /// What its ticket claims.
    pub fn hold(&self) -> Hold {
        self.ticket.as_ref().map_or_else(|| Hold::new(self.held(), None), |ticket| ticket.hold())
    }

    /// Gives back all cards but these. No process may be using the others.
    pub async fn shrink(&self, kept: &[CardId]) {
        match &self.ticket {
            Some(ticket) if kept.is_empty() => ticket.close().await,
            Some(ticket) => ticket.shrink(kept).await,
            None => {}
        }
        self.report_return(kept);
    }

    pub async fn release(&self) {
        self.sampling.iter().for_each(AbortOnDropHandle::abort);
        self.shrink(&[]).await;
    }

    fn report_return(&self, kept: &[CardId]) {
        let cards = Vec::from_iter(self.held.lock().unwrap().extract_if(.., |id| !kept.contains(id)));
        if !cards.is_empty() {
            tracing::debug!("gave back {cards:?}");
            let run = &self.tenant.run;
            run.events.send(Event::LeaseReturned {
                cards,
                start: run.clock.offset(self.since),
                held: self.since.elapsed(),
            });
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.report_return(&[]);
    }
}
