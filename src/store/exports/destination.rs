//! What every place that takes exports can do.

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use super::journal::ExportJournal;
use crate::{
    model::{Fault, FaultKind},
    store::s3,
};

/// The run that makes an export.
#[derive(Clone)]
pub struct Author {
    pub run: String,
    /// Present if the export gets the mark.
    pub pull_request: Option<u64>,
}

#[derive(Debug)]
pub enum StoreError {
    /// A pull request's run has found something there that has no mark.
    Protected,
    Failed(Fault),
}

impl From<s3::Error> for StoreError {
    fn from(error: s3::Error) -> Self {
        Self::Failed(FaultKind::Export.because(error.to_string()))
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(FaultKind::Export.because(error.to_string()))
    }
}

/// Where one export goes.
#[async_trait]
pub trait Destination: Send + Sync {
    /// Takes parts of [`s3::PART_BYTES`]. All that it makes is in the journal, to be withdrawn from there.
    async fn stage(&mut self, parts: BoxStream<'_, Bytes>, journal: &ExportJournal) -> Result<(), StoreError>;

    /// If `more_follow`, one of those may still fail. So it then keeps what it replaces.
    async fn publish(&mut self, more_follow: bool, journal: &ExportJournal) -> Result<(), StoreError>;

    /// What the user should know about how it was published.
    fn warning(&self) -> Option<&'static str> {
        None
    }
}
