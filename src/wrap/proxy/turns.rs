//! The turns that a run's containers need, such as those for ports.
//!
//! Once a container has started, its turns last until the run ends. If its server dies early, the run's tests must not
//! find another run's on that port.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    json::{field, text},
    message::Refusal,
    namespace::Scope,
};
use crate::{
    machine::Turn,
    model::Outcome,
    plan::DEFAULT_CARD_WAIT,
    wrap::{blame::Blame, cards::CommandCards},
};

const POLL: Duration = Duration::from_millis(500);

pub struct ContainerTurns {
    scope: Arc<Scope>,
    cards: Arc<CommandCards>,
    blame: Arc<Blame>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    in_use: Vec<Arc<Turn>>,
    /// For containers that have not started. The run lets go of these where two runs would wait for each other.
    reserved: Vec<Arc<Turn>>,
    /// The things of those that it has let go of.
    postponed: Vec<String>,
}

impl State {
    fn postpone(&mut self) {
        self.postponed.extend(self.reserved.drain(..).flat_map(|turn| turn.info.things.clone()));
    }
}

/// The host's ports that a container publishes by number.
pub fn published_ports(config: &Value) -> Vec<String> {
    let host = field(config, "HostConfig");
    let published = field(host, "PortBindings").as_object().filter(|_| text(host, "NetworkMode") != "host");
    let bindings = published.into_iter().flatten().flat_map(|(port, bindings)| {
        let protocol = port.split_once('/').map_or("tcp", |(_, protocol)| protocol);
        bindings.as_array().into_iter().flatten().map(move |binding| (text(binding, "HostPort"), protocol))
    });
    let fixed = bindings.filter(|(port, _)| port.parse::<u16>().is_ok_and(|port| port != 0));
    fixed.map(|(port, protocol)| format!("port {port}/{protocol}")).collect()
}

impl ContainerTurns {
    pub fn new(scope: Arc<Scope>, cards: Arc<CommandCards>, blame: Arc<Blame>) -> Self {
        Self { scope, cards, blame, state: Mutex::default() }
    }

    /// For a container that is about to be made.
    pub async fn reserve(&self, things: &[String], give_up: &CancellationToken) -> Result<(), Refusal> {
        self.obtain(things, false, give_up).await
    }

    /// For one that is about to start. All that is reserved comes with it, since its other containers will follow.
    pub async fn take(&self, things: &[String], give_up: &CancellationToken) -> Result<(), Refusal> {
        self.obtain(things, true, give_up).await
    }

    async fn obtain(&self, things: &[String], is_for_good: bool, give_up: &CancellationToken) -> Result<(), Refusal> {
        if things.is_empty() {
            return Ok(());
        }
        let obtaining = async {
            let mut state = self.state.lock().await;
            if let Some(turn) = self.wait_for_missing(things, &mut state).await? {
                state.postponed.clear();
                state.reserved.push(turn);
            }
            if is_for_good {
                let reserved = std::mem::take(&mut state.reserved);
                state.in_use.extend(reserved);
            }
            Ok(())
        };
        let given_up = || Err(Outcome::Cancelled("the wait for its turn was cancelled".into()));
        let waiting = async { give_up.run_until_cancelled(obtaining).await.unwrap_or_else(given_up) };
        Ok(self.blame.waiting(waiting).await?)
    }

    async fn wait_for_missing(&self, things: &[String], state: &mut State) -> Result<Option<Arc<Turn>>, Outcome> {
        let missing = |state: &State| {
            let is_held = |thing: &String| {
                state.in_use.iter().chain(&state.reserved).any(|turn| turn.info.things.contains(thing))
            };
            Vec::from_iter(things.iter().chain(&state.postponed).filter(|thing| !is_held(thing)).cloned())
        };
        if missing(state).is_empty() {
            return Ok(None);
        }
        if let Some(turn) = self.scope.turns.try_take(missing(state)).await? {
            return Ok(Some(turn));
        }
        state.postpone();
        // The wait is not the command's time. But the end of a lease that it has already was promised to others.
        let _pause = self.cards.is_empty().then(|| self.scope.run.clock.pause(DEFAULT_CARD_WAIT));
        Ok(Some(self.scope.turns.take(missing(state)).await?))
    }

    /// For as long as the run waits for cards: those may be held by a run that waits for one of its turns.
    pub async fn give_way_during<T>(&self, wait: impl Future<Output = T>) -> T {
        let giving_way = async {
            loop {
                tokio::time::sleep(POLL).await;
                let has_any = self.state.try_lock().is_ok_and(|state| !state.reserved.is_empty());
                if has_any
                    && self.scope.turns.view().await.is_ok_and(|view| view.is_in_the_way())
                    && let Ok(mut state) = self.state.try_lock()
                {
                    state.postpone();
                }
            }
        };
        tokio::select! {
            done = wait => done,
            never = giving_way => never,
        }
    }
}
