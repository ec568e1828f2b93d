//! A connection to an engine, at an API version that both sides speak.

use std::{path::Path, time::Duration};

use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker, errors::Error, models::SystemInfo};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    endpoint::Endpoint,
    transport::{self, Transport, describe, is_transient, is_transient_at_first, status},
};
use crate::{
    base::{Environment, blocking, retrying},
    model::{Fault, FaultKind, Message, Trouble, silence, until_failure},
    spec::config::DockerConfig,
};

/// API 1.39 is Engine 18.09.
const OLDEST_MINOR: usize = 39;

/// For where a timeout must be given, but only the job's own deadline should count.
pub const NO_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub struct Engine {
    /// Its calls outlast short trouble.
    pub api: Docker,
    /// For calls that are made once.
    direct: Docker,
    /// Set when the engine is dead or hung, so that there is no point in waiting for it.
    pub gone: CancellationToken,
    pub endpoint: Endpoint,
    /// That of jobrun, not of the engine.
    pub environment: Environment,
    transport: Transport,
    /// Whether it is Podman's service, which has Docker's API.
    pub is_podman: bool,
    pub version: String,
    /// The API version in use is 1.`minor`.
    pub minor: usize,
    pub info: SystemInfo,
    /// How long the engine may stay silent before it counts as hung.
    pub idle_timeout: Duration,
    /// When `info` was had.
    met: Instant,
}

impl Engine {
    pub async fn connect(endpoint: Endpoint, idle_timeout: Duration, environment: &Environment) -> Result<Self, Fault> {
        let unreachable = |why: String| {
            let advice = if endpoint.is_closed_to_this_user() { "; is this user in the group `docker`?" } else { "" };
            FaultKind::Engine.because(format!("cannot reach the engine at {}: {why}{advice}", endpoint.address))
        };
        let opening = blocking({
            let endpoint = endpoint.clone();
            let environment = environment.clone();
            move || transport::open(&endpoint, idle_timeout, &environment)
        });
        let transport = opening.await.map_err(unreachable)?;
        let direct = transport.api();
        let greet = || timeout(idle_timeout, async { tokio::try_join!(direct.version(), direct.info()) });
        let is_transient =
            |error: &Option<Error>| error.iter().any(|error| is_transient_at_first(error, endpoint.is_local()));
        let greeting =
            retrying(idle_timeout, is_transient, || async { greet().await.or(Err(None))?.map_err(Some) }).await;
        let (version, info) =
            greeting.map_err(|error| unreachable(error.map_or(silence(idle_timeout), |error| describe(&error))))?;
        let minor = agree(version.api_version.as_deref(), version.min_api_version.as_deref()).map_err(unreachable)?;
        let is_podman = version.components.iter().flatten().any(|component| component.name.starts_with("Podman"));
        let gone = CancellationToken::new();
        let transport = transport.persistent(idle_timeout, gone.clone());
        Ok(Self {
            api: transport.api().with_request_modifier(move |request| amend(request, minor)),
            direct: direct.with_request_modifier(move |request| amend(request, minor)),
            gone,
            transport,
            is_podman,
            version: version.version.unwrap_or_default(),
            endpoint,
            environment: environment.clone(),
            minor,
            info,
            idle_timeout,
            met: Instant::now(),
        })
    }

    /// Which engine this is, and where.
    pub fn title(&self) -> String {
        let product = if self.is_podman { "Podman" } else { "Docker" };
        format!("{product} {} at {}", self.version, self.endpoint.address)
    }

    /// Whether each user of the machine has an engine of their own.
    pub fn is_per_user(&self) -> bool {
        self.info.security_options.iter().flatten().any(|option| option == "name=rootless")
    }

    /// Whether a container's user ids differ from the host's. It then has only 65,536 of them.
    pub fn maps_ids(&self) -> bool {
        self.is_per_user() || self.info.security_options.iter().flatten().any(|option| option == "name=userns")
    }

    /// A user as the engine takes it. On a rootless engine, a container's root is the engine's user on the host.
    pub fn user(&self, user: &str) -> String {
        match user {
            "host" if self.is_per_user() => "0:0".into(),
            "host" => format!("{}:{}", self.environment.account.uid, self.environment.account.gid),
            _ => user.to_owned(),
        }
    }

    pub async fn get<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.transport.get(&format!("/v1.{}{path}", self.minor)).await
    }

    pub async fn post(&self, path: &str) -> Result<serde_json::Value, Error> {
        self.transport.call(http::Method::POST, &format!("/v1.{}{path}", self.minor)).await
    }

    pub async fn upgrade(&self, path: &str, json: &'static str) -> Result<impl AsyncRead + AsyncWrite + use<>, Error> {
        self.transport.upgrade(&format!("/v1.{}{path}", self.minor), json).await
    }

    /// For calls that move files. The job's own deadline is the only one that suits files of any size.
    pub fn without_timeout(&self) -> Docker {
        self.api.clone().with_timeout(NO_TIMEOUT)
    }

    /// What the engine's clock showed at `moment`, in milliseconds. Its clients' clocks may disagree.
    pub fn clock_at(&self, moment: Instant) -> i64 {
        let then =
            self.info.system_time.as_ref().and_then(|time| time.parse().ok()).unwrap_or_else(jiff::Timestamp::now);
        then.as_millisecond() + (moment - self.met).as_millis() as i64 - (self.met - moment).as_millis() as i64
    }

    /// By the engine's clock.
    pub fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.clock_at(Instant::now())).unwrap_or_default()
    }

    /// Whether the engine's cards and vendor tools are those that jobrun itself sees.
    pub fn is_on_this_machine(&self) -> bool {
        self.endpoint.is_loopback() && self.info.name.as_ref() == Some(&self.environment.account.hostname)
    }

    /// Whether its address is on this machine, but leads to another.
    ///
    /// The engine of the `docker` command does not count, since jobrun may be in one of its containers.
    pub fn is_behind_tunnel(&self) -> bool {
        let usual = Endpoint::resolve(&DockerConfig::default(), &self.environment);
        let is_usual = usual.is_ok_and(|usual| usual.address == self.endpoint.address);
        self.endpoint.is_loopback() && !self.is_on_this_machine() && !is_usual
    }

    /// The engine's own directory, if it is on this machine.
    pub fn local_storage(&self) -> Option<&Path> {
        if self.endpoint.is_local() { self.info.docker_root_dir.as_deref().map(Path::new) } else { None }
    }

    /// The fault for a call that failed, with whose fault it was.
    pub fn fault(&self, doing: &str, error: &Error) -> Fault {
        let message = describe(error);
        // The engine has no error codes, only these words.
        let says = |words: &[&str]| words.iter().any(|words| message.to_lowercase().contains(words));
        let (kind, advice) = match () {
            _ if says(&["no space left on device", "disk quota exceeded"]) => (FaultKind::Disk, String::new()),
            _ if says(&["device information", "select device driver", "cdi device"]) => {
                (FaultKind::Device, String::new())
            }
            _ if says(&["unable to find user", "unable to find group", "no such image"]) => {
                (FaultKind::Image, String::new())
            }
            _ if says(&["unable to apply caps"]) => (
                FaultKind::Engine,
                format!(
                    "; Engine {} asks for a capability that this machine withholds from it. Before version 23, \
                     --privileged and --cap-add=ALL ask for every capability: use a newer engine, or drop those flags",
                    self.version
                ),
            ),
            _ => (FaultKind::Engine, String::new()),
        };
        kind.because(format!("cannot {doing}: {message}{advice}"))
    }

    /// Asks once whether the engine is there.
    pub async fn check(&self) -> Result<(), Trouble> {
        let (why, is_refusal) = match timeout(self.idle_timeout, self.direct.ping()).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => (describe(&error), status(&error).is_none()),
            Err(_) => (silence(self.idle_timeout), false),
        };
        let fault = FaultKind::Engine.because(format!("lost the engine at {}: {why}", self.endpoint.address));
        Err(Trouble { fault, is_refusal })
    }

    /// Resolves when the engine is dead or hung. A stream that is still open shows that it is not dead.
    pub async fn failure(&self, has_open_stream: impl Fn() -> bool) -> Fault {
        until_failure(self.idle_timeout, has_open_stream, || self.check()).await
    }

    /// Does `work`, unless the engine turns out to be dead or hung meanwhile.
    pub async fn while_alive<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::select! {
            done = work => Ok(done),
            fault = self.failure(|| false) => Err(fault),
        }
    }

    /// Returns false if the container could not be told, as when it has just ended.
    pub async fn tell(&self, container: &str, message: Message) -> bool {
        let options = bollard::query_parameters::KillContainerOptions { signal: message.signal().into() };
        self.api.kill_container(container, Some(options)).await.is_ok()
    }

    pub fn has_containerd_store(&self) -> bool {
        self.has_driver_status("driver-type", "io.containerd.snapshotter.v1")
    }

    pub fn has_driver_status(&self, name: &str, value: &str) -> bool {
        self.info.driver_status.iter().flatten().any(|row| *row == [name, value])
    }

    pub fn has_runtime(&self, name: &str) -> bool {
        self.info.runtimes.iter().any(|runtimes| runtimes.contains_key(name))
    }

    /// For work that the transport cannot repeat: a call that sends a stream, or one that must not take effect twice.
    pub async fn repeat_through_trouble<T, F: Future<Output = Result<T, Error>> + Send>(
        &self,
        call: impl FnMut() -> F,
    ) -> Result<T, Error> {
        retrying(self.idle_timeout, |error| is_transient(error) && !self.gone.is_cancelled(), call).await
    }
}

/// The newest API version that both sides speak.
fn agree(newest: Option<&str>, oldest: Option<&str>) -> Result<usize, String> {
    let minor = |version: Option<&str>| version?.strip_prefix("1.")?.parse::<usize>().ok();
    let agreed = minor(newest).ok_or("it does not tell its API version")?.min(API_DEFAULT_VERSION.minor_version);
    match minor(oldest) {
        _ if agreed < OLDEST_MINOR => {
            Err(format!("it speaks API 1.{agreed}, and jobrun needs 1.{OLDEST_MINOR} (Engine 18.09)"))
        }
        Some(oldest) if oldest > agreed => {
            Err(format!("it needs API 1.{oldest}, and this jobrun speaks up to 1.{agreed}"))
        }
        _ => Ok(agreed),
    }
}

/// bollard puts no version in the path, and sends logins in the wrong base64 alphabet.
fn amend(mut request: BollardRequest, minor: usize) -> BollardRequest {
    let mut uri = request.uri().clone().into_parts();
    uri.path_and_query = uri.path_and_query.and_then(|path| format!("/v1.{minor}{path}").parse().ok());
    *request.uri_mut() = http::Uri::from_parts(uri).expect("a valid path stays valid behind a prefix");
    for name in ["x-registry-auth", "x-registry-config"] {
        if let Some(login) = request.headers_mut().get_mut(name) {
            let url_safe = login.to_str().unwrap_or_default().replace('+', "-").replace('/', "_");
            *login = url_safe.parse().expect("base64 is a valid header value");
        }
    }
    request
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_suits_every_supported_engine() {
        assert_eq!(agree(Some("1.39"), Some("1.12")), Ok(39));
        assert_eq!(agree(Some("1.52"), Some("1.44")), Ok(52));
        assert_eq!(agree(Some("1.55"), Some("1.40")), Ok(53));
        assert!(agree(Some("1.37"), Some("1.12")).unwrap_err().contains("18.09"));
        assert!(agree(Some("1.70"), Some("1.60")).unwrap_err().contains("needs API 1.60"));
    }
}
