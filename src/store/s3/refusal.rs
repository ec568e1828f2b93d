//! What an S3 store says when it does not do what it was asked.

use std::fmt;

use regex::Regex;
use reqwest::{Response, StatusCode};

use crate::base::http;

#[derive(Debug)]
pub struct S3Error {
    pub status: StatusCode,
    /// Such as `NoSuchKey`. It is empty if a proxy answered in the store's place.
    pub code: String,
    message: String,
}

impl S3Error {
    pub async fn read(response: Response) -> Self {
        Self::new(response.status(), &http::start_of_body(response).await.unwrap_or_default())
    }

    pub fn new(status: StatusCode, body: &str) -> Self {
        Self { status, code: element(body, "Code"), message: element(body, "Message") }
    }

    /// A store answers `AccessDenied` for a missing key, unless the caller may list its keys.
    pub fn may_mean_missing_key(&self) -> bool {
        match self.code.as_str() {
            "NoSuchKey" => true,
            "AccessDenied" => !self.message.contains("expired") && !self.message.contains("not valid yet"),
            "" => self.status == StatusCode::NOT_FOUND,
            _ => false,
        }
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
        self.status == StatusCode::PRECONDITION_FAILED
            || ["PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"].contains(&self.code.as_str())
    }

    fn cure(&self) -> Option<&'static str> {
        Some(match self.code.as_str() {
            "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "AccessDenied" => {
                "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            }
            "ExpiredToken" | "InvalidToken" => "check AWS_SESSION_TOKEN",
            "PermanentRedirect" | "AuthorizationQueryParametersError" => "check AWS_REGION",
            _ => return None,
        })
    }
}

/// The text of the first element with this name in a store's reply. It is empty if there is none.
pub fn element(body: &str, name: &str) -> String {
    let pattern = Regex::new(&format!("<{name}>([^<]*)<")).expect("the name is a plain word");
    let text = pattern.captures(body).and_then(|found| found.get(1)).map_or("", |text| text.as_str());
    quick_xml::escape::unescape(text).unwrap_or_default().into_owned()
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
