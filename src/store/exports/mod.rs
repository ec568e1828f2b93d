//! Stores a job's exports, in an S3 store or as files.
//!
//! An export is first staged, where nobody can read it, and then published in one step. Until all of a run's
//! exports are published, what they have replaced is kept, so that it can be put back.
//!
//! What a pull request's run exports has a mark. Such a run replaces only what has the mark, and the
//! runs of branches read only what does not.

pub mod destination;
pub mod entries;
mod file;
mod journal;
mod mark;
mod object;

use std::{path::PathBuf, time::Duration};

use destination::{Author, Destination, StoreError};
pub use journal::ExportJournal;
pub use mark::{MARK_BYTES, Mark, MarkFinder, ZSTD_MAGIC, is_export};

use super::s3;
use crate::base::Environment;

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
