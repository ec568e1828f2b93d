//! Sends requests about one object, and repeats those that fail for a short time.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use reqwest::{
    Body, Certificate, ClientBuilder, Method, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, ETAG, HeaderMap, HeaderName, HeaderValue, RANGE},
    redirect,
};
use tokio::{sync::watch, time::timeout};

use super::{
    ObjectName, Settings,
    keys::{Keys, Profile},
    metadata, metadata_header,
    place::Place,
    refusal::{S3Error, element},
};
use crate::base::{
    Environment, FromText,
    http::{self, Proxy, ProxySettings},
    retrying, show_duration,
};

/// A body is sent in pieces of this size, and each one that goes out shows that the connection is alive.
const PIECE_BYTES: usize = 256 << 10;
/// For the region and for the bucket's place.
const MAX_CORRECTIONS: usize = 2;
/// More of a reply that should be short is not read.
const MAX_REPLY_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(Box<S3Error>),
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

    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(refusal) => refusal.is_transient(),
            Self::Connection(_) => true,
            Self::Other(_) => false,
        }
    }
}

/// What is at an object's place.
pub enum Found {
    Nothing,
    /// The keys may not read there.
    Unknown,
    Object(ObjectInfo),
}

impl Found {
    pub fn object(&self) -> Option<&ObjectInfo> {
        if let Self::Object(info) = self { Some(info) } else { None }
    }
}

pub struct ObjectInfo {
    pub etag: String,
    pub headers: HeaderMap,
}

impl ObjectInfo {
    /// The headers that were stored with the object.
    pub fn stored_headers(&self) -> Vec<(String, String)> {
        let standard = ["cache-control", "content-disposition", "content-encoding", "content-language", "content-type"];
        let standard = standard.into_iter().filter_map(|name| Some((name.to_owned(), self.headers.get(name)?)));
        let all = standard.chain(metadata(&self.headers).map(|(name, value)| (metadata_header(name), value)));
        all.filter_map(|(name, value)| Some((name, value.to_str().ok()?.into()))).collect()
    }

    pub fn size(&self) -> Option<u64> {
        self.headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
    }
}

#[derive(Default)]
pub(super) struct Request<'a> {
    pub method: Method,
    pub query: &'a [(&'a str, &'a str)],
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether the store may work on it for minutes before it says anything.
    pub is_slow: bool,
}

pub(super) fn header_map(pairs: &[(String, String)]) -> Result<HeaderMap, Error> {
    let header = |(name, value): &(String, String)| {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        header.ok_or_else(|| Error::Other(format!("the value of {name} cannot be sent")))
    };
    pairs.iter().map(header).collect()
}

pub(super) struct Reply {
    headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn etag(&self) -> Result<String, Error> {
        let etag = self.headers.get(ETAG).and_then(|etag| etag.to_str().ok());
        Ok(etag.ok_or_else(|| Error::Other("the reply has no ETag; is this an S3 store?".into()))?.to_owned())
    }
}

/// What it takes to reach any store.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub environment: &'a Environment,
    pub settings: Settings,
    pub idle: Duration,
}

pub struct Client {
    /// Tells the object from those of all stores. It holds no secret.
    pub identity: String,
    pub(super) place: Mutex<Place>,
    keys: Arc<Keys>,
    http: reqwest::Client,
    idle: Duration,
}

impl Client {
    /// It sets no limit on the time until a reply, which may come only after a long upload.
    pub async fn for_writing(location: &str, access: Access<'_>) -> Result<Self, Error> {
        let builder = reqwest::Client::builder().redirect(redirect::Policy::none());
        Self::new(location, access, builder, &Proxy::Environment).await.map_err(Error::Other)
    }

    pub async fn for_reading(location: &str, access: Access<'_>, proxy: &Proxy) -> Result<Self, String> {
        Self::new(location, access, reqwest::Client::builder().read_timeout(access.idle), proxy).await
    }

    async fn new(
        location: &str,
        access: Access<'_>,
        mut builder: ClientBuilder,
        proxy: &Proxy,
    ) -> Result<Self, String> {
        let Access { environment, settings, idle } = access;
        let profile = Profile::read(environment).await?;
        let place = Place::new(ObjectName::from_text(location)?, &profile, settings.bucket_in_host)?;
        if let Some(file) = &profile.ca_bundle {
            let pem = tokio::fs::read(environment.absolute(file)).await;
            let pem = pem.map_err(|error| format!("cannot read the CA bundle {file}: {error}"))?;
            let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or_else(|| format!("the CA bundle {file} has no certificate"))?);
        }
        let http = http::build(builder, idle, &ProxySettings::new(proxy, environment))?;
        let keys = Box::pin(Keys::find(environment, &profile, settings, http.clone(), idle)).await?;
        Ok(Self { identity: place.identity(), place: place.into(), keys: keys.into(), http, idle })
    }

    /// For another object of the same bucket, with the same keys and connections.
    pub(super) fn for_object(&self, name: ObjectName) -> Self {
        let place = self.place.lock().unwrap().with_name(name);
        let Self { keys, http, idle, .. } = self;
        Self { identity: place.identity(), place: place.into(), keys: keys.clone(), http: http.clone(), idle: *idle }
    }

    /// Takes over what the store has told a client of [`Self::for_object`] about the bucket's place.
    pub(super) fn learn_from(&self, other: &Self) {
        let mut place = self.place.lock().unwrap();
        *place = other.place.lock().unwrap().with_name(place.name.clone());
    }

    pub async fn has_keys(&self) -> bool {
        self.keys.are_there().await
    }

    /// Asks once for the object.
    pub async fn download(&self, headers: HeaderMap) -> Result<Response, Error> {
        self.ask(&Request { headers, ..Request::default() }).await
    }

    pub async fn look(&self) -> Result<Found, Error> {
        let head = Request { method: Method::HEAD, ..Request::default() };
        let mut answer = self.send(&head).await;
        // The reply to a HEAD does not say why it refuses, nor where else to ask.
        if matches!(&answer, Err(Error::Refused(refusal)) if !refusal.is_transient()) {
            let first_byte = HeaderMap::from_iter([(RANGE, HeaderValue::from_static("bytes=0-0"))]);
            answer = match retrying(self.idle, Error::is_transient, || self.download(first_byte.clone())).await {
                Ok(_) => self.send(&head).await,
                Err(error) => Err(error),
            };
        }
        match answer {
            Ok(reply) => Ok(Found::Object(ObjectInfo { etag: reply.etag()?, headers: reply.headers })),
            Err(Error::Refused(refusal)) if refusal.is_missing_key() => Ok(Found::Nothing),
            Err(Error::Refused(refusal)) if refusal.code == "AccessDenied" => Ok(Found::Unknown),
            Err(error) => Err(error),
        }
    }

    pub async fn delete(&self) -> Result<(), Error> {
        match self.send(&Request { method: Method::DELETE, ..Request::default() }).await {
            // Google's store says so where the others say nothing.
            Err(Error::Refused(refusal)) if refusal.code == "NoSuchKey" => Ok(()),
            sent => sent.map(drop),
        }
    }

    pub(super) async fn send(&self, request: &Request<'_>) -> Result<Reply, Error> {
        let send_once = || async { self.read(self.ask(request).await?, self.silence_for(request)).await };
        retrying(self.idle, Error::is_transient, send_once).await
    }

    fn silence_for(&self, request: &Request) -> Duration {
        if request.is_slow { self.idle * 15 } else { self.idle }
    }

    /// It asks again in another place, if the store's refusal tells of one.
    async fn ask(&self, request: &Request<'_>) -> Result<Response, Error> {
        let mut place = self.place.lock().unwrap().clone();
        let mut answer = self.ask_at(&place, request).await;
        for _ in 0..MAX_CORRECTIONS {
            let Err(Error::Refused(refusal)) = &answer else { break };
            let Some(better) = place.corrected(refusal) else { break };
            match self.ask_at(&better, request).await {
                // A store of one's own may have no host name for each bucket. The key is really missing, then.
                Err(Error::Connection(_)) if refusal.is_missing_key() && !better.is_in_huaweis_cloud() => break,
                better_answer => answer = better_answer,
            }
            *self.place.lock().unwrap() = better.clone();
            place = better;
        }
        answer
    }

    async fn ask_at(&self, place: &Place, request: &Request<'_>) -> Result<Response, Error> {
        let url = place.url(request.query);
        let to_sign = ::http::Request::builder().method(&request.method).uri(url.as_str()).body(());
        let (mut signed, ()) = to_sign.map_err(|error| Error::Other(error.to_string()))?.into_parts();
        signed.headers = request.headers.clone();
        self.keys.sign(&mut signed, &place.region).await.map_err(Error::Other)?;
        // A redirect must not carry it to another host.
        signed.headers.remove("host");
        let (progress, mut watched) = watch::channel(());
        let mut sending = self.http.request(signed.method, url).headers(signed.headers);
        if [Method::PUT, Method::POST].contains(&request.method) {
            let body = in_pieces(request.body.clone(), progress.clone());
            sending = sending.header(CONTENT_LENGTH, request.body.len()).body(body);
        }
        let silence = self.silence_for(request);
        let stall = async { while timeout(silence, watched.changed()).await.is_ok() {} };
        let response = tokio::select! {
            sent = sending.send() => sent.map_err(|error| unreachable_store(http::describe(error, self.idle)))?,
            () = stall => return Err(no_answer(silence)),
        };
        // Such as a proxy's page for a login, or a web server's 404. An object that is a page has an ETag.
        let is_page =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        let status = response.status();
        if is_page
            && (status == StatusCode::NOT_FOUND || status == StatusCode::OK && !response.headers().contains_key(ETAG))
        {
            return Err(Error::Other(format!("the reply is a web page ({status}); is this an S3 store?")));
        }
        let mut answer = timeout(self.idle, answer_or_refusal(response)).await.map_err(|_| no_answer(self.idle))?;
        if let Err(Error::Refused(refusal)) = &mut answer {
            refusal.is_for_lack_of_keys = [401, 403].contains(&refusal.status.as_u16()) && !self.has_keys().await;
        }
        answer
    }

    /// A store that is at work may send blanks for minutes, and then an error after its 200.
    async fn read(&self, mut response: Response, silence: Duration) -> Result<Reply, Error> {
        let mut body = Vec::new();
        while body.len() < MAX_REPLY_BYTES {
            let chunk = timeout(silence, response.chunk()).await.map_err(|_| no_answer(silence))?;
            match chunk.map_err(|error| Error::Connection(http::describe(error, self.idle)))? {
                Some(chunk) => body.extend(chunk),
                None => break,
            }
        }
        let body = String::from_utf8_lossy(&body).into_owned();
        if !response.status().is_success() || element(&body, "Error").is_some() {
            return Err(Error::Refused(S3Error::new(response.status(), response.headers(), &body).into()));
        }
        Ok(Reply { headers: response.headers().clone(), body })
    }
}

/// A 304 and a 416 are answers.
pub async fn answer_or_refusal(response: Response) -> Result<Response, Error> {
    let status = response.status();
    if status.is_success() || [StatusCode::NOT_MODIFIED, StatusCode::RANGE_NOT_SATISFIABLE].contains(&status) {
        return Ok(response);
    }
    Err(Error::Refused(S3Error::read(response).await.into()))
}

fn unreachable_store(why: String) -> Error {
    if why.contains("UnknownIssuer") {
        Error::Other(format!("{why}; set AWS_CA_BUNDLE to the certificate of the store's authority"))
    } else {
        Error::Connection(why)
    }
}

fn no_answer(silence: Duration) -> Error {
    Error::Connection(format!("the store did not answer for {} (limits.idle)", show_duration(silence)))
}

fn in_pieces(body: Bytes, progress: watch::Sender<()>) -> Body {
    let starts = stream::iter((0..body.len()).step_by(PIECE_BYTES));
    Body::wrap_stream(starts.map(move |start| {
        progress.send_replace(());
        Ok::<_, Infallible>(body.slice(start..body.len().min(start + PIECE_BYTES)))
    }))
}
