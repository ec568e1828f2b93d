//! Gives a container its cards, in the best way that the engine offers.

use std::sync::Arc;

use bollard::models::ContainerCreateBody;

use super::{
    DockerRunner, Engine,
    engine::describe,
    tether::{StartError, Tether},
};
use crate::{
    devices::{Card, Kind, Machine, Pool, ids, joined},
    options::RunOptions,
    outcome::Fault,
    plan::Site,
};

#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    /// By this name, from a spec on the engine's machine.
    Cdi(String),
    /// The vendor's runtime, which reads a variable.
    Runtime(String),
    /// As `--gpus`. Only a start shows whether the engine has a driver for that.
    Request,
    /// Device nodes and mounts alone.
    Nodes,
}

impl Route {
    pub async fn choose(engine: &Engine, kind: &Kind, machine: &dyn Machine) -> Result<Self, Fault> {
        let folders = engine.info.cdi_spec_dirs.as_deref().unwrap_or_default();
        Ok(match (&kind.cdi, &kind.runtime) {
            (Some(name), _) if machine.mentions(folders, name).await? => Self::Cdi(name.clone()),
            (_, Some(name)) if engine.has_runtime(name) => Self::Runtime(name.clone()),
            (_, Some(name)) if name == "nvidia" && engine.minor >= 40 => Self::Request,
            _ => Self::Nodes,
        })
    }
}

impl Engine {
    fn has_runtime(&self, name: &str) -> bool {
        self.info.runtimes.iter().any(|runtimes| runtimes.contains_key(name))
    }
}

/// The `docker run` flags that add `cards` to a container with these `options`.
fn flags(options: &RunOptions, pool: &Pool, route: &Route, cards: &[Card]) -> Vec<String> {
    let (kind, list) = (&pool.kind, joined(&ids(cards), ","));
    let is_free = |path: &&String| pool.has(path) && !options.mount_points().any(|point| point == *path);
    let mut flags = Vec::new();
    // Drivers come with or without cards, since a build may link against them.
    if cards.is_empty() || *route == Route::Nodes {
        flags.extend(kind.mounts.iter().filter(is_free).map(|path| format!("--volume={path}:{path}:ro")));
    }
    if cards.is_empty() {
        return flags;
    }
    match route {
        Route::Cdi(name) => return cards.iter().map(|card| format!("--device={name}={}", card.id)).collect(),
        Route::Runtime(name) => flags.push(format!("--runtime={name}")),
        Route::Request if options.host.device_requests.is_empty() => flags.push(format!("--gpus=\"device={list}\"")),
        Route::Request | Route::Nodes => {}
    }
    if *route != Route::Nodes {
        flags.extend(kind.runtime_env.iter().map(|name| format!("--env={name}={list}")));
    }
    // Also beside a runtime: the engine forgets nodes that it was not told of when systemd reloads.
    let nodes = cards.iter().filter_map(|card| kind.node(card.minor));
    let nodes: Vec<String> = nodes.filter(|node| pool.has(node) || *route == Route::Nodes).collect();
    for node in nodes.iter().chain(kind.shared_nodes.iter().filter(|node| pool.has(node))) {
        if !options.host.privileged {
            flags.push(format!("--device={node}"));
        } else if !node.starts_with("/dev/") && is_free(&node) {
            flags.push(format!("--volume={node}:{node}"));
        }
    }
    flags
}

impl DockerRunner {
    /// Starts the job's container with `leased`. A privileged one gets every card that it may lease.
    pub(super) async fn start_equipped(
        &self,
        site: &Site,
        leased: &[Card],
        body: impl Fn(&RunOptions) -> ContainerCreateBody,
    ) -> Result<Arc<Tether>, StartError> {
        let keeper = self.context.keeper(site, !site.container.options.host.pid_mode.is_empty());
        let start = async || self.workshop.start("job", &body(&self.equipped(site, leased)), &keeper).await;
        let started = start().await;
        if let (Err(StartError::Refused(error)), Some(cards)) = (&started, self.cards.get())
            && describe(error).contains("select device driver")
            && *cards.route.lock().unwrap() == Route::Request
        {
            self.context
                .events
                .warn("the engine has no NVIDIA container toolkit, so the image must bring the driver's libraries");
            *cards.route.lock().unwrap() = Route::Nodes;
            return start().await;
        }
        started
    }

    fn equipped(&self, site: &Site, leased: &[Card]) -> RunOptions {
        let mut options = site.container.options.clone();
        // A vendor's runtime is often the engine's default, and gives all cards unless told otherwise.
        let is_present = |kind: &&Arc<Kind>| kind.runtime.iter().any(|name| self.workshop.engine.has_runtime(name));
        for kind in site.hidden_kinds().filter(is_present).chain(&site.kind) {
            options.env.extend(kind.runtime_env.iter().map(|name| (name.to_string(), Some(kind.no_cards.clone()))));
        }
        if let Some(cards) = self.cards.get() {
            let healthy: Vec<Card> = cards.pool.cards.iter().filter(|card| card.sick.is_none()).cloned().collect();
            let given = if site.is_confined() { leased } else { &healthy };
            let flags = flags(&options, &cards.pool, &cards.route.lock().unwrap(), given);
            options.extend(&flags).expect("a kind's paths and names were checked when it was read");
            options.labels.extend([cards.claim.clone()]);
            if cards.lacks_bridge && ["", "default", "bridge"].contains(&options.host.network_mode.as_str()) {
                options.host.network_mode = "none".into();
            }
        }
        options
    }
}
