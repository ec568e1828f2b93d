//! Checks that runs can be published, and that their links will lead to them.

use std::time::Duration;

use tokio::time::timeout;

use super::diagnosis::Diagnosis;
use crate::{
    base::{Environment, show_duration},
    spec::config::{Config, PublishConfig},
    store::{published::Site, s3::Access},
};

const CHECK: &str = "publish";
/// Every machine writes the same file, so they cannot disturb each other.
const DIRECTORY: &str = "doctor";
const FILE: &str = "doctor/check.txt";
const TEXT: &str = "`jobrun doctor` has written this.\n";
/// An agent's hook waits for this before each job.
const TIME_LIMIT: Duration = Duration::from_secs(4);

/// A store that is down changes no verdict, so this is never worse than a warning.
pub async fn examine(config: &Config, environment: &Environment) -> Option<Diagnosis> {
    let publish = config.publish.as_ref()?;
    let access = || Access { environment, settings: config.s3, idle: config.limits.idle };
    let to = &publish.to;
    if let Err(why) = briefly(write(publish, access())).await {
        let remedy = "make that directory or bucket, and let this user or these keys put, get and list there";
        return Some(Diagnosis::warning(CHECK, format!("cannot use {to}: {why}"), remedy));
    }
    let Some(url) = publish.url() else {
        return Some(Diagnosis::ok(CHECK, format!("runs go to {to}; without `url`, nothing links to them")));
    };
    Some(match briefly(read(url, access())).await {
        Ok(()) => Diagnosis::ok(CHECK, format!("runs go to {to}, and {url} shows them")),
        Err(why) => Diagnosis::warning(
            CHECK,
            format!("{url} does not show the files in {to}: {why}"),
            "correct publish.url, unless it needs a login or this machine cannot reach it",
        ),
    })
}

async fn write(publish: &PublishConfig, access: Access<'_>) -> Result<(), String> {
    let site = Site::open(&publish.to, access).await?;
    site.put(FILE, TEXT.into()).await?;
    site.list(DIRECTORY, 1).await?;
    site.get(FILE).await.map(drop)
}

async fn read(url: &str, access: Access<'_>) -> Result<(), String> {
    match Site::open(url, access).await?.get(FILE).await? {
        Some(text) if text == TEXT.as_bytes() => Ok(()),
        Some(_) => Err(format!("it has another {FILE}")),
        None => Err(format!("it has no {FILE}")),
    }
}

async fn briefly(step: impl Future<Output = Result<(), String>>) -> Result<(), String> {
    let late = Err(format!("it did not work within {}", show_duration(TIME_LIMIT)));
    timeout(TIME_LIMIT, Box::pin(step)).await.unwrap_or(late)
}
