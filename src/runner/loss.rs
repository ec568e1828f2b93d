//! Noticing that the place where a job runs has gone.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    base::units::show_duration,
    model::outcome::{Fault, Outcome},
};

const HEARTBEAT: Duration = Duration::from_secs(1);

/// The first cause that is declared stands.
#[derive(Clone, Default)]
pub struct Loss(watch::Sender<Option<Outcome>>);

impl Loss {
    pub fn declare(&self, cause: Outcome) {
        self.0.send_modify(|loss| _ = loss.get_or_insert(cause));
    }

    pub async fn heard(&self) -> Outcome {
        let loss = self.0.subscribe().wait_for(Option::is_some).await.map(|loss| loss.clone());
        loss.ok().flatten().expect("we hold the sender, and waited for a value")
    }
}

/// Resolves when a server is dead or hung. One refused connection is not yet proof.
pub async fn until_failure<F: Future<Output = Result<(), Fault>>>(check: impl Fn() -> F) -> Fault {
    let mut last_seen = Instant::now();
    loop {
        sleep(HEARTBEAT).await;
        match check().await {
            Ok(()) => last_seen = Instant::now(),
            Err(fault) if last_seen.elapsed() >= HEARTBEAT * 2 => return fault,
            Err(_) => {}
        }
    }
}

pub fn silence(idle_timeout: Duration) -> String {
    format!("it gave no answer for {} (limits.idle)", show_duration(idle_timeout))
}
