//! Where an engine is, found as the `docker` command finds it.

use std::path::PathBuf;

use reqwest::Url;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::client_config::{self, ClientConfig};
use crate::{
    base::environment::variable,
    model::outcome::{Fault, FaultKind},
    spec::config::DockerConfig,
};

const DEFAULT_ADDRESS: &str = "unix:///var/run/docker.sock";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: String,
    pub tls: Option<Tls>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tls {
    /// It holds `ca.pem`, and perhaps `cert.pem` and `key.pem`.
    pub folder: PathBuf,
}

impl Tls {
    fn in_folder(folder: PathBuf) -> Self {
        Self { folder: std::path::absolute(&folder).unwrap_or(folder) }
    }

    /// As for `docker`, any value turns it on, even `0`.
    fn from_environment() -> Option<Self> {
        variable("DOCKER_TLS_VERIFY").or(variable("DOCKER_TLS"))?;
        Some(Self::in_folder(variable("DOCKER_CERT_PATH").map_or_else(client_config::folder, PathBuf::from)))
    }
}

impl Endpoint {
    pub fn resolve(config: &DockerConfig) -> Result<Self, Fault> {
        if let Some(address) = config.address.clone().or_else(|| variable("DOCKER_HOST")) {
            let address = if address.contains("://") { address } else { format!("tcp://{address}") };
            let tls = config.tls.clone().map(Tls::in_folder).or_else(Tls::from_environment);
            return Ok(Self { tls: tls.filter(|_| address.starts_with("tcp://")), address });
        }
        let context = variable("DOCKER_CONTEXT").or_else(|| ClientConfig::load().ok()?.current_context);
        match context.filter(|name| !name.is_empty() && name != "default") {
            None => Ok(Self { address: DEFAULT_ADDRESS.into(), tls: None }),
            Some(name) => Self::of_context(&name)
                .map_err(|why| FaultKind::Engine.because(format!("cannot use the Docker context `{name}`: {why}"))),
        }
    }

    fn of_context(name: &str) -> Result<Self, String> {
        let (contexts, id) = (client_config::folder().join("contexts"), hex::encode(Sha256::digest(name)));
        let meta =
            std::fs::read(contexts.join("meta").join(&id).join("meta.json")).map_err(|error| error.to_string())?;
        let meta: serde_json::Value = serde_json::from_slice(&meta).map_err(|error| error.to_string())?;
        let address = meta["Endpoints"]["docker"]["Host"].as_str().ok_or("it names no engine")?;
        let folder = contexts.join("tls").join(&id).join("docker");
        Ok(Self { address: address.into(), tls: folder.exists().then(|| Tls::in_folder(folder)) })
    }

    /// Whether the engine may share this machine's files.
    pub fn is_local(&self) -> bool {
        self.address.starts_with("unix://")
    }

    pub fn is_loopback(&self) -> bool {
        let is_own = |host: &str| ["localhost", "[::1]"].contains(&host) || host.starts_with("127.");
        self.is_local() || Url::parse(&self.address).is_ok_and(|url| url.host_str().is_some_and(is_own))
    }
}
