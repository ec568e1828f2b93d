//! An upload in parts. Nobody can read the object until the upload is completed.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use quick_xml::escape::partial_escape;
use reqwest::{Method, StatusCode};

use super::{
    client::{Client, Error, ObjectInfo, Reply, Request, header_map},
    refusal::element,
};
use crate::base::show_size;

/// The size of every part but the last.
pub const PART_BYTES: usize = 16 << 20;
const MAX_PARTS: u16 = 10_000;
const PARTS_AT_ONCE: usize = 2;
const COPIED_PART_BYTES: u64 = 64 << 20;
const COPIED_PARTS_AT_ONCE: usize = 4;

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
    pub async fn begin_upload(&self, headers: &[(String, String)]) -> Result<String, Error> {
        let headers = header_map(headers)?;
        let reply = self
            .send(&Request { method: Method::POST, query: &[("uploads", "")], headers, ..Request::default() })
            .await?;
        element(&reply.body, "UploadId")
            .ok_or_else(|| Error::Other("the reply has no upload id; is this an S3 store?".into()))
    }
}

impl Upload<'_> {
    /// Gives each part's ETag.
    pub async fn send_parts(&self, parts: impl Stream<Item = Bytes>) -> Result<Vec<String>, Error> {
        let sending = parts.enumerate().map(|(index, part)| self.send_part(index + 1, part));
        sending.buffered(PARTS_AT_ONCE).try_collect().await
    }

    async fn send_part(&self, number: usize, part: Bytes) -> Result<String, Error> {
        let number = part_number(number, PART_BYTES as u64)?;
        self.put_part(number, Request { body: part, ..Request::default() }).await?.etag()
    }

    async fn put_part(&self, number: u16, request: Request<'_>) -> Result<Reply, Error> {
        let query = &[("partNumber", &*number.to_string()), ("uploadId", self.id)];
        self.client.send(&Request { method: Method::PUT, query, ..request }).await
    }

    /// Lets the store copy the object that is now at the upload's place. Gives each part's ETag, or None if it cannot copy.
    pub async fn copy_parts_of(&self, found: &ObjectInfo) -> Result<Option<Vec<String>>, Error> {
        let count = found.size().unwrap_or_default().div_ceil(COPIED_PART_BYTES).max(1);
        let copying = stream::iter(0..count).map(|index| self.copy_part(index, found));
        let etags: Vec<_> = copying.buffered(COPIED_PARTS_AT_ONCE).try_collect().await?;
        Ok(etags.into_iter().collect())
    }

    async fn copy_part(&self, index: u64, found: &ObjectInfo) -> Result<Option<String>, Error> {
        let number = part_number(index as usize + 1, COPIED_PART_BYTES)?;
        let source = self.client.place.lock().unwrap().in_header();
        let mut headers =
            vec![("x-amz-copy-source".into(), source), ("x-amz-copy-source-if-match".into(), found.etag.clone())];
        // A store may refuse a range of a small object.
        if let Some(size) = found.size().filter(|size| *size > COPIED_PART_BYTES) {
            let start = index * COPIED_PART_BYTES;
            let end = size.min(start + COPIED_PART_BYTES) - 1;
            headers.push(("x-amz-copy-source-range".into(), format!("bytes={start}-{end}")));
        }
        match self
            .put_part(number, Request { headers: header_map(&headers)?, is_slow: true, ..Request::default() })
            .await
        {
            // A store that does not know these headers stores an empty part, and names none here.
            Ok(reply) => Ok(element(&reply.body, "ETag")),
            Err(error) if error.is_not_implemented() => Ok(None),
            Err(Error::Refused(refusal)) if refusal.code == "InvalidArgument" => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn complete(&self, etags: &[String], condition: Condition) -> Result<(), Error> {
        let mut headers = vec![("content-type".into(), "application/xml".into())];
        headers.extend(match condition {
            Condition::Anything => None,
            Condition::Nothing => Some(("if-none-match".into(), "*".into())),
            Condition::Etag(etag) => Some(("if-match".into(), etag)),
        });
        let part = |(etag, number): (&String, usize)| {
            format!("<Part><PartNumber>{number}</PartNumber><ETag>{}</ETag></Part>", partial_escape(etag))
        };
        let parts: String = etags.iter().zip(1..).map(part).collect();
        let request = Request {
            method: Method::POST,
            query: &[("uploadId", self.id)],
            headers: header_map(&headers)?,
            body: format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>").into(),
            is_slow: true,
        };
        let reply = self.client.send(&request).await?;
        if !reply.body.is_empty() && element(&reply.body, "ETag").is_none() {
            return Err(Error::Other("the store's reply ended before it had joined the parts".into()));
        }
        Ok(())
    }

    /// Deletes the parts. It does no harm if the upload has ended already.
    pub async fn abort(&self) -> Result<(), Error> {
        match self
            .client
            .send(&Request { method: Method::DELETE, query: &[("uploadId", self.id)], ..Request::default() })
            .await
        {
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
