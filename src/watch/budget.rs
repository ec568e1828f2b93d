//! Keeps the watch within a fifth of the token's hourly limit, which is shared with other tools.
//!
//! Each poll reads the first pages of four lists. Once a minute, that is at most 4.8% of a limit of 5,000.
//! All other requests are paid from two allowances that fill up with time.

use std::time::Duration;

use tokio::time::Instant;

const HOUR: Duration = Duration::from_secs(3600);

/// All amounts are shares of the hourly limit.
pub struct Allowance {
    capacity: f64,
    per_hour: f64,
    /// It goes below zero, since a cost is known only afterwards.
    left: f64,
    filled_at: Instant,
}

impl Allowance {
    /// For the later pages of the lists.
    pub fn for_pages() -> Self {
        Self::new(0.005, 0.025)
    }

    /// For all that is asked about one run, or one pull request.
    pub fn for_details() -> Self {
        Self::new(0.045, 0.065)
    }

    pub fn unlimited() -> Self {
        Self::new(f64::MAX, 0.0)
    }

    fn new(capacity: f64, per_hour: f64) -> Self {
        Self { capacity, per_hour, left: capacity, filled_at: Instant::now() }
    }

    fn left(&self) -> f64 {
        (self.left + self.per_hour * self.filled_at.elapsed().div_duration_f64(HOUR)).min(self.capacity)
    }

    pub fn has_any(&self) -> bool {
        self.left() > 0.0
    }

    /// Whether there is enough for what is not urgent.
    pub fn has_plenty(&self) -> bool {
        self.left() > self.capacity / 2.0
    }

    pub fn spend(&mut self, requests: u64, hourly_limit: u32) {
        self.left = self.left() - requests as f64 / f64::from(hourly_limit.max(1));
        self.filled_at = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_hour_costs_more_than_a_fifth_even_if_every_answer_has_changed() {
        // 5 pages of pull requests, and 10 in each of the three lists of runs.
        const LATER_PAGES: u64 = 4 + 3 * 9;
        let mut pages = Allowance::for_pages();
        let mut details = Allowance::for_details();
        let mut costs = Vec::new();
        for _ in 0..180 {
            let mut cost = 4;
            if pages.has_any() {
                pages.spend(LATER_PAGES, 5000);
                cost += LATER_PAGES;
            }
            while details.has_any() {
                details.spend(8, 5000);
                cost += 8;
            }
            costs.push(cost);
            tokio::time::advance(Duration::from_secs(60)).await;
        }
        let hours = Vec::from_iter(costs.windows(60).map(|hour| hour.iter().sum::<u64>()));
        assert!(hours.iter().all(|cost| (600..=1000).contains(cost)), "{hours:?}");
    }
}
