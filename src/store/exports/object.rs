//! An export into an S3 store. The object's metadata names its run and its pull request.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use reqwest::StatusCode;

use super::{
    Author, Destination, StoreError,
    journal::{Entry, Journal},
};
use crate::base::{
    environment::Environment,
    s3::{self, Client, Condition, Upload},
};

const RUN_HEADER: &str = "x-amz-meta-jobrun-run";
pub const PULL_REQUEST_HEADER: &str = "x-amz-meta-jobrun-pull-request";

pub struct ObjectDestination {
    location: String,
    client: Client,
    author: Author,
    upload_id: String,
    etags: Vec<String>,
}

impl ObjectDestination {
    pub fn new(location: &str, author: Author, environment: &Environment, idle: Duration) -> Result<Self, s3::Error> {
        let client = Client::new(location, environment, idle)?;
        Ok(Self { location: location.to_owned(), client, author, upload_id: String::new(), etags: Vec::new() })
    }

    fn upload(&self) -> Upload<'_> {
        Upload { client: &self.client, id: &self.upload_id }
    }

    /// What this export may replace.
    async fn condition(&self) -> Result<Condition, StoreError> {
        if self.author.pull_request.is_none() {
            return Ok(Condition::Anything);
        }
        match self.client.info().await? {
            None => Ok(Condition::Nothing),
            Some(found) if found.headers.contains_key(PULL_REQUEST_HEADER) => Ok(Condition::Etag(found.etag)),
            Some(_) => Err(StoreError::Protected),
        }
    }
}

#[async_trait]
impl Destination for ObjectDestination {
    fn trailer(&self) -> &'static [u8] {
        &[]
    }

    async fn stage(&mut self, parts: BoxStream<'_, Bytes>, journal: &Journal) -> Result<(), StoreError> {
        self.condition().await?;
        let Author { run, pull_request } = self.author.clone();
        let mut headers = vec![("content-type", "application/zstd".to_owned()), (RUN_HEADER, run.clone())];
        headers.extend(pull_request.map(|number| (PULL_REQUEST_HEADER, number.to_string())));
        self.upload_id = self.client.begin_upload(&headers).await?;
        journal.add(Entry::Object { location: self.location.clone(), upload_id: self.upload_id.clone(), run }).await?;
        self.etags = self.upload().send_parts(parts).await?;
        Ok(())
    }

    async fn publish(&self) -> Result<(), StoreError> {
        let mut completed = self.upload().complete(&self.etags, self.condition().await?).await;
        if matches!(&completed, Err(s3::Error::Refused(refusal)) if refusal.status == StatusCode::PRECONDITION_FAILED) {
            // Another run has published there at the same moment.
            completed = self.upload().complete(&self.etags, self.condition().await?).await;
        }
        match completed {
            // The store did it, but its reply was lost.
            Err(_) if is_from_run(&self.client, &self.author.run).await.unwrap_or(false) => Ok(()),
            completed => Ok(completed?),
        }
    }
}

async fn is_from_run(client: &Client, run: &str) -> Result<bool, s3::Error> {
    Ok(client.info().await?.is_some_and(|found| found.headers.get(RUN_HEADER).is_some_and(|author| author == run)))
}

/// Removes an export, whether it is staged or published.
pub async fn withdraw(client: &Client, upload_id: &str, run: &str) -> Result<(), s3::Error> {
    Upload { client, id: upload_id }.abort().await?;
    if is_from_run(client, run).await? { client.delete().await } else { Ok(()) }
}
