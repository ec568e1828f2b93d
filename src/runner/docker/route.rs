//! The ways in which an engine can give cards to a container, and the `docker run` flags for each.

use std::fmt;

use super::{cdi::CdiSpec, engine::Engine};
use crate::{
    devices::{Card, Kind, Machine, Pool},
    model::outcome::Fault,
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
    pub async fn candidates(engine: &Engine, pool: &Pool, machine: &dyn Machine) -> Result<Vec<Self>, Fault> {
        let kind = &pool.kind;
        let mut routes = Vec::new();
        if let Some(name) = &kind.cdi
            && let Some(spec) = CdiSpec::find(engine, machine, name).await?
            && pool.cards.iter().all(|card| card.unhealthy.is_some() || spec.name_of(card).is_some())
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
            let name = |card: &Card| spec.name_of(card).unwrap_or(format!("{}={}", spec.kind, card.id));
            return cards.iter().map(|card| format!("--device={}", name(card))).collect();
        }
        let names: Vec<String> = cards.iter().map(|card| card.safe_name(card.id)).collect();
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

impl Engine {
    pub fn has_runtime(&self, name: &str) -> bool {
        self.info.runtimes.iter().any(|runtimes| runtimes.contains_key(name))
    }
}
