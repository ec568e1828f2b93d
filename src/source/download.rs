//! Downloads over HTTP into a receiver, resuming where the server allows it.

use std::{io, path::Path};

use bytes::Bytes;
use reqwest::{
    Client, Response, StatusCode,
    header::{CONTENT_RANGE, ETAG, HeaderValue, IF_RANGE, LAST_MODIFIED, RANGE},
};
use tokio::sync::mpsc;

use super::{Fetcher, Miss};
use crate::{
    http,
    pipe::{Chunks, blocking},
    plan::SourcePlan,
    units::show_size,
};

const CHUNKS_AHEAD: usize = 32;
/// Breaks that are forgiven because the download got further in between.
const MOST_RESUMES: u32 = 50;

struct Download<'a> {
    fetcher: &'a Fetcher,
    client: Client,
    url: &'a str,
    what: String,
    failures: u32,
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
    pub(super) async fn download(&self, plan: &SourcePlan, url: &str, target: &Path) -> Result<String, Miss> {
        let client = http::client(self.limits.idle, &plan.proxy).map_err(Miss::Broken)?;
        let what = format!("source {}", plan.name);
        let mut download = Download { fetcher: self, client, url, what, failures: 0, resumes: 0 };
        let mut response = download.request(None).await?;
        loop {
            let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD);
            let receiver = self.receiver(plan, target);
            let receiving =
                blocking(move || receiver.receive(Chunks::new(std::iter::from_fn(|| chunks.blocking_recv()))));
            let (passed, received) = tokio::join!(download.pass_on(response, sender), receiving);
            response = match passed? {
                Passed::Done => return received,
                Passed::StartOver(Some(response)) => response,
                Passed::StartOver(None) => download.request(None).await?,
            };
            super::clear(target).await?;
        }
    }
}

impl Download<'_> {
    /// Asks until there is a successful reply. `resume` is an offset, and the version that it is in.
    async fn request(&mut self, resume: Option<(u64, &HeaderValue)>) -> Result<Response, Miss> {
        loop {
            let mut request = self.client.get(self.url);
            if let Some((offset, version)) = resume {
                request = request.header(RANGE, format!("bytes={offset}-")).header(IF_RANGE, version);
            }
            let why = match request.send().await {
                Ok(response) => match response.status() {
                    status if status.is_success() => return Ok(response),
                    status @ (StatusCode::NOT_FOUND | StatusCode::GONE) => {
                        return Err(Miss::NotFound(status.to_string()));
                    }
                    status @ (StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) => status.to_string(),
                    status if status.is_server_error() => status.to_string(),
                    status => return Err(Miss::Broken(status.to_string())),
                },
                Err(error) => http::describe(error, self.fetcher.limits.idle),
            };
            self.failed(why).await?;
        }
    }

    /// Pauses before the next try, unless that was the last.
    async fn failed(&mut self, why: String) -> Result<(), Miss> {
        self.failures += 1;
        if self.failures >= http::TRIES {
            return Err(Miss::Broken(format!("{why} ({} tries)", self.failures)));
        }
        self.fetcher.events.note(format!("{}: {why}; trying again", self.what));
        tokio::time::sleep(http::pause(self.failures)).await;
        Ok(())
    }

    async fn pass_on(
        &mut self,
        mut response: Response,
        sender: mpsc::Sender<io::Result<Bytes>>,
    ) -> Result<Passed, Miss> {
        let (total, version) = (response.content_length(), version_of(&response));
        let (mut offset, mut resumed_at) = (0, 0);
        loop {
            let why = match response.chunk().await {
                Ok(Some(chunk)) => {
                    offset += chunk.len() as u64;
                    self.fetcher.events.progress(&self.what, offset, total);
                    if sender.send(Ok(chunk)).await.is_err() {
                        return Ok(Passed::Done);
                    }
                    continue;
                }
                Ok(None) if total.is_none_or(|total| offset >= total) => return Ok(Passed::Done),
                Ok(None) => "the server sent only a part".into(),
                Err(error) => http::describe(error, self.fetcher.limits.idle),
            };
            if resumed_at > 0 && offset > resumed_at && self.resumes < MOST_RESUMES {
                (self.failures, self.resumes) = (0, self.resumes + 1);
            }
            self.failed(format!("the download was cut after {}: {why}", show_size(offset))).await?;
            let Some(version) = &version else { return Ok(Passed::StartOver(None)) };
            response = self.request(Some((offset, version))).await?;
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

/// What tells this content from another at the same URL, byte for byte.
fn version_of(response: &Response) -> Option<HeaderValue> {
    let strong = response.headers().get(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"));
    strong.or(response.headers().get(LAST_MODIFIED)).cloned()
}

/// Whether a partial reply is the rest of the same content. Not every server honours `If-Range`.
fn continues(response: &Response, offset: u64, total: Option<u64>, version: &HeaderValue) -> bool {
    let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok()).unwrap_or_default();
    range.starts_with(&format!("bytes {offset}-"))
        && total.is_none_or(|total| range.ends_with(&format!("/{total}")))
        && version_of(response).is_none_or(|now| now == version)
}
