//! Adds a job's cards, and their driver, to the options of its container.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::route::{Route, Trial, TriedRoute};
use crate::{
    cards::{Card, CardPool, Driver},
    engine::ResourceFactory,
    lang::docker_flags::RunOptions,
    machine::{CdiSpec, Machine},
    model::{Events, Fault},
    plan::RunnerPlan,
    runner::{context::Context, contract::AvailableCards},
    shell::scripts::DRIVER,
};

/// How the containers of one job get its kind of card.
pub struct CardAccess {
    driver: Driver,
    /// Absent if the job names a kind, but wants none of its cards.
    pub available: Option<AvailableCards>,
    /// The route in use, and then those to fall back to. Never empty.
    routes: Mutex<Vec<TriedRoute>>,
}

impl CardAccess {
    pub fn new(driver: Driver, available: AvailableCards, routes: Vec<TriedRoute>) -> Self {
        Self { driver, available: Some(available), routes: routes.into() }
    }

    pub fn without_cards(driver: Driver) -> Self {
        Self { driver, available: None, routes: vec![TriedRoute::untried(Route::Nodes)].into() }
    }

    /// Goes on to the next route, and returns the one that was in use. None if that was the last.
    pub fn give_up_route(&self) -> Option<Route> {
        let mut routes = self.routes.lock().unwrap();
        (routes.len() > 1).then(|| routes.remove(0).route)
    }

    pub fn add_to(&self, options: &mut RunOptions, cards: &[Card]) {
        let tried = self.routes.lock().unwrap()[0].clone();
        let pool = self.available.as_ref().map(|available| &available.pool);
        let mut flags = Vec::new();
        let mut mounts: IndexMap<_, _> = self.driver.mounts.iter().map(|path| (path.clone(), path.clone())).collect();
        let route_brings_driver = match pool {
            Some(pool) if !cards.is_empty() => {
                flags.extend(tried.route.flags_for_cards(&pool.kind, cards));
                flags.extend(pool.groups.iter().map(|group| format!("--group-add={group}")));
                // A privileged container has all of /dev already.
                if !options.host.privileged {
                    flags.extend(node_flags(pool, &tried, cards));
                }
                tried.with_cards.driver
            }
            Some(pool) if tried.has_driver_only => {
                flags.extend(tried.route.flags_for_driver(&pool.kind).unwrap_or_default());
                true
            }
            _ => false,
        };
        if !route_brings_driver {
            if let (Route::Cdi(spec), []) = (&tried.route, cards) {
                mounts.extend(mounts_like(spec));
            }
            mounts.extend(self.driver.files.iter().map(|(name, path)| (format!("{DRIVER}/{name}"), path.clone())));
        }
        mounts.retain(|target, _| !options.mount_points().any(|point| point == target));
        flags.extend(mounts.iter().map(|(target, source)| format!("--volume={source}:{target}:ro")));
        // A privileged job may have its own.
        if !options.host.device_requests.is_empty() {
            flags.retain(|flag| !flag.starts_with("--gpus"));
        }
        options.extend_checked(&flags);
    }
}

/// What a CDI spec would mount beside a card, as paths in the container with their paths on the host.
fn mounts_like(spec: &CdiSpec) -> Vec<(String, String)> {
    let is_usable = |path: &str| path.starts_with('/') && !path.starts_with("/dev/") && !path.contains(':');
    let mut mounts = Vec::new();
    for mount in spec.mounts.iter().filter(|mount| is_usable(&mount.on_host) && is_usable(&mount.in_container)) {
        mounts.push((mount.in_container.clone(), mount.on_host.clone()));
        // With a card, the spec's hooks make the links by which programs load a library.
        let file_name = mount.in_container.rsplit('/').next().unwrap_or_default();
        if let Some((library, _)) = file_name.split_once(".so.") {
            mounts.push((format!("{DRIVER}/{library}.so.1"), mount.on_host.clone()));
        }
    }
    mounts
}

/// Nodes are also mapped beside a runtime: the engine forgets those that it was not told of when systemd reloads.
fn node_flags(pool: &CardPool, tried: &TriedRoute, cards: &[Card]) -> Vec<String> {
    if matches!(tried.route, Route::Cdi(_)) {
        return Vec::new();
    }
    // A guessed node could be another card's than the one that the runtime gives.
    let is_safe = |card: &&Card| card.minor_is_known || !tried.with_cards.nodes;
    let mut nodes: Vec<String> = cards.iter().filter(is_safe).filter_map(|card| pool.kind.node(card.minor)).collect();
    if tried.route != Route::Nodes {
        nodes.retain(|node| pool.has(node));
    }
    nodes.extend(pool.kind.shared_nodes.iter().filter(|node| pool.has(node)).cloned());
    nodes.iter().map(|node| format!("--device={node}")).collect()
}

/// What the engine's machine has of the job's kind.
pub struct FoundCards {
    driver: Driver,
    /// Absent if the job wants no cards.
    cards: Option<AvailableCards>,
    /// The best first. None has been tried.
    routes: Vec<Route>,
}

impl FoundCards {
    /// None if the job names no kind of card.
    pub async fn find(
        runner_plan: &RunnerPlan,
        factory: &Arc<ResourceFactory>,
        context: &Context,
    ) -> Result<Option<Self>, Fault> {
        let Some(kind) = &runner_plan.kind else { return Ok(None) };
        let machine = Machine::of_engine(factory, Some(context.helpers));
        let shell = &*machine.shell;
        let Some(plan) = &runner_plan.devices else {
            // Such a job also runs where there are no cards, and where we may not look for them.
            let driver = Driver::find(kind, shell).await.unwrap_or_default();
            return Ok(Some(Self { driver, cards: None, routes: Vec::new() }));
        };
        let (driver, cards) = tokio::try_join!(Driver::find(kind, shell), AvailableCards::find(plan, machine.clone()))?;
        let routes = Route::candidates(&factory.engine, &cards.pool, shell).await?;
        Ok(Some(Self { driver, cards: Some(cards), routes }))
    }

    /// Tries the routes to the cards now, so that a job does not find out after its build that none works.
    pub async fn choose_route(
        self,
        runner_plan: &RunnerPlan,
        image: &str,
        factory: &ResourceFactory,
        events: &Events,
    ) -> Result<CardAccess, Fault> {
        let Some(mut cards) = self.cards else { return Ok(CardAccess::without_cards(self.driver)) };
        let trial = Trial { factory, pool: &cards.pool, events, image, image_name: &runner_plan.container.image };
        let routes = trial.choose(self.routes).await?;
        let route = &routes[0].route;
        events.note(format!("devices: the container gets them {route}"));
        if factory.engine.is_per_user() && !factory.engine.is_on_this_machine() {
            events.note("devices: the engine is rootless, so jobs on other users' engines are not in its queue");
        }
        let has_driver = routes[0].with_cards.driver || !self.driver.files.is_empty() || !self.driver.mounts.is_empty();
        if !has_driver && !cards.pool.kind.driver_files.is_empty() {
            events.warn("the engine gives containers no driver, and jobrun found none, so the image must bring it");
        }
        if *route == Route::Nodes && runner_plan.is_confined() {
            cards.pool.require_nodes();
            cards.plan.check(&cards.pool)?;
        }
        Ok(CardAccess::new(self.driver, cards, routes))
    }
}
