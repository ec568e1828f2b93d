//! `archive` and `file` sources, through the cache.
//!
//! One with a checksum is cached under that and never asked for again. Any other is cached under its
//! location, and used again if the server, or a local file's stamps, show that it has not changed.

use std::{fs::File, os::unix::fs::MetadataExt};

use super::{FetchError, Fetched, Fetcher, make_room, receive::Received, unreadable, unwritable};
use crate::{
    base::{blocking::blocking, http},
    plan::SourcePlan,
    store::cache::{Content, Key},
};

/// What asking for a source gave.
pub enum Answer {
    Unchanged,
    /// With its version, if it has one.
    New(Received, Option<String>),
}

impl Fetcher {
    pub(super) async fn fetch_packed(&self, plan: &SourcePlan, location: &str) -> Result<Fetched, FetchError> {
        let (strip, sha256) = plan.fetch.strip_and_sum();
        let local = (!http::is_url(location)).then(|| self.local_path(location));
        let place = local.as_ref().map_or(location.into(), |path| path.to_string_lossy());
        let key = Key::of(("packed", sha256.map_or(&*place, |sum| sum), strip, &plan.into));
        let cache = self.cache();
        let _lock = self.lock_for_fetch(plan, &key).await?;
        let mut known = cache.newest(&key).await;
        if let Some((entry, metadata)) = known
            .take_if(|(_, metadata)| sha256.is_some() || metadata.version.is_none() && metadata.stored > self.since)
        {
            return Ok(Fetched::cached(entry, metadata));
        }
        let (entry, version) = (
            cache.begin(&key).await.map_err(unwritable)?,
            known.as_ref().and_then(|(_, metadata)| metadata.version.clone()),
        );
        let target = make_room(&entry.tree(), plan).await?;
        let answer = match local {
            None => self.download(plan, location, &target, version.as_deref()).await?,
            Some(path) => {
                let receiver = self.receiver(plan, &target);
                blocking(move || {
                    let file = File::open(path).map_err(unreadable)?;
                    match stamps(&file) {
                        now if now.is_some() && now == version => Ok(Answer::Unchanged),
                        now => receiver.receive(file).map(|received| Answer::New(received, now)),
                    }
                })
                .await?
            }
        };
        match (answer, known) {
            (Answer::New(Received { content, bytes }, version), _) => {
                entry.publish(content.clone(), version, bytes).await.map_err(unwritable)?;
                let what = format!("{} {}", if strip.is_some() { "unpacked" } else { "saved" }, content.what);
                Ok(Fetched::on(entry, Content { what, ..content }))
            }
            (Answer::Unchanged, Some((entry, metadata))) => Ok(Fetched::cached(entry, metadata)),
            (Answer::Unchanged, None) => unreachable!("no version was asked about"),
        }
    }
}

/// No program can write to a file and keep all of these.
fn stamps(file: &File) -> Option<String> {
    let found = file.metadata().ok().filter(|found| found.is_file())?;
    Some(format!("{}-{}-{}-{}.{}", found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec()))
}
