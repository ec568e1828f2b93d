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

use std::path::PathBuf;

use destination::{Author, Destination, StoreError};
pub use journal::ExportJournal;
pub use mark::{MARK_BYTES, Mark, MarkFinder, ZSTD_MAGIC, is_export};

use super::s3::{self, Access};

/// `location` is an `s3://` URL or an absolute path.
pub async fn destination(
    location: &str,
    author: Author,
    access: Access<'_>,
) -> Result<Box<dyn Destination>, StoreError> {
    if s3::is_url(location) {
        Ok(Box::new(object::ObjectDestination::new(location, author, access).await?))
    } else {
        Ok(Box::new(file::FileDestination::new(PathBuf::from(location), author)))
    }
}

/// Fails if an S3 store would not take this export.
pub async fn try_store(
    location: &str,
    author: Author,
    access: Access<'_>,
    journal: &ExportJournal,
) -> Result<(), StoreError> {
    object::ObjectDestination::new(location, author, access).await?.try_out(journal).await
}
