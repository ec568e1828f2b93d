//! A job's dealings with the queue for cards, which are the same on every runner that has one.

use std::sync::{Arc, Mutex};

use crate::{
    cards::{
        Card, CardId, Pool,
        queue::{Hold, LeaseRequest, LeaseTerms, Ledger, Place},
    },
    model::{listener::Events, outcome::Fault},
    plan::DevicePlan,
    shell::Shell,
};

/// The cards that a job wants, and those that the machine has for it.
#[derive(Clone)]
pub struct AvailableCards {
    pub plan: DevicePlan,
    pub pool: Pool,
    pub machine: Arc<dyn Shell>,
}

pub struct QueueClient {
    pub cards: AvailableCards,
    ledger: Arc<dyn Ledger>,
    events: Events,
    /// What the ticket holds, or held last.
    hold: Mutex<Hold>,
}

impl QueueClient {
    pub fn new(cards: AvailableCards, ledger: Arc<dyn Ledger>, events: Events) -> Self {
        Self { cards, ledger, events, hold: Hold::new(Vec::new(), None).into() }
    }

    pub fn hold(&self) -> Hold {
        self.hold.lock().unwrap().clone()
    }

    /// After an error, the job is out of the queue.
    pub async fn acquire(&self, terms: &LeaseTerms) -> Result<Vec<Card>, Fault> {
        let AvailableCards { plan, pool, machine } = &self.cards;
        let request = LeaseRequest {
            pool,
            machine: &**machine,
            terms,
            priority: plan.priority,
            require_all: plan.require_all,
            wait: plan.wait,
            events: &self.events,
        };
        let (cards, hold) = request.acquire(&*self.ledger).await?;
        *self.hold.lock().unwrap() = hold;
        Ok(cards)
    }

    /// Frees all cards but these.
    pub async fn keep_only(&self, cards: &[CardId]) -> Result<(), Fault> {
        self.hold.lock().unwrap().cards.retain(|id| cards.contains(id));
        self.ledger.move_to(&Place::Holding(self.hold())).await.map(drop)
    }

    pub async fn leave(&self) -> Result<(), Fault> {
        self.ledger.leave().await
    }
}
