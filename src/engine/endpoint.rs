//! Where an engine is, found as the `docker` command finds it.

use std::{fmt::Debug, io::ErrorKind, path::PathBuf};

use nix::{
    errno::Errno,
    unistd::{AccessFlags, access},
};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::client_config::{self, ClientConfig};
use crate::{
    base::environment::Environment,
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
    pub directory: PathBuf,
}

impl Tls {
    /// As for `docker`, any value turns it on, even `0`.
    fn from_environment(environment: &Environment) -> Option<Self> {
        environment.get("DOCKER_TLS_VERIFY").or(environment.get("DOCKER_TLS"))?;
        let given = environment.get("DOCKER_CERT_PATH").map(|directory| environment.absolute(directory));
        Some(Self { directory: given.unwrap_or_else(|| client_config::directory(environment)) })
    }
}

impl Endpoint {
    pub fn resolve(config: &DockerConfig, environment: &Environment) -> Result<Self, Fault> {
        if let Some(address) = config.address.clone().or_else(|| environment.get("DOCKER_HOST")) {
            let address = if address.contains("://") { address } else { format!("tcp://{address}") };
            let mut tls = None;
            if address.starts_with("tcp://") {
                tls = config
                    .tls
                    .clone()
                    .map(|directory| Tls { directory })
                    .or_else(|| Tls::from_environment(environment));
            }
            return Ok(Self { address, tls });
        }
        let context =
            environment.get("DOCKER_CONTEXT").or_else(|| ClientConfig::load(environment).ok()?.current_context);
        match context.filter(|name| !name.is_empty() && name != "default") {
            None => Ok(Self { address: DEFAULT_ADDRESS.into(), tls: None }),
            Some(name) => Self::of_context(&name, environment)
                .map_err(|why| FaultKind::Engine.because(format!("cannot use the Docker context `{name}`: {why}"))),
        }
    }

    fn of_context(name: &str, environment: &Environment) -> Result<Self, String> {
        let contexts = client_config::directory(environment).join("contexts");
        let id = hex::encode(Sha256::digest(name));
        let meta =
            std::fs::read(contexts.join("meta").join(&id).join("meta.json")).map_err(|error| error.to_string())?;
        let meta: serde_json::Value = serde_json::from_slice(&meta).map_err(|error| error.to_string())?;
        let address = meta["Endpoints"]["docker"]["Host"].as_str().ok_or("it names no engine")?;
        let directory = contexts.join("tls").join(&id).join("docker");
        Ok(Self { address: address.into(), tls: directory.exists().then_some(Tls { directory }) })
    }

    /// False if it is a socket that is not there, as on a machine without an engine.
    pub fn may_exist(&self) -> bool {
        self.address.strip_prefix("unix://").is_none_or(|socket| std::path::Path::new(socket).exists())
    }

    /// False if nothing listens at a local address, or this user may not connect. An engine that hangs still listens.
    pub async fn takes_connections(&self) -> bool {
        let connected = match self.address.split_once("://") {
            Some(("unix", path)) => tokio::net::UnixStream::connect(path).await.map(drop),
            Some(("tcp", address)) => tokio::net::TcpStream::connect(address.trim_end_matches('/')).await.map(drop),
            _ => Ok(()),
        };
        let is_refusal =
            |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied);
        !connected.is_err_and(|error| is_refusal(error.kind()))
    }

    /// Whether it is a socket that this user has no permission to use.
    pub fn is_closed_to_this_user(&self) -> bool {
        let socket = self.address.strip_prefix("unix://");
        socket.is_some_and(|socket| access(socket, AccessFlags::W_OK) == Err(Errno::EACCES))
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
