//! Deals with the calls of one run: it leases cards for containers, and labels what must be removed later.

use std::sync::Arc;

use http::{Method, StatusCode};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio_util::task::TaskTracker;

use super::{
    card_containers::{CardContainer, CardContainers, inspect},
    card_finder::CardFinder,
    json::{self, field, list, text},
    relay::{Client, ReadRequest, Refusal, Relay, Response},
    rewrite::Assignment,
};
use crate::{
    base::{RUN_LABEL, WRAP_LABEL},
    cards::Pool,
    engine::Engine,
    machine::CdiSpec,
    model::Outcome,
    run::{Journal, Leftovers, Made, new_wrap_label},
    wrap::{
        blame::Blame,
        callers::{Caller, Callers},
        cards::{CommandCards, Grant},
        held_cards::Wanted,
        machine::LazyMachine,
    },
};

pub struct Session {
    machine: Arc<LazyMachine>,
    cards: Arc<CommandCards>,
    containers: CardContainers,
    callers: Callers,
    pub blame: Arc<Blame>,
    /// A call runs to its end even if its client has gone. Otherwise a thing could appear after the cleanup.
    calls: TaskTracker,
}

/// One call that is being dealt with.
struct Handler {
    session: Arc<Session>,
    relay: Relay,
    caller: Arc<Caller>,
}

impl Session {
    pub fn new(machine: Arc<LazyMachine>, cards: Arc<CommandCards>, callers: Callers, blame: Arc<Blame>) -> Self {
        Self {
            containers: CardContainers::new(cards.clone()),
            machine,
            cards,
            callers,
            blame,
            calls: TaskTracker::new(),
        }
    }

    /// Returns when nothing more can be made or started through this session, and no card is given back from here.
    pub async fn close(&self) {
        self.calls.close();
        self.callers.cancel_all();
        self.calls.wait().await;
        self.containers.stop_watching().await;
    }

    pub async fn answer(
        self: Arc<Self>,
        call: Call,
        request: http::Request<Incoming>,
        relay: Relay,
        client: &Arc<Client>,
    ) -> Result<Response, Refusal> {
        let is_old_client = request.version() < http::Version::HTTP_11;
        let request = ReadRequest::read(request).await?;
        let caller = self.callers.add(client.process);
        // hyper drops this future if the client hangs up.
        let _on_hang_up = caller.give_up.clone().drop_guard();
        let handler = Handler { session: self.clone(), relay, caller };
        let handling = self.calls.spawn(handler.handle(call, request));
        let handled = if is_old_client { handling.await } else { client.keep_waiting(handling).await };
        handled.map_err(|bug| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, bug))?
    }
}

impl Handler {
    async fn handle(self, call: Call, request: ReadRequest) -> Result<Response, Refusal> {
        if self.session.calls.is_closed() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "the run is ending"));
        }
        match call {
            Call::CreateContainer => self.create_container(request).await,
            Call::CreateNetwork => self.create_network(request).await,
            Call::Start { container } => self.start(&container, request).await,
            Call::CreateExec { container } => self.create_exec(&container, request).await,
        }
    }

    async fn pass_on(&self, request: ReadRequest) -> Result<Response, Refusal> {
        Ok(self.relay.exchange(request).await?.0)
    }

    async fn engine(&self) -> Result<&Engine, Refusal> {
        Ok(self.session.machine.engine().await?)
    }

    fn add_label(&self, config: &mut Value) {
        json::set_label(config, WRAP_LABEL, new_wrap_label(&self.session.machine.run.id));
    }

    async fn create_network(&self, request: ReadRequest) -> Result<Response, Refusal> {
        let mut config = request.json()?;
        self.engine().await?;
        self.add_label(&mut config);
        self.pass_on(request.with_json(&config)).await
    }

    async fn create_container(&self, request: ReadRequest) -> Result<Response, Refusal> {
        let mut config = request.json()?;
        if is_of_another_run(&request, &config) {
            return self.pass_on(request).await;
        }
        let engine = self.engine().await?;
        let journal = &self.session.machine.run.journal;
        self.session.blame.watch_engine(engine);
        let assignments = self.equip(engine, &mut config).await?;
        self.add_label(&mut config);
        let replied = self.relay.exchange(request.with_json(&config)).await;
        let created = replied.as_ref().ok().filter(|(response, _)| response.status().is_success());
        let created: Value = created.and_then(|(_, body)| serde_json::from_slice(body).ok()).unwrap_or_default();
        match created["Id"].as_str() {
            Some(id) if assignments.is_empty() => note_nameless_volumes(engine, journal, id, &config).await,
            Some(id) => {
                note_nameless_volumes(engine, journal, id, &config).await;
                self.session.containers.add(engine, id, assignments);
                if self.caller.give_up.is_cancelled() {
                    // Nobody would start it, and it would keep its cards.
                    Leftovers(engine).remove_container(id).await.ok();
                    return Err(Outcome::Cancelled("the request was cancelled".into()).into());
                }
            }
            None => self.give_back(assignments.iter().map(|assignment| &assignment.grant)).await,
        }
        Ok(replied?.0)
    }

    /// Waits for the cards that a new container wants, and puts them into its config.
    async fn equip(&self, engine: &Engine, config: &mut Value) -> Result<Vec<Assignment>, Refusal> {
        let finder = CardFinder { machine: &self.session.machine, engine, config };
        let requests = finder.find().await?;
        let uses_cdi =
            list(field(config, "HostConfig"), "DeviceRequests").iter().any(|one| text(one, "Driver") == "cdi");
        let mut specs = Vec::new();
        for (pool, _) in &requests {
            specs.push(match pool.kind.cdi.as_ref().filter(|_| uses_cdi) {
                Some(name) => CdiSpec::find(engine, &*self.session.machine.machine().shell, name).await?,
                None => None,
            });
        }
        let grants = self.take(requests.iter().map(|(pool, request)| (pool, request.wanted(pool))).collect()).await?;
        let assignments =
            Vec::from_iter(requests.into_iter().zip(grants).map(|((_, request), grant)| Assignment { request, grant }));
        for (assignment, spec) in assignments.iter().zip(specs) {
            assignment.rewrite_container(config, spec.as_ref());
        }
        Ok(assignments)
    }

    /// A container that has stopped cannot be given other cards, so it waits for those that it had.
    async fn start(&self, name: &str, request: ReadRequest) -> Result<Response, Refusal> {
        let Some(container) = self.card_container(name).await? else { return self.pass_on(request).await };
        let earlier = container.assignments.iter().map(|assignment| &assignment.grant);
        let grants = self.take(earlier.map(|grant| (&grant.pool, Wanted::These(grant.ids()))).collect()).await?;
        container.has_started.cancel();
        let replied = self.pass_on(request).await;
        self.session.containers.watch_started(self.engine().await?, container.id, grants);
        replied
    }

    async fn create_exec(&self, name: &str, request: ReadRequest) -> Result<Response, Refusal> {
        let Some(container) = self.card_container(name).await? else { return self.pass_on(request).await };
        let mut config = request.json()?;
        for assignment in &container.assignments {
            assignment.rewrite_exec(&mut config).map_err(|why| Refusal::new(StatusCode::BAD_REQUEST, why))?;
        }
        self.pass_on(request.with_json(&config)).await
    }

    async fn card_container(&self, name: &str) -> Result<Option<CardContainer>, Refusal> {
        if self.session.containers.is_empty() {
            return Ok(None);
        }
        let engine = self.engine().await?;
        Ok(self
            .session
            .containers
            .find(engine, name)
            .await
            .map_err(|error| engine.fault("inspect the container", &error))?)
    }

    /// All or nothing.
    async fn take(&self, wanted: Vec<(&Pool, Wanted)>) -> Result<Vec<Grant>, Refusal> {
        let events = &self.session.machine.run.events;
        let mut grants = Vec::new();
        for (pool, wanted) in wanted {
            let taking = self.session.cards.take(pool, &wanted, &self.caller.give_up);
            let taken = self.session.blame.waiting(taking).await;
            events.flush().await;
            match taken {
                Ok(grant) => grants.push(grant),
                Err(outcome) => {
                    if let Outcome::Fault(fault) = &outcome {
                        events.warn(format!("a container got no cards: {fault}"));
                    }
                    self.give_back(&grants).await;
                    return Err(outcome.into());
                }
            }
        }
        Ok(grants)
    }

    async fn give_back<'a>(&self, grants: impl IntoIterator<Item = &'a Grant>) {
        for grant in Vec::from_iter(grants) {
            self.session.cards.give_back(grant).await;
        }
    }
}

/// A jobrun that cannot see past this socket, as in a container, leases and cleans up for itself.
fn is_of_another_run(request: &ReadRequest, config: &Value) -> bool {
    let has_our_name =
        request.head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair.starts_with("name=jobrun-")));
    has_our_name && field(config, "Labels").get(RUN_LABEL).is_some()
}

async fn note_nameless_volumes(engine: &Engine, journal: &Journal, id: &str, config: &Value) {
    let host = field(config, "HostConfig");
    // The engine removes the first kind with their container. Among the second, some are another container's.
    if field(host, "AutoRemove") == true || !list(host, "VolumesFrom").is_empty() {
        return;
    }
    let container = inspect(engine, id).await.unwrap_or_default();
    let named = host.to_string();
    for mount in list(&container, "Mounts").iter().filter(|mount| text(mount, "Type") == "volume") {
        let name = text(mount, "Name");
        if name.len() == 64 && !named.contains(name) {
            journal.add(Made::NamelessVolume(name.into())).await.ok();
        }
    }
}

/// A container is named as in the request's path: by its name, its id or the beginning of that.
#[derive(Debug, PartialEq)]
pub enum Call {
    CreateContainer,
    CreateNetwork,
    /// Also a restart.
    Start {
        container: String,
    },
    CreateExec {
        container: String,
    },
}

impl Call {
    /// None for all that passes through unread.
    pub fn of(method: &Method, path: &str) -> Option<Self> {
        if method != Method::POST {
            return None;
        }
        let mut parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
        let is_version = |part: &&str| part.strip_prefix('v').is_some_and(|rest| rest.starts_with(char::is_numeric));
        if parts.first().is_some_and(is_version) {
            parts.remove(0);
        }
        let name = |container: &str| percent_decode_str(container).decode_utf8_lossy().into_owned();
        match parts[..] {
            ["containers", "create"] => Some(Self::CreateContainer),
            ["networks", "create"] => Some(Self::CreateNetwork),
            ["containers", container, "start" | "restart"] => Some(Self::Start { container: name(container) }),
            ["containers", container, "exec"] => Some(Self::CreateExec { container: name(container) }),
            _ => None,
        }
    }

    pub fn makes_something(&self) -> bool {
        matches!(self, Self::CreateContainer | Self::CreateNetwork)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_known_with_or_without_a_version() {
        let call = |path| Call::of(&Method::POST, path);
        assert_eq!(call("/v1.41/containers/create"), Some(Call::CreateContainer));
        assert_eq!(call("/containers/create"), Some(Call::CreateContainer));
        assert_eq!(call("/v1.41/containers/create/restart"), Some(Call::Start { container: "create".into() }));
        assert_eq!([call("/volumes/create"), call("/v1.41/exec/1f/start"), call("/")], [None, None, None]);
        assert_eq!(Call::of(&Method::GET, "/containers/create"), None);
    }
}
