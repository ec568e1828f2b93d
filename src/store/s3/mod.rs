//! Objects in an S3 store, which is found and logged in to as AWS's own tools do it.

mod client;
mod keys;
mod place;
mod prefix;
mod refusal;
mod upload;

pub use client::{Access, Client, Error, Found, ObjectInfo, answer_or_refusal};
pub use prefix::Prefix;
pub use refusal::S3Error;
use reqwest::header::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
pub use upload::{Condition, PART_BYTES, Upload};

use crate::base::FromText;

pub const SECRET_VARIABLES: [&str; 2] = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// What the config says under `s3`.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Whether the cloud's metadata service may be asked for keys.
    pub metadata_service: bool,
    /// Without it, the profile says, or else the store.
    pub bucket_in_host: Option<bool>,
}

/// The header that stores an object's metadata of this name.
pub fn metadata_header(name: &str) -> String {
    format!("x-amz-meta-{name}")
}

/// An object's metadata, by name. A store may give it with its own prefix, as `x-oss-meta-` or `x-goog-meta-`.
pub fn metadata(headers: &HeaderMap) -> impl Iterator<Item = (&str, &HeaderValue)> {
    headers.iter().filter_map(|(name, value)| {
        let (_vendor, rest) = name.as_str().strip_prefix("x-")?.split_once('-')?;
        Some((rest.strip_prefix("meta-")?, value))
    })
}

pub fn metadata_value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    metadata(headers).find_map(|(its, value)| (its == name).then_some(value))
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_lead_to_another_object_or_to_the_bucket() {
        let refusal = |location| ObjectName::from_text(location).unwrap_err();
        for location in ["s3://ci", "s3://ci/", "s3://ci/a/", "s3:///a", "s3://../a", "s3://a@b/c"] {
            assert!(refusal(location).starts_with("write an S3 object as"), "{location}");
        }
        for location in ["s3://ci/../a", "s3://ci/a/.", "s3://ci//a"] {
            assert!(refusal(location).starts_with("an S3 key cannot have"), "{location}");
        }
    }
}
