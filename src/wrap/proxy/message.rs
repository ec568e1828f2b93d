//! Requests and replies of the Engine API. What is not changed on purpose stays as it came, byte for byte.

use std::{convert::Infallible, fmt::Display, io};

use bollard::BollardRequest;
use bytes::Bytes;
use futures::TryStreamExt;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited, combinators::BoxBody};
use hyper::body::{Body as _, Incoming};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::model::{Fault, Outcome};

/// Of a request that must be read whole. The kernel allows a command and its variables only a few MiB.
const MAX_READ_BYTES: usize = 16 << 20;
/// What cannot stand in a path as part of a name.
const UNSAFE_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b':').remove(b'@').remove(b'.').remove(b'-').remove(b'_');

pub type Body = BoxBody<Bytes, io::Error>;
pub type Reply = http::Response<Body>;

pub struct Request {
    pub method: Method,
    pub headers: HeaderMap,
    /// Such as `v1.41`.
    version: Option<String>,
    /// The rest of the path, decoded.
    pub path: Vec<String>,
    /// Each `NAME=VALUE`, encoded.
    query: Vec<String>,
    body: Content,
}

enum Content {
    Streamed(Incoming),
    Read(Bytes),
}

impl From<http::Request<Incoming>> for Request {
    fn from(request: http::Request<Incoming>) -> Self {
        let (head, body) = request.into_parts();
        let decoded = percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let mut path = Vec::from_iter(decoded.split('/').filter(|part| !part.is_empty()).map(String::from));
        let is_version = |part: &String| part.strip_prefix('v').is_some_and(|rest| rest.starts_with(char::is_numeric));
        let version = path.first().is_some_and(is_version).then(|| path.remove(0));
        let query = head.uri.query().into_iter().flat_map(|query| query.split('&')).map(String::from).collect();
        let body = if body.is_end_stream() { Content::Read(Bytes::new()) } else { Content::Streamed(body) };
        Self { method: head.method, headers: head.headers, version, path, query, body }
    }
}

impl Request {
    /// One of jobrun's own.
    pub fn new(method: Method, path: &[&str]) -> Self {
        let path = path.iter().map(|part| (*part).to_owned()).collect();
        let body = Content::Read(Bytes::new());
        Self { method, headers: HeaderMap::new(), version: None, path, query: Vec::new(), body }
    }

    pub fn get(path: &[&str]) -> Self {
        Self::new(Method::GET, path)
    }

    /// Whether the client speaks an API before 1.`minor`.
    pub fn is_older_than(&self, minor: u32) -> bool {
        let own = self.version.as_ref().and_then(|version| version.strip_prefix("v1.")?.parse::<u32>().ok());
        own.is_some_and(|own| own < minor)
    }

    /// Empty if there is none.
    pub fn parameter(&self, name: &str) -> String {
        self.query.iter().find_map(|pair| value_if_named(pair, name)).unwrap_or_default()
    }

    /// As the engine reads a flag.
    pub fn has_flag(&self, name: &str) -> bool {
        !["", "0", "no", "false", "none"].contains(&self.parameter(name).trim().to_lowercase().as_str())
    }

    /// Takes all parameters of this name out, and gives those that are not empty.
    pub fn remove(&mut self, name: &str) -> Vec<String> {
        let removed = self.query.extract_if(.., |pair| value_if_named(pair, name).is_some());
        removed.filter_map(|pair| value_if_named(&pair, name)).filter(|value| !value.is_empty()).collect()
    }

    pub fn add(&mut self, name: &str, value: &str) {
        self.query.push(form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish());
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.remove(name);
        self.add(name, value);
        self
    }

    /// Reads the whole body. It is null if there is none.
    pub async fn json(&mut self) -> Result<Value, Refusal> {
        let bytes = match &mut self.body {
            Content::Read(bytes) => bytes.clone(),
            Content::Streamed(body) => {
                let whole = Limited::new(body, MAX_READ_BYTES).collect().await;
                whole
                    .map_err(|error| Refusal::bad(format!("cannot read a request of at most 16 MiB: {error}")))?
                    .to_bytes()
            }
        };
        self.set_body(bytes.clone());
        match serde_json::from_slice(&bytes) {
            _ if bytes.is_empty() => Ok(Value::Null),
            Ok(value @ (Value::Object(_) | Value::Null)) => Ok(value),
            Ok(_) => Err(Refusal::bad("the request's body is not a JSON object")),
            Err(error) => Err(Refusal::bad(format!("the request's body is not JSON: {error}"))),
        }
    }

    pub fn with_json(mut self, value: &Value) -> Self {
        self.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.set_body(value.to_string().into());
        self
    }

    pub fn set_body(&mut self, bytes: Bytes) {
        self.headers.remove(header::TRANSFER_ENCODING);
        self.headers.insert(header::CONTENT_LENGTH, bytes.len().into());
        self.body = Content::Read(bytes);
    }

    pub fn for_engine(mut self) -> Result<BollardRequest, Refusal> {
        let parts = self.version.iter().chain(&self.path);
        let mut target: String = parts.map(|part| format!("/{}", utf8_percent_encode(part, UNSAFE_IN_PATH))).collect();
        if target.is_empty() {
            target.push('/');
        }
        if !self.query.is_empty() {
            target += &format!("?{}", self.query.join("&"));
        }
        let body = match self.body {
            Content::Read(bytes) => bollard::body_full(bytes),
            Content::Streamed(body) => bollard::body_try_stream(body.into_data_stream().map_err(io::Error::other)),
        };
        let mut request = http::Request::builder().method(self.method).uri(target).body(body).map_err(Refusal::bad)?;
        // These were meant for us.
        self.headers.remove(header::HOST);
        self.headers.remove(header::EXPECT);
        *request.headers_mut() = self.headers;
        Ok(request)
    }
}

fn value_if_named(pair: &str, name: &str) -> Option<String> {
    let (its_name, value) = form_urlencoded::parse(pair.as_bytes()).next()?;
    (its_name == name).then(|| value.into_owned())
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never: Infallible| match never {}).boxed()
}

/// A reply of jobrun's own, in the engine's form.
pub fn json_reply(status: StatusCode, value: &Value) -> Reply {
    let reply = http::Response::builder().status(status).header(header::CONTENT_TYPE, "application/json");
    reply.body(whole(format!("{value}\n"))).expect("its parts are valid")
}

pub fn empty_reply(status: StatusCode) -> Reply {
    http::Response::builder().status(status).body(whole("")).expect("its parts are valid")
}

/// An error in the engine's own form, so that every client shows it.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl Display) -> Self {
        Self { status, message: format!("jobrun: {reason}") }
    }

    pub fn bad(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, reason)
    }

    /// Clients decide by the engine's words, so they stay as they are.
    pub fn as_engine(status: StatusCode, message: String) -> Self {
        Self { status, message }
    }

    pub fn into_reply(self) -> Reply {
        json_reply(self.status, &serde_json::json!({"message": self.message}))
    }
}

impl From<Outcome> for Refusal {
    fn from(outcome: Outcome) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, outcome.reason().unwrap_or_default())
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Outcome::from(fault).into()
    }
}
