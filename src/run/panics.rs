//! A bug in jobrun must not look like a phase's failure, and the run must still be cleaned up and recorded.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use crate::model::outcome::{Fault, FaultKind};

/// Gives a fault if `work` panics.
pub async fn catch<T>(work: impl Future<Output = T>) -> Result<T, Fault> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("it panicked");
        FaultKind::Internal.because(format!("jobrun has a bug, which is worth reporting: {message}"))
    })
}
