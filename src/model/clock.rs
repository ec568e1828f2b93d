//! The job's deadline, and how much longer each kind of work may go on once the run is ending.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use super::{cancel, outcome::Outcome};
use crate::base::{seconds, show_duration};

/// How far past a cancel, and past the deadline, some work may go.
#[derive(Debug, Clone, Copy)]
pub struct Grace {
    pub cancel: Duration,
    pub deadline: Duration,
}

impl Grace {
    pub const NONE: Self = Self { cancel: Duration::ZERO, deadline: Duration::ZERO };
    pub const LAST_PHASES: Self = Self { cancel: cancel::LAST_PHASES, deadline: Duration::from_secs(15) };
    pub const ARTIFACTS: Self = Self { cancel: cancel::LAST_ARTIFACTS, deadline: Duration::from_secs(120) };
}

/// Stands for no limit.
pub const FOR_EVER: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Clone)]
pub struct Clock {
    run_began: Instant,
    timeout: watch::Sender<Duration>,
    deadline: watch::Sender<Instant>,
    /// How long after the deadline the running scripts had ended. Work with a grace gets that much more.
    overtime: watch::Sender<Duration>,
    /// When the run's processes are killed and its leases end, even if jobrun hangs or is suspended.
    kill_time: watch::Sender<Instant>,
}

pub struct Pause<'a> {
    clock: &'a Clock,
    until: Instant,
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let unused = self.until.saturating_duration_since(Instant::now());
        self.clock.deadline.send_modify(|deadline| *deadline -= unused);
    }
}

impl Clock {
    /// It has no timeout yet.
    pub fn start() -> Self {
        let now = Instant::now();
        Self {
            run_began: now,
            timeout: watch::Sender::new(FOR_EVER),
            deadline: watch::Sender::new(now + FOR_EVER),
            overtime: watch::Sender::default(),
            kill_time: watch::Sender::new(now + FOR_EVER),
        }
    }

    pub fn began(&self) -> Instant {
        self.run_began
    }

    /// It counts from now.
    pub fn set_timeout(&self, timeout: Duration) {
        self.timeout.send_replace(timeout);
        self.restart();
    }

    pub fn set_kill_time(&self, from_now: Duration) {
        self.kill_time.send_replace(Instant::now() + from_now);
    }

    pub fn kill_time(&self) -> watch::Receiver<Instant> {
        self.kill_time.subscribe()
    }

    pub fn is_past_kill_time(&self) -> bool {
        *self.kill_time.borrow() <= Instant::now()
    }

    pub fn since_start(&self) -> Duration {
        self.run_began.elapsed()
    }

    /// Seconds from the run's start until `moment`.
    pub fn offset(&self, moment: Instant) -> f64 {
        seconds(moment - self.run_began)
    }

    /// Each attempt has the whole timeout.
    pub fn restart(&self) {
        self.deadline.send_replace(Instant::now() + *self.timeout.borrow());
        self.overtime.send_replace(Duration::ZERO);
        self.set_kill_time(FOR_EVER);
    }

    /// Counts each grace from now, if the deadline has passed.
    pub fn begin_grace_now(&self) {
        self.overtime.send_replace(self.deadline.borrow().elapsed());
    }

    /// Stops the clock for `longest`, or until the guard is dropped.
    pub fn pause(&self, longest: Duration) -> Pause<'_> {
        self.deadline.send_modify(|deadline| *deadline += longest);
        Pause { clock: self, until: Instant::now() + longest }
    }

    /// The time until `grace` after the deadline.
    pub fn left(&self, grace: Duration) -> Duration {
        let grace = if grace.is_zero() { grace } else { grace + *self.overtime.borrow() };
        (*self.deadline.borrow() + grace).saturating_duration_since(Instant::now())
    }

    pub fn outcome(&self) -> Option<Outcome> {
        let reason = || format!("the job ran past its timeout of {}", show_duration(*self.timeout.borrow()));
        self.left(Duration::ZERO).is_zero().then(|| Outcome::TimedOut(reason()))
    }

    pub async fn after(&self, grace: Duration) -> Outcome {
        let mut changes = self.deadline.subscribe();
        loop {
            let left = self.left(grace);
            match self.outcome() {
                Some(outcome) if left.is_zero() => return outcome,
                _ => _ = tokio::time::timeout(left, changes.changed()).await,
            }
        }
    }
}
