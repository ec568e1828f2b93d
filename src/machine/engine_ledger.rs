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
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::ticket_events::TicketEvents;
use crate::{
    base::names::RUN_LABEL,
    cards::{
        Card, CardId, Drain, Kind,
        queue::{Demand, Ledger, Place, Ticket, TicketInfo},
    },
    engine::{AttachedContainer, Engine, ResourceFactory},
    model::outcome::Fault,
    runner::deadline_line,
};

/// Holds a [`TicketInfo`] as JSON.
pub const CLAIM_LABEL: &str = "jobrun.claim";

/// The engine's queue for one kind of card, with this run's ticket.
pub struct TicketLedger {
    factory: Arc<ResourceFactory>,
    kind: Arc<Kind>,
    /// For the ticket's container, which is replaced if it has lapsed or its claim changes.
    body: ContainerCreateBody,
    ticket: Mutex<(TicketInfo, Arc<AttachedContainer>)>,
    events: TicketEvents,
}

impl Engine {
    pub async fn tickets(&self, kind: &Kind) -> Result<Vec<Ticket>, Fault> {
        let listed = self.containers_with(CLAIM_LABEL).await;
        let mut tickets = Vec::new();
        for container in listed.map_err(|error| self.fault("list the queue for cards", &error))? {
            let claim = container.label(CLAIM_LABEL);
            let claimant: TicketInfo = claim.and_then(|claim| serde_json::from_str(claim).ok()).unwrap_or_default();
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
    pub async fn start(
        factory: Arc<ResourceFactory>,
        kind: Arc<Kind>,
        claimant: TicketInfo,
        body: ContainerCreateBody,
    ) -> Result<Self, Fault> {
        let container = start_ticket(&factory, &claimant, &body).await?;
        Ok(Self { factory, kind, body, ticket: (claimant, container).into(), events: TicketEvents::default() })
    }

    fn ticket(&self) -> (TicketInfo, Arc<AttachedContainer>) {
        self.ticket.lock().unwrap().clone()
    }

    async fn replace_ticket(&self, claimant: TicketInfo) -> Result<(), Fault> {
        let container = start_ticket(&self.factory, &claimant, &self.body).await?;
        let (_, old) = std::mem::replace(&mut *self.ticket.lock().unwrap(), (claimant, container));
        old.hang_up().await;
        Ok(())
    }

    /// Returns false if another has that name, or this one has lapsed.
    async fn rename(&self, name: String) -> Result<bool, Fault> {
        let (_, container) = self.ticket();
        match container.rename(name).await {
            // The engine may know of its end before we do.
            Err(_) if timeout(Duration::from_secs(2), container.ended.cancelled()).await.is_ok() => Ok(false),
            renamed => renamed,
        }
    }
}

async fn start_ticket(
    factory: &ResourceFactory,
    claimant: &TicketInfo,
    body: &ContainerCreateBody,
) -> Result<Arc<AttachedContainer>, Fault> {
    let labels = HashMap::from([(CLAIM_LABEL.into(), claimant.to_json())]);
    let started = factory.start_idle("ticket", &ContainerCreateBody { labels: Some(labels), ..body.clone() }).await;
    started.map_err(|error| factory.explain(body.image.as_deref().unwrap_or_default(), error))
}

#[async_trait]
impl Ledger for TicketLedger {
    fn now(&self) -> Timestamp {
        Timestamp::from_millisecond(self.factory.engine.clock_at(Instant::now())).unwrap_or_default()
    }

    async fn declare(&self, demand: Demand, pool: &[CardId]) -> Result<(), Fault> {
        let (old, _) = self.ticket();
        let new = old.with_demand(demand, pool);
        // A label cannot change.
        if new == old { Ok(()) } else { self.replace_ticket(new).await }
    }

    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        self.factory.engine.tickets(&self.kind).await
    }

    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        let (claimant, container) = self.ticket();
        match place {
            Place::Waiting(_) if container.ended.is_cancelled() => self.replace_ticket(claimant).await?,
            Place::Holding(_) => self.events.stop().await,
            _ => {}
        }
        let name = place.name(&self.kind.name, self.ticket().1.short_id());
        if self.rename(name.clone()).await? {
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
        self.events.stop().await;
        self.rename(self.factory.new_name("ticket")).await.map(drop)
    }

    async fn renew(&self, life: Duration) {
        self.ticket().1.tell(&deadline_line(life)).await;
    }

    async fn changed(&self) {
        self.events.changed(&self.factory.engine).await;
    }

    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault> {
        let engine = &self.factory.engine;
        let (drains, ()) = tokio::try_join!(engine.drains(), engine.mark_mapped(&self.kind, cards))?;
        Drain::mark(&drains, &self.kind, cards);
        Ok(())
    }
}
