//! How much disk and time a run may take.

use std::time::Duration;

#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Bytes of a run's log.
    pub log: u64,
    /// Bytes of cached sources.
    pub cache: u64,
    /// Bytes of the jobs' `caches` on one runner, together.
    pub job_caches: u64,
    /// Bytes of all runs' records, and how long one is kept.
    pub records: u64,
    pub record_age: Duration,
    /// How long the history remembers a run.
    pub history_age: Duration,
    /// Bytes of one source, unpacked.
    pub unpacked: u64,
    /// Files, directories and links of one source.
    pub entries: u64,
    /// Bytes that must be free before a run starts.
    pub min_free: u64,
    /// How long a server or an engine may stay silent.
    pub idle: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            log: 1 << 30,
            cache: 50 << 30,
            job_caches: 100 << 30,
            records: 20 << 30,
            record_age: Duration::from_secs(30 * 24 * 3600),
            history_age: Duration::from_secs(365 * 24 * 3600),
            unpacked: 200 << 30,
            entries: 10_000_000,
            min_free: 1 << 30,
            idle: Duration::from_secs(20),
        }
    }
}
