//! What `jobrun stats` tells of a span of time. Its JSON form is public, so fields may be added but none removed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Stats {
    /// No earlier than the first run that the history has.
    pub since: Timestamp,
    pub until: Timestamp,
    /// How many started in this time.
    pub runs: u64,
    /// The same, by status.
    pub statuses: BTreeMap<String, u64>,
    /// Those of the config in its order, and then any other that had a run.
    pub runners: Vec<RunnerStats>,
    /// Those that were held, and those that the runners have now.
    pub cards: Vec<CardStats>,
    /// The longest in total first.
    pub waits: Vec<WaitStats>,
    /// The job with the most unused time first.
    pub holds: Vec<HoldStats>,
    pub flaky: Vec<FlakyTest>,
    pub slowest: Vec<SlowTest>,
    pub lost: LostCardTime,
    /// The span in equal parts.
    pub periods: Vec<Period>,
}

impl Stats {
    /// By machine and kind, and then by number.
    pub fn sort_cards(&mut self) {
        self.cards.sort_by_cached_key(|one| {
            let (kind, id) = one.card.rsplit_once(':').unwrap_or_default();
            (kind.to_owned(), id.parse::<u32>().ok())
        });
    }
}

#[derive(Debug, Default, Serialize)]
pub struct RunnerStats {
    pub runner: String,
    /// Those that were there at any time of the span. A run that fell back counts for each runner that it tried.
    pub runs: u64,
    pub faults: u64,
    /// The time of those runs within the span, added up.
    pub seconds: f64,
    /// It had no run, and has none in progress.
    pub idle: bool,
    /// How many it has now. Null if it could not be asked.
    pub cards: Option<usize>,
    /// The share of those cards' time in which they were held.
    pub held_share: Option<f64>,
}

#[derive(Debug, Default, Serialize)]
pub struct CardStats {
    pub card: String,
    pub held_seconds: f64,
    /// Of the whole span.
    pub held_share: f64,
    /// Null if the vendor's tool was never asked about it.
    pub used_seconds: Option<f64>,
    pub used_share: Option<f64>,
    pub faults: u64,
    /// How many ran on it to their own end.
    pub scripts: u64,
    pub failures: u64,
    pub failure_rate: Option<f64>,
    /// `held_share` for each period.
    #[serde(skip)]
    pub held_by_period: Vec<f64>,
}

/// The waits for cards of one job's runs that one user started.
#[derive(Debug, Serialize)]
pub struct WaitStats {
    pub job: String,
    pub user: Option<String>,
    pub runs: u64,
    pub total_seconds: f64,
    pub mean_seconds: f64,
    pub longest_seconds: f64,
}

/// The card time of one job's runs, in card-seconds.
#[derive(Debug, Default, Serialize)]
pub struct HoldStats {
    pub job: String,
    pub held_seconds: f64,
    pub unused_seconds: f64,
}

#[derive(Debug, Serialize)]
pub struct FlakyTest {
    pub job: String,
    /// Null for a JUnit test.
    pub phase: Option<String>,
    pub name: String,
    /// In how many runs it failed although it passes on that commit.
    pub flakes: u64,
}

#[derive(Debug, Serialize)]
pub struct SlowTest {
    pub job: String,
    pub phase: String,
    pub name: String,
    pub seconds: f64,
    pub cards: u64,
}

/// In card-seconds. A card that hangs is often unused too, so these overlap.
#[derive(Debug, Default, Serialize)]
pub struct LostCardTime {
    pub hangs: f64,
    pub retries: f64,
    pub unused: f64,
}

#[derive(Debug, Clone, Serialize)]
pub struct Period {
    pub start: Timestamp,
    pub runs: u64,
    /// Those that failed or timed out.
    pub failed: u64,
    pub faults: u64,
    /// In card-seconds.
    pub held_seconds: f64,
    pub unused_seconds: f64,
    pub wait_seconds: f64,
}
