//! An export into an S3 store. The object's metadata names its run and its pull request.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use super::{
    destination::{Author, Destination, StoreError},
    entries::{Backup, Earlier, Entry, ObjectEntry, RUN_METADATA},
    journal::ExportJournal,
    mark::{Mark, PULL_REQUEST_METADATA},
};
use crate::{
    base::Backoff,
    store::s3::{self, Access, Client, Condition, Found, ObjectInfo, Upload},
};

pub struct ObjectDestination {
    client: Client,
    idle: Duration,
    pull_request: Option<u64>,
    entry: ObjectEntry,
    etags: Vec<String>,
    /// Whether a pull request had to publish without a condition.
    was_unguarded: bool,
}

/// How one try to publish ended.
enum Publishing {
    Done,
    /// Another run has changed the object at the same moment.
    Conflict(s3::Error),
}

impl ObjectDestination {
    pub async fn new(location: &str, author: Author, access: Access<'_>) -> Result<Self, s3::Error> {
        let client = Client::for_writing(location, access).await?;
        let entry = ObjectEntry {
            location: location.to_owned(),
            url: Some(client.identity.clone()),
            settings: access.settings,
            run: author.run,
            upload_id: String::new(),
            is_completed: false,
            earlier: Earlier::Nothing,
        };
        Ok(Self {
            client,
            idle: access.idle,
            pull_request: author.pull_request,
            entry,
            etags: Vec::new(),
            was_unguarded: false,
        })
    }

    /// Begins an upload, and takes it back.
    pub async fn try_out(mut self, journal: &ExportJournal) -> Result<(), StoreError> {
        self.stage(stream::empty().boxed(), journal).await?;
        // It has no parts. So it costs nothing if it stays, as it does with keys that may only write.
        self.upload().abort().await.ok();
        Ok(journal.forget(Entry::Object(self.entry)).await?)
    }

    fn upload(&self) -> Upload<'_> {
        Upload { client: &self.client, id: &self.entry.upload_id }
    }

    async fn record(&self, journal: &ExportJournal) -> Result<(), StoreError> {
        Ok(journal.record(Entry::Object(self.entry.clone())).await?)
    }

    /// What this export would replace. Fails if that is an object which it may not.
    async fn check_place(&self) -> Result<Found, StoreError> {
        match self.client.look().await? {
            Found::Object(found) if self.pull_request.is_some() && Mark::in_headers(&found.headers).is_none() => {
                Err(StoreError::Protected)
            }
            found => Ok(found),
        }
    }

    async fn try_to_publish(&mut self, more_follow: bool, journal: &ExportJournal) -> Result<Publishing, StoreError> {
        let found = self.check_place().await?;
        self.drop_backup().await?;
        self.entry.earlier = if found.object().is_some() { Earlier::NotKept } else { Earlier::Nothing };
        let mut result = Ok(());
        if more_follow && let Some(found) = found.object() {
            let upload_id = self.client.begin_upload(&found.stored_headers()).await?;
            // The journal must know the upload before it has parts.
            self.entry.earlier = Earlier::Kept(Backup { upload_id: upload_id.clone(), etags: Vec::new() });
            self.record(journal).await?;
            result = self.fill_backup(upload_id, found).await;
        }
        if result.is_ok() {
            self.record(journal).await?;
            result = self.complete(found, more_follow).await;
        }
        match result {
            Ok(()) => Ok(Publishing::Done),
            // The store did it, but its reply was lost.
            Err(_) if self.entry.is_published(&self.client).await.unwrap_or(false) => Ok(Publishing::Done),
            Err(error) if error.is_conflict() => Ok(Publishing::Conflict(error)),
            Err(error) => Err(error.into()),
        }
    }

    async fn fill_backup(&mut self, upload_id: String, found: &ObjectInfo) -> Result<(), s3::Error> {
        match (Upload { client: &self.client, id: &upload_id }).copy_parts_of(found).await? {
            Some(etags) => self.entry.earlier = Earlier::Kept(Backup { upload_id, etags }),
            None => self.drop_backup().await?,
        }
        Ok(())
    }

    async fn drop_backup(&mut self) -> Result<(), s3::Error> {
        if let Earlier::Kept(backup) = &self.entry.earlier {
            Upload { client: &self.client, id: &backup.upload_id }.abort().await?;
            self.entry.earlier = Earlier::NotKept;
        }
        Ok(())
    }

    /// A pull request may replace only what it has checked. An export that may be withdrawn replaces only what it has kept.
    async fn complete(&mut self, found: Found, more_follow: bool) -> Result<(), s3::Error> {
        let is_branch = self.pull_request.is_none();
        if !is_branch || more_follow {
            let condition = found.object().map_or(Condition::Nothing, |found| Condition::Etag(found.etag.clone()));
            let is_unknown = matches!(found, Found::Unknown);
            match self.upload().complete(&self.etags, condition).await {
                Err(error) if is_branch && error.is_not_implemented() => {}
                Err(error) if !is_unknown && error.is_not_implemented() => self.was_unguarded = true,
                // These keys may write the object, but not read it.
                Err(error) if is_branch && error.is_conflict() && is_unknown => {}
                completed => return completed,
            }
        }
        self.upload().complete(&self.etags, Condition::Anything).await
    }
}

#[async_trait]
impl Destination for ObjectDestination {
    async fn stage(&mut self, parts: BoxStream<'_, Bytes>, journal: &ExportJournal) -> Result<(), StoreError> {
        let mut headers = vec![
            ("content-type".into(), "application/zstd".into()),
            (s3::metadata_header(RUN_METADATA), self.entry.run.clone()),
        ];
        if let Some(number) = self.pull_request {
            self.check_place().await?;
            headers.push((s3::metadata_header(PULL_REQUEST_METADATA), number.to_string()));
        }
        self.entry.upload_id = self.client.begin_upload(&headers).await?;
        self.record(journal).await?;
        self.etags = self.upload().send_parts(parts).await?;
        Ok(())
    }

    async fn publish(&mut self, more_follow: bool, journal: &ExportJournal) -> Result<(), StoreError> {
        let mut backoff = Backoff::new(self.idle);
        while let Publishing::Conflict(error) = self.try_to_publish(more_follow, journal).await? {
            tokio::time::sleep(backoff.after_failure().ok_or(error)?).await;
        }
        self.entry.is_completed = true;
        self.record(journal).await
    }

    fn warning(&self) -> Option<&'static str> {
        self.was_unguarded.then_some(
            "the store has no conditional writes, so a branch's export of the same moment could have been replaced",
        )
    }
}
