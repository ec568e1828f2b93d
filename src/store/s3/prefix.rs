//! The small objects below one prefix of a bucket. Each is written in one request, so no upload is ever left open.

use bytes::Bytes;
use reqwest::{Method, Response, header::HeaderMap};

use super::{
    ObjectName,
    client::{Access, Client, Error, Request, header_map},
    refusal::elements,
};
use crate::base::FromText;

pub struct Prefix {
    /// `s3://BUCKET` or `s3://BUCKET/PATH`.
    location: String,
    /// It has the keys, and remembers where the store wants to be asked.
    client: Client,
}

impl Prefix {
    pub fn check(location: &str) -> Result<(), String> {
        let refusal = |_| "write a place in an S3 store as s3://BUCKET/PATH, with no `.`, `..` or `//`".to_owned();
        ObjectName::from_text(&format!("{location}/name")).map(drop).map_err(refusal)
    }

    pub async fn open(location: &str, access: Access<'_>) -> Result<Self, Error> {
        let client = Client::for_writing(&format!("{location}/name"), access).await?;
        Ok(Self { location: location.to_owned(), client })
    }

    pub async fn put(&self, name: &str, content_type: &str, body: Bytes) -> Result<(), Error> {
        let headers = header_map(&[("content-type".into(), content_type.into())])?;
        let client = self.client.for_object(self.object(name)?);
        let reply = client.send(&Request { method: Method::PUT, headers, body, ..Request::default() }).await?;
        self.client.learn_from(&client);
        reply.etag().map(drop)
    }

    /// Asks once.
    pub async fn download(&self, name: &str) -> Result<Response, Error> {
        self.client.for_object(self.object(name)?).download(HeaderMap::new()).await
    }

    /// The first names in a directory, in the order of their bytes.
    pub async fn list(&self, directory: &str, count: usize) -> Result<Vec<String>, Error> {
        let ObjectName { bucket, key } = self.object(directory)?;
        let start = format!("{key}/");
        let client = self.client.for_object(ObjectName { bucket, key: String::new() });
        let query = &[("max-keys", &*count.to_string()), ("prefix", &start)];
        let reply = client.send(&Request { query, ..Request::default() }).await?;
        self.client.learn_from(&client);
        Ok(elements(&reply.body, "Key").filter_map(|key| key.strip_prefix(&start).map(str::to_owned)).collect())
    }

    fn object(&self, name: &str) -> Result<ObjectName, Error> {
        ObjectName::from_text(&format!("{}/{name}", self.location)).map_err(Error::Other)
    }
}
