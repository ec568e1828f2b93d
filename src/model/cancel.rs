//! A request to end the run early, and the clock that starts with it.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::outcome::Outcome;

// GitHub kills a cancelled step after 10 s. Each of these is counted from the request.
/// When the running phase is killed, if TERM has not ended it.
pub const GRACE: Duration = Duration::from_millis(2000);
/// When the rest of an item's long log is left out, but for its end.
pub const ITEM_LOGS: Duration = Duration::from_millis(3000);
/// When `when: always` phases are given up.
pub const LAST_PHASES: Duration = Duration::from_millis(4200);
pub const LAST_ARTIFACTS: Duration = Duration::from_millis(5000);
/// When a history that is locked is given up. It takes the run in later.
pub const HISTORY: Duration = Duration::from_millis(5900);
/// When the rest of the cleanup is left to the watchdog.
pub const CLEANUP: Duration = Duration::from_millis(6300);
/// When a slow console is given up.
pub const EXIT: Duration = Duration::from_millis(6600);

pub const SUPERSEDED: &str = "cancelled by a newer run in the same concurrency group";
/// How long a newer run waits for an older one that it has cancelled, which may be suspended.
pub const OLDER_RUN: Duration = Duration::from_secs(15);

#[derive(Debug, Clone)]
struct Request {
    reason: String,
    at: Instant,
    hurried: bool,
}

impl Request {
    fn first(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), at: Instant::now(), hurried: false }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<watch::Sender<Option<Request>>>);

impl Cancel {
    /// Only the first request counts.
    pub fn request(&self, reason: impl Into<String>) {
        self.0.send_modify(|request| _ = request.get_or_insert(Request::first(reason)));
    }

    /// Like [`Self::request`], but asking again ends all waiting except for the cleanup.
    pub fn insist(&self, reason: impl Into<String>) {
        // In one step, since two signals may be handled on two threads.
        self.0.send_modify(|request| match request {
            Some(request) => request.hurried = true,
            None => *request = Some(Request::first(reason)),
        });
    }

    pub fn outcome(&self) -> Option<Outcome> {
        self.0.borrow().as_ref().map(|request| Outcome::Cancelled(request.reason.clone()))
    }

    /// Whether someone has asked again.
    pub fn is_hurried(&self) -> bool {
        self.0.borrow().as_ref().is_some_and(|request| request.hurried)
    }

    pub async fn hurried(&self) {
        self.until(|request| request.hurried).await;
    }

    /// Whether the request was made more than `grace` ago.
    pub fn is_older_than(&self, grace: Duration) -> bool {
        self.0.borrow().as_ref().is_some_and(|request| request.at.elapsed() > grace)
    }

    async fn until(&self, holds: impl Fn(&Request) -> bool) -> Request {
        let mut changes = self.0.subscribe();
        let found = changes.wait_for(|request| request.as_ref().is_some_and(&holds)).await;
        found.ok().and_then(|request| request.clone()).expect("we hold the sender, and waited for a request")
    }

    /// Resolves `grace` after the request, or at once when someone insists.
    pub async fn after(&self, grace: Duration) -> Outcome {
        tokio::select! {
            outcome = self.strictly_after(grace) => outcome,
            request = self.until(|request| request.hurried) => Outcome::Cancelled(request.reason),
        }
    }

    /// Resolves `grace` after the request, however often it is repeated.
    pub async fn strictly_after(&self, grace: Duration) -> Outcome {
        let request = self.until(|_| true).await;
        // A timer would not be ready at once, even for a moment that has passed.
        if request.at.elapsed() < grace {
            tokio::time::sleep_until(request.at + grace).await;
        }
        Outcome::Cancelled(request.reason)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn of_two_signals_at_once_one_is_the_second() {
        let runs = Vec::from_iter((0..2000).map(|_| Cancel::default()));
        let arrived = AtomicUsize::new(0);
        let signal_each = || {
            for (round, cancel) in runs.iter().enumerate() {
                // A barrier that sleeps would wake the threads too far apart.
                arrived.fetch_add(1, Ordering::SeqCst);
                while arrived.load(Ordering::SeqCst) < 2 * (round + 1) {
                    std::thread::yield_now();
                }
                cancel.insist("signal");
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(signal_each);
            signal_each();
        });
        assert_eq!(runs.iter().filter(|cancel| !cancel.0.borrow().as_ref().unwrap().hurried).count(), 0);
    }
}
