//! How many cards a waiter wants.

use serde::{Deserialize, Serialize};

use crate::cards::{
    card::{CardId, Count},
    layout::Layout,
};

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
    /// For a list of items that can keep no more than `useful` cards busy.
    pub fn for_items(count: Count, useful: usize, widest: usize) -> Self {
        match count {
            Count::All => Self { most: Some(useful), least: widest, widest },
            Count::Exactly(count) => Self { most: Some(count.min(useful)), least: count.min(useful), widest },
        }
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
        let mut all = open.to_vec();
        all.sort_unstable();
        Some(all).filter(has_room_for_widest)
    }
}
