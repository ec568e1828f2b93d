//! An upload in parts. Nobody can read the object until the upload is completed.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use rusty_s3::actions::CreateMultipartUpload;

use super::{
    Object,
    client::{Client, Error, ObjectInfo, element},
};
use crate::base::show_size;

/// The size of every part but the last.
pub const PART_BYTES: usize = 16 << 20;
const MAX_PARTS: u16 = 10_000;
const PARTS_AT_ONCE: usize = 2;
/// The store sends nothing while it copies a part, so that must not take long.
const COPIED_PART_BYTES: u64 = 64 << 20;
const COPIED_PARTS_AT_ONCE: usize = 4;
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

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
    pub async fn begin_upload(&self, headers: &[(&str, String)]) -> Result<String, Error> {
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
        let number = part_number(number, PART_BYTES as u64)?;
        self.client.send(bucket.upload_part(credentials.as_ref(), key, number, self.id), &[], part).await?.etag()
    }

    /// Lets the store copy the object that is now at the upload's place. Gives each part's ETag.
    pub async fn copy_parts_of(&self, found: &ObjectInfo) -> Result<Vec<String>, Error> {
        let count = found.size().unwrap_or_default().div_ceil(COPIED_PART_BYTES).max(1);
        let copying = stream::iter(0..count).map(|index| self.copy_part(index, found));
        copying.buffered(COPIED_PARTS_AT_ONCE).try_collect().await
    }

    async fn copy_part(&self, index: u64, found: &ObjectInfo) -> Result<String, Error> {
        let Object { bucket, credentials, key } = &self.client.object;
        let number = part_number(index as usize + 1, COPIED_PART_BYTES)?;
        let source = format!("/{}/{}", bucket.name(), utf8_percent_encode(key, ESCAPED_IN_PATH));
        let mut headers = vec![("x-amz-copy-source", source), ("x-amz-copy-source-if-match", found.etag.clone())];
        // A store may refuse a range of a small object.
        if let Some(size) = found.size().filter(|size| *size > COPIED_PART_BYTES) {
            let start = index * COPIED_PART_BYTES;
            let end = size.min(start + COPIED_PART_BYTES) - 1;
            headers.push(("x-amz-copy-source-range", format!("bytes={start}-{end}")));
        }
        let action = bucket.upload_part(credentials.as_ref(), key, number, self.id);
        let etag = element(&self.client.send(action, &headers, Bytes::new()).await?.body, "ETag");
        if etag.is_empty() {
            return Err(Error::Other("the store did not copy the object that is there".into()));
        }
        Ok(etag)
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
            // Without a code it comes from a proxy, which may say so while the store is down.
            Err(Error::Refused(refusal)) if refusal.status == StatusCode::NOT_FOUND && !refusal.code.is_empty() => {
                Ok(())
            }
            sent => sent.map(drop),
        }
    }
}

fn part_number(number: usize, part_bytes: u64) -> Result<u16, Error> {
    u16::try_from(number).ok().filter(|number| *number <= MAX_PARTS).ok_or_else(|| {
        Error::Other(format!("it is larger than the limit of {}", show_size(part_bytes * u64::from(MAX_PARTS))))
    })
}
