//! The ways in which an engine can give cards to a container, and the `docker run` flags for each.

use std::fmt;

use bollard::models::ContainerCreateBody;

use crate::{
    cards::{Card, CardPool, Kind},
    engine::{
        Engine, ResourceFactory, StartError, helper, host_config,
        transport::{describe, status},
    },
    lang::docker_flags::RunOptions,
    machine::CdiSpec,
    model::{Events, Fault, FaultKind},
    shell::{Program, Shell, scripts},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    Cdi(CdiSpec),
    /// The vendor's runtime of this name, which reads a variable.
    Runtime(String),
    /// As `docker run --gpus`. Only a start shows whether the engine can do that.
    Gpus,
    /// Device nodes alone.
    Nodes,
}

impl Route {
    /// The routes that the engine seems to offer, the best first. The last is always [`Route::Nodes`].
    pub async fn candidates(engine: &Engine, pool: &CardPool, machine: &dyn Shell) -> Result<Vec<Self>, Fault> {
        let kind = &pool.kind;
        let mut routes = Vec::new();
        if let Some(name) = &kind.cdi
            && let Some(spec) = CdiSpec::find(engine, machine, name).await?
            && pool.cards.iter().all(|card| card.unhealthy.is_some() || spec.name_of(kind, card).is_some())
        {
            routes.push(Self::Cdi(spec));
        }
        if let Some(name) = kind.runtime.as_ref().filter(|name| engine.has_runtime(name)) {
            routes.push(Self::Runtime(name.clone()));
        }
        if kind.runtime.as_deref() == Some("nvidia") && engine.minor >= 40 {
            routes.push(Self::Gpus);
        }
        routes.push(Self::Nodes);
        Ok(routes)
    }

    /// The flags that ask for `cards`. Device nodes are not among them.
    pub fn flags_for_cards(&self, kind: &Kind, cards: &[Card]) -> Vec<String> {
        if let Self::Cdi(spec) = self {
            // A card that has no name here was unhealthy, and the engine's refusal will name it.
            let name = |card: &Card| spec.name_of(kind, card).unwrap_or(format!("{}={}", spec.kind, card.id));
            return cards.iter().map(|card| format!("--device={}", name(card))).collect();
        }
        let names: Vec<String> = cards.iter().map(|card| kind.runtime_name(card)).collect();
        self.flags_with_variable(kind, &names.join(","))
    }

    /// The flags that ask for the driver's files and no card, if this route has such a request.
    pub fn flags_for_driver(&self, kind: &Kind) -> Option<Vec<String>> {
        match self {
            Self::Runtime(_) | Self::Gpus => Some(self.flags_with_variable(kind, kind.driver_only.as_ref()?)),
            Self::Cdi(_) | Self::Nodes => None,
        }
    }

    /// The flags that use this route with `value` in the vendor's variable.
    pub fn flags_with_variable(&self, kind: &Kind, value: &str) -> Vec<String> {
        let flag = match self {
            Self::Runtime(name) => format!("--runtime={name}"),
            Self::Gpus => format!("--gpus=\"device={value}\""),
            Self::Cdi(_) | Self::Nodes => return Vec::new(),
        };
        let variable = kind.runtime_env.iter().map(|name| format!("--env={name}={value}"));
        [flag].into_iter().chain(variable).collect()
    }
}

/// As it fits after "containers get them".
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cdi(spec) => write!(f, "by CDI, as {}", spec.kind),
            Self::Runtime(name) => write!(f, "from the runtime {name}"),
            Self::Gpus => f.write_str("as with --gpus"),
            Self::Nodes => f.write_str("as plain device nodes"),
        }
    }
}

/// A route, and what it was seen to give a container.
#[derive(Debug, Clone)]
pub struct TriedRoute {
    pub route: Route,
    pub with_cards: Given,
    /// Whether the route also brings the driver to a container that has no cards.
    pub has_driver_only: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Given {
    pub nodes: bool,
    pub driver: bool,
}

impl TriedRoute {
    /// A route that is trusted to give nothing by itself.
    pub fn untried(route: Route) -> Self {
        Self { route, with_cards: Given::default(), has_driver_only: false }
    }
}

pub struct Trial<'a> {
    pub factory: &'a ResourceFactory,
    pub pool: &'a CardPool,
    pub events: &'a Events,
    /// The id of the job's image.
    pub image: &'a str,
    /// Its name, for messages.
    pub image_name: &'a str,
}

impl Trial<'_> {
    /// The first of `routes` that works, and then those that come after it.
    pub async fn choose(&self, routes: Vec<Route>) -> Result<Vec<TriedRoute>, Fault> {
        let mut routes = routes.into_iter();
        while let Some(route) = routes.next() {
            match self.try_route(route.clone()).await {
                Ok(tried) => return Ok([tried].into_iter().chain(routes.map(TriedRoute::untried)).collect()),
                Err(error) => give_up_route(&route, error, self.factory, self.image_name, self.events)?,
            }
        }
        unreachable!("the last route is plain nodes, which needs no trial")
    }

    async fn try_route(&self, route: Route) -> Result<TriedRoute, StartError> {
        let kind = &self.pool.kind;
        let healthy = self.pool.cards.iter().find(|card| card.unhealthy.is_none());
        let flags = match healthy {
            // Mapping such a card would close it to the job that holds it.
            Some(card) if !kind.exclusive => route.flags_for_cards(kind, std::slice::from_ref(card)),
            _ => route.flags_with_variable(kind, &kind.no_cards),
        };
        if flags.is_empty() {
            return Ok(TriedRoute::untried(route));
        }
        let driver_only = async {
            let Some(flags) = route.flags_for_driver(kind) else { return false };
            self.start(&flags).await.is_ok_and(|given| given.driver && !given.nodes)
        };
        let (with_cards, has_driver_only) = tokio::join!(self.start(&flags), driver_only);
        Ok(TriedRoute { with_cards: with_cards?, route, has_driver_only })
    }

    async fn start(&self, flags: &[String]) -> Result<Given, StartError> {
        let kind = &self.pool.kind;
        let mut options = RunOptions::default();
        options.host.network_mode = "none".into();
        options.extend_checked(flags);
        let plain = helper(self.image);
        let mut env = plain.env.clone().unwrap_or_default();
        for (name, value) in &options.env {
            env.retain(|pair| !pair.starts_with(&format!("{name}=")));
            env.push(format!("{name}={}", value.as_deref().unwrap_or_default()));
        }
        let body = ContainerCreateBody { env: Some(env), host_config: Some(host_config(&options)), ..plain };
        // A driver's file has its full version after `.so`.
        let library = kind.driver_library.as_deref().map(|name| name.trim_end_matches(|c: char| !c.is_alphabetic()));
        let program = Program::new()
            .set("node", kind.node("[0-9]*").unwrap_or_default())
            .set("library", library.unwrap_or_default())
            .then(scripts::TRIAL);
        let container = self.factory.start("trial", &body, &program).await?;
        container.hang_up().await;
        Ok(Given { nodes: container.greeting.contains("nodes"), driver: container.greeting.contains("driver") })
    }
}

/// Reports that a container did not start by `route`. Fails if no other route could do better.
pub fn give_up_route(
    route: &Route,
    error: StartError,
    factory: &ResourceFactory,
    image: &str,
    events: &Events,
) -> Result<(), Fault> {
    let message = match &error {
        StartError::Refused(refusal) if status(refusal).is_some() => describe(refusal),
        _ => return Err(factory.explain(image, error)),
    };
    let fault = factory.explain(image, error);
    if message.contains("unsatisfied condition") {
        Err(FaultKind::Device.because(format!("this machine's driver does not suit the image {image}: {message}")))
    } else if [FaultKind::Disk, FaultKind::Image].contains(&fault.kind) {
        Err(fault)
    } else if message.contains("select device driver") {
        events.note("devices: --gpus does not work, since the engine has no NVIDIA container toolkit");
        Ok(())
    } else {
        events.warn(format!("containers cannot get cards {route}, so jobrun tries the next way: {message}"));
        Ok(())
    }
}
