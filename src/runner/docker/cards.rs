//! Leases on an engine. A ticket is a running container, and its name is its place.
//!
//! So whoever can reach the engine sees the same queue, and a killed run leaves it at once. While
//! cards are held, the job's container has a holder's name too: it is the last to go, and stays
//! listed until its processes have let go of the cards.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use bollard::{
    models::{ContainerCreateBody, ContainerInspectResponse},
    query_parameters::RemoveContainerOptions,
};

use super::{
    DockerRunner, Engine,
    engine::status,
    equip::CardAccess,
    probe::machine_of,
    route::Route,
    tether::{AttachedContainer, ResourceFactory},
    trial::Trial,
    users::helper,
};
use crate::{
    base::names::RUN_LABEL,
    devices::{
        Card, CardId, Driver, Kind, Machine, Pool, ids,
        queue::{Claimant, Ledger, Place, Ticket},
    },
    model::outcome::Fault,
    plan::Site,
};

/// Holds a [`Claimant`] as JSON.
const CLAIM_LABEL: &str = "jobrun.claim";

pub struct Cards {
    pub pool: Pool,
    pub ticket: OnceLock<Arc<AttachedContainer>>,
    pub claim: (String, String),
    /// Such an engine gives no network by default, and cannot rename a container that asked for the default.
    pub lacks_bridge: bool,
    /// Whether the job's container has cards to give back.
    pub equipped: Mutex<bool>,
    machine: Box<dyn Machine>,
    factory: Arc<ResourceFactory>,
}

/// What the engine's machine has of the job's kind.
pub struct Found {
    driver: Driver,
    /// Absent if the job wants no cards.
    pool: Option<Pool>,
    routes: Vec<Route>,
    machine: Box<dyn Machine>,
}

impl Engine {
    pub async fn tickets(&self, kind: &str) -> Result<Vec<Ticket>, Fault> {
        let listed = self.containers_with(CLAIM_LABEL).await;
        let mut tickets = Vec::new();
        for container in listed.map_err(|error| self.fault("list the queue for cards", &error))? {
            let claim = container.label(CLAIM_LABEL);
            let claimant: Claimant = claim.and_then(|claim| serde_json::from_str(claim).ok()).unwrap_or_default();
            for place in container.names().filter_map(|name| Place::of(name, kind)) {
                tickets.push(Ticket { place, claimant: claimant.clone(), alive: container.is_running() });
            }
        }
        Ok(tickets)
    }

    /// Marks the cards that other people's containers have mapped, if that closes them to ours.
    pub async fn mark_mapped(&self, kind: &Kind, cards: &mut [Card]) -> Result<(), Fault> {
        if !kind.exclusive {
            return Ok(());
        }
        let running = self.running_containers().await.map_err(|error| self.fault("list containers", &error))?;
        let theirs = running.iter().filter(|container| container.label(RUN_LABEL).is_none());
        let inspecting = theirs.map(|container| self.api.inspect_container(&container.id, None));
        let inspected = futures::future::join_all(inspecting).await;
        for container in inspected.into_iter().flatten() {
            let mapped = mapped_in(&container, kind);
            for card in cards.iter_mut().filter(|card| mapped.contains(&card.id)) {
                let name = container.name.as_deref().unwrap_or_default().trim_start_matches('/');
                card.busy.get_or_insert(format!("the container {name} has it"));
            }
        }
        Ok(())
    }
}

fn mapped_in(container: &ContainerInspectResponse, kind: &Kind) -> Vec<CardId> {
    let Some(host) = container.host_config.as_ref().filter(|host| host.privileged != Some(true)) else {
        return Vec::new();
    };
    let nodes = host.devices.iter().flatten().filter_map(|device| kind.minor_of(device.path_on_host.as_ref()?));
    let env = container.config.iter().flat_map(|config| config.env.iter().flatten());
    let named = env.filter_map(|pair| pair.strip_prefix(&**kind.runtime_env.as_ref()?)?.strip_prefix('='));
    let ranges = named.flat_map(|list| list.split(',')).filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse::<CardId>().ok()?..=last.parse::<CardId>().ok()?.min(1023))
    });
    nodes.chain(ranges.flatten()).collect()
}

impl Cards {
    pub async fn refresh(&self) -> Result<Vec<Card>, Fault> {
        self.pool.refresh(&*self.machine).await
    }

    pub fn ticket(&self) -> &AttachedContainer {
        self.ticket.get().expect("the runner was started")
    }

    /// Gives `container` a holder's name that no other has.
    pub async fn hold_with(&self, container: &AttachedContainer, cards: &[Card]) -> Result<(), Fault> {
        container.rename(Place::Holding(ids(cards)).name(&self.pool.kind.name, &container.id[..12])).await.map(drop)
    }
}

#[async_trait]
impl Ledger for Cards {
    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        self.factory.engine.tickets(&self.pool.kind.name).await
    }

    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        let name = place.name(&self.pool.kind.name, &self.ticket().id[..12]);
        if self.ticket().rename(name.clone()).await? {
            return Ok(true);
        }
        // An engine that crashed can leave a stopped ticket in the gate. Without `force`, a live one is safe.
        let engine = &self.factory.engine;
        if *place == Place::Gate
            && let Ok(listed) = engine.containers_with(CLAIM_LABEL).await
            && let Some(in_gate) = listed.iter().find(|container| container.names().any(|its| its == name))
            && !in_gate.is_running()
        {
            engine.api.remove_container(&in_gate.id, None::<RemoveContainerOptions>).await.ok();
        }
        Ok(false)
    }

    async fn renew(&self, life: Duration) {
        self.ticket().tell(&life.as_secs().to_string()).await;
    }

    async fn survey(&self) -> Result<Vec<Card>, Fault> {
        let mut cards = self.refresh().await?;
        self.factory.engine.mark_mapped(&self.pool.kind, &mut cards).await?;
        Ok(cards)
    }
}

impl DockerRunner {
    pub(super) async fn find_cards(&self, site: &Site) -> Result<Option<Found>, Fault> {
        let Some(kind) = &site.kind else { return Ok(None) };
        let machine = machine_of(&self.factory, Some(self.context.helpers));
        let Some(plan) = &site.devices else {
            // Such a job also runs where there are no cards, and where we may not look for them.
            let driver = Driver::find(kind, &*machine).await.unwrap_or_default();
            return Ok(Some(Found { driver, pool: None, routes: Vec::new(), machine }));
        };
        let finding_pool = Pool::find(kind, plan.listed.as_deref(), &*machine);
        let (driver, pool) = tokio::try_join!(Driver::find(kind, &*machine), finding_pool)?;
        plan.check(&pool)?;
        let routes = Route::candidates(&self.factory.engine, &pool, &*machine).await?;
        Ok(Some(Found { driver, pool: Some(pool), routes, machine }))
    }

    /// Tries the routes to the cards now, so that a job does not find out after its build that none works.
    pub(super) async fn choose_route(&self, site: &Site, image: &str) -> Result<(), Fault> {
        let Some(Found { driver, pool, routes, machine }) = self.found.lock().unwrap().take() else { return Ok(()) };
        let (Some(mut pool), Some(plan)) = (pool, &site.devices) else {
            self.card_access.get_or_init(|| CardAccess::without_cards(driver));
            return Ok(());
        };
        let (factory, context) = (self.factory.clone(), &self.context);
        let events = &context.events;
        let trial = Trial { factory: &factory, pool: &pool, events, image, image_name: &site.container.image };
        let routes = trial.choose(routes).await?;
        let card_access = self.card_access.get_or_init(|| CardAccess::new(driver, routes));
        events.note(format!("devices: the container gets them {}", card_access.route()));
        if factory.engine.is_per_user() {
            events.note("devices: the engine is rootless, so jobs on other users' engines are not in its queue");
        }
        if !card_access.has_driver() && !plan.kind.driver_files.is_empty() {
            events.warn("the engine gives containers no driver, and jobrun found none, so the image must bring it");
        }
        if card_access.route() == Route::Nodes && site.is_confined() {
            pool.require_nodes();
            plan.check(&pool)?;
        }
        let claim = (CLAIM_LABEL.to_owned(), context.claim(plan.count.to_string(), ids(&pool.cards)));
        let lacks_bridge =
            factory.engine.api.inspect_network("bridge", None).await.is_err_and(|error| status(&error) == Some(404));
        self.cards.get_or_init(|| Cards {
            lacks_bridge,
            pool,
            ticket: OnceLock::new(),
            claim,
            equipped: false.into(),
            machine,
            factory,
        });
        Ok(())
    }

    /// The ticket starts ahead of time and outside the queue, so that taking free cards is quick.
    pub(super) async fn start_ticket(&self, site: &Site, image: &str) -> Result<(), Fault> {
        let Some(cards) = self.cards.get() else { return Ok(()) };
        let body = ContainerCreateBody { labels: Some(HashMap::from([cards.claim.clone()])), ..helper(image) };
        let ticket = self.factory.start_idle("ticket", &body).await;
        let ticket = ticket.map_err(|error| self.factory.explain(&site.container.image, error))?;
        cards.ticket.get_or_init(|| ticket);
        Ok(())
    }
}
