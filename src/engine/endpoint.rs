//! The settings of the `docker` command: where an engine is, and the logins and proxies to use there.

use std::{collections::HashMap, fmt::Debug, io::ErrorKind, path::PathBuf, process::Stdio, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use bollard::auth::DockerCredentials;
use nix::{
    errno::Errno,
    unistd::{AccessFlags, access},
};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use crate::{
    base::{Environment, Origin, show_duration},
    model::{Fault, FaultKind},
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
        Some(Self { directory: given.unwrap_or_else(|| directory(environment)) })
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
        let contexts = directory(environment).join("contexts");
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

const HUB: &str = "https://index.docker.io/v1/";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClientConfig {
    auths: HashMap<String, Stored>,
    creds_store: Option<String>,
    cred_helpers: HashMap<String, String>,
    proxies: HashMap<String, HashMap<String, String>>,
    pub current_context: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: Option<String>,
    username: Option<String>,
    password: Option<String>,
    identitytoken: Option<String>,
    registrytoken: Option<String>,
}

pub fn directory(environment: &Environment) -> PathBuf {
    let in_home = environment.home_directory.clone().unwrap_or_default().join(".docker");
    environment.absolute(environment.get("DOCKER_CONFIG").map_or(in_home, PathBuf::from))
}

/// The registry that an image comes from, as logins name it.
fn registry_of(image: &str) -> &str {
    match image.split_once('/') {
        Some(("docker.io" | "index.docker.io", _)) => HUB,
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => host,
        _ => HUB,
    }
}

fn host_of(key: &str) -> &str {
    let rest = key.split_once("://").map_or(key, |(_, rest)| rest);
    rest.split('/').next().unwrap_or(rest)
}

impl ClientConfig {
    pub fn load(environment: &Environment) -> Result<Self, String> {
        let path = directory(environment).join("config.json");
        if !path.exists() {
            return Ok(Self::default());
        }
        let text = Origin::Disk(path.clone()).read().map_err(|error| error.to_string())?;
        Self::parse(&text, &path.display().to_string())
    }

    fn parse(text: &str, name: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        // The parser's own message could quote a password.
        serde_json::from_str(text).map_err(|error| format!("{name} cannot be read at line {}", error.line()))
    }

    /// The variables that `docker run` would add for the engine at `address`.
    pub fn proxy_variables(&self, address: &str) -> Vec<(String, String)> {
        let proxies = self.proxies.get(address).or(self.proxies.get("default"));
        let set = ["http", "https", "no", "ftp", "all"].into_iter().filter_map(|kind| {
            Some((format!("{kind}_proxy"), proxies?.get(&format!("{kind}Proxy")).filter(|value| !value.is_empty())?))
        });
        set.flat_map(|(name, value)| [(name.to_uppercase(), value.clone()), (name, value.clone())]).collect()
    }

    /// Looks in the order that the `docker` command does. None means anonymous.
    pub async fn login_for(
        &self,
        image: &str,
        idle_timeout: Duration,
        environment: &Environment,
    ) -> Result<Option<DockerCredentials>, String> {
        let registry = registry_of(image);
        if let Some(text) = environment.get("DOCKER_AUTH_CONFIG")
            && let Some(login) = Self::parse(&text, "DOCKER_AUTH_CONFIG")?.stored(registry)
        {
            return Ok(Some(login));
        }
        match self.cred_helpers.get(registry).or(self.creds_store.as_ref()).filter(|helper| !helper.is_empty()) {
            None => Ok(self.stored(registry)),
            Some(helper) => {
                let program = format!("docker-credential-{helper}");
                let answer = tokio::time::timeout(idle_timeout, ask(&program, registry, environment)).await;
                let answer =
                    answer.unwrap_or_else(|_| Err(format!("it gave no answer in {}", show_duration(idle_timeout))));
                answer.map_err(|why| format!("{program} gave no login: {why}"))
            }
        }
    }

    fn stored(&self, registry: &str) -> Option<DockerCredentials> {
        let same_host =
            || self.auths.iter().find(|(key, _)| host_of(key) == host_of(registry)).map(|(_, stored)| stored);
        let stored = self.auths.get(registry).or_else(same_host)?;
        let decoded = stored.auth.as_ref().and_then(|auth| String::from_utf8(STANDARD.decode(auth.trim()).ok()?).ok());
        let (username, password) = decoded.as_ref().and_then(|pair| pair.split_once(':')).unzip();
        Some(DockerCredentials {
            username: username.map(str::to_owned).or(stored.username.clone()),
            password: password.map(str::to_owned).or(stored.password.clone()),
            identitytoken: stored.identitytoken.clone(),
            registrytoken: stored.registrytoken.clone(),
            serveraddress: Some(registry.to_owned()),
            ..DockerCredentials::default()
        })
    }
}

/// Nothing that a helper prints is repeated: it may be a secret.
async fn ask(program: &str, registry: &str, environment: &Environment) -> Result<Option<DockerCredentials>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }
    let mut command = tokio::process::Command::from(environment.command(program));
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|error| error.to_string())?;
    if let Some(mut stdin) = child.stdin.take() {
        // A helper that does not read is judged by its answer.
        stdin.write_all(registry.as_bytes()).await.ok();
    }
    let output = child.wait_with_output().await.map_err(|error| error.to_string())?;
    if String::from_utf8_lossy(&output.stdout).contains("credentials not found") {
        return Ok(None);
    }
    let answer = serde_json::from_slice::<Answer>(&output.stdout);
    let Answer { username, secret } = answer.map_err(|_| format!("its answer cannot be read ({})", output.status))?;
    let login = DockerCredentials { serveraddress: Some(registry.to_owned()), ..DockerCredentials::default() };
    Ok(match username.as_str() {
        _ if secret.is_empty() => None,
        "<token>" => Some(DockerCredentials { identitytoken: Some(secret), ..login }),
        _ => Some(DockerCredentials { username: Some(username), password: Some(secret), ..login }),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_are_found_under_every_form_of_key() {
        let text = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "aHViOnA6dw=="}, "https://r.example/v2/": {"identitytoken": "t"}}}"#;
        let config = ClientConfig::parse(text, "").unwrap();
        for image in ["ubuntu", "library/ubuntu:22.04", "docker.io/a/b"] {
            assert_eq!(config.stored(registry_of(image)).unwrap().password.as_deref(), Some("p:w"), "{image}");
        }
        assert_eq!(config.stored(registry_of("r.example/a")).unwrap().identitytoken.as_deref(), Some("t"));
        assert!(config.stored(registry_of("r.example:5000/a")).is_none());
    }
}
