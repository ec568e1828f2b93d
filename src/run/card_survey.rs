//! Asks the vendor's tool about the cards after a failure. Items that fail together share one answer.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    base::retry::retrying,
    devices::{Card, Machine, Pool},
    model::outcome::Fault,
};

/// A tool that gave no answer is left alone for this many times `limits.idle`, as cards idle while it is waited for.
const REST_AFTER_SILENCE: u32 = 5;

#[derive(Clone)]
pub enum Answer {
    Cards(Vec<Card>),
    Failed(Fault),
    Silence,
}

#[derive(Default)]
pub struct SharedSurvey {
    /// With the moment at which it was asked for.
    last: Mutex<Option<(Instant, Answer)>>,
}

impl SharedSurvey {
    /// An answer to a question that was asked after this call began.
    pub async fn ask(&self, pool: &Pool, machine: &dyn Machine) -> Answer {
        let wanted = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            Some((asked, answer)) if *asked > wanted => return answer.clone(),
            Some((asked, Answer::Silence)) if asked.elapsed() < machine.idle_timeout() * REST_AFTER_SILENCE => {
                return Answer::Silence;
            }
            _ => {}
        }
        let asked = Instant::now();
        let answer = tokio::select! {
            // The tool's own timeout is as long, and must not be taken for its failure.
            biased;
            () = sleep(machine.idle_timeout()) => Answer::Silence,
            cards = retrying(Duration::ZERO, |_| true, || pool.refresh(machine)) => {
                cards.map_or_else(Answer::Failed, Answer::Cards)
            }
        };
        last.insert((asked, answer)).1.clone()
    }
}
