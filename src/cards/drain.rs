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
    pub card: CardId,
    pub reason: Option<String>,
    /// The user and their machine.
    pub by: String,
    pub since: Timestamp,
}

impl Drain {
    pub fn new(kind: &Kind, card: CardId, reason: Option<String>, by: String) -> Self {
        Self { version: VERSION, kind: kind.name.clone(), card, reason, by, since: Timestamp::now() }
    }

    /// What it is stored under.
    pub fn key(&self) -> String {
        format!("{}.{}", self.kind, self.card)
    }

    pub fn is_for(&self, kind: &Kind, card: CardId) -> bool {
        self.card == card && (self.kind == kind.name || kind.twins.contains(&self.kind))
    }

    /// Marks those of `cards` that one of `drains` is for.
    pub fn mark(drains: &[Self], kind: &Kind, cards: &mut [Card]) {
        for card in cards {
            if let Some(drain) = drains.iter().find(|drain| drain.is_for(kind, card.id)) {
                let reason = drain.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
                card.drained = Some(format!("drained by {}{reason}", drain.by));
            }
        }
    }
}
