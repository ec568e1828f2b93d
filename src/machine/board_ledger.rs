//! The queue for cards on the board. A ticket is a notice there.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use jiff::Timestamp;

use super::{drains, tenant::Tenant};
use crate::{
    base::processes,
    cards::{
        Card, CardId, Drain, Kind,
        queue::{Ledger, OwnTicket, Place, Ticket, TicketInfo},
    },
    model::Fault,
    run::board::{self, Notice, OwnNotice, SeenNotice},
};

/// How often a waiter looks whether the board has changed.
const WATCH: Duration = Duration::from_millis(100);

pub struct BoardLedger {
    kind: Arc<Kind>,
    tenant: Tenant,
    /// The board's last change before our last look.
    seen: Mutex<Option<SystemTime>>,
}

struct BoardTicket {
    notice: Arc<OwnNotice>,
    kind: Arc<Kind>,
    tenant: Tenant,
}

/// A dead holder keeps its cards until its notice is taken down.
pub fn tickets_among(notices: Vec<SeenNotice>, kind: &Kind) -> Vec<Ticket> {
    let counted = notices.into_iter().filter(|seen| seen.is_alive || Place::is_holders(&seen.name));
    counted.filter_map(|seen| Some(Ticket { place: Place::of(&seen.name, kind)?, info: seen.notice.ticket? })).collect()
}

/// Those of the `host` job or the wrapped command that has started this jobrun. It waits for us.
pub async fn cards_of_outer_job(kind: &Kind) -> Result<Vec<CardId>, Fault> {
    let limits = processes::limits(nix::unistd::getpid());
    let mut notices = board::notices().await?;
    notices.retain(|seen| seen.notice.mark.is_some_and(|mark| mark.is_in(&limits)));
    Ok(tickets_among(notices, kind).iter().flat_map(Ticket::held_cards).copied().collect())
}

impl BoardLedger {
    pub fn new(kind: Arc<Kind>, tenant: Tenant) -> Self {
        Self { kind, tenant, seen: Mutex::default() }
    }
}

#[async_trait]
impl Ledger for BoardLedger {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        *self.seen.lock().unwrap() = board::last_change();
        let notices = board::complete_notices().await?;
        if notices.iter().any(|seen| !seen.is_alive && Place::is_holders(&seen.name)) {
            self.tenant.run.sweep_again();
        }
        Ok(tickets_among(notices, &self.kind))
    }

    async fn post(&self, info: &TicketInfo) -> Result<Option<Arc<dyn OwnTicket>>, Fault> {
        let Tenant { run, mark, wrapped_engine, .. } = &self.tenant;
        // Containers may come back with their engine, so a dead holder's cards stay held until that has been asked.
        let mut engine = None;
        if let Some(endpoint) = wrapped_engine
            && endpoint.takes_connections().await
        {
            engine = Some(endpoint.clone());
        }
        let notice =
            Notice { run: run.id.clone(), mark: Some(*mark), engine, ticket: Some(info.clone()), ..Notice::default() };
        let notice = Arc::new(OwnNotice::post(notice, &run.journal, run.inbox()).await?);
        Ok(Some(Arc::new(BoardTicket { notice, kind: self.kind.clone(), tenant: self.tenant.clone() })))
    }

    async fn changed(&self) {
        while board::last_change() == *self.seen.lock().unwrap() {
            tokio::time::sleep(WATCH).await;
        }
        *self.seen.lock().unwrap() = board::last_change();
    }

    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault> {
        Drain::mark(&drains::on_board().await, &self.kind, cards);
        Ok(())
    }
}

#[async_trait]
impl OwnTicket for BoardTicket {
    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        if !self.is_intact() {
            return Ok(false);
        }
        self.notice.rename(&place.name(&self.kind.name, &self.tenant.run.id))?;
        if matches!(place, Place::Holding(_)) {
            self.notice.wake_waiters();
        }
        Ok(true)
    }

    async fn renew(&self, life: Duration) {
        self.notice.renew(life);
    }

    fn is_intact(&self) -> bool {
        self.notice.is_intact()
    }

    async fn leave(&self) {
        std::fs::remove_file(&self.notice.path).ok();
    }

    fn abandon(&self) {
        self.notice.abandon();
        if self.tenant.wrapped_engine.is_some() {
            // An agent lives on with the same mark, so nobody else may clear up yet. The run's journal has the notice.
            let notice = self.notice.clone();
            tokio::spawn(async move {
                while notice.is_intact() {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            });
        }
    }
}
