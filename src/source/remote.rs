//! A file on a web server or in an S3 store, and the requests for it.

use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use reqwest::{
    Client, Response, StatusCode,
    header::{CONTENT_RANGE, HeaderMap, IF_NONE_MATCH, RANGE},
};

use super::fetcher::{FetchError, local_path, unreadable};
use crate::{
    base::{
        Backoff, blocking,
        http::{self, Proxy, ProxySettings},
        show_duration,
    },
    model::{Events, FaultKind, Outcome, SourceEvent},
    plan::Plan,
    store::{
        exports::{MARK_BYTES, Mark, MarkFinder, ZSTD_MAGIC},
        s3::{self, Access, S3Error},
    },
};

const MAX_PAUSE: Duration = Duration::from_secs(120);

pub enum Address {
    Web(String, Client),
    Object(Box<s3::Client>),
}

impl Address {
    /// None for a location on this machine.
    pub(super) async fn of(location: &str, access: Access<'_>, proxy: &Proxy) -> Result<Option<Self>, FetchError> {
        if s3::is_url(location) {
            let client = s3::Client::for_reading(location, access, proxy).await.map_err(FetchError::Refused)?;
            return Ok(Some(Self::Object(client.into())));
        }
        if !http::is_url(location) {
            return Ok(None);
        }
        let client = http::client(access.idle, &ProxySettings::new(proxy, access.environment));
        Ok(Some(Self::Web(location.to_owned(), client.map_err(FetchError::Broken)?)))
    }

    /// What the cache knows it by.
    pub fn identity(&self) -> String {
        match self {
            Self::Web(url, _) => url.clone(),
            Self::Object(client) => client.identity.clone(),
        }
    }
}

pub struct Remote<'a> {
    address: Address,
    idle: Duration,
    backoff: Backoff,
    /// Who is told of retries, and the source's name.
    listener: Option<(&'a Events, &'a str)>,
}

impl<'a> Remote<'a> {
    pub(super) fn new(address: Address, idle: Duration) -> Self {
        Self { address, idle, backoff: Backoff::new(idle), listener: None }
    }

    pub fn telling(self, events: &'a Events, source: &'a str) -> Self {
        Self { listener: Some((events, source)), ..self }
    }

    /// Asks until there is a successful reply.
    pub(super) async fn request(&mut self, headers: HeaderMap) -> Result<Response, FetchError> {
        let is_conditional = headers.contains_key(IF_NONE_MATCH);
        loop {
            let mut asked_pause = None;
            let why = match self.ask(headers.clone()).await {
                Ok(response) => match response.status() {
                    status if status.is_success() => return Ok(response),
                    StatusCode::NOT_MODIFIED if is_conditional => return Ok(response),
                    // The file is there, but it is shorter.
                    StatusCode::RANGE_NOT_SATISFIABLE if headers.contains_key(RANGE) => return Ok(response),
                    status => return Err(FetchError::Broken(status.to_string())),
                },
                Err(s3::Error::Refused(refusal)) if http::is_transient(refusal.status) => {
                    asked_pause = refusal.retry_after.as_deref().and_then(retry_after);
                    refusal.status.to_string()
                }
                Err(s3::Error::Refused(refusal)) => return Err(self.explain(&refusal)),
                Err(s3::Error::Connection(why)) => why,
                Err(s3::Error::Other(why)) => return Err(FetchError::Refused(why)),
            };
            self.pause_after(why, asked_pause).await?;
        }
    }

    /// A web server may be an S3 store too, with a public bucket or a signed URL. So its errors are read as a store's.
    async fn ask(&self, headers: HeaderMap) -> Result<Response, s3::Error> {
        match &self.address {
            Address::Object(client) => Box::pin(client.download(headers)).await,
            Address::Web(url, client) => {
                let sent = client.get(url).headers(headers).send().await;
                s3::answer_or_refusal(sent.map_err(|error| s3::Error::Connection(http::describe(error, self.idle)))?)
                    .await
            }
        }
    }

    fn explain(&self, refusal: &S3Error) -> FetchError {
        let status = refusal.status;
        match (status, &self.address) {
            (StatusCode::FORBIDDEN, _) if refusal.may_hide_missing_key() => FetchError::Hidden(format!(
                "{status} (AccessDenied: it is not there, or may not be read; a store tells which only to those who may list the bucket)"
            )),
            (_, Address::Object(_)) if !refusal.is_missing_key() => FetchError::Refused(refusal.to_string()),
            (StatusCode::NOT_FOUND | StatusCode::GONE, _) => FetchError::NotFound(status.to_string()),
            (StatusCode::UNAUTHORIZED, _) => {
                let cure = "use a signed URL, or `rewrite` it to https://USER:TOKEN@HOST/ in the config";
                FetchError::Refused(format!("{status}: the server wants a login; {cure}"))
            }
            _ => FetchError::Broken(status.to_string()),
        }
    }

    /// Pauses before the next try, unless that was the last. `asked_pause` is the server's request.
    pub(super) async fn pause_after(&mut self, why: String, asked_pause: Option<Duration>) -> Result<(), FetchError> {
        let Some(pause) = self.backoff.after_failure() else {
            return Err(FetchError::Broken(format!("{why} ({} tries)", self.backoff.failures)));
        };
        let pause = pause.max(asked_pause.unwrap_or_default());
        if pause > MAX_PAUSE {
            let pause = show_duration(pause);
            return Err(FetchError::Broken(format!("{why}, and the server asks for a pause of {pause}")));
        }
        if let Some((events, source)) = self.listener {
            events.source(source, SourceEvent::Retrying { why, pause });
        }
        tokio::time::sleep(pause).await;
        Ok(())
    }

    pub fn forget_failures(&mut self) {
        self.backoff = Backoff::new(self.idle);
    }
}

fn retry_after(text: &str) -> Option<Duration> {
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

/// A pull request's export is there only for that pull request's runs.
pub async fn exists(plan: &Plan, location: &str) -> Result<bool, Outcome> {
    let location = plan.config.rewrite.apply(location);
    match mark_at(plan, &location).await {
        Ok(mark) => Ok(mark.is_visible_to(plan.pull_request())),
        Err(FetchError::NotFound(_)) => Ok(false),
        Err(
            FetchError::Broken(why)
            | FetchError::Refused(why)
            | FetchError::Hidden(why)
            | FetchError::NotAsRecorded(why),
        ) => Err(FaultKind::Source.because(format!("{}: {why}", http::shown(&location))).into()),
        Err(FetchError::Final(outcome)) => Err(outcome),
    }
}

/// Fails if nothing is there.
async fn mark_at(plan: &Plan, location: &str) -> Result<Mark, FetchError> {
    let Some(address) = Address::of(location, plan.s3_access(), &Proxy::Environment).await? else {
        let path = local_path(location, &plan.environment);
        let reading =
            move || if path.metadata()?.is_file() { Mark::of_file(&File::open(path)?) } else { Ok(Mark::None) };
        return blocking(reading).await.map_err(unreadable);
    };
    let idle = plan.config.limits.idle;
    let mut remote = Remote::new(address, idle);
    // Not HEAD: a signed URL is good for one method only.
    let first = remote.request(range("0-0")).await?;
    if let Some(mark) = Mark::in_headers(first.headers()) {
        return Ok(mark);
    }
    let rest = match first.status() {
        StatusCode::RANGE_NOT_SATISFIABLE => return Ok(Mark::None),
        StatusCode::PARTIAL_CONTENT => {
            // Not every server takes a range that is counted from the end.
            let start = total_size(&first).unwrap_or_default().saturating_sub(MARK_BYTES as u64);
            remote.request(range(&format!("{start}-"))).await?
        }
        _ => first,
    };
    mark_at_end(rest, idle).await
}

fn range(bytes: &str) -> HeaderMap {
    HeaderMap::from_iter([(RANGE, format!("bytes={bytes}").parse().expect("digits are valid in a header"))])
}

fn total_size(response: &Response) -> Option<u64> {
    response.headers().get(CONTENT_RANGE)?.to_str().ok()?.rsplit_once('/')?.1.parse().ok()
}

/// A server that ignores ranges sends the whole file. That is read to its end only if it can be an export.
async fn mark_at_end(mut response: Response, idle: Duration) -> Result<Mark, FetchError> {
    let mut is_start_of_file = match response.status() {
        StatusCode::RANGE_NOT_SATISFIABLE => return Err(FetchError::Broken("it changed while it was read".into())),
        status => status != StatusCode::PARTIAL_CONTENT,
    };
    let mut finder = MarkFinder::default();
    while let Some(chunk) = response.chunk().await.map_err(|error| FetchError::Broken(http::describe(error, idle)))? {
        if is_start_of_file && chunk.iter().zip(ZSTD_MAGIC).any(|(found, wanted)| found != wanted) {
            return Ok(Mark::None);
        }
        is_start_of_file = false;
        finder.push(&chunk);
    }
    Ok(finder.mark())
}
