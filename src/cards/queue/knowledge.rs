//! What a waiter knows about the cards that no run holds. Asking the vendor's tool is slow, so its answer is kept.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::cards::card::{Card, CardId};

/// How long an answer is good enough to take cards on.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Condition {
    /// The tool has not been asked since it was last held.
    Unknown,
    Free,
    /// It looks busy, but that may be the last of its holder.
    Settling,
    /// It is unhealthy, drained, or used by something other than jobrun.
    Unusable,
}

pub struct CardKnowledge {
    /// How long a card can look busy after its holder has gone.
    settling: Duration,
    /// When each card was first seen without a holder.
    unheld_since: HashMap<CardId, Instant>,
    survey: Option<ToolAnswer>,
}

struct ToolAnswer {
    asked: Instant,
    answered: Instant,
    cards: Vec<Card>,
}

impl CardKnowledge {
    pub fn new(settling: Duration) -> Self {
        Self { settling, unheld_since: HashMap::new(), survey: None }
    }

    pub fn set_unheld(&mut self, cards: &[CardId]) {
        self.unheld_since.retain(|id, _| cards.contains(id));
        for id in cards {
            self.unheld_since.entry(*id).or_insert_with(Instant::now);
        }
    }

    pub fn unheld_count(&self) -> usize {
        self.unheld_since.len()
    }

    pub fn add_survey(&mut self, asked: Instant, cards: Vec<Card>) {
        self.survey = Some(ToolAnswer { asked, answered: Instant::now(), cards });
    }

    /// None if the tool has never been asked.
    pub fn age(&self) -> Option<Duration> {
        self.survey.as_ref().map(|survey| survey.answered.elapsed())
    }

    /// The cards without a holder that the last answer tells about.
    pub fn surveyed(&self) -> impl Iterator<Item = &Card> {
        self.survey.iter().flat_map(|survey| {
            let is_covered = |card: &&Card| self.unheld_since.get(&card.id).is_some_and(|since| *since <= survey.asked);
            survey.cards.iter().filter(is_covered)
        })
    }

    /// Whether a card is of no use even once its holder has gone.
    pub fn is_out_of_service(&self, id: CardId) -> bool {
        let mut cards = self.survey.iter().flat_map(|survey| &survey.cards);
        cards.any(|card| card.id == id && (card.drained.is_some() || card.unhealthy.is_some()))
    }

    pub fn condition(&self, id: CardId) -> Condition {
        let (Some(card), Some(survey)) = (self.surveyed().find(|card| card.id == id), &self.survey) else {
            return Condition::Unknown;
        };
        match &card.busy {
            _ if self.is_out_of_service(id) => Condition::Unusable,
            None => Condition::Free,
            Some(_) if survey.asked < self.unheld_since[&id] + self.settling => Condition::Settling,
            Some(_) => Condition::Unusable,
        }
    }

    /// Whether a fresh answer says that all these cards are free.
    pub fn vouches_for(&self, cards: &[CardId]) -> bool {
        self.age().is_some_and(|age| age < FRESH) && cards.iter().all(|id| self.condition(*id) == Condition::Free)
    }

    /// The first moment at which a new answer would tell for sure about a card that is still in doubt.
    pub fn next_settled(&self) -> Option<Instant> {
        let is_in_doubt = |id: &CardId| matches!(self.condition(*id), Condition::Unknown | Condition::Settling);
        self.unheld_since.iter().filter(|(id, _)| is_in_doubt(id)).map(|(_, since)| *since + self.settling).min()
    }
}
