//! A file on a web server or in an S3 store, and the requests for it.

use std::time::{Duration, SystemTime};

use reqwest::{
    Client, Response, StatusCode,
    header::{HeaderMap, IF_NONE_MATCH, RANGE, RETRY_AFTER},
};

use super::fetcher::FetchError;
use crate::{
    base::{
        environment::Environment,
        http::{self, Proxy, ProxySettings},
        retry::Backoff,
        units::show_duration,
    },
    model::{event::SourceEvent, listener::Events},
    store::s3::{self, S3Error},
};

const MAX_PAUSE: Duration = Duration::from_secs(120);

pub enum Address {
    Web(String),
    Object(Box<s3::Object>),
}

impl Address {
    /// None for a location on this machine.
    pub(super) fn of(location: &str, environment: &Environment) -> Result<Option<Self>, FetchError> {
        if s3::is_url(location) {
            let object = s3::Object::new(location, environment).map_err(FetchError::Refused)?;
            return Ok(Some(Self::Object(object.into())));
        }
        Ok(http::is_url(location).then(|| Self::Web(location.to_owned())))
    }

    /// What the cache knows it by.
    pub fn identity(&self) -> String {
        match self {
            Self::Web(url) => url.clone(),
            Self::Object(object) => object.identity(),
        }
    }

    fn url(&self) -> String {
        match self {
            Self::Web(url) => url.clone(),
            Self::Object(object) => object.download_url().into(),
        }
    }
}

pub struct Remote<'a> {
    address: Address,
    client: Client,
    idle: Duration,
    backoff: Backoff,
    /// Who is told of retries, and the source's name.
    listener: Option<(&'a Events, &'a str)>,
}

impl<'a> Remote<'a> {
    pub(super) fn new(
        address: Address,
        proxy: &Proxy,
        environment: &Environment,
        idle: Duration,
    ) -> Result<Self, FetchError> {
        let client = http::client(idle, &ProxySettings::new(proxy, environment)).map_err(FetchError::Broken)?;
        Ok(Self { address, client, idle, backoff: Backoff::new(idle), listener: None })
    }

    pub fn telling(self, events: &'a Events, source: &'a str) -> Self {
        Self { listener: Some((events, source)), ..self }
    }

    /// Asks until there is a successful reply.
    pub(super) async fn request(&mut self, headers: HeaderMap) -> Result<Response, FetchError> {
        let is_conditional = headers.contains_key(IF_NONE_MATCH);
        loop {
            let mut asked_pause = None;
            let why = match self.client.get(self.address.url()).headers(headers.clone()).send().await {
                Ok(response) => match response.status() {
                    status if status.is_success() => return Ok(response),
                    StatusCode::NOT_MODIFIED if is_conditional => return Ok(response),
                    // The file is there, but it is shorter.
                    StatusCode::RANGE_NOT_SATISFIABLE if headers.contains_key(RANGE) => return Ok(response),
                    status if http::is_transient(status) => {
                        asked_pause = retry_after(&response);
                        status.to_string()
                    }
                    _ => return Err(self.explain(S3Error::read(response).await)),
                },
                Err(error) => http::describe(error, self.idle),
            };
            self.pause_after(why, asked_pause).await?;
        }
    }

    /// A web server may be an S3 store too, with a public bucket or a signed URL.
    fn explain(&self, refusal: S3Error) -> FetchError {
        let status = refusal.status;
        match (status, &self.address) {
            (StatusCode::FORBIDDEN, _) if refusal.may_mean_missing_key() => {
                FetchError::NotFound(format!("{status} (AccessDenied: it is not there, or may not be read)"))
            }
            (_, Address::Object(_)) if !refusal.may_mean_missing_key() => FetchError::Refused(refusal.to_string()),
            (StatusCode::NOT_FOUND | StatusCode::GONE, _) => FetchError::NotFound(status.to_string()),
            (StatusCode::UNAUTHORIZED, _) => {
                let cure = "use a signed URL, or `rewrite` it to https://USER:TOKEN@HOST/ in the config";
                FetchError::Refused(format!("{status}: the server wants a login; {cure}"))
            }
            _ => FetchError::Broken(status.to_string()),
        }
    }

    /// Pauses before the next try, unless that was the last. `asked_pause` is the server's request.
    pub(super) async fn pause_after(&mut self, why: String, asked_pause: Option<Duration>) -> Result<(), FetchError> {
        let Some(pause) = self.backoff.after_failure() else {
            return Err(FetchError::Broken(format!("{why} ({} tries)", self.backoff.failures)));
        };
        let pause = pause.max(asked_pause.unwrap_or_default());
        if pause > MAX_PAUSE {
            let pause = show_duration(pause);
            return Err(FetchError::Broken(format!("{why}, and the server asks for a pause of {pause}")));
        }
        if let Some((events, source)) = self.listener {
            events.source(source, SourceEvent::Retrying { why, pause });
        }
        tokio::time::sleep(pause).await;
        Ok(())
    }

    pub fn forget_failures(&mut self) {
        self.backoff = Backoff::new(self.idle);
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}
