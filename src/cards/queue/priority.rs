//! Who goes first in the queue.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::from_text::{FromText, keyword};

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
