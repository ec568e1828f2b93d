//! One queue for a machine: a run stands in its own runner's ledger, and in that of the machine's other runner.
//!
//! Runs that know only one of the two, as those of the first release do, still see it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::{BoxFuture, OptionFuture};
use jiff::Timestamp;

use super::{Ledger, Place, Ticket, demand::Demand};
use crate::{
    cards::card::{Card, CardId},
    model::{event::Event, listener::Events, outcome::Fault},
};

/// The other runner may be the one that has failed, and this run its fallback.
pub const OTHER_LEDGER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct JointLedger {
    own: Arc<dyn Ledger>,
    /// It is given up at its first failure.
    other: Mutex<Option<Arc<dyn Ledger>>>,
    /// Where the ticket last waited.
    waiting_place: Mutex<Option<Place>>,
    events: Events,
}

impl JointLedger {
    pub fn new(own: Arc<dyn Ledger>, other: Option<Arc<dyn Ledger>>, events: Events) -> Self {
        Self { own, other: other.into(), waiting_place: Mutex::default(), events }
    }

    fn other(&self) -> Option<Arc<dyn Ledger>> {
        self.other.lock().unwrap().clone()
    }

    /// None if there is no other ledger, or no longer one.
    async fn ask_other<'a, T>(
        &self,
        call: impl FnOnce(Arc<dyn Ledger>) -> BoxFuture<'a, Result<T, Fault>>,
    ) -> Option<T> {
        let why = match tokio::time::timeout(OTHER_LEDGER_TIMEOUT, call(self.other()?)).await {
            Ok(Ok(answer)) => return Some(answer),
            Ok(Err(fault)) => fault.reason,
            Err(_) => "it gave no answer".into(),
        };
        *self.other.lock().unwrap() = None;
        self.events.send(Event::OtherQueueLost { why });
        None
    }
}

/// Adds those of `more` that stand for another run or place.
pub fn merge_tickets(tickets: &mut Vec<Ticket>, more: Vec<Ticket>) {
    for ticket in more {
        let is_same = |known: &Ticket| known.claimant.run == ticket.claimant.run && known.place == ticket.place;
        match tickets.iter_mut().find(|known| is_same(known)) {
            Some(known) => known.alive |= ticket.alive,
            None => tickets.push(ticket),
        }
    }
}

#[async_trait]
impl Ledger for JointLedger {
    fn now(&self) -> Timestamp {
        self.own.now()
    }

    async fn declare(&self, demand: Demand, pool: &[CardId]) -> Result<(), Fault> {
        self.own.declare(demand, pool).await?;
        self.ask_other(|other| Box::pin(async move { other.declare(demand, pool).await })).await;
        Ok(())
    }

    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        let mut tickets = self.own.tickets().await?;
        let Some(more) = self.ask_other(|other| Box::pin(async move { other.tickets().await })).await else {
            return Ok(tickets);
        };
        let own_place = self.waiting_place.lock().unwrap().clone();
        let is_own = |ticket: &Ticket| Some(&ticket.place) == own_place.as_ref();
        let is_in_both = [&tickets, &more].iter().all(|all| all.iter().any(|ticket| ticket.alive && is_own(ticket)));
        merge_tickets(&mut tickets, more);
        // A ticket that has lapsed in one of them must queue again.
        tickets.retain(|ticket| is_in_both || !is_own(ticket));
        Ok(tickets)
    }

    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        if !self.own.move_to(place).await? {
            return Ok(false);
        }
        let has_moved = self.ask_other(|other| Box::pin(async move { other.move_to(place).await })).await;
        if let Place::Waiting(_) = place {
            *self.waiting_place.lock().unwrap() = Some(place.clone());
        }
        let waiting_place = self.waiting_place.lock().unwrap().clone();
        // A caller that was refused the gate takes itself to be waiting still.
        if let (Some(false), Place::Gate, Some(waiting)) = (has_moved, place, &waiting_place)
            && !self.own.move_to(waiting).await?
        {
            self.own.leave().await?;
        }
        Ok(has_moved.unwrap_or(true))
    }

    async fn leave(&self) -> Result<(), Fault> {
        let leaving_other = self.ask_other(|other| Box::pin(async move { other.leave().await }));
        tokio::join!(self.own.leave(), leaving_other).0
    }

    async fn renew(&self, life: Duration) {
        self.own.renew(life).await;
        let renew = async move |other: Arc<dyn Ledger>| {
            other.renew(life).await;
            Ok(())
        };
        self.ask_other(|other| Box::pin(renew(other))).await;
    }

    async fn changed(&self) {
        let other = self.other();
        tokio::select! {
            () = self.own.changed() => {}
            Some(()) = OptionFuture::from(other.as_ref().map(|other| other.changed())) => {}
        }
    }

    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault> {
        self.own.annotate(cards).await?;
        self.ask_other(|other| Box::pin(async move { other.annotate(cards).await })).await;
        Ok(())
    }
}
