//! What can cut a run's work short: a cancel, the job's deadline, and the loss of its runner or its cards.

use futures::FutureExt;

use super::{
    cancel::Cancel,
    clock::{Clock, Grace},
    loss::Loss,
    outcome::Outcome,
};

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
