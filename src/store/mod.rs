//! What jobrun keeps on disk: work directories, records, the source cache and the trash.

pub mod cache;
pub mod exports;
pub mod history;
pub mod home;
mod host_caches;
pub mod job_caches;
pub mod log_index;
pub mod own_paths;
pub mod record;
pub mod records;
pub mod s3;
pub mod saved_artifacts;
pub mod trash;
pub mod unposted_status;

pub use host_caches::HostCaches;
