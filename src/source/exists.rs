//! Tells whether a file is at a location, without fetching it.

use std::fs::File;

use reqwest::header::{HeaderMap, HeaderValue, RANGE};

use super::{
    FetchError, local_path,
    remote::{Address, Remote},
    unreadable,
};
use crate::{
    base::{blocking::blocking, http, proxy::Proxy},
    model::outcome::{FaultKind, Outcome},
    plan::Plan,
    store::exports::{PULL_REQUEST_HEADER, has_pull_request_mark},
};

/// To a branch's run, a pull request's export is not there.
pub async fn exists(plan: &Plan, location: &str) -> Result<bool, Outcome> {
    let location = plan.config.rewrite.apply(location);
    match is_marked(plan, &location).await {
        Ok(is_marked) => Ok(!is_marked || plan.change.number.is_some()),
        Err(FetchError::NotFound(_)) => Ok(false),
        Err(FetchError::Broken(why) | FetchError::Refused(why)) => {
            Err(FaultKind::Source.because(format!("{}: {why}", http::shown(&location))).into())
        }
        Err(FetchError::Final(outcome)) => Err(outcome),
    }
}

async fn is_marked(plan: &Plan, location: &str) -> Result<bool, FetchError> {
    let Some(address) = Address::of(location, &plan.environment)? else {
        let path = local_path(location, &plan.environment);
        let reading = move || Ok(path.metadata()?.is_file() && has_pull_request_mark(&File::open(path)?)?);
        return blocking(reading).await.map_err(unreadable);
    };
    let mut remote = Remote::new(address, &Proxy::Environment, &plan.environment, plan.config.limits.idle)?;
    // Not HEAD: a signed URL is good for one method only.
    let first_byte = HeaderMap::from_iter([(RANGE, HeaderValue::from_static("bytes=0-0"))]);
    Ok(remote.request(first_byte).await?.headers().contains_key(PULL_REQUEST_HEADER))
}
