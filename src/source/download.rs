//! Downloads over HTTP into a receiver, resuming where the server allows it.

use std::{
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use reqwest::{
    Response, StatusCode,
    header::{
        CACHE_CONTROL, CONTENT_RANGE, DATE, ETAG, HeaderMap, HeaderValue, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED, RANGE,
    },
};
use tokio::sync::mpsc;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{
    fetcher::{FetchError, Fetcher, clear},
    packed::{Answer, Question},
    receive::Receiver,
    remote::{Address, Remote},
};
use crate::{
    base::{blocking, http, show_size},
    model::Event,
    plan::SourcePlan,
    store::exports::Mark,
};

const CHUNKS_AHEAD: usize = 32;
/// Breaks that are forgiven because the download got further in between.
const MAX_RESUMES: u32 = 50;

struct Download<'a> {
    fetcher: &'a Fetcher,
    remote: Remote<'a>,
    /// The source's.
    name: &'a str,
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
    pub(super) async fn download(
        &self,
        plan: &SourcePlan,
        address: Address,
        target: &Path,
        question: &Question,
    ) -> Result<Answer, FetchError> {
        let remote = Remote::new(address, self.limits.idle);
        let remote = remote.telling(&self.events, &plan.name);
        let mut download = Download { fetcher: self, remote, name: &plan.name, resumes: 0 };
        let known = question.known.as_deref();
        // For a time, a 304 only says that the content is not newer. It may have been put back to an older one.
        let tag = known.filter(|version| !version.ends_with(" GMT")).and_then(|tag| HeaderValue::from_str(tag).ok());
        let condition = tag.map(|tag| (IF_NONE_MATCH, tag));
        let mut response = download.remote.request(condition.into_iter().collect()).await?;
        // Without a condition, or if the server ignores it, the reply's version tells as much.
        if known.is_some()
            && (response.status() == StatusCode::NOT_MODIFIED || lasting_version(&response).as_deref() == known)
        {
            return Ok(Answer::Unchanged);
        }
        loop {
            let mark_in_headers = Mark::in_headers(response.headers());
            question.check_mark(mark_in_headers.unwrap_or(Mark::None))?;
            let version = lasting_version(&response);
            let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD);
            let reader =
                SyncIoBridge::new(StreamReader::new(futures::stream::poll_fn(move |task| chunks.poll_recv(task))));
            let receiver = self.receiver(plan, target);
            let receiving = blocking(move || receiver.receive(reader));
            let (passed, received) = tokio::join!(download.pass_on(response, sender), receiving);
            response = match passed? {
                Passed::Done => {
                    let mut received = received?;
                    received.mark = mark_in_headers.unwrap_or(received.mark);
                    return Ok(Answer::New { received, version });
                }
                Passed::StartOver(Some(response)) => response,
                Passed::StartOver(None) => download.remote.request(HeaderMap::new()).await?,
            };
            clear(target).await?;
        }
    }
}

impl Download<'_> {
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
                self.remote.forget_failures();
                self.resumes += 1;
            }
            self.remote.pause_after(format!("the download was cut after {}: {why}", show_size(offset)), None).await?;
            let Some(version) = &version else { return Ok(Passed::StartOver(None)) };
            let range = format!("bytes={offset}-").parse().expect("digits are valid in a header");
            response = self.remote.request(HeaderMap::from_iter([(RANGE, range), (IF_RANGE, version.clone())])).await?;
            if response.status() == StatusCode::OK {
                return Ok(Passed::StartOver(Some(response)));
            }
            if response.status() != StatusCode::PARTIAL_CONTENT || !continues(&response, offset, total, version) {
                return Ok(Passed::StartOver(None));
            }
            resumed_at = offset;
        }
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

impl Fetcher {
    pub(super) fn receiver(&self, plan: &SourcePlan, target: &Path) -> Receiver {
        let (strip, sha256) = plan.fetch.strip_and_sum();
        Receiver { target: target.to_owned(), strip, sha256: sha256.cloned(), limits: self.limits }
    }
}
