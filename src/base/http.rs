//! The HTTP client, and URLs as they may be shown.

use std::time::Duration;

use reqwest::{ClientBuilder, Response, StatusCode};

use super::{errors::root_cause, proxy::ProxySettings, units::show_duration};

#[allow(deprecated, reason = "the other provider needs cmake to build")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn client(idle: Duration, proxies: &ProxySettings) -> Result<reqwest::Client, String> {
    build(reqwest::Client::builder().read_timeout(idle), idle, proxies)
}

/// A client that sets no limit on the time until a reply, which may come only after a long upload.
pub fn upload_client(idle: Duration, proxies: &ProxySettings) -> Result<reqwest::Client, String> {
    build(reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()), idle, proxies)
}

fn build(builder: ClientBuilder, idle: Duration, proxies: &ProxySettings) -> Result<reqwest::Client, String> {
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
pub fn may_pass(status: StatusCode) -> bool {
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_shown_url_has_no_credentials() {
        assert_eq!(super::shown("https://me:p@w@host/a@b?sig=1"), "https://host/a@b?...");
        assert_eq!(super::shown("git@host:a/b"), "git@host:a/b");
    }
}
