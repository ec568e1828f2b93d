//! The HTTP client with its proxies, and URLs as they may be shown.

use std::time::Duration;

use reqwest::{ClientBuilder, NoProxy, Response, StatusCode, Url};
use serde::Serialize;

use super::{
    environment::Environment,
    from_text::{FromText, parse_bool, show_duration},
    text::root_cause,
};

#[allow(deprecated, reason = "the other provider needs cmake to build")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn client(idle: Duration, proxies: &ProxySettings) -> Result<reqwest::Client, String> {
    build(reqwest::Client::builder().read_timeout(idle), idle, proxies)
}

pub fn build(builder: ClientBuilder, idle: Duration, proxies: &ProxySettings) -> Result<reqwest::Client, String> {
    let builder = builder
        .user_agent(concat!("jobrun/", env!("CARGO_PKG_VERSION")))
        // A URL's query may be a token, which the host that it redirects to must not learn.
        .referer(false)
        .connect_timeout(idle);
    proxies.apply(builder)?.build().map_err(|error| format!("cannot set up HTTP: {}", root_cause(&error)))
}

/// What went wrong, without the URL, which may be a signed one.
pub fn describe(error: reqwest::Error, idle: Duration) -> String {
    match error.is_timeout() {
        true => format!("the server sent nothing for {} (limits.idle)", show_duration(idle)),
        false => root_cause(&error.without_url()),
    }
}

/// Whether the same request may do better later.
pub fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
}

/// For a reply that should be short, such as an error.
pub async fn start_of_body(mut response: Response) -> reqwest::Result<String> {
    const ENOUGH_BYTES: usize = 64 << 10;
    let mut body = Vec::new();
    while body.len() < ENOUGH_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

pub fn is_url(location: &str) -> bool {
    let scheme = location.split_once("://").map_or("", |(scheme, _)| scheme);
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

/// The part of a URL from its scheme to the end of its login.
pub fn login_prefix(location: &str) -> Option<&str> {
    let (scheme, rest) = location.split_once("://")?;
    Some(&location[..scheme.len() + "://@".len() + rest.split(['/', '?']).next()?.rfind('@')?])
}

/// A location for logs: no login and no query, where credentials live.
pub fn shown(location: &str) -> String {
    let Some((scheme, rest)) = location.split_once("://") else { return location.to_owned() };
    let rest = rest.split_once('?').map_or(rest.to_owned(), |(path, _)| format!("{path}?..."));
    let host = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host..])
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Proxy {
    /// As `https_proxy` and `no_proxy` say.
    #[default]
    Environment,
    Off,
    Url(String),
}

impl FromText for Proxy {
    fn from_text(text: &str) -> Result<Self, String> {
        let is_address = || match text.contains("://") {
            true => Url::parse(text).is_ok_and(|url| url.has_host()),
            false => Url::parse(&format!("http://{text}")).is_ok(),
        };
        match parse_bool(text) {
            Ok(false) => Ok(Self::Off),
            Ok(true) => Ok(Self::Environment),
            Err(_) if is_address() => Ok(Self::Url(text.to_owned())),
            // The text may hold a password.
            Err(_) => Err("this is neither `off` nor a proxy's address, such as http://proxy:3128".into()),
        }
    }
}

/// The proxies that apply, in a form that both reqwest and git understand.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ProxySettings {
    http: Option<String>,
    https: Option<String>,
    /// Hosts, domains and networks, with commas.
    exceptions: String,
}

impl ProxySettings {
    pub fn new(proxy: &Proxy, environment: &Environment) -> Self {
        let get = |name: &str| environment.get(name).or(environment.get(&name.to_uppercase()));
        match proxy {
            Proxy::Off => Self::default(),
            Proxy::Url(url) => Self { http: Some(url.clone()), https: Some(url.clone()), exceptions: String::new() },
            Proxy::Environment => Self {
                http: get("http_proxy").or(get("all_proxy")),
                https: get("https_proxy").or(get("all_proxy")),
                exceptions: exceptions(&get("no_proxy").unwrap_or_default()),
            },
        }
    }

    /// For a program that uses curl. An empty value means none.
    pub fn variables(&self) -> Vec<(String, String)> {
        let all = [
            ("http_proxy", self.http.clone().unwrap_or_default()),
            ("https_proxy", self.https.clone().unwrap_or_default()),
            ("all_proxy", String::new()),
            ("no_proxy", self.exceptions.clone()),
        ];
        all.into_iter().flat_map(|(name, value)| [(name.to_uppercase(), value.clone()), (name.into(), value)]).collect()
    }

    pub fn apply(&self, mut builder: ClientBuilder) -> Result<ClientBuilder, String> {
        builder = builder.no_proxy();
        if self.exceptions.split(',').any(|host| host == "*") {
            return Ok(builder);
        }
        let proxies = [self.http.as_ref().map(reqwest::Proxy::http), self.https.as_ref().map(reqwest::Proxy::https)];
        for proxy in proxies.into_iter().flatten() {
            let proxy = proxy.map_err(|_| "the proxy is not a URL")?;
            builder = builder.proxy(proxy.no_proxy(NoProxy::from_string(&self.exceptions)));
        }
        Ok(builder)
    }
}

/// Go, Java and Windows also take `*.example.com`, a port, and other separators.
fn exceptions(list: &str) -> String {
    let entries = list.split([',', ';', '|', ' ']).filter(|entry| !entry.is_empty());
    let hosts = entries.map(|entry| match entry.split_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => entry,
    });
    Vec::from_iter(hosts.map(|host| host.strip_prefix("*.").unwrap_or(host))).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shown_url_has_no_credentials() {
        assert_eq!(super::shown("https://me:p@w@host/a@b?sig=1"), "https://host/a@b?...");
        assert_eq!(super::shown("git@host:a/b"), "git@host:a/b");
    }

    #[test]
    fn exceptions_are_read_as_other_tools_write_them() {
        assert_eq!(exceptions("*.corp.cn; .b, c:8080|::1 10.0.0.0/8"), "corp.cn,.b,c,::1,10.0.0.0/8");
    }
}
