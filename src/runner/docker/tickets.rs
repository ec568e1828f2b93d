//! Leases on an engine. A ticket is a running container, and its name is its place.
//!
//! So whoever can reach the engine sees the same queue, and a killed run leaves it at once. While
//! cards are held, the job's container has a holder's name too: it is the last to go, and stays
//! listed until its processes have let go of the cards.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use bollard::{
    models::{ContainerCreateBody, ContainerInspectResponse},
    query_parameters::RemoveContainerOptions,
};
use tokio::time::timeout;

use super::{
    Engine,
    equip::AvailableCards,
    template::ContainerTemplate,
    tether::{AttachedContainer, ResourceFactory},
    users::helper,
};
use crate::{
    base::names::RUN_LABEL,
    devices::{
        Card, CardId, Kind, ids,
        queue::{Claimant, Ledger, Place, Ticket},
    },
    model::outcome::Fault,
};

/// Holds a [`Claimant`] as JSON.
pub const CLAIM_LABEL: &str = "jobrun.claim";

/// The engine's queue for one kind of card, with this run's ticket.
pub struct TicketLedger {
    pub cards: AvailableCards,
    pub ticket: Arc<TicketContainer>,
    factory: Arc<ResourceFactory>,
}

/// The container that is the run's ticket. One that has lapsed is replaced.
pub struct TicketContainer {
    current: Mutex<Arc<AttachedContainer>>,
    body: ContainerCreateBody,
}

impl TicketContainer {
    pub fn current(&self) -> Arc<AttachedContainer> {
        self.current.lock().unwrap().clone()
    }

    async fn replace_if_lapsed(&self, factory: &ResourceFactory) -> Result<(), Fault> {
        if self.current().ended.is_cancelled() {
            let image = self.body.image.as_deref().unwrap_or_default();
            let new = factory.start_idle("ticket", &self.body).await.map_err(|error| factory.explain(image, error))?;
            *self.current.lock().unwrap() = new;
        }
        Ok(())
    }

    /// Returns false if another has that name, or this one has lapsed.
    async fn rename(&self, name: String) -> Result<bool, Fault> {
        let container = self.current();
        match container.rename(name).await {
            // The engine may know of its end before we do.
            Err(_) if timeout(Duration::from_secs(2), container.ended.cancelled()).await.is_ok() => Ok(false),
            renamed => renamed,
        }
    }
}

impl Engine {
    pub async fn tickets(&self, kind: &Kind) -> Result<Vec<Ticket>, Fault> {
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

impl TicketLedger {
    /// The ticket starts ahead of time and outside the queue, so that taking free cards is quick.
    ///
    /// None if the job wants no cards.
    pub async fn start(template: &ContainerTemplate, image: &str) -> Result<Option<Self>, Fault> {
        let (Some(cards), Some(claim)) = (template.available_cards(), &template.claim) else { return Ok(None) };
        let labels = HashMap::from([(CLAIM_LABEL.into(), claim.clone())]);
        let body = ContainerCreateBody { labels: Some(labels), ..helper(image) };
        let ticket = template.factory.start_idle("ticket", &body).await.map_err(|error| template.explain(error))?;
        let ticket = Arc::new(TicketContainer { current: ticket.into(), body });
        Ok(Some(Self { cards: cards.clone(), ticket, factory: template.factory.clone() }))
    }

    /// Gives the job's container a holder's name too.
    pub async fn add_holder(&self, container: &AttachedContainer, cards: &[Card]) -> Result<(), Fault> {
        container.rename(Place::Holding(ids(cards)).name(self.kind_name(), container.short_id())).await.map(drop)
    }

    pub async fn remove_holder(&self, container: &AttachedContainer) -> Result<(), Fault> {
        container.rename(self.factory.new_name("job")).await.map(drop)
    }

    fn kind_name(&self) -> &str {
        &self.cards.pool.kind.name
    }
}

#[async_trait]
impl Ledger for TicketLedger {
    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        self.factory.engine.tickets(&self.cards.pool.kind).await
    }

    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        if let Place::Waiting(_) = place {
            self.ticket.replace_if_lapsed(&self.factory).await?;
        }
        let name = place.name(self.kind_name(), self.ticket.current().short_id());
        if self.ticket.rename(name.clone()).await? {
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

    async fn leave(&self) -> Result<(), Fault> {
        self.ticket.rename(self.factory.new_name("ticket")).await.map(drop)
    }

    async fn renew(&self, life: Duration) {
        self.ticket.current().tell(&life.as_secs().to_string()).await;
    }

    async fn survey(&self) -> Result<Vec<Card>, Fault> {
        let AvailableCards { pool, machine, .. } = &self.cards;
        let mut cards = pool.refresh_with_retries(&**machine).await?;
        self.factory.engine.mark_mapped(&pool.kind, &mut cards).await?;
        Ok(cards)
    }
}
