//! Finds a card that is broken although it looks healthy.
//!
//! A flaky item also fails here and passes there, and so does one that needs a file which another item has made
//! meanwhile. So a card is blamed only when one item has failed on it and passed elsewhere twice, in turns.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::cards::CardId;

/// How many different items in a row must have failed on a card.
const MIN_FAILURES: usize = 2;
/// Once this many of a card's failures have failed elsewhere too, the change is the likelier cause.
const MAX_REPEATED_FAILURES: usize = 2;

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    /// The item's place in the list.
    pub item: usize,
    pub cards: Vec<CardId>,
    evidence: Evidence,
    /// Whether the next try that would add to the evidence has been asked for.
    pub is_probed: bool,
}

/// What an item has done since it first failed on a card.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    Failed,
    PassedElsewhere,
    FailedAgain,
    PassedElsewhereAgain,
}

impl Failure {
    /// Whether the next try must be on its cards. If not, it must keep off them.
    pub fn needs_same_cards(&self) -> bool {
        self.evidence == Evidence::PassedElsewhere
    }
}

#[derive(Debug, PartialEq)]
pub struct BadCards {
    /// Those that all the failures had in common.
    pub cards: Vec<CardId>,
    pub items: Vec<usize>,
}

#[derive(Default)]
pub struct Suspects {
    /// For each card, what has failed on it since anything last passed there.
    failures: BTreeMap<CardId, Vec<Failure>>,
    /// The cards on which an item has passed at its first try.
    proven: BTreeSet<CardId>,
    repeated_failures: BTreeMap<CardId, usize>,
    /// Items that have failed on different cards, and so say nothing about any.
    broken_items: BTreeSet<usize>,
}

impl Suspects {
    pub fn add_failure(&mut self, item: usize, cards: &[CardId]) {
        for (card, failures) in self.failures.iter_mut().filter(|(card, _)| !cards.contains(card)) {
            if failures.iter().any(|failure| failure.item == item) {
                self.broken_items.insert(item);
                *self.repeated_failures.entry(*card).or_default() += 1;
            }
        }
        let earlier = self.failures.values().flatten().find(|failure| failure.item == item);
        let evidence = match earlier.map(|failure| failure.evidence) {
            None | Some(Evidence::Failed) => Evidence::Failed,
            Some(_) => Evidence::FailedAgain,
        };
        self.failures.values_mut().for_each(|failures| failures.retain(|failure| failure.item != item));
        for card in cards.iter().filter(|_| !self.broken_items.contains(&item)) {
            let failure = Failure { item, cards: cards.to_vec(), evidence, is_probed: false };
            self.failures.entry(*card).or_default().push(failure);
        }
    }

    pub fn add_pass(&mut self, item: usize, cards: &[CardId], is_first_try: bool) {
        self.failures.retain(|card, _| !cards.contains(card));
        self.proven.extend(cards.iter().filter(|_| is_first_try));
        for failure in self.failures.values_mut().flatten().filter(|failure| failure.item == item) {
            failure.evidence = match failure.evidence {
                Evidence::Failed => Evidence::PassedElsewhere,
                Evidence::FailedAgain => Evidence::PassedElsewhereAgain,
                Evidence::PassedElsewhere | Evidence::PassedElsewhereAgain => continue,
            };
            failure.is_probed = false;
        }
    }

    pub fn add_probe(&mut self, item: usize) {
        for failure in self.failures.values_mut().flatten().filter(|failure| failure.item == item) {
            failure.is_probed = true;
        }
    }

    pub fn has_just_failed(&self, card: CardId) -> bool {
        self.failures.get(&card).is_some_and(|failures| !failures.is_empty())
    }

    /// The items that have failed in a row on each card, if that card may yet be blamed for them.
    pub fn open_failures(&self) -> impl Iterator<Item = (CardId, &[Failure])> {
        let all = self.failures.iter().map(|(card, failures)| (*card, &failures[..]));
        all.filter(|(card, failures)| !failures.is_empty() && self.is_open(*card))
    }

    /// Whether an item may have to run on this card once more, to show whether it is broken.
    pub fn may_need_a_try(&self, card: CardId) -> bool {
        self.is_open(card) && self.failures.get(&card).is_some_and(|failures| failures.len() >= MIN_FAILURES)
    }

    fn is_open(&self, card: CardId) -> bool {
        self.repeated_failures.get(&card).is_none_or(|count| *count < MAX_REPEATED_FAILURES)
    }

    /// The failures of each card that fails while others pass.
    fn suspicious(&self) -> impl Iterator<Item = (CardId, &[Failure])> {
        let others_pass = |failures: &[Failure]| {
            self.proven.iter().any(|proven| failures.iter().any(|failure| !failure.cards.contains(proven)))
        };
        let all = self.failures.iter().map(|(card, failures)| (*card, &failures[..]));
        all.filter(move |(_, failures)| failures.len() >= MIN_FAILURES && others_pass(failures))
    }

    /// Failures that would tell more if they were tried again: first those that are nearest to a verdict, then the narrowest.
    pub fn worth_a_try(&self) -> Vec<Failure> {
        let open = self.suspicious().filter(|(card, _)| self.is_open(*card)).flat_map(|(_, failures)| failures);
        let mut failures = Vec::from_iter(open.cloned());
        failures.sort_by_key(|failure| (Reverse(failure.evidence), failure.cards.len()));
        failures
    }

    /// The cards that are shown to be broken, if any. They are then forgotten here.
    pub fn take_verdict(&mut self) -> Option<BadCards> {
        let is_proof = |failure: &Failure| failure.evidence == Evidence::PassedElsewhereAgain;
        let proofs = self.suspicious().filter(|(_, failures)| failures.iter().any(is_proof));
        // Of two cards that failed together, the one that also failed without the other.
        let (_, failures) = proofs.max_by_key(|(_, failures)| failures.len())?;
        let mut cards = failures[0].cards.clone();
        cards.retain(|card| failures.iter().all(|failure| failure.cards.contains(card)));
        let items = Vec::from_iter(failures.iter().map(|failure| failure.item));
        self.failures.values_mut().for_each(|failures| failures.retain(|failure| !items.contains(&failure.item)));
        Some(BadCards { cards, items })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worth_a_try(suspects: &Suspects) -> BTreeSet<usize> {
        suspects.worth_a_try().iter().map(|failure| failure.item).collect()
    }

    #[test]
    fn a_card_is_broken_once_one_of_its_failures_has_twice_passed_elsewhere() {
        let mut suspects = Suspects::default();
        suspects.add_failure(0, &[0, 1]);
        suspects.add_failure(1, &[1]);
        assert_eq!(worth_a_try(&suspects), [].into(), "nothing has passed yet");
        suspects.add_pass(2, &[2], true);
        assert_eq!((worth_a_try(&suspects), suspects.take_verdict()), ([0, 1].into(), None));
        suspects.add_pass(1, &[2], false);
        assert_eq!((suspects.worth_a_try()[0].needs_same_cards(), suspects.take_verdict()), (true, None));
        suspects.add_failure(1, &[1]);
        assert_eq!((suspects.worth_a_try()[0].needs_same_cards(), suspects.take_verdict()), (false, None));
        suspects.add_pass(1, &[2], false);
        assert_eq!(suspects.take_verdict(), Some(BadCards { cards: vec![1], items: vec![0, 1] }));
    }

    #[test]
    fn a_pass_clears_a_card_and_an_item_that_fails_elsewhere_too_does_not_count() {
        let mut suspects = Suspects::default();
        suspects.add_failure(0, &[0]);
        suspects.add_pass(1, &[0], true);
        suspects.add_pass(2, &[1], true);
        suspects.add_failure(3, &[0]);
        assert_eq!(worth_a_try(&suspects), [].into());
        suspects.add_failure(4, &[0]);
        suspects.add_failure(3, &[1]);
        assert_eq!((worth_a_try(&suspects), suspects.has_just_failed(1)), ([].into(), false));
    }
}
