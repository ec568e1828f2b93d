//! What the calls of one run share, once the engine has been reached.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio_util::task::TaskTracker;

use super::names::Names;
use crate::{
    base::WRAP_LABEL,
    engine::Engine,
    machine::{Turn, Turns},
    model::Event,
    run::{Run, new_wrap_label},
    wrap::proxy::{json::set_label, message::Refusal, relay::Relay},
};

/// A run announces it while it builds an image.
const BUILD: &str = "a build";

pub struct Scope {
    pub run: Arc<Run>,
    pub engine: Engine,
    pub relay: Relay,
    pub names: Names,
    pub turns: Turns,
    /// The ids of the containers that the run has made.
    pub containers: Mutex<HashSet<String>>,
    /// What it has asked to remove while another run was using it. To this run, such a thing is gone.
    pub given_up: Mutex<HashSet<String>>,
    /// The turns and announcements that last until the run ends, by their thing.
    pub kept: Mutex<HashMap<String, Arc<Turn>>>,
    making: TaskTracker,
}

impl Scope {
    /// The run's cleanup waits for `making`.
    pub fn new(run: Arc<Run>, engine: Engine, relay: Relay, making: TaskTracker) -> Self {
        Self {
            names: Names::new(&run.id),
            turns: Turns::new(run.clone(), engine.endpoint.clone()),
            containers: Mutex::default(),
            given_up: Mutex::default(),
            kept: Mutex::default(),
            run,
            engine,
            relay,
            making,
        }
    }

    /// `work` runs to its end even if its client has gone. Otherwise a thing could appear after the cleanup.
    pub async fn make<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Result<T, Refusal> {
        let making = self.making.clone();
        let unless_ending = async move {
            if making.is_closed() {
                return Err(Refusal::new(StatusCode::FORBIDDEN, "the run is ending"));
            }
            work.await
        };
        self.making.spawn(unless_ending).await.map_err(|bug| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, bug))?
    }

    pub fn add_label(&self, config: &mut Value) {
        set_label(config, WRAP_LABEL, new_wrap_label(&self.run.id));
    }

    pub fn tell(&self, text: String) {
        self.run.events.send(Event::ClientTold(text));
    }

    /// For a thing of no run's. Other runs then do not remove it, however long this one waits.
    pub async fn keep_in_use(&self, thing: String) -> Result<(), Refusal> {
        if !self.kept.lock().unwrap().contains_key(&thing) {
            let announcement = self.turns.announce(vec![thing.clone()]).await?;
            self.kept.lock().unwrap().insert(thing, announcement);
        }
        Ok(())
    }

    /// Until it is dropped, other runs spare what may be part of the build.
    pub async fn announce_build(&self) -> Result<Arc<Turn>, Refusal> {
        Ok(self.turns.announce(vec![BUILD.into()]).await?)
    }

    /// What has been made since then may be part of another run's build. A builder's things have no label.
    pub async fn others_building_since(&self) -> Result<Timestamp, Refusal> {
        // The engine tells whole seconds.
        let since = self.turns.view().await?.used_since(BUILD).map(|since| since - SignedDuration::from_secs(1));
        Ok(since.unwrap_or(Timestamp::MAX))
    }
}
