//! Decides who gets which of the free cards. Every waiter works this out for itself, from the same tickets.
//!
//! The first waiter that cannot start reserves cards, for the time by which the holders' timeouts must have
//! freed enough. A later waiter may take a reserved card only if its own timeout ends before that time.
//! So nothing moves that time, and nobody starves. Slurm calls this backfill.

use std::time::Duration;

use jiff::Timestamp;

use super::ticket::Demand;
use crate::cards::{card::CardId, layout::Layout};

/// A waiter, as far as the schedule needs to know it.
#[derive(Debug, Clone)]
pub struct Contender {
    /// The cards that it chooses from.
    pub pool: Vec<CardId>,
    pub demand: Demand,
    /// By its timeouts. None if that is not known.
    pub longest_hold: Option<Duration>,
    /// If so, it heeds no reservation: the waiter who has made that may need the cards that this one holds.
    pub holds_cards: bool,
}

/// A card that is in neither list cannot be used, and waiting for a holder does not change that.
pub struct Schedule<'a> {
    layout: &'a Layout,
    now: Timestamp,
    free: Vec<CardId>,
    /// Each with the time at which it is free at the latest, if that is known.
    taken: Vec<(CardId, Option<Timestamp>)>,
    reservations: Vec<Reservation>,
}

struct Reservation {
    /// The cards that its waiter chooses from.
    pool: Vec<CardId>,
    /// The free ones that it will need.
    cards: Vec<CardId>,
    at: Timestamp,
}

impl<'a> Schedule<'a> {
    pub fn new(layout: &'a Layout, now: Timestamp, free: Vec<CardId>, taken: Vec<(CardId, Option<Timestamp>)>) -> Self {
        Self { layout, now, free, taken, reservations: Vec::new() }
    }

    /// Gives the next waiter in the queue its turn. Returns its cards if it can start now.
    pub fn serve(&mut self, waiter: &Contender) -> Option<Vec<CardId>> {
        if self.free.is_empty() {
            return None;
        }
        let reachable = self.available(waiter, Timestamp::MAX);
        let end = waiter.longest_hold.and_then(|hold| self.now.checked_add(hold).ok());
        let mut open = self.free.clone();
        open.retain(|id| waiter.pool.contains(id) && (waiter.holds_cards || self.may_hold_until(*id, end)));
        if let Some(cards) = waiter.demand.choose(self.layout, &open, reachable.len()) {
            self.free.retain(|id| !cards.contains(id));
            self.taken.extend(cards.iter().map(|id| (*id, end)));
            return Some(cards);
        }
        let overlaps = |reservation: &Reservation| reservation.pool.iter().any(|id| waiter.pool.contains(id));
        if !self.reservations.iter().any(overlaps) {
            self.reservations.extend(self.reserve(waiter, reachable.len()));
        }
        None
    }

    fn may_hold_until(&self, card: CardId, end: Option<Timestamp>) -> bool {
        let mut reservations = self.reservations.iter().filter(|reservation| reservation.cards.contains(&card));
        reservations.all(|reservation| end.is_some_and(|end| end <= reservation.at))
    }

    /// The waiter's cards that may be free by this time.
    fn available(&self, waiter: &Contender, time: Timestamp) -> Vec<CardId> {
        let freed = self.taken.iter().filter(|(_, until)| until.is_none_or(|until| until <= time));
        self.free.iter().chain(freed.map(|(id, _)| id)).filter(|id| waiter.pool.contains(id)).copied().collect()
    }

    /// None for a waiter that is blocked by something other than holders.
    fn reserve(&self, waiter: &Contender, reachable: usize) -> Option<Reservation> {
        let is_enough = |cards: &[CardId]| waiter.demand.choose(self.layout, cards, reachable).is_some();
        let taken = Vec::from_iter(self.taken.iter().filter(|(id, _)| waiter.pool.contains(id)));
        let mut ends = Vec::from_iter(taken.iter().map(|(_, until)| until.unwrap_or(self.now).max(self.now)));
        ends.sort();
        let at = ends.into_iter().find(|time| is_enough(&self.available(waiter, *time)))?;

        let mut needed = self.available(waiter, at);
        // A holder with no known end may stay for any time, so then no free card is sure to be spare.
        if taken.iter().all(|(_, until)| until.is_some_and(|until| until > self.now)) {
            for card in self.free.iter().rev() {
                let without = Vec::from_iter(needed.iter().copied().filter(|id| id != card));
                if is_enough(&without) {
                    needed = without;
                }
            }
        }
        needed.retain(|id| self.free.contains(id));
        Some(Reservation { pool: waiter.pool.clone(), cards: needed, at })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cards::card::Count;

    fn waiter(count: usize, minutes: u64) -> Contender {
        Contender {
            pool: (0..8).collect(),
            demand: if count == 0 { Count::All } else { Count::Exactly(count) }.into(),
            longest_hold: Some(Duration::from_secs(60 * minutes)),
            holds_cards: false,
        }
    }

    /// What each waiter gets. `held` has the minutes until a card is free, or 0 if that is not known.
    fn served(free: &[CardId], held: &[(CardId, i64)], waiters: &[Contender]) -> Vec<Vec<CardId>> {
        let layout = Layout::with_blocks(&[2]);
        let until = |minutes: i64| (minutes > 0).then(|| Timestamp::from_second(60 * minutes).unwrap());
        let taken = held.iter().map(|(id, minutes)| (*id, until(*minutes))).collect();
        let mut schedule = Schedule::new(&layout, Timestamp::UNIX_EPOCH, free.to_vec(), taken);
        waiters.iter().map(|waiter| schedule.serve(waiter).unwrap_or_default()).collect()
    }

    const NONE: Vec<CardId> = Vec::new();

    #[test]
    fn cards_that_are_free_together_go_to_several_waiters_at_once() {
        let waiters = [waiter(1, 9), waiter(2, 9), waiter(1, 9), waiter(1, 9)];
        assert_eq!(served(&[0, 1, 2, 3], &[], &waiters), [vec![0], vec![2, 3], vec![1], NONE]);
    }

    #[test]
    fn a_later_job_starts_if_it_must_end_before_the_first_waiter_could_start() {
        let waiters = [waiter(0, 9), waiter(1, 31), waiter(1, 30)];
        assert_eq!(served(&[2, 3], &[(0, 10), (1, 30)], &waiters), [NONE, NONE, vec![2]]);
    }

    #[test]
    fn a_later_job_may_keep_a_card_that_the_first_waiter_will_not_need() {
        let waiters = [waiter(4, 9), waiter(2, 600), waiter(1, 600)];
        assert_eq!(served(&[2, 3, 4], &[(0, 10), (1, 10)], &waiters), [NONE, NONE, vec![4]]);
    }

    #[test]
    fn nobody_passes_while_it_is_not_known_when_a_holder_ends() {
        assert_eq!(served(&[2, 3, 4], &[(0, 0), (1, 0)], &[waiter(4, 9), waiter(1, 1)]), [NONE, NONE]);
    }

    #[test]
    fn a_waiter_that_no_holder_can_help_reserves_nothing_and_the_next_one_does() {
        let waiters = [waiter(8, 9), waiter(2, 600), waiter(4, 9), waiter(1, 600)];
        assert_eq!(served(&[2, 3, 4, 5], &[(0, 10), (1, 10)], &waiters), [NONE, vec![2, 3], NONE, NONE]);
    }
}
