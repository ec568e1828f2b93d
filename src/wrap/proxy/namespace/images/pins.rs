//! Which image a name means to one run.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Method, StatusCode};
use serde_json::Value;

use super::tags::{self, Origin, is_fixed, pin_ending, pin_tag, run_of_pin, split, tags_of};
use crate::{
    machine::Turn,
    model::Fault,
    wrap::proxy::{
        json::text,
        message::{Refusal, Request},
        namespace::scope::Scope,
    },
};

/// If another run needs the name for longer, it stays that run's on the engine.
const MAX_NAMING_WAIT: Duration = Duration::from_secs(3);

pub struct Pins {
    pub scope: Arc<Scope>,
    /// By the short name. None for one that the run has removed.
    by_name: Mutex<HashMap<String, Option<Pin>>>,
}

#[derive(Debug, Clone)]
pub struct Pin {
    pub id: String,
    pub tag: String,
    pub origin: Origin,
}

/// A run has a turn for it while it needs the engine's name to stay as it is.
pub fn thing(name: &str) -> String {
    format!("image {name}")
}

impl Pins {
    pub fn new(scope: Arc<Scope>) -> Self {
        Self { scope, by_name: Mutex::default() }
    }

    /// Podman puts `localhost` before a name that has no registry.
    pub fn short(&self, name: &str) -> String {
        tags::short_name(name.strip_prefix("localhost/").filter(|_| self.scope.engine.is_podman).unwrap_or(name))
    }

    /// With their short names.
    pub fn all(&self) -> Vec<(String, Pin)> {
        self.by_name.lock().unwrap().iter().filter_map(|(name, pin)| Some((name.clone(), pin.clone()?))).collect()
    }

    pub fn get(&self, name: &str) -> Option<Pin> {
        self.by_name.lock().unwrap().get(&self.short(name)).cloned().flatten()
    }

    /// The id of the image that the run has built, loaded or tagged under this name.
    pub fn made_as(&self, name: &str) -> Option<String> {
        self.get(name).filter(|pin| pin.origin == Origin::Made).map(|pin| pin.id)
    }

    pub fn remove(&self, name: &str) {
        self.by_name.lock().unwrap().insert(self.short(name), None);
    }

    /// The name then means to the run what it means on the engine.
    pub fn forget(&self, name: &str) {
        self.by_name.lock().unwrap().remove(name);
    }

    /// The id of the image that a short name means. `named` has that name on the engine, and `others` may stand in for it.
    pub fn meaning(&self, name: &str, named: &Value, others: &[Value]) -> Option<String> {
        if let Some(pin) = self.by_name.lock().unwrap().get(name) {
            return pin.as_ref().map(|pin| pin.id.clone());
        }
        let has_pin = |image, origin| self.is_pinned_by_others(image, origin, name);
        let image = match has_pin(named, Origin::Made) {
            // That run has pinned what the name meant before.
            true => others.iter().find(|image| has_pin(image, Origin::Seen))?,
            false => named,
        };
        Some(text(image, "Id").into())
    }

    pub fn is_pinned_by_others(&self, image: &Value, origin: Origin, name: &str) -> bool {
        let ending = pin_ending(origin, name);
        tags_of(image).any(|tag| tag.ends_with(&ending) && run_of_pin(tag).is_some_and(|run| run != self.scope.run.id))
    }

    /// The image that the run means, and what to call it towards the engine. From now on, a name keeps its meaning.
    pub async fn resolve(&self, given: &str) -> Result<(Value, String), Refusal> {
        let relay = &self.scope.relay;
        let name = self.short(given);
        let missing = || Refusal::as_engine(StatusCode::NOT_FOUND, format!("No such image: {name}"));
        let pin = match self.get(given) {
            Some(pin) => pin,
            None => {
                let named = relay.ask(Request::get(&["images", given, "json"])).await?;
                if is_fixed(given, &named) {
                    return Ok((named, given.into()));
                }
                let id = match self.meaning(&name, &named, &[]) {
                    Some(id) => id,
                    None => self
                        .meaning(&name, &named, &relay.list(Request::get(&["images", "json"])).await?)
                        .ok_or_else(missing)?,
                };
                self.pin(given, &id, Origin::Seen).await?
            }
        };
        self.scope.names.call_pin(&pin.tag, given);
        Ok((relay.find(&["images", &pin.id, "json"]).await?.ok_or_else(missing)?, pin.tag))
    }

    pub async fn pin(&self, name: &str, id: &str, origin: Origin) -> Result<Pin, Refusal> {
        let name = self.short(name);
        let pin = Pin { id: id.into(), tag: self.tag_as_pin(&name, id, origin).await?, origin };
        self.by_name.lock().unwrap().insert(name, Some(pin.clone()));
        Ok(pin)
    }

    /// Keeps an image that the run knows by its id.
    pub async fn keep(&self, id: &str) -> Result<(), Refusal> {
        self.tag_as_pin(id, id, Origin::Seen).await.map(drop)
    }

    async fn tag_as_pin(&self, name: &str, id: &str, origin: Origin) -> Result<String, Refusal> {
        let tag = pin_tag(&self.scope.run.id, origin, name);
        let relay = self.scope.relay.clone();
        let request = tag_request(id, &tag);
        self.scope.make(async move { relay.ask(request).await }).await?;
        Ok(tag)
    }

    /// The pins whose name the engine has for another image, or may have at any moment.
    pub async fn at_risk(&self) -> Result<Vec<(String, Pin)>, Refusal> {
        let mut found = Vec::new();
        for (name, pin) in self.all() {
            let is_the_engines = async || {
                let on_engine = self.scope.relay.find(&["images", &name, "json"]).await?;
                Ok::<_, Refusal>(on_engine.is_some_and(|image| image["Id"] == pin.id))
            };
            if pin.origin == Origin::Made || !is_the_engines().await? {
                found.push((name, pin));
            }
        }
        Ok(found)
    }

    /// Gives a new image its names: for the run, and on the engine.
    pub async fn name(&self, id: &str, names: &[String]) -> Result<(), Refusal> {
        if names.is_empty() {
            return self.keep(id).await;
        }
        for name in names {
            // Other runs go on seeing what the name has meant so far.
            if let Err(refusal) = self.resolve(name).await
                && refusal.status != StatusCode::NOT_FOUND
            {
                return Err(refusal);
            }
            self.pin(name, id, Origin::Made).await?;
            if let Some(_turn) = self.short_turn(name).await? {
                self.set_on_engine(name, id).await.inspect_err(|_| self.remove(name))?;
            }
        }
        Ok(())
    }

    /// For the end of the run. Another run may have taken the names of its images off the engine for a build.
    pub async fn hand_over(&self) -> Result<(), Refusal> {
        for (name, pin) in self.all().into_iter().filter(|(_, pin)| pin.origin == Origin::Made) {
            if let Some(_turn) = self.short_turn(&name).await? {
                self.set_on_engine(&name, &pin.id).await?;
                self.scope.relay.delete(&["images", &pin.tag]).await?;
            }
        }
        Ok(())
    }

    async fn short_turn(&self, name: &str) -> Result<Option<Arc<Turn>>, Fault> {
        let turn = self.scope.turns.take(vec![thing(&self.short(name))]);
        tokio::time::timeout(MAX_NAMING_WAIT, turn).await.ok().transpose()
    }

    pub async fn set_on_engine(&self, name: &str, id: &str) -> Result<(), Refusal> {
        self.scope.relay.ask(tag_request(id, name)).await.map(drop)
    }
}

fn tag_request(id: &str, name: &str) -> Request {
    let (repository, tag) = split(name);
    Request::new(Method::POST, &["images", id, "tag"]).with("repo", repository).with("tag", tag.unwrap_or("latest"))
}
