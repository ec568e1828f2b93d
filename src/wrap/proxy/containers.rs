//! Makes and starts the containers of one run, each with its names, its turns and its cards.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use http::StatusCode;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    cards::{Assignment, Leasing},
    json::{field, field_mut, list, push, retain, set_label, text, texts, variable},
    message::{Refusal, Reply, Request},
    namespace::{Scope, Sockets, containers, images::Pins, networks, volumes},
    turns::{ContainerTurns, published_ports},
};
use crate::{
    base::WRAP_LABEL,
    cards::CardPool,
    model::Outcome,
    run::{Leftovers, Made},
    wrap::held_cards::Wanted,
};

pub struct Containers {
    pub scope: Arc<Scope>,
    pub pins: Arc<Pins>,
    pub leasing: Leasing,
    pub turns: ContainerTurns,
    sockets: Sockets,
    /// By their ids.
    made: Mutex<HashMap<String, MadeContainer>>,
    /// The ids of the running containers of no run's whose cards the run holds.
    joined: Mutex<HashSet<String>>,
}

#[derive(Clone)]
struct MadeContainer {
    assignments: Vec<Assignment>,
    turns: Vec<String>,
    /// For each variable that jobrun has changed, the entry of `Env` that undoes that.
    own_variables: Vec<String>,
    /// Set once a start holds its cards, so that its creation need not.
    has_started: CancellationToken,
}

impl Containers {
    pub fn new(pins: Arc<Pins>, leasing: Leasing, turns: ContainerTurns, sockets: Sockets) -> Self {
        Self {
            scope: pins.scope.clone(),
            pins,
            leasing,
            turns,
            sockets,
            made: Mutex::default(),
            joined: Mutex::default(),
        }
    }

    /// All that can refuse the container comes before its wait. So a missing image is pulled while no card is held.
    pub async fn create(&self, mut request: Request, give_up: &CancellationToken) -> Result<Value, Refusal> {
        let scope = &self.scope;
        let asked = request.json().await?;
        if text(&asked, "Image").is_empty() {
            return scope.relay.ask(request).await;
        }
        let mut config = asked.clone();
        let name = request.remove("name").pop().unwrap_or_default();
        if !name.is_empty() {
            request.add("name", &containers::new_name(scope, &name).await?);
        }
        let (image, pin) = self.pins.resolve(text(&asked, "Image")).await?;
        if self.pins.get(text(&asked, "Image")).is_none() {
            self.pins.keep(text(&image, "Id")).await?;
        }
        let needs = self.leasing.needs_of(&mut config, &image["Config"]).await?;
        let mut turns = [published_ports(&config), needs.turns.clone()].concat();
        turns.extend(networks::join_all(scope, name.trim_start_matches('/'), &mut config).await?);
        let host = field_mut(&mut config, "HostConfig");
        containers::translate_references(scope, host).await?;
        self.turns.take(&volumes::turns_to_read(scope, host).await?, give_up).await?;
        volumes::mount_all(scope, host).await?;
        self.sockets.redirect(host, &scope.engine);
        *field_mut(&mut config, "Image") = pin.into();
        scope.add_label(&mut config);

        self.turns.reserve(&turns, give_up).await?;
        let assignments = self.turns.give_way_during(Box::pin(self.leasing.grant(needs, &mut config, give_up))).await?;
        let grants = Vec::from_iter(assignments.iter().map(|assignment| assignment.grant.clone()));
        let created = match scope.relay.ask(request.with_json(&config)).await {
            Ok(created) => created,
            Err(refusal) => {
                self.leasing.give_back(grants).await;
                return Err(refusal);
            }
        };
        let id = text(&created, "Id");
        let has_started = CancellationToken::new();
        let has_cards = !grants.is_empty();
        self.leasing.containers.watch_created(id.into(), grants, has_started.clone());
        let own_variables = undoing_changes(&asked, &config, &image["Config"]);
        self.made.lock().unwrap().insert(id.into(), MadeContainer { assignments, turns, own_variables, has_started });
        scope.containers.lock().unwrap().insert(id.into());
        self.note_nameless_volumes(id, field(&config, "HostConfig")).await;
        if has_cards && give_up.is_cancelled() {
            // Nobody would start it, and it would keep its cards.
            Leftovers(&scope.engine).remove_container(id).await.ok();
            return Err(Outcome::Cancelled("the request was cancelled".into()).into());
        }
        Ok(created)
    }

    async fn note_nameless_volumes(&self, id: &str, host: &Value) {
        // The engine removes the first kind with their container. Among the second, some are another container's.
        if field(host, "AutoRemove") == true || !list(host, "VolumesFrom").is_empty() {
            return;
        }
        let container = self.scope.relay.find(&["containers", id, "json"]).await.ok().flatten().unwrap_or_default();
        let named = host.to_string();
        for mount in list(&container, "Mounts").iter().filter(|mount| text(mount, "Type") == "volume") {
            let name = text(mount, "Name");
            if name.len() == 64 && !named.contains(name) {
                self.scope.run.journal.add(Made::Volume(name.into())).await.ok();
            }
        }
    }

    /// The container as the engine has it, and what the run knows of it. `name` is its real one.
    async fn inspect(&self, name: &str) -> Result<(Value, Option<MadeContainer>), Refusal> {
        let inspected = self.scope.relay.ask(Request::get(&["containers", name, "json"])).await?;
        let made = self.made.lock().unwrap().get(text(&inspected, "Id")).cloned();
        Ok((inspected, made))
    }

    async fn cards_of_stranger(&self, inspected: &Value) -> Result<Vec<(CardPool, Wanted)>, Refusal> {
        let image = self.scope.relay.find(&["images", text(inspected, "Image"), "json"]).await?.unwrap_or_default();
        self.leasing.cards_of(inspected, &image["Config"]).await
    }

    /// Also for a restart. A container cannot be given other cards, so it waits for those that it was made with.
    pub async fn start(&self, name: &str, request: Request, give_up: &CancellationToken) -> Result<Reply, Refusal> {
        let (inspected, made) = self.inspect(name).await?;
        let wanted = match &made {
            Some(made) => {
                self.turns.take(&made.turns, give_up).await?;
                let grants = made.assignments.iter().map(|assignment| &assignment.grant);
                grants.map(|grant| (grant.pool.clone(), Wanted::These(grant.ids()))).collect()
            }
            None => self.cards_of_stranger(&inspected).await?,
        };
        let grants = self.leasing.take(wanted, give_up).await?;
        made.inspect(|made| made.has_started.cancel());
        let reply = self.scope.relay.send(request).await;
        self.leasing.containers.watch_started(text(&inspected, "Id").into(), grants);
        reply
    }

    /// For a command in a container, or a copy into it. If it is no run's, this run holds its cards while it runs.
    pub async fn enter(
        &self,
        name: &str,
        mut request: Request,
        give_up: &CancellationToken,
    ) -> Result<Request, Refusal> {
        let (inspected, made) = self.inspect(name).await?;
        let id = text(&inspected, "Id");
        match made {
            Some(made) if request.path.ends_with(&["exec".into()]) && !made.assignments.is_empty() => {
                let mut config = request.json().await?;
                made.assignments
                    .iter()
                    .try_for_each(|assignment| assignment.rewrite_exec(&mut config))
                    .map_err(Refusal::bad)?;
                return Ok(request.with_json(&config));
            }
            None if inspected["State"]["Running"] == true && !self.joined.lock().unwrap().contains(id) => {
                let grants = self.leasing.take(self.cards_of_stranger(&inspected).await?, give_up).await?;
                self.leasing.containers.watch_started(id.into(), grants);
                self.joined.lock().unwrap().insert(id.into());
            }
            _ => {}
        }
        Ok(request)
    }

    /// The engine gives a committed image all labels and variables that the request lacks, so jobrun's are overwritten.
    pub async fn leave_out_of_commit(&self, name: &str, mut request: Request) -> Result<Request, Refusal> {
        let (inspected, Some(made)) = self.inspect(name).await? else { return Ok(request) };
        let mut config = request.json().await?;
        let name_in = |entry: &str| entry.split('=').next().unwrap_or_default().to_owned();
        if config.is_null() {
            config = serde_json::from_slice(&self.scope.names.show_in(inspected["Config"].to_string().as_bytes()))
                .map_err(|error| Refusal::new(StatusCode::BAD_GATEWAY, error))?;
            let is_changed = |entry: &str| made.own_variables.iter().any(|own| name_in(own) == name_in(entry));
            retain(&mut config, "Env", |entry| !is_changed(entry.as_str().unwrap_or_default()));
        }
        for entry in &made.own_variables {
            if texts(&config, "Env").all(|given| name_in(given) != name_in(entry)) {
                push(&mut config, "Env", entry.as_str());
            }
        }
        set_label(&mut config, WRAP_LABEL, String::new());
        Ok(request.with_json(&config))
    }
}

/// An entry without a value unsets its variable.
fn undoing_changes(asked: &Value, made: &Value, image: &Value) -> Vec<String> {
    let changed = texts(made, "Env").filter(|entry| texts(asked, "Env").all(|given| given != *entry));
    let undo = |name: &str| {
        variable(asked, name).or(variable(image, name)).map_or(name.into(), |value| format!("{name}={value}"))
    };
    changed.filter_map(|entry| entry.split('=').next()).map(undo).collect()
}
