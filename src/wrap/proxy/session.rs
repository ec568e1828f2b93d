//! The calls of one run, from its first until its cleanup.

use std::sync::Arc;

use http::StatusCode;
use tokio::{sync::OnceCell, time::Instant};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{
    call::{Action, Call},
    cards::Leasing,
    client::Client,
    containers::Containers,
    message::{Refusal, Request},
    namespace::{Scope, Sockets, images::Pins},
    relay::Relay,
    routes::{Routes, with_own_names},
    takeover::Answer,
    turns::ContainerTurns,
};
use crate::{
    model::{Fault, FaultKind},
    wrap::{blame::Blame, callers::Callers, cards::CommandCards, machine::LazyMachine},
};

pub struct Session {
    machine: Arc<LazyMachine>,
    cards: Arc<CommandCards>,
    callers: Callers,
    blame: Arc<Blame>,
    sockets: Sockets,
    /// The calls that make something.
    making: TaskTracker,
    /// From the first call that reaches the engine. The task keeps the run's turns on the board.
    containers: OnceCell<(Arc<Containers>, AbortOnDropHandle<()>)>,
}

impl Session {
    pub fn new(
        machine: Arc<LazyMachine>,
        cards: Arc<CommandCards>,
        callers: Callers,
        blame: Arc<Blame>,
        sockets: Sockets,
    ) -> Self {
        Self { machine, cards, callers, blame, sockets, making: TaskTracker::new(), containers: OnceCell::new() }
    }

    /// Returns when nothing more can be made or started through this session. No card or turn is given back from here.
    pub async fn close(&self) {
        self.making.close();
        self.callers.cancel_all();
        self.making.wait().await;
        if let Some((containers, keeping_turns)) = self.containers.get() {
            containers.pins.hand_over().await.ok();
            keeping_turns.abort();
            containers.scope.turns.abandon();
            containers.leasing.containers.stop_watching().await;
        }
    }

    async fn containers(&self, relay: &Relay) -> Result<&Arc<Containers>, Fault> {
        let engine = self.machine.engine().await?;
        let begin = async || {
            let scope =
                Arc::new(Scope::new(self.machine.run.clone(), engine.clone(), relay.clone(), self.making.clone()));
            let leasing = Leasing::new(self.machine.clone(), engine.clone(), self.cards.clone(), self.blame.clone());
            let turns = ContainerTurns::new(scope.clone(), self.cards.clone(), self.blame.clone());
            let containers = Containers::new(Pins::new(scope.clone()).into(), leasing, turns, self.sockets.clone());
            (containers.into(), AbortOnDropHandle::new(tokio::spawn(async move { scope.turns.keep_posted().await })))
        };
        Ok(&self.containers.get_or_init(begin).await.0)
    }

    pub fn note(&self, refusal: &Refusal) {
        if refusal.status == StatusCode::BAD_GATEWAY {
            self.blame.note(FaultKind::Engine.because(refusal.message.trim_start_matches("jobrun: ")));
        }
    }

    pub async fn answer(
        &self,
        call: Call,
        request: Request,
        relay: &Relay,
        client: &Client,
    ) -> Result<Answer, Refusal> {
        let containers = self.containers(relay).await.inspect_err(|fault| self.blame.note(fault.clone()))?;
        if call.makes_something() {
            // By this, root finds what a dead run of any user has left.
            containers.scope.keep_in_use("the engine".into()).await?;
        }
        if call == Call::Containers(Action::Create) {
            // The command has gone on from what it was refused.
            self.blame.forgive_until(Instant::now());
            self.blame.watch_engine(&containers.scope.engine);
        }
        let caller = self.callers.add(client.process);
        // This future is dropped if the client hangs up.
        let _on_hang_up = caller.give_up.clone().drop_guard();
        let answer = Routes { containers, client, give_up: caller.give_up.clone() }.answer(call, request).await;
        // What the client is told must be written while it is still a caller.
        self.machine.run.events.flush().await;
        let reply = match answer {
            Ok(Answer::Reply(reply)) => reply,
            Ok(takeover) => return Ok(takeover),
            Err(refusal) => {
                self.note(&refusal);
                refusal.into_reply()
            }
        };
        Ok(Answer::Reply(with_own_names(containers.scope.clone(), reply)))
    }
}
