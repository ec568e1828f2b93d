//! Where an engine or a cluster is.

use serde::{Deserialize, Serialize};

use crate::{
    base::environment::Environment,
    engine::Endpoint,
    model::outcome::Fault,
    spec::config::{ClusterAddress, RunnerKind},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Address {
    Engine(Endpoint),
    Cluster(ClusterAddress),
}

impl Address {
    /// Nothing for the `host` runner.
    pub fn of(kind: &RunnerKind, environment: &Environment) -> Option<Result<Self, Fault>> {
        match kind {
            RunnerKind::Docker(config) => Some(Endpoint::resolve(config, environment).map(Self::Engine)),
            RunnerKind::Kubernetes(config) => Some(Ok(Self::Cluster(config.address.clone()))),
            RunnerKind::Host => None,
        }
    }
}
