//! What stands between a waiter and its cards, read from all tickets.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    schedule::Contender,
    ticket::{Hold, Place, Ticket, TicketInfo},
};
use crate::cards::{
    card::{CardId, named},
    layout::Layout,
};

pub struct QueueView {
    /// Each held card, with the time at which it is free at the latest.
    pub held: Vec<(CardId, Option<Timestamp>)>,
    /// The earlier waiters, the first one first.
    pub earlier: Vec<Contender>,
    /// How many of them want any of the same cards.
    pub ahead: usize,
    /// All waiters that hold cards already, the first one first.
    pub holding_waiters: Vec<TicketInfo>,
    /// Who is in the way, for a person.
    pub obstacles: Vec<String>,
}

impl QueueView {
    /// For the waiter with this `number`.
    pub fn new(tickets: &[Ticket], number: u64, own: &TicketInfo) -> Self {
        let mut held = Vec::new();
        let mut obstacles = Vec::new();
        let mut waiters = Vec::new();
        let overlaps = |cards: &[CardId]| cards.iter().any(|id| own.pool.contains(id));
        for Ticket { place, info } in tickets {
            match place {
                Place::Holding(Hold { cards, until }) => {
                    held.extend(cards.iter().map(|id| (*id, *until)));
                    if overlaps(cards) {
                        obstacles.push(format!("run {} ({}) holds {}", info.run, info.about, named(cards)));
                    }
                }
                Place::Waiting(theirs) => waiters.push(((*theirs, &info.run), info)),
                Place::Gate => {}
            }
        }
        held.sort();
        held.dedup_by_key(|(id, _)| *id);
        obstacles.sort();
        waiters.sort_by_key(|(rank, _)| *rank);
        let holding_waiters =
            waiters.iter().map(|(_, info)| *info).filter(|info| !info.holds.is_empty()).cloned().collect();
        waiters.retain(|(rank, info)| *rank < (number, &own.run) && info.run != own.run);
        let rivals = Vec::from_iter(waiters.iter().filter(|(_, info)| overlaps(&info.pool)));
        if let Some((_, first)) = rivals.first() {
            obstacles.push(format!("{} ahead in the queue, first run {}", rivals.len(), first.run));
        }
        let earlier = waiters.iter().map(|(_, info)| Contender::from(*info)).collect();
        Self { held, earlier, ahead: rivals.len(), holding_waiters, obstacles }
    }

    pub fn is_held(&self, card: CardId) -> bool {
        self.held.iter().any(|(id, _)| *id == card)
    }
}

impl From<&TicketInfo> for Contender {
    fn from(info: &TicketInfo) -> Self {
        Self {
            pool: info.pool.clone(),
            demand: info.demand,
            longest_hold: info.timeout_seconds.map(Duration::from_secs),
            holds_cards: !info.holds.is_empty(),
        }
    }
}

/// The waiters that can never be served, in their order. `is_in_service` is false for a card that nobody can use.
///
/// Every other holder ends by itself. A waiter that can be served then ends too, and frees what it holds.
pub fn deadlocked<'a>(
    waiters: &'a [TicketInfo],
    layout: &Layout,
    is_in_service: impl Fn(CardId) -> bool,
) -> Vec<&'a TicketInfo> {
    let can_be_served = |waiter: &TicketInfo, stuck: &[&TicketInfo]| {
        let mut cards = Vec::from_iter(waiter.pool.iter().copied().filter(|id| is_in_service(*id)));
        let reachable = cards.len();
        cards.retain(|id| stuck.iter().all(|other| !other.holds.contains(id)));
        waiter.demand.choose(layout, &cards, reachable).is_some()
    };
    // One that lacks cards for another reason is nobody's fault here.
    let mut stuck = Vec::from_iter(waiters.iter().filter(|waiter| can_be_served(waiter, &[])));
    while let Some(index) = stuck.iter().position(|waiter| can_be_served(waiter, &stuck)) {
        stuck.remove(index);
    }
    // Nor is one that only waits behind the others.
    let all = stuck.clone();
    stuck.retain(|waiter| all.iter().any(|other| other.pool.iter().any(|id| waiter.holds.contains(id))));
    stuck
}
