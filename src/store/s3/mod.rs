//! Objects in an S3 store, which is found through the same variables as AWS's own tools use.
//!
//! Keys come from those variables alone. No file is read, and no metadata service is asked.

mod client;
mod upload;

use std::time::Duration;

pub use client::{Client, Error, ObjectInfo, S3Error};
use reqwest::Url;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
pub use upload::{Condition, PART_BYTES, Upload};

use crate::base::{Environment, FromText};

pub const SECRET_VARIABLES: [&str; 2] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// Each try is signed anew. This only has to cover clocks that differ.
const SIGNATURE_LIFE: Duration = Duration::from_secs(3600);

pub fn is_url(location: &str) -> bool {
    location.split_once("://").is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("s3"))
}

/// `s3://BUCKET/KEY`. As for AWS's own tools, the key is plain text with no escapes.
#[derive(Debug, Clone, PartialEq)]
pub struct ObjectName {
    bucket: String,
    key: String,
}

impl FromText for ObjectName {
    fn from_text(text: &str) -> Result<Self, String> {
        let (bucket, key) = text.split_once("://").and_then(|(_, rest)| rest.split_once('/')).unwrap_or_default();
        let is_bucket = bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
            && bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        if !is_bucket || key.is_empty() || key.ends_with('/') {
            return Err("write an S3 object as s3://BUCKET/KEY, where the key ends in a file name".into());
        }
        // HTTP would resolve these, and so reach another object.
        if key.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            return Err("an S3 key cannot have `.`, `..` or `//` in its path".into());
        }
        Ok(Self { bucket: bucket.to_owned(), key: key.to_owned() })
    }
}

/// An object, with all that is needed to sign requests about it.
#[derive(Clone)]
pub struct Object {
    bucket: Bucket,
    /// Absent for a public bucket.
    credentials: Option<Credentials>,
    key: String,
}

impl Object {
    pub fn new(location: &str, environment: &Environment) -> Result<Self, String> {
        let ObjectName { bucket, key } = ObjectName::from_text(location)?;
        Ok(Self { bucket: find_bucket(bucket, environment)?, credentials: credentials(environment)?, key })
    }

    /// Tells it from the objects of all stores. It holds no secret.
    pub fn identity(&self) -> String {
        self.bucket.object_url(&self.key).into()
    }

    pub fn has_keys(&self) -> bool {
        self.credentials.is_some()
    }

    pub fn download_url(&self) -> Url {
        self.bucket.get_object(self.credentials.as_ref(), &self.key).sign(SIGNATURE_LIFE)
    }
}

fn find_bucket(name: String, environment: &Environment) -> Result<Bucket, String> {
    let first_of = |names: [&'static str; 2]| names.into_iter().find_map(|name| Some((name, environment.get(name)?)));
    let region = first_of(["AWS_REGION", "AWS_DEFAULT_REGION"]).map_or("us-east-1".into(), |(_, region)| region);
    if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err(format!("`{region}` is not a region; write AWS_REGION like eu-west-1"));
    }
    let (variable, endpoint, style) = match first_of(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]) {
        Some((variable, endpoint)) => (variable, endpoint, UrlStyle::Path),
        None => {
            let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
            let fits_host_name = !name.contains(|c: char| c.is_ascii_uppercase() || "._".contains(c));
            let style = if fits_host_name { UrlStyle::VirtualHost } else { UrlStyle::Path };
            ("AWS_REGION", format!("https://s3.{region}.{domain}"), style)
        }
    };
    let bucket = endpoint.parse().ok().and_then(|endpoint| Bucket::new(endpoint, style, name, region).ok());
    bucket.ok_or_else(|| format!("{variable} is not a URL that starts with http:// or https://"))
}

fn credentials(environment: &Environment) -> Result<Option<Credentials>, String> {
    let [secret, token] = SECRET_VARIABLES.map(|name| environment.get(name));
    match (environment.get("AWS_ACCESS_KEY_ID"), secret, token) {
        (Some(key), Some(secret), Some(token)) => Ok(Some(Credentials::new_with_token(key, secret, token))),
        (Some(key), Some(secret), None) => Ok(Some(Credentials::new(key, secret))),
        (None, None, _) => Ok(None),
        _ => Err("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither".into()),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn identity(location: &str, variables: &[(&str, &str)]) -> String {
        let variables = Arc::new(variables.iter().map(|(name, value)| (name.into(), value.into())).collect());
        let object = Object::new(location, &Environment { variables, ..Environment::default() });
        object.map_or_else(|why| why, |object| object.identity())
    }

    #[test]
    fn the_store_is_found_from_the_variables() {
        assert_eq!(identity("s3://ci/a/b", &[]), "https://ci.s3.us-east-1.amazonaws.com/a/b");
        assert_eq!(
            identity("S3://a.b/c", &[("AWS_DEFAULT_REGION", "cn-north-1")]),
            "https://s3.cn-north-1.amazonaws.com.cn/a.b/c"
        );
        let both = [("AWS_ENDPOINT_URL", "http://127.0.0.1:1"), ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2")];
        assert_eq!(identity("s3://ci/a b+?#%", &both), "http://127.0.0.1:2/ci/a%20b%2B%3F%23%25");
    }

    #[test]
    fn a_name_cannot_lead_to_another_object_or_to_the_bucket() {
        for location in ["s3://ci", "s3://ci/", "s3://ci/a/", "s3:///a", "s3://../a", "s3://a@b/c"] {
            assert!(identity(location, &[]).starts_with("write an S3 object as"), "{location}");
        }
        for location in ["s3://ci/../a", "s3://ci/a/.", "s3://ci//a"] {
            assert!(identity(location, &[]).starts_with("an S3 key cannot have"), "{location}");
        }
    }

    #[test]
    fn a_wrong_variable_is_named() {
        for (name, value) in [("AWS_ENDPOINT_URL", "minio:9000"), ("AWS_REGION", "a/b"), ("AWS_ACCESS_KEY_ID", "me")] {
            assert!(identity("s3://ci/a", &[(name, value)]).contains(name), "{name}");
        }
    }
}
