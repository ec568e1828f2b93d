//! Tells whether a file is at a location, without fetching it.

use std::{fs::File, time::Duration};

use reqwest::{
    Response, StatusCode,
    header::{CONTENT_RANGE, HeaderMap, RANGE},
};

use super::{
    fetcher::{FetchError, local_path, unreadable},
    remote::{Address, Remote},
};
use crate::{
    base::{
        blocking::blocking,
        http::{self, Proxy},
    },
    model::outcome::{FaultKind, Outcome},
    plan::Plan,
    store::exports::{MARK_BYTES, Mark, MarkFinder, ZSTD_MAGIC},
};

/// A pull request's export is there only for that pull request's runs.
pub async fn exists(plan: &Plan, location: &str) -> Result<bool, Outcome> {
    let location = plan.config.rewrite.apply(location);
    match mark_at(plan, &location).await {
        Ok(mark) => Ok(mark.is_visible_to(plan.pull_request())),
        Err(FetchError::NotFound(_)) => Ok(false),
        Err(FetchError::Broken(why) | FetchError::Refused(why)) => {
            Err(FaultKind::Source.because(format!("{}: {why}", http::shown(&location))).into())
        }
        Err(FetchError::Final(outcome)) => Err(outcome),
    }
}

/// Fails if nothing is there.
async fn mark_at(plan: &Plan, location: &str) -> Result<Mark, FetchError> {
    let Some(address) = Address::of(location, &plan.environment)? else {
        let path = local_path(location, &plan.environment);
        let reading =
            move || if path.metadata()?.is_file() { Mark::of_file(&File::open(path)?) } else { Ok(Mark::None) };
        return blocking(reading).await.map_err(unreadable);
    };
    let idle = plan.config.limits.idle;
    let mut remote = Remote::new(address, &Proxy::Environment, &plan.environment, idle)?;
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
