//! An upload in parts. Nobody can read the object until the upload is completed.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::StatusCode;
use rusty_s3::actions::CreateMultipartUpload;

use super::{Client, Error, Object};
use crate::base::units::show_size;

/// The size of every part but the last.
pub const PART_BYTES: usize = 16 << 20;
const MAX_PARTS: u16 = 10_000;
const PARTS_AT_ONCE: usize = 2;

/// What must be at the object's place for an upload to be completed.
pub enum Condition {
    Anything,
    Nothing,
    Etag(String),
}

pub struct Upload<'a> {
    pub client: &'a Client,
    pub id: &'a str,
}

impl Client {
    /// Gives the upload's id. The object will have `headers`.
    pub async fn begin_upload(&self, headers: &[(&'static str, String)]) -> Result<String, Error> {
        let Object { bucket, credentials, key } = &self.object;
        let reply = self.send(bucket.create_multipart_upload(credentials.as_ref(), key), headers, Bytes::new()).await?;
        let created = CreateMultipartUpload::parse_response(&reply.body)
            .map_err(|_| Error::Other("the reply has no upload id; is this an S3 store?".into()))?;
        Ok(created.upload_id().to_owned())
    }
}

impl Upload<'_> {
    /// Gives each part's ETag.
    pub async fn send_parts(&self, parts: impl Stream<Item = Bytes>) -> Result<Vec<String>, Error> {
        let sending = parts.enumerate().map(|(index, part)| self.send_part(index + 1, part));
        sending.buffered(PARTS_AT_ONCE).try_collect().await
    }

    async fn send_part(&self, number: usize, part: Bytes) -> Result<String, Error> {
        let Object { bucket, credentials, key } = &self.client.object;
        let Some(number) = u16::try_from(number).ok().filter(|number| *number <= MAX_PARTS) else {
            let limit = show_size(PART_BYTES as u64 * u64::from(MAX_PARTS));
            return Err(Error::Other(format!("it is larger than the limit of {limit}")));
        };
        self.client.send(bucket.upload_part(credentials.as_ref(), key, number, self.id), &[], part).await?.etag()
    }

    pub async fn complete(&self, etags: &[String], condition: Condition) -> Result<(), Error> {
        let Object { bucket, credentials, key } = &self.client.object;
        let action =
            bucket.complete_multipart_upload(credentials.as_ref(), key, self.id, etags.iter().map(String::as_str));
        let headers = match condition {
            Condition::Anything => vec![],
            Condition::Nothing => vec![("if-none-match", "*".to_owned())],
            Condition::Etag(etag) => vec![("if-match", etag)],
        };
        let body = action.clone().body();
        self.client.send(action, &headers, body.into()).await.map(drop)
    }

    /// Deletes the parts. It does no harm if the upload has ended already.
    pub async fn abort(&self) -> Result<(), Error> {
        let Object { bucket, credentials, key } = &self.client.object;
        let action = bucket.abort_multipart_upload(credentials.as_ref(), key, self.id);
        match self.client.send(action, &[], Bytes::new()).await {
            Err(Error::Refused(refusal)) if refusal.status == StatusCode::NOT_FOUND => Ok(()),
            sent => sent.map(drop),
        }
    }
}
