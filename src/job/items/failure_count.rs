//! Counts the items that have failed for good, for `max_failures`.
//!
//! A card can be broken and look healthy. It shows that only by failing the next item too, so a list that stopped at
//! the first failure would blame the change for it, in every run. A failure therefore counts only once its cards are
//! out of doubt.

use std::collections::BTreeSet;

use super::{
    state::ItemState,
    suspects::{Failure, Suspects},
};
use crate::{cards::CardId, plan::Placement};

/// A round at one moment.
pub struct FailureCount<'a> {
    pub states: &'a [ItemState],
    pub suspects: &'a Suspects,
    pub running: &'a [Placement],
    /// Those that the round may still use.
    pub cards: Vec<CardId>,
    pub has_waiting_items: bool,
    /// In seconds from the run's start.
    pub now: f64,
}

pub enum Limit {
    NotReached,
    /// Enough items have failed, but these cards may be the cause.
    InDoubt(Vec<CardId>),
    Reached,
}

impl FailureCount<'_> {
    pub fn compare_with(&self, max_failures: usize) -> Limit {
        let failed = Vec::from_iter((0..self.states.len()).filter(|index| self.states[*index].has_failed()));
        if failed.len() < max_failures {
            return Limit::NotReached;
        }
        let doubted = BTreeSet::from_iter(self.doubts().flat_map(|(_, failures)| failures).map(|failure| failure.item));
        if failed.iter().filter(|index| !doubted.contains(index)).count() < max_failures {
            return Limit::InDoubt(self.doubts().map(|(card, _)| card).collect());
        }
        Limit::Reached
    }

    /// The items that failed in a row on a card that is still in doubt. A whole run might have excused them.
    pub fn unsettled_items(&self) -> Vec<usize> {
        let of_suspects = self.doubts().filter(|(card, _)| self.suspects.may_need_a_try(*card));
        let items = of_suspects.flat_map(|(_, failures)| failures).map(|failure| failure.item);
        items.filter(|index| self.states[*index].has_failed()).collect()
    }

    /// The cards that are in doubt, each with its failures. If all cards fail, none stands out.
    fn doubts(&self) -> impl Iterator<Item = (CardId, &[Failure])> {
        let has_other_card = self.cards.iter().any(|card| !self.suspects.has_just_failed(*card));
        let open = self.suspects.open_failures();
        open.filter(move |(card, failures)| has_other_card && self.is_in_doubt(*card, failures))
    }

    /// A broken card fails each item in about the same time. So an item that lasts much longer clears it, as a pass does.
    fn is_in_doubt(&self, card: CardId, failures: &[Failure]) -> bool {
        let tries = failures.iter().flat_map(|failure| &self.states[failure.item].tries);
        let tries = tries.filter(|one| one.devices.contains(&card.to_string()));
        let longest = tries.clone().map(|one| one.seconds).fold(0.0, f64::max);
        let last_end = tries.map(|one| one.start + one.seconds).fold(0.0, f64::max);
        let is_long_ago = |moment: f64| self.now - moment >= 2.0 * longest + 1.0;

        let on_card = Vec::from_iter(self.running.iter().filter(|running| running.cards.contains(&card)));
        if on_card.iter().any(|running| is_long_ago(self.states[running.index].try_start)) {
            return false;
        }
        let may_fail_another = self.has_waiting_items || !on_card.is_empty();
        self.suspects.may_need_a_try(card) || may_fail_another && !is_long_ago(last_end)
    }
}
