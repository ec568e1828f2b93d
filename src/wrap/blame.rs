//! Keeps the evidence that a wrapped command has failed because of the machine. The command itself only says "failed".

use std::{
    sync::{Mutex, OnceLock},
    time::Duration,
};

use bollard::query_parameters::EventsOptions;
use futures::StreamExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    base::show_duration,
    engine::{Engine, transport::status},
    model::{Fault, FaultKind, Outcome},
};

/// How long it may take until the wait of a client that has just been killed is over.
const NOTICING_HANG_UP: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Blame {
    state: Mutex<State>,
    /// The task ends when the engine does.
    engine: OnceLock<(Engine, AbortOnDropHandle<()>)>,
}

#[derive(Default)]
struct State {
    /// What a client was last refused for, and when.
    refusal: Option<(Fault, Instant)>,
    waits: Vec<Wait>,
}

struct Wait {
    began: Instant,
    ended: Option<Instant>,
    is_served: bool,
}

impl Blame {
    pub fn note(&self, fault: Fault) {
        self.state.lock().unwrap().refusal = Some((fault, Instant::now()));
    }

    /// For a step that has passed in spite of what happened before `moment`.
    pub fn forgive_until(&self, moment: Instant) {
        self.state.lock().unwrap().refusal.take_if(|(_, when)| *when < moment);
    }

    /// Takes note of a wait for cards or for a turn. One that is served makes up for earlier refusals.
    pub async fn waiting<T>(&self, wait: impl Future<Output = Result<T, Outcome>>) -> Result<T, Outcome> {
        let began = Instant::now();
        let index = {
            let waits = &mut self.state.lock().unwrap().waits;
            waits.push(Wait { began, ended: None, is_served: false });
            waits.len() - 1
        };
        let result = wait.await;
        self.state.lock().unwrap().waits[index] =
            Wait { began, ended: Some(Instant::now()), is_served: result.is_ok() };
        match &result {
            Ok(_) => self.forgive_until(began),
            Err(Outcome::Fault(fault)) => self.note(fault.clone()),
            Err(_) => {
                let waited = show_duration(began.elapsed());
                self.note(
                    FaultKind::Device.because(format!("a client gave up after it had waited {waited} for other runs")),
                );
            }
        }
        result
    }

    fn is_waiting(&self) -> bool {
        self.state.lock().unwrap().waits.iter().any(|wait| wait.ended.is_none())
    }

    /// A run's own timeout that comes in a wait is no verdict on its tests.
    pub fn judge(&self, interrupt: Outcome) -> Outcome {
        match interrupt {
            Outcome::TimedOut(reason) if self.is_waiting() => {
                FaultKind::Device.because(format!("{reason}, in a wait for other runs")).into()
            }
            other => other,
        }
    }

    /// Says so if the time from `start` until now has ended in a wait, or has mostly gone into waits.
    pub fn time_lost_since(&self, start: Instant) -> Option<String> {
        let now = Instant::now();
        let state = self.state.lock().unwrap();
        let waits = Vec::from_iter(state.waits.iter().filter(|wait| wait.ended.is_none_or(|end| end > start)));
        let mut waited = Duration::ZERO;
        let mut counted_until = start;
        for wait in &waits {
            let end = wait.ended.unwrap_or(now);
            waited += end - wait.began.max(counted_until);
            counted_until = counted_until.max(end);
        }
        let is_lost = waits.last().is_some_and(|wait| !wait.is_served) || waited > (now - start) / 2;
        is_lost.then(|| {
            format!("{} of its {} went into waiting for other runs", show_duration(waited), show_duration(now - start))
        })
    }

    /// From now on, the command has containers that would end with the engine.
    pub fn watch_engine(&self, engine: &Engine) {
        // On a network, a quiet stream may be cut while the engine is well.
        if !engine.endpoint.is_local() {
            return;
        }
        self.engine.get_or_init(|| {
            let filters = Some([("event".into(), vec!["reload".into()])].into());
            let events = engine.api.events(Some(EventsOptions { filters, ..Default::default() }));
            let until_end = async move {
                let mut events = std::pin::pin!(events);
                let error = loop {
                    match events.next().await {
                        Some(Ok(_)) => {}
                        other => break other.and_then(Result::err),
                    }
                };
                // An engine that refuses to tell of events is still there.
                if error.is_some_and(|error| status(&error).is_some()) {
                    std::future::pending().await
                }
            };
            (engine.clone(), AbortOnDropHandle::new(tokio::spawn(until_end)))
        });
    }

    /// The machine's part in a failure that has just happened, if it has one.
    pub async fn fault(&self) -> Option<Fault> {
        if self.is_waiting() {
            tokio::time::sleep(NOTICING_HANG_UP).await;
        }
        let refusal = self.state.lock().unwrap().refusal.clone();
        if let Some((fault, _)) = refusal {
            return Some(fault);
        }
        let (engine, until_end) = self.engine.get()?;
        // An engine that shuts down ends the containers first, and its streams last.
        if let Err(trouble) = engine.check().await {
            return Some(trouble.fault);
        }
        until_end.is_finished().then(|| FaultKind::Engine.because("the engine was restarted during the run"))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    async fn wait(blame: &Blame, minutes: u32, result: Result<(), Outcome>) {
        let waiting = async {
            sleep(MINUTE * minutes).await;
            result
        };
        blame.waiting(waiting).await.ok();
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_is_the_machines_if_it_came_in_a_wait_or_most_of_the_time_was_one() {
        let blame = Blame::default();
        let start = Instant::now();
        tokio::join!(wait(&blame, 6, Ok(())), wait(&blame, 6, Ok(())));
        sleep(MINUTE * 4).await;
        assert!(blame.time_lost_since(start).unwrap().starts_with("6m"));
        sleep(MINUTE * 4).await;
        assert_eq!(blame.time_lost_since(start), None);
        wait(&blame, 1, Err(Outcome::Cancelled(String::new()))).await;
        assert!(blame.time_lost_since(start).is_some());
        assert_eq!(blame.time_lost_since(Instant::now()), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_counts_until_a_later_request_is_served() {
        let blame = Blame::default();
        wait(&blame, 1, Err(FaultKind::Device.because("too few").into())).await;
        assert_eq!(blame.fault().await.unwrap().reason, "too few");
        sleep(MINUTE).await;
        wait(&blame, 1, Ok(())).await;
        assert!(blame.fault().await.is_none());
    }
}
