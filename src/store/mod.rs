//! What jobrun keeps on disk: work directories, records, the source cache and the trash.

mod cache;
pub mod exports;
mod history;
pub mod home;
mod job_caches;
mod log_index;
mod other_machines;
mod own_paths;
mod parts;
pub mod published;
pub mod record;
mod records;
pub mod s3;
mod saved_artifacts;

pub use cache::{Cache, CacheEntry, Content, EntryMetadata, FetchLock, Key, Seal};
pub use history::{EarlierRun, History, HistoryError, RunFilter, series_of};
pub use job_caches::{CacheUsers, HostCaches, JobCache, JobCaches, reserve};
pub use log_index::{ItemSection, LogIndex, Section};
pub use records::{Stored, only_with};
pub use saved_artifacts::{LIST_FILE, SavedArtifacts};
