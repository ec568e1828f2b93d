//! `archive` and `file` sources, through the cache.
//!
//! One with a checksum is cached under that and never asked for again. Any other is cached under its
//! location, and used again if the server, or a local file's stamps, show that it has not changed.

use std::{fs::File, os::unix::fs::MetadataExt, path::Path};

use super::{
    fetcher::{FetchError, Fetched, Fetcher, clear, local_path, make_room, unreadable, unwritable},
    receive::{Received, Receiver},
    remote::Address,
};
use crate::{
    base::{blocking, raw},
    plan::SourcePlan,
    store::{Content, Key, exports::Mark},
};

/// What the caller has, and what it would take.
#[derive(Clone)]
pub struct Question {
    /// The version that it has.
    pub known: Option<String>,
    /// The run's.
    pull_request: Option<u64>,
    /// With a checksum, it does not matter who made it.
    has_checksum: bool,
}

impl Question {
    pub(super) fn check_mark(&self, mark: Mark) -> Result<(), FetchError> {
        if self.has_checksum || mark.is_visible_to(self.pull_request) {
            return Ok(());
        }
        Err(FetchError::NotFound("a pull request's run exported it, so only that pull request's runs read it".into()))
    }
}

/// In the cache, the version of a pull request's export starts with this, its number and a space.
const MARKED_VERSION: &str = "pull-request";

fn join_mark(mark: Mark, version: Option<String>) -> Option<String> {
    let Mark::PullRequest(number) = mark else { return version };
    let number = number.map(|number| number.to_string()).unwrap_or_default();
    Some(format!("{MARKED_VERSION}{number} {}", version.unwrap_or_default()))
}

fn split_mark(cached: &str) -> (Mark, &str) {
    let marked = cached.strip_prefix(MARKED_VERSION).and_then(|rest| rest.split_once(' '));
    marked.map_or((Mark::None, cached), |(number, version)| (Mark::PullRequest(number.parse().ok()), version))
}

/// What asking for a source gave.
pub enum Answer {
    Unchanged,
    New { received: Received, version: Option<String> },
}

impl Fetcher {
    pub(super) async fn fetch_packed(&self, plan: &SourcePlan, location: &str) -> Result<Fetched, FetchError> {
        let (strip, sha256) = plan.fetch.strip_and_sum();
        let address = Address::of(location, self.s3_access(), &plan.proxy).await?;
        let path = local_path(location, &self.environment);
        let place = address.as_ref().map_or(raw::os_to_text(&path), Address::identity);
        // The first version of such an entry does not always say that it is a pull request's export.
        let format = if address.is_some() && sha256.is_none() { "packed-2" } else { "packed" };
        let key = Key::of((format, sha256.map_or(&*place, |sum| sum), strip, &plan.into));
        let cache = self.cache();
        let _lock = self.lock_for_fetch(plan, &key).await?;
        let mut known = self.cached(plan, &key).await;
        if let Some((entry, metadata)) = known
            .take_if(|(_, metadata)| sha256.is_some() || metadata.version.is_none() && metadata.stored > self.since)
        {
            return Ok(Fetched::cached(entry, metadata));
        }
        let cached_version = known.as_ref().and_then(|(_, metadata)| metadata.version.as_deref()).unwrap_or_default();
        let (cached_mark, cached_version) = split_mark(cached_version);
        let question = Question {
            known: (!cached_version.is_empty()).then(|| cached_version.to_owned()),
            pull_request: self.pull_request,
            has_checksum: sha256.is_some(),
        };
        let entry = cache.begin(&key).await.map_err(unwritable)?;
        let target = make_room(&entry.tree(), plan).await?;
        let answer = match address {
            Some(address) => self.download(plan, address, &target, &question).await?,
            None => {
                let receiver = self.receiver(plan, &target);
                let question = question.clone();
                blocking(move || read_file(&path, receiver, &question)).await?
            }
        };
        match (answer, known) {
            (Answer::New { received: Received { content, bytes, mark, warnings }, version }, _) => {
                if version.is_none()
                    && let Err(hidden) = question.check_mark(mark)
                {
                    return clear(&target).await.and(Err(hidden));
                }
                entry.publish(content.clone(), join_mark(mark, version), bytes).await.map_err(unwritable)?;
                // With a version it is cached even so. A source with `wait` would otherwise download it again and again.
                question.check_mark(mark)?;
                for warning in warnings {
                    self.events.warn(format!("source {}: {warning}", plan.name));
                }
                let what = format!("{} {}", if strip.is_some() { "unpacked" } else { "saved" }, content.what);
                Ok(Fetched::on(entry, Content { what, ..content }))
            }
            (Answer::Unchanged, Some((entry, metadata))) => {
                question.check_mark(cached_mark)?;
                Ok(Fetched::cached(entry, metadata))
            }
            (Answer::Unchanged, None) => unreachable!("no version was asked about"),
        }
    }
}

fn read_file(path: &Path, receiver: Receiver, question: &Question) -> Result<Answer, FetchError> {
    let file = File::open(path).map_err(unreadable)?;
    let version = stamps(&file);
    if version.is_some() && version == question.known {
        return Ok(Answer::Unchanged);
    }
    question.check_mark(Mark::of_file(&file).map_err(unreadable)?)?;
    Ok(Answer::New { received: receiver.receive(file)?, version })
}

/// No program can write to a file and keep all of these.
fn stamps(file: &File) -> Option<String> {
    let found = file.metadata().ok().filter(|found| found.is_file())?;
    Some(format!("{}-{}-{}-{}.{}", found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
}
