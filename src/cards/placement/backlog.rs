//! The work that a machine has already.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cards::{
    card::CardId,
    queue::{Place, Priority, Ticket, TicketInfo},
};

/// What a run tells a machine that it has chosen, until it has its cards. Fields may be added.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Announcement {
    /// None for a job without cards.
    pub kind: Option<String>,
    /// Its `pool` is empty if the run did not know the machine's cards.
    pub info: TicketInfo,
}

/// It is about one kind of card.
#[derive(Debug, Clone, Default)]
pub struct Backlog {
    pub tickets: Vec<Ticket>,
    /// The runs that will want cards. Some may have a ticket by now.
    pub announced: Vec<TicketInfo>,
    /// How many runs are there, with or without cards.
    pub runs: usize,
    /// The number for the next announcement. Only one run can get it.
    pub next_number: u64,
    /// By the machine's clock.
    pub now: Timestamp,
}

impl Backlog {
    /// How many of `cards` are held, or will go to others before a job that comes now with this priority.
    pub fn cards_ahead(&self, cards: &[CardId], priority: Priority) -> usize {
        let own_number = priority.number_at(self.now);
        let held = cards.iter().filter(|id| self.holds(**id)).count();
        let waiting = self.tickets.iter().filter(|ticket| match ticket.place {
            Place::Waiting(number) => number <= own_number || ticket.info.priority == priority,
            Place::Gate => true,
            Place::Holding(_) => false,
        });
        let coming = self.announced.iter().filter(|info| {
            let has_ticket = self.tickets.iter().any(|ticket| ticket.info.run == info.run);
            !has_ticket && info.priority.number_at(self.now) <= own_number
        });
        let others = waiting.map(|ticket| &ticket.info).chain(coming);
        held + others.map(|info| share_of(cards, info)).sum::<usize>()
    }

    pub fn holds(&self, card: CardId) -> bool {
        self.tickets.iter().any(|ticket| ticket.held_cards().contains(&card))
    }

    /// The cards that other runs have found on the machine.
    pub fn known_cards(&self) -> Vec<CardId> {
        let others = self.tickets.iter().map(|ticket| &ticket.info).chain(&self.announced);
        let mut cards = Vec::from_iter(others.flat_map(|info| info.pool.iter().copied()));
        cards.sort_unstable();
        cards.dedup();
        cards
    }
}

/// How many of `cards` that run will take. If they are too few for it, it is not waiting for them.
fn share_of(cards: &[CardId], info: &TicketInfo) -> usize {
    let common = cards.iter().filter(|id| info.pool.is_empty() || info.pool.contains(id)).count();
    if common < info.demand.least { 0 } else { info.demand.most.unwrap_or(common).min(common) }
}
