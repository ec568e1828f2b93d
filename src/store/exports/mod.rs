//! Stores a job's exports, in an S3 store or as files.
//!
//! An export is first staged, where nobody can read it, and then published in one step. Until all of a run's
//! exports are published, what they have replaced is kept, so that it can be put back.
//!
//! What a pull request's run exports has a mark. Such a run replaces only what has the mark, and the
//! runs of branches read only what does not.

mod file;
mod journal;
mod mark;
mod object;

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
pub use journal::Journal;
pub use mark::{MARK_BYTES, Mark, MarkFinder, ZSTD_MAGIC, is_export};

use super::s3;
use crate::{
    base::environment::Environment,
    model::outcome::{Fault, FaultKind},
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
    async fn stage(&mut self, parts: BoxStream<'_, Bytes>, journal: &Journal) -> Result<(), StoreError>;

    /// If `more_follow`, one of those may still fail. So it then keeps what it replaces.
    async fn publish(&mut self, more_follow: bool, journal: &Journal) -> Result<(), StoreError>;
}

/// `location` is an `s3://` URL or an absolute path.
pub fn destination(
    location: &str,
    author: Author,
    environment: &Environment,
    idle: Duration,
) -> Result<Box<dyn Destination>, StoreError> {
    if s3::is_url(location) {
        Ok(Box::new(object::ObjectDestination::new(location, author, environment, idle)?))
    } else {
        Ok(Box::new(file::FileDestination::new(PathBuf::from(location), author)))
    }
}
