//! A card that its owner has taken out of service.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    card::{Card, CardId},
    kind::Kind,
};

const VERSION: u32 = 1;

/// It is stored as JSON. Fields may be added to a version.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub version: u32,
    pub kind: String,
    /// An id, or [`Self::ALL_CARDS`].
    pub card: CardId,
    /// Of all cards, those that were put back into service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<CardId>,
    pub reason: Option<String>,
    /// The user and their machine.
    pub by: String,
    pub since: Timestamp,
}

impl Drain {
    /// Stands for every card of the kind, also one that is found later.
    pub const ALL_CARDS: CardId = CardId::MAX;

    pub fn new(kind: &Kind, card: CardId, reason: Option<String>, by: String) -> Self {
        Self {
            version: VERSION,
            kind: kind.name.clone(),
            card,
            except: Vec::new(),
            reason,
            by,
            since: Timestamp::now(),
        }
    }

    /// What it is stored under.
    pub fn key(&self) -> String {
        format!("{}.{}", self.kind, self.card)
    }

    pub fn is_of(&self, kind: &Kind) -> bool {
        kind.is_called(&self.kind)
    }

    pub fn is_for(&self, kind: &Kind, card: CardId) -> bool {
        let is_among_all = self.card == Self::ALL_CARDS && !self.except.contains(&card);
        self.is_of(kind) && (self.card == card || is_among_all)
    }

    /// Who drained it, and why.
    pub fn describe(&self) -> String {
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("drained by {}{reason}", self.by)
    }

    /// Marks those of `cards` that one of `drains` is for.
    pub fn mark(drains: &[Self], kind: &Kind, cards: &mut [Card]) {
        for card in cards {
            // A card's own drain has the more exact reason.
            let its_drains = drains.iter().filter(|drain| drain.is_for(kind, card.id));
            if let Some(drain) = its_drains.min_by_key(|drain| drain.card == Self::ALL_CARDS) {
                card.drained = Some(drain.describe());
            }
        }
    }
}
