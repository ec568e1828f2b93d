//! Finds commands that hold cards, want more, and wait for each other.

use super::ticket::TicketInfo;
use crate::cards::{card::CardId, layout::Layout};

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
