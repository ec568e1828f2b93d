//! Downloads over HTTP into a receiver, resuming where the server allows it.

use std::{
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use reqwest::{
    Client, Response, StatusCode,
    header::{
        CACHE_CONTROL, CONTENT_RANGE, DATE, ETAG, HeaderMap, HeaderValue, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE,
        LAST_MODIFIED, RANGE, RETRY_AFTER,
    },
};
use tokio::sync::mpsc;

use super::{FetchError, Fetcher, packed::Answer};
use crate::{
    base::{
        blocking::blocking,
        chunks::Chunks,
        http,
        proxy::ProxySettings,
        retry::Backoff,
        units::{show_duration, show_size},
    },
    model::event::{Event, SourceEvent},
    plan::SourcePlan,
};

const CHUNKS_AHEAD: usize = 32;
const MAX_PAUSE: Duration = Duration::from_secs(120);
/// Breaks that are forgiven because the download got further in between.
const MAX_RESUMES: u32 = 50;

struct Download<'a> {
    fetcher: &'a Fetcher,
    client: Client,
    url: &'a str,
    /// The source's.
    name: &'a str,
    backoff: Backoff,
    resumes: u32,
}

/// How passing on one version of the content ended.
enum Passed {
    /// It is all there, or the receiver wants no more.
    Done,
    /// It broke off and cannot be resumed. The server may have begun to send it anew.
    StartOver(Option<Response>),
}

impl Fetcher {
    /// `known` is the version that the caller has already.
    pub(super) async fn download(
        &self,
        plan: &SourcePlan,
        url: &str,
        target: &Path,
        known: Option<&str>,
    ) -> Result<Answer, FetchError> {
        let proxies = ProxySettings::new(&plan.proxy, &self.environment);
        let client = http::client(self.limits.idle, &proxies).map_err(FetchError::Broken)?;
        let backoff = Backoff::new(self.limits.idle);
        let mut download = Download { fetcher: self, client, url, name: &plan.name, backoff, resumes: 0 };
        let condition = known.and_then(|version| HeaderValue::from_str(version).ok());
        let condition = condition.map(|version| {
            (if version.as_bytes().ends_with(b" GMT") { IF_MODIFIED_SINCE } else { IF_NONE_MATCH }, version)
        });
        let mut response = download.request(condition.into_iter().collect()).await?;
        // Not every server honours the condition, and then its version tells as much.
        if known.is_some()
            && (response.status() == StatusCode::NOT_MODIFIED || lasting_version(&response).as_deref() == known)
        {
            return Ok(Answer::Unchanged);
        }
        loop {
            let version = lasting_version(&response);
            let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD);
            let receiver = self.receiver(plan, target);
            let receiving =
                blocking(move || receiver.receive(Chunks::new(std::iter::from_fn(|| chunks.blocking_recv()))));
            let (passed, received) = tokio::join!(download.pass_on(response, sender), receiving);
            response = match passed? {
                Passed::Done => return received.map(|received| Answer::New(received, version)),
                Passed::StartOver(Some(response)) => response,
                Passed::StartOver(None) => download.request(HeaderMap::new()).await?,
            };
            super::clear(target).await?;
        }
    }
}

impl Download<'_> {
    /// Asks until there is a successful reply.
    async fn request(&mut self, headers: HeaderMap) -> Result<Response, FetchError> {
        let is_conditional = headers.contains_key(IF_NONE_MATCH) || headers.contains_key(IF_MODIFIED_SINCE);
        loop {
            let mut asked_pause = None;
            let why = match self.client.get(self.url).headers(headers.clone()).send().await {
                Ok(response) => match response.status() {
                    status if status.is_success() => return Ok(response),
                    StatusCode::NOT_MODIFIED if is_conditional => return Ok(response),
                    status @ (StatusCode::NOT_FOUND | StatusCode::GONE) => {
                        return Err(FetchError::NotFound(status.to_string()));
                    }
                    status @ StatusCode::UNAUTHORIZED => {
                        let cure = "use a signed URL, or `rewrite` it to https://USER:TOKEN@HOST/ in the config";
                        return Err(FetchError::Refused(format!("{status}: the server wants a login; {cure}")));
                    }
                    StatusCode::FORBIDDEN => return Err(forbidden(response).await),
                    status if may_pass(status) => {
                        asked_pause = retry_after(&response);
                        status.to_string()
                    }
                    status => return Err(FetchError::Broken(status.to_string())),
                },
                Err(error) => http::describe(error, self.fetcher.limits.idle),
            };
            self.failed(why, asked_pause).await?;
        }
    }

    /// Pauses before the next try, unless that was the last. `asked_pause` is the server's request.
    async fn failed(&mut self, why: String, asked_pause: Option<Duration>) -> Result<(), FetchError> {
        let Some(pause) = self.backoff.after_failure() else {
            return Err(FetchError::Broken(format!("{why} ({} tries)", self.backoff.failures)));
        };
        let pause = pause.max(asked_pause.unwrap_or_default());
        if pause > MAX_PAUSE {
            return Err(FetchError::Broken(format!(
                "{why}, and the server asks for a pause of {}",
                show_duration(pause)
            )));
        }
        self.fetcher.events.source(self.name, SourceEvent::Retrying { why, pause });
        tokio::time::sleep(pause).await;
        Ok(())
    }

    async fn pass_on(
        &mut self,
        mut response: Response,
        sender: mpsc::Sender<io::Result<Bytes>>,
    ) -> Result<Passed, FetchError> {
        let total = response.content_length();
        let version = version_of(&response);
        let mut offset = 0;
        let mut resumed_at = 0;
        loop {
            let why = match response.chunk().await {
                Ok(Some(chunk)) => {
                    offset += chunk.len() as u64;
                    let what = format!("source {}", self.name);
                    self.fetcher.events.send(Event::Progress { what, done: offset, total });
                    if sender.send(Ok(chunk)).await.is_err() {
                        return Ok(Passed::Done);
                    }
                    continue;
                }
                Ok(None) if total.is_none_or(|total| offset >= total) => return Ok(Passed::Done),
                Ok(None) => "the server sent only a part".into(),
                Err(error) => http::describe(error, self.fetcher.limits.idle),
            };
            if resumed_at > 0 && offset > resumed_at && self.resumes < MAX_RESUMES {
                self.backoff = Backoff::new(self.fetcher.limits.idle);
                self.resumes += 1;
            }
            self.failed(format!("the download was cut after {}: {why}", show_size(offset)), None).await?;
            let Some(version) = &version else { return Ok(Passed::StartOver(None)) };
            let range = format!("bytes={offset}-").parse().expect("digits are valid in a header");
            response = self.request(HeaderMap::from_iter([(RANGE, range), (IF_RANGE, version.clone())])).await?;
            if response.status() != StatusCode::PARTIAL_CONTENT {
                return Ok(Passed::StartOver(Some(response)));
            }
            if !continues(&response, offset, total, version) {
                return Ok(Passed::StartOver(None));
            }
            resumed_at = offset;
        }
    }
}

fn may_pass(status: StatusCode) -> bool {
    status.is_server_error() || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

/// An S3 store answers `AccessDenied` for a missing key, unless the caller may list its keys.
async fn forbidden(mut response: Response) -> FetchError {
    let status = response.status();
    let start = response.chunk().await.ok().flatten().unwrap_or_default();
    let start = String::from_utf8_lossy(&start);
    if start.contains("AccessDenied") && !start.contains("expired") {
        FetchError::NotFound(format!("{status} (AccessDenied: it is not there, or may not be read)"))
    } else {
        FetchError::Broken(status.to_string())
    }
}

/// What tells this content from another at the same URL, byte for byte.
fn version_of(response: &Response) -> Option<HeaderValue> {
    let strong = response.headers().get(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"));
    strong.or(response.headers().get(LAST_MODIFIED)).cloned()
}

/// What a later run can ask about. A time does not do if the content may change again within its second.
fn lasting_version(response: &Response) -> Option<String> {
    let text = |name| response.headers().get(name)?.to_str().ok();
    let time = |name| httpdate::parse_http_date(text(name)?).ok();
    let is_past = || {
        time(LAST_MODIFIED).is_some_and(|at| at + Duration::from_secs(1) <= time(DATE).unwrap_or_else(SystemTime::now))
    };
    let is_storable = text(CACHE_CONTROL).is_none_or(|rules| !rules.contains("no-store"));
    if !is_storable {
        return None;
    }
    let last_modified = if is_past() { text(LAST_MODIFIED) } else { None };
    text(ETAG).or(last_modified).map(str::to_owned)
}

/// Whether a partial reply is the rest of the same content. Not every server honours `If-Range`.
fn continues(response: &Response, offset: u64, total: Option<u64>, version: &HeaderValue) -> bool {
    let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok()).unwrap_or_default();
    range.starts_with(&format!("bytes {offset}-"))
        && total.is_none_or(|total| range.ends_with(&format!("/{total}")))
        && version_of(response).is_none_or(|now| now == version)
}
