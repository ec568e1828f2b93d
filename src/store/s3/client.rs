//! Sends requests about one object, and repeats those that fail for a short time.

use std::{convert::Infallible, fmt, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use regex::Regex;
use reqwest::{
    Body, Method, Response, StatusCode, Url,
    header::{CONTENT_LENGTH, ETAG, HeaderMap},
};
use rusty_s3::S3Action;
use tokio::{sync::watch, time::timeout};

use super::{Object, SIGNATURE_LIFE};
use crate::base::{
    Environment,
    http::{self, Proxy, ProxySettings},
    retrying, show_duration,
};

/// A body is sent in pieces of this size, and each one that goes out shows that the connection is alive.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(S3Error),
    #[error("{0}")]
    Connection(String),
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.is_conflict())
    }

    pub fn is_not_implemented(&self) -> bool {
        matches!(self, Self::Refused(refusal) if refusal.is_not_implemented())
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.is_transient(),
            Self::Connection(_) => true,
            Self::Other(_) => false,
        }
    }
}

pub struct ObjectInfo {
    pub etag: String,
    pub headers: HeaderMap,
}

impl ObjectInfo {
    /// The headers that were stored with the object.
    pub fn stored_headers(&self) -> Vec<(&str, String)> {
        let standard = ["cache-control", "content-disposition", "content-encoding", "content-language", "content-type"];
        let texts = self.headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?.into())));
        texts.filter(|(name, _)| name.starts_with("x-amz-meta-") || standard.contains(name)).collect()
    }

    pub fn size(&self) -> Option<u64> {
        self.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }
}

pub struct Reply {
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn etag(&self) -> Result<String, Error> {
        let etag = self.headers.get(ETAG).and_then(|etag| etag.to_str().ok());
        Ok(etag.ok_or_else(|| Error::Other("the reply has no ETag; is this an S3 store?".into()))?.to_owned())
    }
}

#[derive(Clone)]
pub struct Client {
    pub object: Object,
    http: reqwest::Client,
    idle: Duration,
}

impl Client {
    pub fn new(location: &str, environment: &Environment, idle: Duration) -> Result<Self, Error> {
        let object = Object::new(location, environment).map_err(Error::Other)?;
        let proxies = ProxySettings::new(&Proxy::Environment, environment);
        Ok(Self { object, http: http::upload_client(idle, &proxies).map_err(Error::Other)?, idle })
    }

    pub fn identity(&self) -> String {
        self.object.identity()
    }

    /// None if there is no such object.
    pub async fn info(&self) -> Result<Option<ObjectInfo>, Error> {
        let Object { bucket, credentials, key } = &self.object;
        match self.send(bucket.head_object(credentials.as_ref(), key), &[], Bytes::new()).await {
            Ok(reply) => Ok(Some(ObjectInfo { etag: reply.etag()?, headers: reply.headers })),
            // The reply has no body that could tell a missing key from wrong keys. A later request will.
            Err(Error::Refused(S3Error { status: StatusCode::NOT_FOUND | StatusCode::FORBIDDEN, .. })) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn delete(&self) -> Result<(), Error> {
        let Object { bucket, credentials, key } = &self.object;
        self.send(bucket.delete_object(credentials.as_ref(), key), &[], Bytes::new()).await.map(drop)
    }

    pub async fn send<'a, A: S3Action<'a>>(
        &self,
        mut action: A,
        headers: &[(&str, String)],
        body: Bytes,
    ) -> Result<Reply, Error> {
        for (name, value) in headers {
            action.headers_mut().insert(name.to_string(), value.clone());
        }
        let method = Method::from_bytes(A::METHOD.to_str().as_bytes()).expect("it is one of HTTP's own");
        let one_try = || self.send_once(method.clone(), action.sign(SIGNATURE_LIFE), headers, body.clone());
        retrying(self.idle, Error::is_transient, one_try).await
    }

    async fn send_once(
        &self,
        method: Method,
        url: Url,
        headers: &[(&str, String)],
        body: Bytes,
    ) -> Result<Reply, Error> {
        let (progress, mut watched) = watch::channel(());
        let has_body = [Method::PUT, Method::POST].contains(&method);
        let mut request = self.http.request(method, url);
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        if has_body {
            request = request.header(CONTENT_LENGTH, body.len()).body(in_pieces(body, progress.clone()));
        }
        let exchange = async {
            let response = request.send().await?;
            let status = response.status();
            let headers = response.headers().clone();
            Ok((status, Reply { headers, body: http::start_of_body(response).await? }))
        };
        let stall = async { while timeout(self.idle, watched.changed()).await.is_ok() {} };
        let (status, reply) = tokio::select! {
            done = exchange => done.map_err(|error| Error::Connection(http::describe(error, self.idle)))?,
            () = stall => {
                let waited = show_duration(self.idle);
                return Err(Error::Connection(format!("the store did not answer for {waited} (limits.idle)")));
            }
        };
        // A store may begin its reply with 200, and fail afterwards.
        if !status.is_success() || reply.body.contains("<Error>") {
            return Err(Error::Refused(S3Error::new(status, &reply.body)));
        }
        Ok(reply)
    }
}

fn in_pieces(body: Bytes, progress: watch::Sender<()>) -> Body {
    let starts = stream::iter((0..body.len()).step_by(PIECE_BYTES));
    Body::wrap_stream(starts.map(move |start| {
        progress.send_replace(());
        Ok::<_, Infallible>(body.slice(start..body.len().min(start + PIECE_BYTES)))
    }))
}

#[derive(Debug)]
pub struct S3Error {
    pub status: StatusCode,
    /// Such as `NoSuchKey`. It is empty if a proxy answered in the store's place.
    pub code: String,
    message: String,
}

impl S3Error {
    pub async fn read(response: Response) -> Self {
        Self::new(response.status(), &http::start_of_body(response).await.unwrap_or_default())
    }

    pub fn new(status: StatusCode, body: &str) -> Self {
        Self { status, code: element(body, "Code"), message: element(body, "Message") }
    }

    /// A store answers `AccessDenied` for a missing key, unless the caller may list its keys.
    pub fn may_mean_missing_key(&self) -> bool {
        match self.code.as_str() {
            "NoSuchKey" => true,
            "AccessDenied" => !self.message.contains("expired") && !self.message.contains("not valid yet"),
            "" => self.status == StatusCode::NOT_FOUND,
            _ => false,
        }
    }

    pub fn is_transient(&self) -> bool {
        let says_so = ["InternalError", "SlowDown", "RequestTimeout"].contains(&self.code.as_str());
        (says_so || http::is_transient(self.status)) && !self.is_not_implemented()
    }

    pub fn is_not_implemented(&self) -> bool {
        self.status == StatusCode::NOT_IMPLEMENTED || self.code == "NotImplemented"
    }

    /// Whether a request's condition failed, because someone else has replaced or deleted the object.
    pub fn is_conflict(&self) -> bool {
        self.status == StatusCode::PRECONDITION_FAILED
            || ["PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"].contains(&self.code.as_str())
    }

    fn cure(&self) -> Option<&'static str> {
        Some(match self.code.as_str() {
            "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "AccessDenied" => {
                "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            }
            "ExpiredToken" | "InvalidToken" => "check AWS_SESSION_TOKEN",
            "PermanentRedirect" | "AuthorizationQueryParametersError" => "check AWS_REGION",
            _ => return None,
        })
    }
}

/// The text of the first element with this name in a store's reply. It is empty if there is none.
pub fn element(body: &str, name: &str) -> String {
    let pattern = Regex::new(&format!("<{name}>([^<]*)<")).expect("the name is a plain word");
    let text = pattern.captures(body).and_then(|found| found.get(1)).map_or("", |text| text.as_str());
    quick_xml::escape::unescape(text).unwrap_or_default().into_owned()
}

impl fmt::Display for S3Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        if !self.code.is_empty() {
            write!(f, " ({}: {})", self.code, self.message.trim_end_matches('.'))?;
        }
        self.cure().map_or(Ok(()), |cure| write!(f, "; {cure}"))
    }
}
