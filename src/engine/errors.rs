//! Which failures of a call to the engine can pass. A proxy before it may answer 503, and a busy socket may drop a connection.

use bollard::errors::Error;
use http::StatusCode;

use crate::base::text::root_cause;

/// Whether the answer comes from something that stands before the engine.
pub fn is_unavailable(status: StatusCode) -> bool {
    [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT].contains(&status)
}

pub fn is_transient(error: &Error) -> bool {
    match status(error) {
        Some(status) => StatusCode::from_u16(status).is_ok_and(is_unavailable),
        None => matches!(error, Error::HyperLegacyError { .. } | Error::IOError { .. }),
    }
}

/// For the first call. An engine that is not there must be noticed at once, since the next runner is waiting.
/// Over a network, a dropped connection is also how a certificate or a login is refused.
pub fn is_transient_at_first(error: &Error, is_local: bool) -> bool {
    match error {
        Error::HyperLegacyError { err } => is_local && !err.is_connect(),
        _ => status(error).is_some() && is_transient(error),
    }
}

pub fn describe(error: &Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            message.trim().into()
        }
        _ => root_cause(error),
    }
}

pub fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
