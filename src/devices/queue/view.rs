//! What stands between a waiter and its cards, read from all tickets.

use super::{Place, Ticket};
use crate::devices::{CardId, named};

pub struct QueueView {
    /// The cards that are neither held nor wanted by an earlier waiter.
    pub open: Vec<CardId>,
    /// How many earlier waiters want any of the same cards.
    pub ahead: usize,
    /// Who is in the way, for a person.
    pub obstacles: Vec<String>,
}

impl QueueView {
    /// For the waiter with this `number`, who chooses from `pool`.
    pub fn new(tickets: &[Ticket], number: u64, pool: &[CardId]) -> Self {
        let mut open = pool.to_vec();
        let mut obstacles = Vec::new();
        let mut earlier_waiters = Vec::new();
        let overlaps = |cards: &[CardId]| cards.iter().any(|id| pool.contains(id));
        for Ticket { place, claimant, .. } in tickets.iter().filter(|ticket| ticket.alive) {
            match place {
                Place::Holding(cards) if overlaps(cards) => {
                    open.retain(|id| !cards.contains(id));
                    obstacles.push(format!("run {} ({}) holds {}", claimant.run, claimant.about, named(cards)));
                }
                Place::Waiting(theirs) if *theirs < number && overlaps(&claimant.pool) => {
                    open.retain(|id| !claimant.pool.contains(id));
                    earlier_waiters.push((theirs, &claimant.run));
                }
                _ => {}
            }
        }
        // On Docker, a holder has two tickets.
        obstacles.sort();
        obstacles.dedup();
        let ahead = earlier_waiters.len();
        if let Some((_, first_run)) = earlier_waiters.iter().min() {
            obstacles.push(format!("{ahead} ahead in the queue, first run {first_run}"));
        }
        Self { open, ahead, obstacles }
    }
}
