//! A run's ticket: where it stands, how many cards it wants, and with which priority.

use std::{fmt, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    base::{FromText, keyword},
    cards::{
        card::{CardId, Count, joined},
        kind::Kind,
        layout::Layout,
    },
};

/// A waiter that is suspended or hung loses its place after this long.
pub const WAITER_LIFE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Waiting(u64),
    Gate,
    Holding(Hold),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub cards: Vec<CardId>,
    /// When the holder's timeouts free them at the latest, in whole seconds. None if that is not known.
    pub until: Option<Timestamp>,
}

impl Hold {
    pub fn new(cards: Vec<CardId>, until: Option<Timestamp>) -> Self {
        Self { cards, until: until.and_then(|until| Timestamp::from_second(until.as_second()).ok()) }
    }
}

impl Place {
    /// `tag` tells apart the holders' names, which need not be fought over.
    pub fn name(&self, kind: &str, tag: &str) -> String {
        match self {
            Self::Waiting(number) => format!("jobrun-wait.{number}.{kind}"),
            Self::Gate => format!("jobrun-gate.{kind}"),
            Self::Holding(Hold { cards, until }) => {
                let until = until.map(|until| format!("-{}", until.as_second())).unwrap_or_default();
                format!("jobrun-hold.{}.{tag}{until}.{kind}", joined(cards, "-"))
            }
        }
    }

    /// The kind of card, if this is the name of a waiting ticket.
    pub fn kind_awaited_by(name: &str) -> Option<&str> {
        Some(name.strip_prefix("jobrun-wait.")?.split_once('.')?.1)
    }

    pub fn is_holders(name: &str) -> bool {
        name.starts_with("jobrun-hold.")
    }

    /// Whether a waiter may have something to gain when a ticket gives up this name.
    pub fn is_obstacle(name: &str) -> bool {
        Self::is_holders(name) || name.starts_with("jobrun-wait.")
    }

    /// None if the name is not that of a ticket for these cards.
    pub fn of(name: &str, kind: &Kind) -> Option<Self> {
        [&kind.name].into_iter().chain(&kind.twins).find_map(|kind| Self::parse(name, kind))
    }

    pub fn parse(name: &str, kind: &str) -> Option<Self> {
        let parts: Vec<&str> = name.strip_suffix(kind)?.strip_suffix('.')?.split('.').collect();
        match parts[..] {
            ["jobrun-wait", number] => number.parse().ok().map(Self::Waiting),
            ["jobrun-gate"] => Some(Self::Gate),
            ["jobrun-hold", cards, tag] => {
                let cards = cards.split('-').map(|id| id.parse().ok()).collect::<Option<_>>()?;
                let until =
                    tag.split_once('-').and_then(|(_, second)| Timestamp::from_second(second.parse().ok()?).ok());
                Some(Self::Holding(Hold { cards, until }))
            }
            _ => None,
        }
    }
}

/// What a ticket tells others. Fields may be added, and a missing one has its default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TicketInfo {
    pub run: String,
    /// The job, and who started it where.
    pub about: String,
    /// The demand, for a person.
    pub wants: String,
    /// The cards that it chooses from.
    pub pool: Vec<CardId>,
    pub demand: Demand,
    pub priority: Priority,
    /// It holds no cards for longer.
    pub timeout_seconds: Option<u64>,
    /// The cards that its command has already, and keeps while it waits.
    pub holds: Vec<CardId>,
}

impl TicketInfo {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it is plain data")
    }
}

#[derive(Debug, Clone)]
pub struct Ticket {
    pub place: Place,
    pub info: TicketInfo,
}

impl Ticket {
    /// Empty unless it is a holder's.
    pub fn held_cards(&self) -> &[CardId] {
        if let Place::Holding(hold) = &self.place { &hold.cards } else { &[] }
    }

    /// A run may stand in two ledgers, and twice in an engine's. This gives each of its places once.
    pub fn without_duplicates(tickets: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut tickets = Vec::from_iter(tickets);
        tickets.sort_by(|a, b| (&a.place, &a.info.run).cmp(&(&b.place, &b.info.run)));
        tickets.dedup_by(|a, b| a.place == b.place && a.info.run == b.info.run);
        tickets
    }
}

/// One step of priority is worth this much waiting, so nobody starves.
const STEP_MILLISECONDS: i64 = 3_600_000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

impl Priority {
    /// The number in the queue of a run that arrives at this time. Lower numbers go first.
    pub fn number_at(self, arrival: Timestamp) -> u64 {
        let steps = match self {
            Self::High => -1,
            Self::Normal => 0,
            Self::Low => 1,
        };
        (arrival.as_millisecond() + steps * STEP_MILLISECONDS).try_into().unwrap_or(1)
    }
}

impl FromText for Priority {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &[("high", Self::High), ("normal", Self::Normal), ("low", Self::Low)])
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::High => "high",
            Self::Normal => "normal",
            Self::Low => "low",
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    /// None for all that it can get.
    pub most: Option<usize>,
    /// It takes as few as this if waiting would bring no more.
    pub least: usize,
    /// This many of its cards must be a legal set, for its widest item.
    pub widest: usize,
}

impl Default for Demand {
    fn default() -> Self {
        Count::All.into()
    }
}

impl From<Count> for Demand {
    fn from(count: Count) -> Self {
        match count {
            Count::All => Self { most: None, least: 1, widest: 1 },
            Count::Exactly(count) => Self { most: Some(count), least: count, widest: 1 },
        }
    }
}

impl Demand {
    /// The part of it that a list of items needs, if that can keep no more than `useful` cards busy.
    pub fn for_items(self, useful: usize, widest: usize) -> Self {
        let most = self.most.map_or(useful, |most| most.min(useful));
        Self { most: Some(most), least: self.least.max(widest).min(most), widest }
    }

    /// What a machine must at least have for it, as a message says it.
    pub fn fewest(&self) -> Count {
        if self.most == Some(self.least) || self.least > 1 { Count::Exactly(self.least) } else { Count::All }
    }

    /// What to call it, on a machine with this many cards.
    pub fn count(&self, pool_size: usize) -> Count {
        match self.most {
            Some(most) if self.least == most || most < pool_size => Count::Exactly(most),
            _ => Count::All,
        }
    }

    /// The cards that it takes if it may have those that are `open`. With time, it could have `reachable` cards.
    pub fn choose(&self, layout: &Layout, open: &[CardId], reachable: usize) -> Option<Vec<CardId>> {
        let has_room_for_widest = |cards: &Vec<CardId>| layout.choose(cards, self.widest).is_some();
        let full = self.most.and_then(|most| layout.choose(open, most)).filter(has_room_for_widest);
        if full.is_some() || self.most == Some(self.least) || open.len() < reachable.max(self.least) {
            return full;
        }
        if let Some(most) = self.most.filter(|most| open.len() > *most) {
            // There are enough, but no legal set of that size.
            return (self.least..most).rev().filter_map(|size| layout.choose(open, size)).find(has_room_for_widest);
        }
        let mut all = open.to_vec();
        all.sort_unstable();
        Some(all).filter(has_room_for_widest)
    }
}
