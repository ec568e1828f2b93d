//! The one policy for everything that can be asked again: engines, clusters, vendors' tools and servers.
//!
//! Trouble that is shorter than `limits.idle` is survived.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// However long each try takes to fail.
const MIN_TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

/// Counts the failures of one request.
pub struct Backoff {
    limit: Duration,
    first_failure: Option<Instant>,
    pub failures: u32,
}

impl Backoff {
    /// The last try begins once the trouble has lasted for `limit`.
    pub fn new(limit: Duration) -> Self {
        Self { limit, first_failure: None, failures: 0 }
    }

    /// Counts a failure, and gives the pause before the next try. None if that was the last.
    pub fn after_failure(&mut self) -> Option<Duration> {
        let lasted = self.first_failure.get_or_insert_with(Instant::now).elapsed();
        self.failures += 1;
        if self.failures >= MIN_TRIES && lasted >= self.limit {
            return None;
        }
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.failures - 1)).min(LONGEST_PAUSE);
        // Runs that failed together must not all come back together.
        let pause = pause.mul_f64(1.0 + fastrand::f64() / 4.0);
        Some(pause.min(self.limit.saturating_sub(lasted).max(FIRST_PAUSE)))
    }
}

/// Repeats `call` while it fails in a way that `is_transient`, for about `limit`.
pub async fn retrying<T, E, F: Future<Output = Result<T, E>> + Send>(
    limit: Duration,
    is_transient: impl Fn(&E) -> bool,
    mut call: impl FnMut() -> F,
) -> Result<T, E> {
    let mut backoff = Backoff::new(limit);
    loop {
        let pause = match call().await {
            Err(error) if is_transient(&error) => backoff.after_failure().ok_or(error)?,
            done => return done,
        };
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(20);

    /// Whether a call got through trouble of this length, and after how many seconds it ended.
    async fn through_trouble(milliseconds: u64, is_transient: bool) -> (bool, u64) {
        let began = Instant::now();
        let call = async || if began.elapsed() < Duration::from_millis(milliseconds) { Err(()) } else { Ok(()) };
        (retrying(LIMIT, |()| is_transient, call).await.is_ok(), began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn trouble_is_survived_up_to_the_limit_and_no_longer() {
        assert_eq!(through_trouble(300, true).await, (true, 0));
        assert_eq!(through_trouble(19_999, true).await, (true, 20));
        assert_eq!(through_trouble(21_000, true).await, (false, 20));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_not_asked_again() {
        assert_eq!(through_trouble(1, false).await, (false, 0));
    }
}
