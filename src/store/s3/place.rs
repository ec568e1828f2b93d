//! Where an object is, and what a store's refusal tells about that.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use super::{ObjectName, keys::Profile, refusal::S3Error};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    pub name: ObjectName,
    /// Absent for Amazon.
    endpoint: Option<Url>,
    pub region: String,
    /// Absent while it is open to correction. The bucket is then in the path, but for Amazon.
    bucket_in_host: Option<bool>,
}

impl Place {
    pub fn new(name: ObjectName, profile: &Profile, bucket_in_host: Option<bool>) -> Result<Self, String> {
        let region = profile.region.clone().unwrap_or("us-east-1".into());
        if !is_region(&region) {
            return Err(format!("`{region}` is not a region; write AWS_REGION like eu-west-1"));
        }
        let parse = |endpoint: &String| {
            let url = Url::parse(endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
            url.ok_or(
                "AWS_ENDPOINT_URL, or the profile's endpoint_url, is not a URL that starts with http:// or https://",
            )
        };
        let endpoint = profile.endpoint.as_ref().map(parse).transpose()?;
        Ok(Self { name, endpoint, region, bucket_in_host: bucket_in_host.or(profile.bucket_in_host) })
    }

    pub fn with_name(&self, name: ObjectName) -> Self {
        Self { name, ..self.clone() }
    }

    /// Tells the object from those of all stores, however it is addressed. It holds no secret.
    pub fn identity(&self) -> String {
        Self { bucket_in_host: None, ..self.clone() }.url(&[]).into()
    }

    pub fn url(&self, query: &[(&str, &str)]) -> Url {
        let ObjectName { bucket, key } = &self.name;
        let mut url = self.endpoint.clone().unwrap_or_else(|| {
            let domain = if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
            format!("https://s3.{}.{domain}", self.region).parse().expect("the region is a plain word")
        });
        let mut path = url.path().trim_end_matches('/').to_owned();
        // Amazon's certificate does not cover a name with a dot.
        let usual = self.endpoint.is_none() && !bucket.contains(|c: char| c.is_ascii_uppercase() || "._".contains(c));
        let host = url.domain().map(|host| format!("{bucket}.{host}"));
        let host = host.filter(|_| self.bucket_in_host.unwrap_or(usual));
        if host.is_none_or(|host| url.set_host(Some(&host)).is_err()) {
            path += &format!("/{bucket}");
        }
        url.set_path(&format!("{path}/{}", utf8_percent_encode(key, ESCAPED_IN_PATH)));
        let pair = |(name, value): &(&str, &str)| match *value {
            "" => (*name).to_owned(),
            _ => format!("{name}={}", utf8_percent_encode(value, ESCAPED)),
        };
        url.set_query(
            Some(Vec::from_iter(query.iter().map(pair)).join("&")).filter(|text| !text.is_empty()).as_deref(),
        );
        url
    }

    /// As the source of a copy.
    pub fn in_header(&self) -> String {
        format!("/{}/{}", self.name.bucket, utf8_percent_encode(&self.name.key, ESCAPED_IN_PATH))
    }

    pub fn is_in_huaweis_cloud(&self) -> bool {
        self.endpoint.as_ref().and_then(Url::domain).is_some_and(|host| host.contains(".myhuaweicloud."))
    }

    /// Where to ask next, if the store says that this is the wrong region, or that it wants the bucket in the host name.
    pub fn corrected(&self, refusal: &S3Error) -> Option<Self> {
        if let Some(region) = refusal.region.as_ref().filter(|region| **region != self.region && is_region(region)) {
            return Some(Self { region: region.clone(), ..self.clone() });
        }
        let host = self.endpoint.as_ref()?.domain()?;
        let is_open = self.bucket_in_host.is_none() && !host.starts_with(&format!("{}.", self.name.bucket));
        // Huawei's store may answer for a bucket in the path as for a missing key.
        let is_huaweis = refusal.server == "OBS" || self.is_in_huaweis_cloud();
        let wants_host = refusal.wants_bucket_in_host() || is_huaweis && refusal.code == "NoSuchKey";
        (is_open && wants_host).then(|| Self { bucket_in_host: Some(true), ..self.clone() })
    }
}

fn is_region(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::base::{Environment, FromText};

    /// `config` is the text of `~/.aws/config`.
    async fn url(location: &str, variables: &[(&str, &str)], config: &str) -> String {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), config).unwrap();
        let variables = Arc::new(variables.iter().map(|(name, value)| (name.into(), value.into())).collect());
        let environment = Environment { variables, home_directory: Some(home.path().into()), ..Environment::default() };
        let profile = Profile::read(&environment).await.unwrap();
        let place = Place::new(ObjectName::from_text(location).unwrap(), &profile, None);
        place.map_or_else(|why| why, |place| place.url(&[]).into())
    }

    #[tokio::test]
    async fn the_store_is_found_from_the_variables() {
        assert_eq!(url("s3://ci/a/b", &[], "").await, "https://ci.s3.us-east-1.amazonaws.com/a/b");
        let in_china = [("AWS_DEFAULT_REGION", "cn-north-1"), ("AWS_REGION", "")];
        assert_eq!(url("S3://a.b/c", &in_china, "").await, "https://s3.cn-north-1.amazonaws.com.cn/a.b/c");
        let both = [("AWS_ENDPOINT_URL", "http://127.0.0.1:1"), ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2")];
        assert_eq!(url("s3://ci/a b+?#%\\", &both, "").await, "http://127.0.0.1:2/ci/a%20b%2B%3F%23%25%5C");
        for (name, value) in [("AWS_ENDPOINT_URL", "minio:9000"), ("AWS_REGION", "a/b")] {
            assert!(url("s3://ci/a", &[(name, value)], "").await.contains(name), "{name}");
        }
    }

    #[tokio::test]
    async fn or_else_from_the_profile() {
        let config = "\u{feff}[default]\r\nregion = eu-west-1\r\n[profile oss]\nendpoint_url = https://oss.example\ns3 =\n  addressing_style = virtual
[profile two]\nendpoint_url = https://all.example\nservices = ours\n[services ours]\ns3 =\n  endpoint_url = https://s3.example/store/\n";
        for (variable, value, expected) in [
            ("AWS_PROFILE", "", "https://ci.s3.eu-west-1.amazonaws.com/a"),
            ("AWS_PROFILE", "oss", "https://ci.oss.example/a"),
            ("AWS_DEFAULT_PROFILE", "two", "https://s3.example/store/ci/a"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1", "http://127.0.0.1:1/ci/a"),
        ] {
            assert_eq!(url("s3://ci/a", &[(variable, value)], config).await, expected);
        }
    }
}
