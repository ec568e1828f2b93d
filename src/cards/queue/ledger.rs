//! A place where tickets are kept: an engine, or the board of a machine.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;

use super::ticket::{Place, Ticket, TicketInfo};
use crate::{cards::card::Card, model::outcome::Fault};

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
