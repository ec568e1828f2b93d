//! A store's error replies, and the XML of its others.

use std::fmt;

use quick_xml::{Reader, escape::unescape, events::Event};
use reqwest::{Response, StatusCode, header::HeaderMap};

use crate::base::http;

/// The codes with which Aliyun, Tencent, Huawei and Volcengine refuse a bucket in the path.
const WANTS_BUCKET_IN_HOST: [&str; 4] =
    ["SecondLevelDomainForbidden", "PathStyleDomainForbidden", "VirtualHostDomainRequired", "InvalidPathAccess"];

#[derive(Debug, Default)]
pub struct S3Error {
    pub status: StatusCode,
    /// Such as `NoSuchKey`. It is empty if a proxy answered in the store's place, and in the reply to a HEAD.
    pub code: String,
    message: String,
    /// The bucket's, if the store has named it.
    pub(super) region: Option<String>,
    /// What the store calls itself.
    pub(super) server: String,
    pub retry_after: Option<String>,
    /// Whether it was asked as a store, and without keys.
    pub is_for_lack_of_keys: bool,
}

impl S3Error {
    pub(super) async fn read(response: Response) -> Self {
        let (status, headers) = (response.status(), response.headers().clone());
        Self::new(status, &headers, &http::start_of_body(response).await.unwrap_or_default())
    }

    pub(super) fn new(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.to_owned());
        let code = element(body, "Code").unwrap_or_default();
        let is_about_region = status == StatusCode::MOVED_PERMANENTLY || status == StatusCode::BAD_REQUEST;
        Self {
            status,
            message: element(body, "Message").unwrap_or_default(),
            region: header("x-amz-bucket-region").or(element(body, "Region")).filter(|_| is_about_region),
            server: header("server").unwrap_or_default(),
            retry_after: header("retry-after"),
            is_for_lack_of_keys: false,
            code,
        }
    }

    pub fn is_missing_key(&self) -> bool {
        self.code == "NoSuchKey" || self.code.is_empty() && self.status == StatusCode::NOT_FOUND
    }

    /// A store answers so for a missing key too, unless the caller may list the bucket.
    pub fn may_hide_missing_key(&self) -> bool {
        let is_about_time = self.message.contains("expired") || self.message.contains("not valid yet");
        self.code == "AccessDenied" && !is_about_time && !self.is_for_lack_of_keys
    }

    pub(super) fn wants_bucket_in_host(&self) -> bool {
        WANTS_BUCKET_IN_HOST.contains(&self.code.as_str()) || self.message.to_lowercase().contains("virtual host")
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
        [StatusCode::PRECONDITION_FAILED, StatusCode::CONFLICT].contains(&self.status)
            || ["PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"].contains(&self.code.as_str())
    }

    fn cure(&self) -> Option<&'static str> {
        Some(match self.code.as_str() {
            _ if self.wants_bucket_in_host() => "give the store's host name as the endpoint, and set s3.bucket_in_host",
            _ if self.is_for_lack_of_keys => "no keys were found, in AWS_ACCESS_KEY_ID or in the profile in ~/.aws",
            "InvalidAccessKeyId" | "SignatureDoesNotMatch" => {
                "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile"
            }
            "AccessDenied" => "check what the keys may do",
            "ExpiredToken" | "InvalidToken" => "check AWS_SESSION_TOKEN",
            "PermanentRedirect" | "AuthorizationHeaderMalformed" => "check AWS_REGION",
            "RequestTimeTooSkewed" => "check this machine's clock",
            _ => return None,
        })
    }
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

/// The text in the first element with this name, in any namespace.
pub fn element(body: &str, name: &str) -> Option<String> {
    elements(body, name).next()
}

pub fn elements(body: &str, name: &str) -> impl Iterator<Item = String> {
    let mut reader = Reader::from_str(body.trim_start());
    std::iter::from_fn(move || {
        loop {
            match reader.read_event().ok()? {
                Event::Start(start) if start.local_name().as_ref() == name => {
                    return Some(unescape(&reader.read_text(start.name()).ok()?).ok()?.into_owned());
                }
                Event::Eof => return None,
                _ => {}
            }
        }
    })
}
