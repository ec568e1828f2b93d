//! The queue for cards on an engine. A ticket is a running container, and its name is its place.
//!
//! So whoever can reach the engine sees the same queue, and a killed run leaves it at once. While
//! cards are held, the job's container has a holder's name too: it is the last to go, and stays
//! listed until its processes have let go of the cards.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use bollard::{
    errors::Error,
    models::{ContainerCreateBody, EventMessage},
    query_parameters::{EventsOptions, RemoveContainerOptions},
};
use futures::{FutureExt, StreamExt, stream::BoxStream};
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::{drains, engine_link::EngineLink, mapped::mark_mapped, tenant::Tenant};
use crate::{
    base::{CLAIM_LABEL, blocking, processes::command_line},
    cards::{
        Card, Drain, Kind,
        queue::{Ledger, OwnTicket, Place, Ticket, TicketInfo},
    },
    engine::{AttachedContainer, Engine, ResourceFactory, helper, probe},
    model::{FOR_EVER, Fault, FaultKind},
    run::{Backend, find},
};

/// The ticket of a run from another machine has this in its command line, for users who cannot ask the engine.
const REMOTE_TAG: &str = "jobrun-remote-ticket.";

pub struct EngineLedger {
    link: Arc<EngineLink>,
    kind: Arc<Kind>,
    tenant: Tenant,
    events: Arc<TicketEvents>,
}

struct EngineTicket {
    factory: ResourceFactory,
    container: Arc<AttachedContainer>,
    kind: Arc<Kind>,
    events: Arc<TicketEvents>,
    is_holding: AtomicBool,
    stays: AtomicBool,
}

pub async fn tickets_on(engine: &Engine, kind: &Kind) -> Result<Vec<Ticket>, Fault> {
    let listed =
        engine.containers_with(CLAIM_LABEL).await.map_err(|error| engine.fault("list the queue for cards", &error))?;
    let mut tickets = Vec::new();
    for container in listed.iter().filter(|container| container.is_running()) {
        let info = container.label(CLAIM_LABEL).and_then(|json| serde_json::from_str::<TicketInfo>(json).ok());
        let places = container.names().filter_map(|name| Place::of(name, kind));
        tickets.extend(places.map(|place| Ticket { place, info: info.clone().unwrap_or_default() }));
    }
    Ok(tickets)
}

impl EngineLedger {
    pub fn new(link: Arc<EngineLink>, kind: Arc<Kind>, tenant: Tenant) -> Self {
        Self { link, kind, tenant, events: Arc::default() }
    }

    /// Runs of this machine are on its board, but those of others are only on the engine.
    async fn check_no_remote_ticket(&self) -> Result<(), Fault> {
        let tags = Vec::from_iter(
            [&self.kind.name].into_iter().chain(&self.kind.twins).map(|kind| format!(" {REMOTE_TAG}{kind}")),
        );
        let is_ticket =
            move |process| Some(command_line(process)).is_some_and(|line| tags.iter().any(|tag| line.ends_with(tag)));
        if !self.link.may_have_containers() || blocking(move || find(is_ticket)).await.is_empty() {
            return Ok(());
        }
        Err(FaultKind::Engine
            .because("a run from another machine is in the queue of an engine that this user cannot reach"))
    }
}

#[async_trait]
impl Ledger for EngineLedger {
    fn is_guest(&self) -> bool {
        matches!(*self.link, EngineLink::Guest { .. })
    }

    fn now(&self) -> Timestamp {
        match &*self.link {
            EngineLink::Own(engine) => engine.now(),
            EngineLink::Guest { .. } => Timestamp::now(),
        }
    }

    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        let Some(engine) = self.link.engine().await? else {
            return self.check_no_remote_ticket().await.map(|()| Vec::new());
        };
        let tickets = tickets_on(&engine, &self.kind).await?;
        let run = &self.tenant.run;
        let mut holders = tickets.iter().filter(|ticket| !ticket.held_cards().is_empty());
        if holders.any(|holder| run.home.is_alive(&holder.info.run) == Some(false)) {
            run.sweep_again();
        }
        Ok(tickets)
    }

    async fn post(&self, info: &TicketInfo) -> Result<Option<Arc<dyn OwnTicket>>, Fault> {
        let Some(engine) = self.link.engine().await? else { return Ok(None) };
        let Tenant { run, image, wrapped_engine, .. } = &self.tenant;
        if self.is_guest() {
            run.enter(Backend::Engine(engine.clone().into())).await?;
        }
        let body = match image {
            Some(image) => helper(image),
            None => probe::on_host_root(&probe::image_on(&engine).await?),
        };
        let body = ContainerCreateBody {
            labels: Some(HashMap::from([(CLAIM_LABEL.into(), info.to_json())])),
            cmd: (!engine.is_on_this_machine()).then(|| vec![format!("{REMOTE_TAG}{}", self.kind.name)]),
            ..body
        };
        let factory =
            if wrapped_engine.is_some() { run.factory(engine).outlasting_jobrun() } else { run.factory(engine) };
        let started = factory.start_idle("ticket", &body).await;
        let container = started.map_err(|error| factory.explain(body.image.as_deref().unwrap_or_default(), error))?;
        let ticket = EngineTicket {
            factory,
            container,
            kind: self.kind.clone(),
            events: self.events.clone(),
            is_holding: false.into(),
            stays: false.into(),
        };
        Ok(Some(Arc::new(ticket)))
    }

    async fn changed(&self) {
        match self.link.engine().await {
            Ok(Some(engine)) => self.events.changed(&engine).await,
            _ => std::future::pending().await,
        }
    }

    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault> {
        let Some(engine) = self.link.engine().await? else { return Ok(()) };
        let (drains, ()) = tokio::try_join!(drains::on_engine(&engine), mark_mapped(&engine, &self.kind, cards))?;
        Drain::mark(&drains, &self.kind, cards);
        Ok(())
    }
}

impl EngineTicket {
    /// An engine that crashed can leave a stopped ticket in the gate. Without `force`, a live one is safe.
    async fn remove_if_stopped(&self, name: &str) {
        let engine = &self.factory.engine;
        let listed = engine.containers_with(CLAIM_LABEL).await.unwrap_or_default();
        if let Some(dead) = listed.iter().find(|other| !other.is_running() && other.names().any(|its| its == name)) {
            engine.api.remove_container(&dead.id, None::<RemoveContainerOptions>).await.ok();
        }
    }
}

#[async_trait]
impl OwnTicket for EngineTicket {
    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        self.is_holding.store(matches!(place, Place::Holding(_)), Ordering::Relaxed);
        if matches!(place, Place::Holding(_)) {
            self.events.stop().await;
        }
        let name = place.name(&self.kind.name, self.container.short_id());
        let has_moved = match self.container.rename(name.clone()).await {
            // The engine may know of its end before we do.
            Err(_) if timeout(Duration::from_secs(2), self.container.ended.cancelled()).await.is_ok() => false,
            renamed => renamed?,
        };
        if !has_moved && *place == Place::Gate {
            self.remove_if_stopped(&name).await;
        }
        Ok(has_moved)
    }

    /// A wrapped command's containers do not end by themselves, so a ticket that holds their cards must not lapse.
    async fn renew(&self, life: Duration) {
        let is_lasting = self.container.outlasts_jobrun && self.is_holding.load(Ordering::Relaxed);
        self.container.set_deadline(if is_lasting { FOR_EVER } else { life }).await;
    }

    fn is_intact(&self) -> bool {
        !self.container.ended.is_cancelled()
    }

    /// An engine renames a container sooner than it lists one as stopped.
    async fn leave(&self) {
        self.container.rename(self.factory.new_name("ticket")).await.ok();
    }

    /// A job's container has a holder's name itself.
    fn abandon(&self) {
        self.stays.store(self.container.outlasts_jobrun, Ordering::Relaxed);
    }
}

impl Drop for EngineTicket {
    fn drop(&mut self) {
        if !*self.stays.get_mut() {
            self.container.hang_up_soon();
        }
    }
}

/// How often a waiter looks instead, if the engine gives no events.
const POLL: Duration = Duration::from_millis(500);
/// The stream begins this far back, so that nothing since the waiter's last look is missed.
const OVERLAP_SECONDS: i64 = 2;

/// Hears from the engine when a holder or a waiter goes, so that waiters need not keep asking.
#[derive(Default)]
pub struct TicketEvents(Mutex<Option<BoxStream<'static, Result<EventMessage, Error>>>>);

impl TicketEvents {
    pub async fn changed(&self, engine: &Engine) {
        let mut slot = self.0.lock().await;
        let stream = slot.get_or_insert_with(|| subscribe(engine));
        while let Some(Ok(event)) = stream.next().await {
            if may_free_cards(&event) {
                // One look covers all that has happened so far.
                while let Some(Some(Ok(_))) = stream.next().now_or_never() {}
                return;
            }
        }
        *slot = None;
        tokio::time::sleep(POLL).await;
    }

    pub async fn stop(&self) {
        *self.0.lock().await = None;
    }
}

fn subscribe(engine: &Engine) -> BoxStream<'static, Result<EventMessage, Error>> {
    let filters = [("type", &["container"][..]), ("label", &[CLAIM_LABEL]), ("event", &["rename", "die"])];
    let filters =
        filters.map(|(key, values)| (key.to_owned(), values.iter().map(|value| (*value).to_owned()).collect()));
    let since = engine.clock_at(Instant::now()) / 1000 - OVERLAP_SECONDS;
    let options = EventsOptions { since: Some(since.to_string()), until: None, filters: Some(HashMap::from(filters)) };
    engine.api.events(Some(options)).fuse().boxed()
}

fn may_free_cards(event: &EventMessage) -> bool {
    let attribute = |name: &str| Some(event.actor.as_ref()?.attributes.as_ref()?.get(name)?.trim_start_matches('/'));
    match (event.action.as_deref(), attribute("oldName"), attribute("name")) {
        (Some("rename"), Some(old), Some(new)) => Place::is_obstacle(old) && !new.starts_with("jobrun-gate."),
        // Podman does not tell the old name.
        (Some("rename"), ..) => true,
        (_, _, name) => name.is_none_or(Place::is_obstacle),
    }
}
