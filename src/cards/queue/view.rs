//! What stands between a waiter and its cards, read from all tickets.

use std::time::Duration;

use jiff::Timestamp;

use super::{Hold, Place, Ticket, TicketInfo, schedule::Contender};
use crate::{
    base::from_text::FromText,
    cards::card::{CardId, Count, named},
};

pub struct QueueView {
    /// Each held card, with the time at which it is free at the latest.
    pub held: Vec<(CardId, Option<Timestamp>)>,
    /// The earlier waiters, the first one first.
    pub earlier: Vec<Contender>,
    /// How many of them want any of the same cards.
    pub ahead: usize,
    /// Who is in the way, for a person.
    pub obstacles: Vec<String>,
}

impl QueueView {
    /// For the waiter with this `number`, who chooses from `pool`.
    pub fn new(tickets: &[Ticket], number: u64, pool: &[CardId]) -> Self {
        let mut held = Vec::new();
        let mut obstacles = Vec::new();
        let mut earlier = Vec::new();
        let overlaps = |cards: &[CardId]| cards.iter().any(|id| pool.contains(id));
        for Ticket { place, claimant, .. } in tickets.iter().filter(|ticket| ticket.alive) {
            match place {
                Place::Holding(Hold { cards, until }) => {
                    held.extend(cards.iter().map(|id| (*id, *until)));
                    if overlaps(cards) {
                        obstacles.push(format!("run {} ({}) holds {}", claimant.run, claimant.about, named(cards)));
                    }
                }
                Place::Waiting(theirs) if *theirs < number => earlier.push((*theirs, claimant)),
                _ => {}
            }
        }
        // On Docker, a holder has two tickets.
        held.sort();
        held.dedup_by_key(|(id, _)| *id);
        obstacles.sort();
        obstacles.dedup();
        earlier.sort_by_key(|(number, _)| *number);
        let rivals = Vec::from_iter(earlier.iter().filter(|(_, claimant)| overlaps(&claimant.pool)));
        if let Some((_, first)) = rivals.first() {
            obstacles.push(format!("{} ahead in the queue, first run {}", rivals.len(), first.run));
        }
        let ahead = rivals.len();
        Self { held, earlier: earlier.into_iter().map(|(_, claimant)| contender(claimant)).collect(), ahead, obstacles }
    }

    pub fn is_held(&self, card: CardId) -> bool {
        self.held.iter().any(|(id, _)| *id == card)
    }
}

fn contender(claimant: &TicketInfo) -> Contender {
    Contender {
        pool: claimant.pool.clone(),
        demand: claimant.demand.unwrap_or_else(|| Count::from_text(&claimant.wants).unwrap_or(Count::All).into()),
        longest_hold: claimant.timeout_seconds.map(Duration::from_secs),
    }
}
