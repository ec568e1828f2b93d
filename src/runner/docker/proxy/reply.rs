//! What the socket answers when it does not pass on the engine's reply.

use bytes::Bytes;
use http::StatusCode;
use http_body_util::{Either, Full};
use hyper::body::Incoming;

use crate::model::outcome::{Fault, Outcome};

pub type Response = http::Response<Either<Full<Bytes>, Incoming>>;

/// An error in the engine's own form, so that every client shows it.
pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, reason: impl std::fmt::Display) -> Self {
        Self { status, message: format!("jobrun: {reason}") }
    }

    /// Clients decide by the engine's words, so they stay as they are.
    pub fn of_engine(status: u16, message: String) -> Self {
        Self { status: StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), message }
    }

    pub fn into_response(self) -> Response {
        let body = Full::from(format!("{}\n", serde_json::json!({"message": self.message})));
        let response = http::Response::builder().status(self.status).header("content-type", "application/json");
        response.body(Either::Left(body)).expect("its parts are valid")
    }
}

impl From<Outcome> for Refusal {
    fn from(outcome: Outcome) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, outcome.reason().unwrap_or_default())
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Outcome::from(fault).into()
    }
}
