//! Requests to GitHub's REST API: paging, retries, rate limits and the size of replies.

use std::{fmt::Debug, sync::OnceLock, time::Duration};

use reqwest::{Client, Response, StatusCode, Url, header::HeaderMap};
use serde::de::DeserializeOwned;

use crate::{
    base::{
        Backoff, Environment, Repo,
        http::{self, Proxy, ProxySettings},
        show_duration, show_size,
    },
    model::{Events, Fault, FaultKind},
};

/// Without this, replies would change whenever GitHub moves its default.
const API_VERSION: &str = "2022-11-28";
const MAX_REPLY_BYTES: usize = 32 << 20;
/// How much is kept of a file whose end is asked for.
const END_BYTES: usize = 1 << 20;
pub const MAX_PAGES: usize = 100;
/// A rate limit that lasts longer is a fault, rather than a machine that seems to hang.
const MAX_WAIT: Duration = Duration::from_secs(90);
/// How many of them one request waits out.
const MAX_RATE_LIMITS: u32 = 3;

pub struct Api {
    /// What all URLs start with, with a slash at the end.
    base: String,
    pub token: Option<String>,
    idle: Duration,
    retry_limit: Duration,
    proxies: ProxySettings,
    client: OnceLock<Result<Client, String>>,
    /// Set once GitHub could not be reached, so that the next question does not wait again.
    outage: OnceLock<Outage>,
    events: Events,
}

struct Outage {
    why: String,
    retry_after: Duration,
}

#[derive(Debug)]
pub struct RequestError {
    pub fault: Fault,
    pub cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cause {
    /// GitHub refused the token.
    Unauthorized,
    /// The token lacks a permission.
    Forbidden,
    /// Asking again would not help.
    Final,
    /// An outage, or a rate limit.
    Passing { retry_after: Duration },
}

impl From<Fault> for RequestError {
    fn from(fault: Fault) -> Self {
        Self { fault, cause: Cause::Final }
    }
}

impl From<RequestError> for Fault {
    fn from(error: RequestError) -> Self {
        error.fault
    }
}

enum Failure {
    Refused(String, Cause),
    Final(String),
    Passing(String),
    Limited(Duration),
}

#[derive(Clone, Copy)]
enum Method<'a> {
    Get { known_etag: Option<&'a str> },
    GetEnd,
    Post(&'a serde_json::Value),
}

pub struct Reply {
    url: Url,
    status: StatusCode,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Reply {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let decoded = serde_json::from_slice(&self.body);
        decoded.map_err(|error| fault(&self.url, &format!("the reply cannot be read: {error}")))
    }

    pub fn next_page(&self) -> Result<Option<Url>, Fault> {
        let mut links = self.header("link").unwrap_or_default().split('<').filter_map(|link| link.split_once('>'));
        let Some((next, _)) = links.find(|(_, relation)| relation.contains("\"next\"")) else { return Ok(None) };
        // The token goes with every request, so no reply may send us elsewhere.
        match self.url.join(next) {
            Ok(next) if next.origin() == self.url.origin() => Ok(Some(next)),
            _ => Err(fault(&self.url, "its next page is on another server")),
        }
    }

    /// If so, it has no body.
    pub fn is_unchanged(&self) -> bool {
        self.status == StatusCode::NOT_MODIFIED
    }

    pub fn etag(&self) -> Option<&str> {
        self.header("etag")
    }

    /// How many requests the token may make in an hour.
    pub fn hourly_limit(&self) -> Option<u32> {
        self.header("x-ratelimit-limit")?.parse().ok()
    }

    /// When that hour ends.
    pub fn reset_time(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_second(self.header("x-ratelimit-reset")?.parse().ok()?).ok()
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl Api {
    pub fn new(repo: &Repo, github: &GitHub) -> Self {
        Self::below(&format!("repos/{repo}/"), github)
    }

    pub fn below(path: &str, github: &GitHub) -> Self {
        Self {
            base: format!("{}/{path}", github.api_url.trim_end_matches('/')),
            token: github.token.clone(),
            idle: github.idle,
            retry_limit: github.retry_limit,
            proxies: github.proxies.clone(),
            client: OnceLock::new(),
            outage: OnceLock::new(),
            events: github.events.clone(),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, RequestError> {
        Ok(self.get_if_changed(&self.url(path)?, None).await?.decode()?)
    }

    pub async fn get_if_changed(&self, url: &Url, known_etag: Option<&str>) -> Result<Reply, RequestError> {
        self.request(url, Method::Get { known_etag }).await
    }

    /// The end of a text file of any size.
    pub async fn get_end(&self, url: &Url) -> Result<String, RequestError> {
        Ok(String::from_utf8_lossy(&self.request(url, Method::GetEnd).await?.body).into_owned())
    }

    /// For requests that do no harm when they are repeated.
    pub async fn post(&self, path: &str, body: &serde_json::Value) -> Result<(), Fault> {
        self.request(&self.url(path)?, Method::Post(body)).await?;
        Ok(())
    }

    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, Fault> {
        let mut url = self.url(&format!("{path}?per_page=100"))?;
        let mut all = Vec::new();
        for _ in 0..MAX_PAGES {
            let reply = self.get_if_changed(&url, None).await?;
            all.extend(reply.decode::<Vec<T>>()?);
            let Some(next) = reply.next_page()? else { return Ok(all) };
            url = next;
        }
        Err(fault(&url, &format!("the list is longer than the limit of {MAX_PAGES} pages")))
    }

    /// After an outage, lets requests go out again.
    pub fn forget_outage(&mut self) {
        self.outage.take();
    }

    pub fn url(&self, path: &str) -> Result<Url, Fault> {
        let url = Url::parse(&format!("{}{path}", self.base));
        url.map_err(|error| FaultKind::Github.because(format!("GITHUB_API_URL is not a URL: {error}")))
    }

    async fn request(&self, url: &Url, method: Method<'_>) -> Result<Reply, RequestError> {
        let mut backoff = Backoff::new(self.retry_limit);
        let mut rate_limits = 0;
        loop {
            if let Some(Outage { why, retry_after }) = self.outage.get() {
                let cause = Cause::Passing { retry_after: *retry_after };
                return Err(RequestError { fault: fault(url, why), cause });
            }
            match self.request_once(url, method).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Refused(why, cause)) => return Err(RequestError { fault: fault(url, &why), cause }),
                Err(Failure::Final(why)) => return Err(fault(url, &why).into()),
                Err(Failure::Passing(why)) => match backoff.after_failure() {
                    Some(pause) => tokio::time::sleep(pause).await,
                    None => self.note_outage(format!("{why} ({} tries)", backoff.failures), Duration::ZERO),
                },
                Err(Failure::Limited(wait)) if rate_limits == MAX_RATE_LIMITS || wait > MAX_WAIT => {
                    let advice = if self.token.is_none() { "; GITHUB_TOKEN would raise it" } else { "" };
                    self.note_outage(format!("the rate limit lasts another {}{advice}", show_duration(wait)), wait);
                }
                Err(Failure::Limited(wait)) => {
                    rate_limits += 1;
                    self.events.note(format!("waiting {} for GitHub's rate limit", show_duration(wait)));
                    tokio::time::sleep(wait).await;
                }
            }
        }
    }

    fn note_outage(&self, why: String, retry_after: Duration) {
        self.outage.get_or_init(|| Outage { why, retry_after });
    }

    async fn request_once(&self, url: &Url, method: Method<'_>) -> Result<Reply, Failure> {
        let client = self.client.get_or_init(|| http::client(self.idle, &self.proxies));
        let client = client.clone().map_err(Failure::Final)?;
        let request = match method {
            Method::Post(body) => {
                client.post(url.clone()).header("content-type", "application/json").body(body.to_string())
            }
            Method::Get { known_etag: Some(etag) } => client.get(url.clone()).header("if-none-match", etag),
            Method::Get { known_etag: None } | Method::GetEnd => client.get(url.clone()),
        };
        let request = request.timeout(self.idle * 6).header("accept", "application/vnd.github+json");
        let mut request = request.header("x-github-api-version", API_VERSION);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        tracing::debug!("asking {}", http::shown(url.as_str()));
        let response = request.send().await.map_err(|error| self.broken(error))?;
        let status = response.status();
        let headers = response.headers().clone();
        let body = self.body(response, method).await?;
        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            return Ok(Reply { url: url.clone(), status, headers, body });
        }
        let json = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
        let message = self.events.secrets.mask(json["message"].as_str().unwrap_or_default());
        let message: String = message.chars().take(200).collect();
        Err(match (rate_limit(status, &headers, &message), status) {
            (Some(wait), _) => Failure::Limited(wait),
            (_, StatusCode::NOT_FOUND) if self.token.is_none() => {
                Failure::Final(format!("{status} (a private repository needs GITHUB_TOKEN)"))
            }
            (_, StatusCode::UNAUTHORIZED) => Failure::Refused(format!("{status}: {message}"), Cause::Unauthorized),
            (_, StatusCode::FORBIDDEN) => Failure::Refused(format!("{status}: {message}"), Cause::Forbidden),
            _ if status.is_server_error() => Failure::Passing(status.to_string()),
            _ => Failure::Final(format!("{status}: {message}")),
        })
    }

    async fn body(&self, mut response: Response, method: Method<'_>) -> Result<Vec<u8>, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            body.extend_from_slice(&chunk);
            if matches!(method, Method::GetEnd) && body.len() > 2 * END_BYTES {
                body.drain(..body.len() - END_BYTES);
            }
            if body.len() > MAX_REPLY_BYTES {
                return Err(Failure::Final(format!(
                    "the reply is larger than the limit of {}",
                    show_size(MAX_REPLY_BYTES as u64)
                )));
            }
        }
        Ok(body)
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        Failure::Passing(http::describe(error, self.idle))
    }
}

fn fault(url: &Url, why: &str) -> Fault {
    FaultKind::Github.because(format!("the request to GitHub for {} failed: {why}", url.path()))
}

/// How long GitHub asks us to wait, if this refusal is a rate limit.
fn rate_limit(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Duration> {
    if status != StatusCode::FORBIDDEN && status != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    let number = |name: &str| headers.get(name)?.to_str().ok()?.parse::<u32>().ok().map(u64::from);
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    let reset = if number("x-ratelimit-remaining") == Some(0) { number("x-ratelimit-reset") } else { None };
    let secondary = status == StatusCode::TOO_MANY_REQUESTS || message.contains("secondary rate limit");
    let seconds =
        number("retry-after").or(reset.map(|reset| reset.saturating_sub(now) + 1)).or(secondary.then_some(60));
    seconds.map(Duration::from_secs)
}

/// Where GitHub's API is, and how to ask it.
#[derive(Clone)]
pub struct GitHub {
    pub api_url: String,
    pub token: Option<String>,
    /// How long it may stay silent.
    pub idle: Duration,
    /// How long its trouble may last.
    pub retry_limit: Duration,
    pub proxies: ProxySettings,
    pub events: Events,
}

impl GitHub {
    pub fn new(environment: &Environment, idle: Duration, events: Events) -> Self {
        Self {
            api_url: environment.get("GITHUB_API_URL").unwrap_or("https://api.github.com".into()),
            token: environment.github_token().map(|token| token.trim().to_owned()),
            idle,
            retry_limit: idle,
            proxies: ProxySettings::new(&Proxy::Environment, environment),
            events,
        }
    }
}
