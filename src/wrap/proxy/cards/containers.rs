//! The command's containers that have cards. Each holds them from when it is made until it has stopped.

use std::{sync::Arc, time::Duration};

use bollard::query_parameters::WaitContainerOptions;
use futures::StreamExt;
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    engine::{Engine, transport::status},
    wrap::cards::{CommandCards, Grant},
};

/// How often a container is looked at where the engine cannot tell us of a change.
const POLL: Duration = Duration::from_millis(500);

pub struct CardContainers {
    cards: Arc<CommandCards>,
    engine: Engine,
    watchers: TaskTracker,
    is_closed: CancellationToken,
}

#[derive(PartialEq)]
enum State {
    Created,
    Running,
    /// Also one that is gone.
    Stopped,
    /// The engine does not say. Only evidence frees a card.
    Unknown,
}

impl CardContainers {
    pub fn new(cards: Arc<CommandCards>, engine: Engine) -> Self {
        Self { cards, engine, watchers: TaskTracker::new(), is_closed: CancellationToken::new() }
    }

    /// Takes over the grants of a container that has just been made, until a start holds its cards.
    pub fn watch_created(&self, id: String, grants: Vec<Grant>, has_started: CancellationToken) {
        let engine = self.engine.clone();
        self.give_back_after(grants, async move {
            // It may also be removed, or be started through another socket.
            let stopped = async {
                while matches!(state(&engine, &id).await, State::Created | State::Unknown) {
                    sleep(POLL).await;
                }
                until_stopped(&engine, &id).await;
            };
            has_started.run_until_cancelled(stopped).await;
        });
    }

    /// Takes over the grants for a start that the engine has answered, whether or not it has worked.
    pub fn watch_started(&self, id: String, grants: Vec<Grant>) {
        let engine = self.engine.clone();
        self.give_back_after(grants, async move { until_stopped(&engine, &id).await });
    }

    fn give_back_after(&self, grants: Vec<Grant>, end: impl Future<Output = ()> + Send + 'static) {
        if grants.is_empty() {
            return;
        }
        let cards = self.cards.clone();
        let is_closed = self.is_closed.clone();
        self.watchers.spawn(async move {
            if is_closed.run_until_cancelled(end).await.is_some() {
                for grant in &grants {
                    cards.give_back(grant).await;
                }
            }
        });
    }

    /// No card is given back from here any more.
    pub fn stop_watching(&self) -> impl Future<Output = ()> {
        self.is_closed.cancel();
        self.watchers.close();
        self.watchers.wait()
    }
}

async fn state(engine: &Engine, id: &str) -> State {
    match engine.get::<Value>(&format!("/containers/{id}/json")).await {
        Ok(found) if found["State"]["Running"] == true => State::Running,
        Ok(found) => match found["State"]["Status"].as_str().unwrap_or_default() {
            "created" | "initialized" => State::Created,
            "paused" | "restarting" | "stopping" => State::Running,
            _ => State::Stopped,
        },
        Err(error) if status(&error) == Some(404) => State::Stopped,
        Err(_) => State::Unknown,
    }
}

async fn until_stopped(engine: &Engine, id: &str) {
    let is_at_work = async || matches!(state(engine, id).await, State::Running | State::Unknown);
    while is_at_work().await {
        let options = WaitContainerOptions { condition: "not-running".into() };
        let mut waiting = std::pin::pin!(engine.api.wait_container(id, Some(options)));
        // A connection can be lost without a word.
        tokio::time::timeout(Duration::from_secs(30), waiting.next()).await.ok();
        if !is_at_work().await {
            return;
        }
        sleep(POLL).await;
    }
}
