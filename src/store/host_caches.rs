//! The directories that hold the `caches` of `host` jobs.
//!
//! A job holds a shared lock on each of its directories, and sets the directory's time. Eviction needs the exclusive lock.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    time::SystemTime,
};

use async_trait::async_trait;
use jiff::Timestamp;

use super::{
    home::{self, Home},
    job_caches::{JobCache, JobCaches},
    trash::Trash,
};
use crate::{
    base::{
        blocking::blocking,
        files::{disk_usage, is_still_at, lock_if_unused},
    },
    model::outcome::{Fault, FaultKind},
};

#[derive(Clone)]
pub struct HostCaches(pub Home);

impl HostCaches {
    pub fn directory(&self) -> PathBuf {
        self.0.cache.join("host")
    }

    /// Gives the cache's directory, which stays for as long as the file is open.
    pub fn open(&self, key: &str) -> io::Result<(PathBuf, File)> {
        let directory = self.directory().join(key);
        loop {
            fs::create_dir_all(&directory)?;
            let lock = File::open(&directory)?;
            lock.lock_shared()?;
            if is_still_at(&lock, &directory) {
                // Only its owner may do this.
                lock.set_modified(SystemTime::now()).ok();
                return Ok((directory.canonicalize()?, lock));
            }
        }
    }
}

fn measure_directory(entry: fs::DirEntry) -> JobCache {
    JobCache {
        name: entry.file_name().to_string_lossy().into_owned(),
        bytes: disk_usage(&entry.path()),
        is_in_use: lock_if_unused(&entry.path()).is_none(),
    }
}

#[async_trait]
impl JobCaches for HostCaches {
    async fn measure(&self) -> Result<Vec<JobCache>, Fault> {
        let directory = self.directory();
        Ok(blocking(|| fs::read_dir(directory).into_iter().flatten().flatten().map(measure_directory).collect()).await)
    }

    async fn last_used(&self, caches: &[JobCache]) -> Result<Vec<Timestamp>, Fault> {
        let directories = Vec::from_iter(caches.iter().map(|cache| self.directory().join(&cache.name)));
        let time = |directory: &PathBuf| Timestamp::try_from(directory.metadata().ok()?.modified().ok()?).ok();
        Ok(blocking(move || directories.iter().map(|directory| time(directory).unwrap_or_default()).collect()).await)
    }

    async fn remove_unless_used(&self, cache: &JobCache) -> Result<bool, Fault> {
        let directory = self.directory().join(&cache.name);
        let trash = Trash::of(&self.0);
        let removed = blocking(move || {
            let Some(lock) = lock_if_unused(&directory) else { return Ok(false) };
            trash.discard(&directory)?;
            drop(lock);
            trash.empty(false).map(|()| true)
        });
        removed.await.map_err(|error| FaultKind::Disk.io(format!("cannot remove the cache {}", cache.name), &error))
    }

    fn free_bytes(&self) -> Option<u64> {
        home::free_bytes(&self.directory())
    }
}
