//! Proxy settings as people write them for other tools, so that downloads and git follow the same ones.

use reqwest::{ClientBuilder, NoProxy, Url};
use serde::Serialize;

use super::{environment::Environment, from_text::FromText, units::parse_bool};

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
    fn exceptions_are_read_as_other_tools_write_them() {
        assert_eq!(exceptions("*.corp.cn; .b, c:8080|::1 10.0.0.0/8"), "corp.cn,.b,c,::1,10.0.0.0/8");
    }
}
