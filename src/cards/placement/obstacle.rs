//! What keeps a job from a machine's cards, however long it waits for other jobs.

use crate::cards::{
    card::{Card, CardId, ids, named},
    pool::CardPool,
    queue::LeaseTerms,
};

/// Each has its reason.
#[derive(Debug, Clone, PartialEq)]
pub enum Obstacle {
    /// The machine has too few healthy cards.
    Health(String),
    /// It would have enough, if none were drained.
    Drains(String),
}

impl Obstacle {
    /// The drained cards of `pool` must have been marked.
    pub fn find(terms: &LeaseTerms, pool: &CardPool) -> Option<Self> {
        if let Err(fault) = terms.check_enough(pool, pool.cards.clone()) {
            return Some(Self::Health(fault.reason));
        }
        let as_unhealthy =
            |card: &Card| Card { unhealthy: card.unhealthy.clone().or(card.drained.clone()), ..card.clone() };
        terms.check_enough(pool, pool.cards.iter().map(as_unhealthy).collect()).err()?;
        Self::of_drains(&pool.cards)
    }

    /// Blames the drained ones among `cards`. None if there is none.
    pub fn of_drains(cards: &[Card]) -> Option<Self> {
        let drained = Vec::from_iter(cards.iter().filter(|card| card.drained.is_some()).cloned());
        let why = drained.first()?.drained.as_ref()?;
        Some(Self::Drains(match drained.len() == cards.len() {
            true => format!("all cards are {why}"),
            false => format!("too few cards are left without {} ({why})", named(&ids(&drained))),
        }))
    }
}

/// Those that are healthy, not drained, and not used by something other than jobrun.
pub fn usable_cards(pool: &CardPool) -> Vec<CardId> {
    let usable = pool.cards.iter().filter(|card| card.unhealthy.is_none() && card.why_not_free().is_none());
    usable.map(|card| card.id).collect()
}
