//! The places where tickets are kept, an engine and a machine's board, and one ticket in all of them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::{join_all, select_all, try_join_all};
use jiff::Timestamp;

use super::ticket::{Place, Ticket, TicketInfo, WAITER_LIFE};
use crate::{
    cards::card::{Card, CardId},
    model::Fault,
};

/// It is for one kind of card.
#[async_trait]
pub trait Ledger: Send + Sync {
    /// Whether the run uses it only to stand in the queue. It then waits out the ledger's errors, and does not fail.
    fn is_guest(&self) -> bool {
        false
    }

    /// The time by a clock that all runs in the queue share.
    fn now(&self) -> Timestamp;

    /// The live ones, and those of dead holders whose processes may still be there.
    async fn tickets(&self) -> Result<Vec<Ticket>, Fault>;

    /// Makes a ticket that has no place yet. None while the ledger does not exist, as on a machine without an engine.
    async fn post(&self, info: &TicketInfo) -> Result<Option<Arc<dyn OwnTicket>>, Fault>;

    /// Resolves when a holder or a waiter may have gone since the last look. It need not notice every such change.
    async fn changed(&self);

    /// Adds what the vendor's tool does not know: which cards are drained, or closed by another container.
    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault>;
}

/// Dropping it takes it out of its ledger.
#[async_trait]
pub trait OwnTicket: Send + Sync {
    /// Returns false if another ticket has that place, or if this one is not intact.
    async fn move_to(&self, place: &Place) -> Result<bool, Fault>;

    /// Lets it lapse after `life`, unless this is called again.
    async fn renew(&self, life: Duration);

    /// False once it has lapsed, or someone has removed it. That is final.
    fn is_intact(&self) -> bool;

    /// Gives up its place now.
    async fn leave(&self);

    /// For a holder whose processes may still be there. When it is dropped, its cards stay held until they are gone.
    fn abandon(&self);
}

/// A guest's own deadlines do not cover a ledger that hangs.
const GUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub enum QueueError {
    Fault(Fault),
    /// A guest cannot tell what is in a ledger, for this reason. It may be able to later.
    Unsure(String),
}

impl From<Fault> for QueueError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub struct JointTicket {
    pub info: TicketInfo,
    /// Never empty. All runs have them in the same order.
    pub parts: Vec<Part>,
}

/// The ticket in one ledger.
pub struct Part {
    ledger: Arc<dyn Ledger>,
    ticket: Mutex<Option<Arc<dyn OwnTicket>>>,
}

/// What one look at all ledgers has shown.
pub struct Look {
    pub tickets: Vec<Ticket>,
    /// Whether every part of our own ticket was where it should be.
    pub is_in_place: bool,
}

impl Part {
    pub fn ticket(&self) -> Option<Arc<dyn OwnTicket>> {
        self.ticket.lock().unwrap().clone()
    }

    async fn ask<T>(&self, call: impl Future<Output = Result<T, Fault>>) -> Result<T, QueueError> {
        if !self.ledger.is_guest() {
            return Ok(call.await?);
        }
        match tokio::time::timeout(GUEST_TIMEOUT, call).await {
            Ok(answer) => answer.map_err(|fault| QueueError::Unsure(fault.reason)),
            Err(_) => Err(QueueError::Unsure("this machine's engine gives no answer".into())),
        }
    }

    pub async fn tickets(&self) -> Result<Vec<Ticket>, QueueError> {
        self.ask(self.ledger.tickets()).await
    }

    /// Replaces a ticket that is missing or not intact. Returns whether there is a new one, which has no place yet.
    pub async fn repair(&self, info: &TicketInfo) -> Result<bool, QueueError> {
        if self.ticket().is_some_and(|ticket| ticket.is_intact()) {
            return Ok(false);
        }
        self.discard();
        let new = self.ask(self.ledger.post(info)).await?;
        self.ticket.lock().unwrap().clone_from(&new);
        self.renew(WAITER_LIFE).await;
        Ok(new.is_some())
    }

    pub async fn move_to(&self, place: &Place) -> Result<bool, QueueError> {
        let Some(ticket) = self.ticket() else { return Ok(true) };
        self.ask(ticket.move_to(place)).await
    }

    pub async fn renew(&self, life: Duration) {
        if let Some(ticket) = self.ticket() {
            ticket.renew(life).await;
        }
    }

    /// After a call has failed, nobody knows where the ticket stands, or will stand.
    pub fn discard(&self) -> Option<Arc<dyn OwnTicket>> {
        self.ticket.lock().unwrap().take()
    }
}

impl JointTicket {
    /// It is in no ledger yet.
    pub fn new(ledgers: Vec<Arc<dyn Ledger>>, info: TicketInfo) -> Self {
        Self { info, parts: ledgers.into_iter().map(|ledger| Part { ledger, ticket: Mutex::default() }).collect() }
    }

    pub fn now(&self) -> Timestamp {
        self.parts[0].ledger.now()
    }

    /// Returns whether any part is new.
    pub async fn repair(&self) -> Result<bool, QueueError> {
        Ok(try_join_all(self.parts.iter().map(|part| part.repair(&self.info))).await?.contains(&true))
    }

    /// After a refusal, some parts may have moved.
    pub async fn move_to(&self, place: &Place) -> Result<bool, QueueError> {
        tracing::debug!("moving to {place:?}");
        for part in &self.parts {
            if !part.move_to(place).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `place` is where our own ticket should be. A part that is not seen there is discarded.
    pub async fn look(&self, place: &Place) -> Result<Look, QueueError> {
        let lists = try_join_all(self.parts.iter().map(Part::tickets)).await?;
        let mut is_in_place = true;
        for (part, list) in self.parts.iter().zip(&lists) {
            let is_listed = list.iter().any(|ticket| ticket.info.run == self.info.run && ticket.place == *place);
            if part.ticket().is_some_and(|ticket| !is_listed || !ticket.is_intact()) {
                part.discard();
                is_in_place = false;
            }
        }
        Ok(Look { tickets: Ticket::without_duplicates(lists.into_iter().flatten()), is_in_place })
    }

    /// The holder of any of `cards`, if that is another run.
    pub fn rival_for<'a>(&self, cards: &[CardId], tickets: &'a [Ticket]) -> Option<&'a Ticket> {
        let overlaps = |ticket: &Ticket| ticket.held_cards().iter().any(|id| cards.contains(id));
        tickets.iter().find(|ticket| ticket.info.run != self.info.run && overlaps(ticket))
    }

    pub async fn renew(&self, life: Duration) {
        join_all(self.parts.iter().map(|part| part.renew(life))).await;
    }

    pub async fn changed(&self) {
        select_all(self.parts.iter().map(|part| part.ledger.changed())).await;
    }

    pub async fn annotate(&self, cards: &mut [Card]) -> Result<(), QueueError> {
        for part in &self.parts {
            part.ask(part.ledger.annotate(cards)).await?;
        }
        Ok(())
    }

    pub fn discard(&self) {
        self.parts.iter().for_each(|part| _ = part.discard());
    }
}
