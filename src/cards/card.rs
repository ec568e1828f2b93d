//! One card, and how many a job wants.

use std::fmt;

use serde::Serialize;

use crate::base::FromText;

/// A card's number on its host, as the vendor's tool and container runtime know it.
pub type CardId = u32;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Card {
    pub id: CardId,
    /// What the visibility variable calls it where every card of the host can be opened.
    #[serde(skip)]
    pub ordinal: u32,
    /// What the vendor's container runtime calls it, if that may differ from its id.
    #[serde(skip)]
    pub runtime_number: Option<u32>,
    /// The number in its device node's name.
    #[serde(skip)]
    pub minor: u32,
    /// Whether the vendor's tool gave `minor`. If not, it is taken to be the id.
    #[serde(skip)]
    pub minor_is_known: bool,
    /// Set when another card of the machine is lost or in MIG mode, since CUDA then counts differently from the tool.
    /// Always set for AMD's cards, since ROCm counts only those that a process can open.
    #[serde(skip)]
    pub numbers_may_shift: bool,
    /// A small GPU in the processor. It has its numbers, but is used only if the runner's `devices` list it.
    #[serde(skip)]
    pub is_integrated: bool,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub bus: Option<String>,
    /// NVIDIA's compute capability, or AMD's target such as `gfx942`.
    pub capability: Option<String>,
    pub memory_mib: Option<u64>,
    pub used_mib: Option<u64>,
    /// How much of the last moments it has spent computing, in percent.
    #[serde(skip)]
    pub utilization: Option<u32>,
    /// Why it cannot be used.
    #[serde(rename = "sick")]
    pub unhealthy: Option<String>,
    /// What is using it, whether or not that has a lease.
    pub busy: Option<String>,
    /// The ids of the processes on it, as far as the tool tells.
    #[serde(skip)]
    pub processes: Vec<u32>,
    /// Who has taken it out of service, and why.
    pub drained: Option<String>,
}

impl Card {
    pub fn health_message(&self) -> String {
        format!("card {} is unhealthy: {}", self.id, self.unhealthy.as_deref().unwrap_or_default())
    }

    pub fn add_process(&mut self, id: &str, name: &str) {
        self.busy.get_or_insert(format!("process {id} {name}").trim_end().to_owned() + " is using it");
        self.processes.extend(id.parse::<u32>());
    }

    /// The tools do not list processes of other PID namespaces, but the memory gives them away.
    pub fn judge_by_memory(&mut self, idle_mib: u64) {
        if self.processes.is_empty() {
            self.busy =
                self.used_mib.filter(|used| *used > idle_mib).map(|used| format!("{used} MiB of it are in use"));
        }
    }

    /// Where the tool tells no utilization, a process or memory on it counts.
    pub fn is_working(&self) -> bool {
        self.utilization.map_or(self.busy.is_some(), |percent| percent > 0)
    }

    /// For a card that no run holds.
    pub fn why_not_free(&self) -> Option<String> {
        self.drained.clone().or(self.busy.clone())
    }

    /// What to tell a vendor's runtime or library, for which this card would usually be `number`.
    pub fn safe_name(&self, number: u32) -> String {
        match &self.uuid {
            Some(uuid) if self.numbers_may_shift => uuid.clone(),
            _ => number.to_string(),
        }
    }

    pub fn has_uuid_starting_with(&self, start: &str) -> bool {
        self.uuid.iter().any(|uuid| uuid.to_lowercase().starts_with(&start.to_lowercase()))
    }

    /// A card of which only the id is known.
    pub fn numbered(id: CardId) -> Self {
        Self { id, ordinal: id, minor: id, ..Self::default() }
    }
}

pub fn ids(cards: &[Card]) -> Vec<CardId> {
    cards.iter().map(|card| card.id).collect()
}

/// Gives each card the ordinal that it has for a process which can open just these. Their order stays.
pub fn count_from_zero(cards: &mut [Card]) {
    let before = Vec::from_iter(cards.iter().map(|card| card.ordinal));
    for card in cards {
        card.ordinal = before.iter().filter(|other| **other < card.ordinal).count() as u32;
        card.numbers_may_shift = false;
    }
}

/// The ids as a result has them.
pub fn id_texts(cards: &[Card]) -> Vec<String> {
    cards.iter().map(|card| card.id.to_string()).collect()
}

pub fn joined(ids: &[CardId], separator: &str) -> String {
    ids.iter().map(CardId::to_string).collect::<Vec<_>>().join(separator)
}

/// "card 1" or "cards 1,2".
pub fn named(ids: &[CardId]) -> String {
    format!("card{} {}", if ids.len() == 1 { "" } else { "s" }, joined(ids, ","))
}

/// How many cards a job wants.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Count {
    /// All that are healthy and not used by something other than jobrun, and at least one.
    All,
    Exactly(usize),
}

impl Count {
    pub fn least(self) -> usize {
        match self {
            Self::All => 1,
            Self::Exactly(count) => count,
        }
    }
}

impl FromText for Count {
    fn from_text(text: &str) -> Result<Self, String> {
        match text.trim() {
            word if word.eq_ignore_ascii_case("all") => Ok(Self::All),
            word => word.parse().map(Self::Exactly).map_err(|_| format!("`{text}` is not `all` or a number of cards")),
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Exactly(count) => count.fmt(f),
        }
    }
}
