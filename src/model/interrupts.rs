//! What can cut a run's work short: a cancel, the job's deadline, and the loss of its runner or its cards.

use std::time::Duration;

use futures::FutureExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    cancel::Cancel,
    clock::{Clock, Grace},
    outcome::{Fault, Outcome},
};
use crate::base::show_duration;

#[derive(Clone)]
pub struct Interrupts {
    pub cancel: Cancel,
    pub clock: Clock,
    pub loss: Loss,
}

impl Interrupts {
    /// Resolves when work with this much grace must stop.
    pub async fn wait(&self, grace: Grace) -> Outcome {
        tokio::select! {
            biased;
            outcome = self.cancel.after(grace.cancel) => outcome,
            outcome = self.clock.after(grace.deadline) => outcome,
            outcome = self.loss.heard() => outcome,
        }
    }

    /// Why work with this much grace may not start now, if it may not.
    pub fn now(&self, grace: Grace) -> Option<Outcome> {
        // Without `unconstrained`, a busy task could be told to come back later.
        tokio::task::unconstrained(self.wait(grace)).now_or_never()
    }

    /// Does `work`, unless it is interrupted first.
    pub async fn guard<T>(
        &self,
        grace: Grace,
        work: impl Future<Output = Result<T, impl Into<Outcome>>>,
    ) -> Result<T, Outcome> {
        tokio::select! {
            biased;
            outcome = self.wait(grace) => Err(outcome),
            done = work => done.map_err(Into::into),
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.outcome().is_some()
    }
}

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a server may refuse connections while nothing else shows that it lives.
const DEAD_AFTER: Duration = Duration::from_secs(3);

/// The first cause that is declared stands.
#[derive(Clone, Default)]
pub struct Loss(watch::Sender<Option<Outcome>>);

impl Loss {
    pub fn declare(&self, cause: Outcome) {
        self.0.send_modify(|loss| _ = loss.get_or_insert(cause));
    }

    pub fn is_declared(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub async fn heard(&self) -> Outcome {
        let loss = self.0.subscribe().wait_for(Option::is_some).await.map(|loss| loss.clone());
        loss.ok().flatten().expect("we hold the sender, and waited for a value")
    }
}

/// Why a server did not answer as it should.
pub struct Trouble {
    pub fault: Fault,
    /// Whether it took no connection, as a dead one does not.
    pub is_refusal: bool,
}

/// Resolves when a server's trouble has lasted for `idle_timeout`, or sooner if it seems dead.
pub async fn until_failure<F: Future<Output = Result<(), Trouble>>>(
    idle_timeout: Duration,
    has_open_stream: impl Fn() -> bool,
    check: impl Fn() -> F,
) -> Fault {
    let mut trouble_began = None;
    loop {
        sleep(HEARTBEAT).await;
        let asked = Instant::now();
        match check().await {
            // A check gives up after `idle_timeout`. If it took much longer, jobrun itself was suspended.
            Err(Trouble { fault, is_refusal }) if asked.elapsed() < idle_timeout + HEARTBEAT * 2 => {
                let limit = if is_refusal && !has_open_stream() { DEAD_AFTER.min(idle_timeout) } else { idle_timeout };
                if trouble_began.get_or_insert(asked).elapsed() >= limit {
                    return fault;
                }
            }
            _ => trouble_began = None,
        }
    }
}

pub fn silence(idle_timeout: Duration) -> String {
    format!("it gave no answer for {} (limits.idle)", show_duration(idle_timeout))
}
