//! Connections to an engine: a unix socket, TCP with or without TLS, or ssh.

use std::{
    io,
    os::fd::OwnedFd,
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker, errors::Error};
use bytes::Bytes;
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::StatusCode;
use http_body_util::{BodyExt, Either};
use hyper::upgrade::Upgraded;
use hyper_util::{
    client::legacy::{
        Client,
        connect::{Connect, HttpConnector},
    },
    rt::{TokioExecutor, TokioIo},
};
use reqwest::Url;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use super::endpoint::Endpoint;
use crate::{
    base::{Backoff, Environment, http::cryptography, text::root_cause},
    shell::{KEEP_ALIVE, quote},
};

/// For a call that makes or removes something on a busy engine. A hung one is noticed far sooner.
const CALL_SECONDS: u64 = 600;

/// Every request of jobrun's has it. The socket of an outer `jobrun wrap` lets such requests pass as they are.
pub const CLIENT_HEADER: &str = "jobrun-client";

/// How many connections are kept for later requests.
const MAX_IDLE: usize = 3;

/// What a helper program last complained of.
type LastStderrLine = Arc<Mutex<Option<String>>>;

type Reply = Result<http::Response<hyper::body::Incoming>, Error>;

/// Sends HTTP requests to one engine.
#[derive(Clone)]
pub struct Transport {
    /// The scheme and the host of every request.
    base: String,
    send: Arc<dyn Fn(BollardRequest) -> BoxFuture<'static, Reply> + Send + Sync>,
}

impl Transport {
    /// bollard's client, on this transport.
    pub fn api(&self) -> Docker {
        let send = self.send.clone();
        let send = move |request: BollardRequest| send(request);
        Docker::connect_with_custom_transport(send, Some(&self.base), CALL_SECONDS, API_DEFAULT_VERSION)
            .expect("it only stores its arguments")
    }

    /// One that repeats a request through trouble of up to `limit`, unless the engine is known to be `gone`.
    ///
    /// A request whose body is a stream cannot be repeated here, nor can one that must not take effect twice.
    pub fn persistent(&self, limit: Duration, gone: CancellationToken) -> Self {
        let once = self.send.clone();
        let send = move |request: BollardRequest| {
            let once = once.clone();
            let gone = gone.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = match body {
                    Either::Left(body) if may_take_effect_twice(head.uri.path()) => body,
                    body => return once(http::Request::from_parts(head, body)).await,
                };
                let mut backoff = Backoff::new(limit);
                loop {
                    let reply = once(http::Request::from_parts(head.clone(), Either::Left(body.clone()))).await;
                    if reply.as_ref().is_ok_and(|reply| !is_unavailable(reply.status())) {
                        return reply;
                    }
                    let Some(pause) = backoff.after_failure() else { return reply };
                    if gone.run_until_cancelled(tokio::time::sleep(pause)).await.is_none() {
                        return reply;
                    }
                }
            }
            .boxed()
        };
        Self { base: self.base.clone(), send: Arc::new(send) }
    }

    /// Sends a request whose URI has only a path and a query.
    pub async fn send(&self, mut request: BollardRequest) -> Reply {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = format!("{}{path}", self.base).parse().map_err(http::Error::from)?;
        (self.send)(request).await
    }

    /// Asks for JSON and reads it into a type of ours, where bollard's own types are too strict.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.call(http::Method::GET, path).await
    }

    /// Makes a call that has no body.
    pub async fn call<T: DeserializeOwned>(&self, method: http::Method, path: &str) -> Result<T, Error> {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.base));
        let request = request.body(bollard::body_full(Bytes::new()))?;
        let exchange = async {
            let reply = (self.send)(request).await?;
            let status = reply.status();
            Ok::<_, Error>((status, reply.into_body().collect().await?.to_bytes()))
        };
        let answered = tokio::time::timeout(Duration::from_secs(CALL_SECONDS), exchange).await;
        let (status, body) = answered.map_err(|_| Error::RequestTimeoutError)??;
        if status.is_success() {
            return Ok(serde_json::from_slice(&body)?);
        }
        Err(server_error(status, &body))
    }

    /// Posts `json`, and takes over the connection as a plain stream.
    pub async fn upgrade(&self, path: &str, json: &'static str) -> Result<TokioIo<Upgraded>, Error> {
        let request = http::Request::post(format!("{}{path}", self.base))
            .header("content-type", "application/json")
            .header("connection", "Upgrade")
            .header("upgrade", "tcp")
            .body(bollard::body_full(json.into()))?;
        let reply = (self.send)(request).await?;
        match reply.status() {
            http::StatusCode::SWITCHING_PROTOCOLS => Ok(TokioIo::new(hyper::upgrade::on(reply).await?)),
            status => Err(server_error(status, &reply.into_body().collect().await?.to_bytes())),
        }
    }
}

/// Only the reply to a request may have been lost. After these calls, the caller must begin anew under another name.
fn may_take_effect_twice(path: &str) -> bool {
    let opens_a_stream = path.ends_with("/attach") || path.contains("/exec/") && path.ends_with("/start");
    !opens_a_stream && !path.ends_with("/containers/create") && !path.ends_with("/commit")
}

fn server_error(status: http::StatusCode, body: &[u8]) -> Error {
    let error: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    let message = error["message"].as_str().map_or(status.to_string(), str::to_owned);
    Error::DockerResponseServerError { status_code: status.as_u16(), message }
}

pub fn open(endpoint: &Endpoint, idle_timeout: Duration, environment: &Environment) -> Result<Transport, String> {
    if let Some(socket) = endpoint.address.strip_prefix("unix://").map(str::to_owned) {
        let connect = tower::service_fn(move |_| UnixStream::connect(socket.clone()).map_ok(TokioIo::new).boxed());
        // A new connection to a unix socket costs next to nothing, so none is kept.
        return Ok(through(connect, "http://docker".into(), 0, None));
    }
    let url = Url::parse(&endpoint.address).map_err(|error| error.to_string())?;
    let host = url.host_str().filter(|host| !host.starts_with('-')).ok_or("the address has no host")?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // A phase may be silent for longer than a firewall remembers a connection.
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    match (url.scheme(), &endpoint.tls) {
        ("tcp", None) => Ok(through(tcp, format!("http://{host}:{}", url.port().unwrap_or(2375)), MAX_IDLE, None)),
        ("tcp", Some(tls)) => {
            let tls = hyper_rustls::HttpsConnector::from((tcp, tls_config(&tls.directory)?));
            Ok(through(tls, format!("https://{host}:{}", url.port().unwrap_or(2376)), MAX_IDLE, None))
        }
        ("ssh", _) => {
            let arguments = ssh_arguments(&url, host, idle_timeout)?;
            let stderr = LastStderrLine::default();
            let heard = stderr.clone();
            let environment = environment.clone();
            let dial = tower::service_fn(move |_| {
                std::future::ready(dial(&arguments, &environment, heard.clone()).map(TokioIo::new))
            });
            Ok(through(dial, "http://docker".into(), MAX_IDLE, Some(stderr)))
        }
        _ => Err("the address must start with unix://, tcp:// or ssh://".into()),
    }
}

fn through(
    connector: impl Connect + Clone + Send + Sync + 'static,
    base: String,
    max_idle: usize,
    stderr: Option<LastStderrLine>,
) -> Transport {
    let mut builder = Client::builder(TokioExecutor::new());
    // A proxy may be closing an idle connection just as it is used again.
    builder.pool_max_idle_per_host(max_idle).pool_idle_timeout(KEEP_ALIVE);
    let client = builder.build(connector);
    let send = move |mut request: BollardRequest| {
        request.headers_mut().insert(CLIENT_HEADER, http::HeaderValue::from_static("1"));
        let response = client.request(request);
        let stderr = stderr.clone();
        async move {
            match (response.await, stderr) {
                (Err(error), Some(stderr)) => {
                    // ssh says why as it exits, a moment after its connection has closed.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    let words = stderr.lock().unwrap().clone();
                    Err(words.map_or(Error::from(error), |words| io::Error::other(words).into()))
                }
                (response, _) => Ok(response?),
            }
        }
        .boxed()
    };
    Transport { base, send: Arc::new(send) }
}

/// The engine is always verified, and against its own authority alone.
fn tls_config(directory: &Path) -> Result<rustls::ClientConfig, String> {
    let unreadable =
        |name: &str, why: &dyn std::fmt::Display| format!("cannot read {}: {why}", directory.join(name).display());
    let certificates = |name: &str| {
        let all = CertificateDer::pem_file_iter(directory.join(name)).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        all.map_err(|error| unreadable(name, &error))
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates("ca.pem")?);
    let builder =
        rustls::ClientConfig::builder_with_provider(cryptography().into()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?.with_root_certificates(roots);
    if !directory.join("cert.pem").exists() {
        return Ok(builder.with_no_client_auth());
    }
    let key = PrivateKeyDer::from_pem_file(directory.join("key.pem")).map_err(|error| unreadable("key.pem", &error))?;
    // Docker's own guide makes version 1 certificates with some OpenSSLs, which `with_client_auth_cert` refuses.
    let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|error| unreadable("key.pem", &error))?;
    let identity = rustls::sign::CertifiedKey::new(certificates("cert.pem")?, key);
    Ok(builder.with_client_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(identity))))
}

fn ssh_arguments(url: &Url, host: &str, idle_timeout: Duration) -> Result<Vec<String>, String> {
    if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err("an ssh address cannot have a password, a query or a fragment".into());
    }
    let options = [
        "BatchMode=yes".to_owned(),
        format!("ConnectTimeout={}", idle_timeout.as_secs().max(1)),
        "ServerAliveInterval=15".into(),
        // Every phase is a connection, so they share one login. It ends by itself after the last.
        "ControlMaster=auto".into(),
        "ControlPersist=2".into(),
        format!("ControlPath=/tmp/jobrun-ssh-{:032x}", fastrand::u128(..)),
    ];
    let mut arguments: Vec<String> = options.iter().map(|option| format!("-o{option}")).collect();
    let user = percent_encoding::percent_decode_str(url.username()).decode_utf8_lossy();
    arguments.extend((!user.is_empty()).then(|| format!("-l{user}")));
    arguments.extend(url.port().map(|port| format!("-p{port}")));
    arguments.extend(["-T", "--", host.trim_matches(['[', ']']), "docker"].map(str::to_owned));
    arguments.extend((url.path().len() > 1).then(|| quote(&format!("--host=unix://{}", url.path()))));
    Ok([arguments, vec!["system".into(), "dial-stdio".into()]].concat())
}

/// ssh gets one end of a socket, so it learns of jobrun's end, and of a half-close, as an engine would.
fn dial(arguments: &[String], environment: &Environment, stderr: LastStderrLine) -> io::Result<UnixStream> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut command = tokio::process::Command::from(environment.command("ssh"));
    command
        .args(arguments)
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::piped());
    // Ctrl-C, and GitHub's sweep of a job's processes, must leave the way open for the cleanup.
    let child = command.process_group(0).env_remove("RUNNER_TRACKING_ID").spawn();
    let child = child.map_err(|error| io::Error::other(format!("cannot run ssh: {error}")))?;
    tokio::spawn(async move {
        let failed = child.wait_with_output().await.ok().filter(|output| !output.status.success())?;
        *stderr.lock().unwrap() = String::from_utf8_lossy(&failed.stderr).lines().last().map(str::to_owned);
        Some(())
    });
    ours.set_nonblocking(true)?;
    UnixStream::from_std(ours)
}

/// Whether the answer comes from something that stands before the engine.
pub fn is_unavailable(status: StatusCode) -> bool {
    [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT].contains(&status)
}

pub fn is_transient(error: &Error) -> bool {
    match status(error) {
        Some(status) => StatusCode::from_u16(status).is_ok_and(is_unavailable),
        None => matches!(error, Error::HyperLegacyError { .. } | Error::IOError { .. }),
    }
}

/// For the first call. An engine that is not there must be noticed at once, since the next runner is waiting.
/// Over a network, a dropped connection is also how a certificate or a login is refused.
pub fn is_transient_at_first(error: &Error, is_local: bool) -> bool {
    match error {
        Error::HyperLegacyError { err } => is_local && !err.is_connect(),
        _ => status(error).is_some() && is_transient(error),
    }
}

pub fn describe(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            message.trim().into()
        }
        _ => root_cause(error),
    }
}

pub fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
