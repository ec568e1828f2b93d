//! Where an engine is, and how to open a connection to it.

use bollard::{API_DEFAULT_VERSION, Docker};
use serde::{Deserialize, Serialize};

use crate::environment::variable;

/// For a call that makes or removes something on a busy engine. A hung one is noticed far sooner.
const CALL_SECONDS: u64 = 600;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: String,
}

impl Endpoint {
    /// Without an address, the engine that the `docker` command would use.
    pub fn resolve(address: Option<&str>) -> Result<Self, String> {
        let address = address.map(str::to_owned).or_else(|| variable("DOCKER_HOST"));
        Ok(Self { address: address.unwrap_or("unix:///var/run/docker.sock".into()) })
    }

    /// Whether the engine may be on this machine.
    pub fn is_local(&self) -> bool {
        self.address.starts_with("unix://")
    }

    pub fn open(&self) -> Result<Docker, String> {
        if !self.is_local() {
            return Err("the address must start with unix://".into());
        }
        Docker::connect_with_unix(&self.address, CALL_SECONDS, API_DEFAULT_VERSION).map_err(|error| error.to_string())
    }
}
