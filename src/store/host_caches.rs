//! The folders that hold the `caches` of `host` jobs.
//!
//! A job holds a shared lock on each of its folders, and sets the folder's time. Eviction needs the exclusive lock.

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
    pub fn folder(&self) -> PathBuf {
        self.0.cache.join("host")
    }

    /// Gives the cache's folder, which stays for as long as the file is open.
    pub fn open(&self, key: &str) -> io::Result<(PathBuf, File)> {
        let folder = self.folder().join(key);
        loop {
            fs::create_dir_all(&folder)?;
            let lock = File::open(&folder)?;
            lock.lock_shared()?;
            if is_still_at(&lock, &folder) {
                // Only its owner may do this.
                lock.set_modified(SystemTime::now()).ok();
                return Ok((folder.canonicalize()?, lock));
            }
        }
    }
}

fn measure_folder(entry: fs::DirEntry) -> JobCache {
    JobCache {
        name: entry.file_name().to_string_lossy().into_owned(),
        bytes: disk_usage(&entry.path()),
        is_in_use: lock_if_unused(&entry.path()).is_none(),
    }
}

#[async_trait]
impl JobCaches for HostCaches {
    async fn measure(&self) -> Result<Vec<JobCache>, Fault> {
        let folder = self.folder();
        Ok(blocking(|| fs::read_dir(folder).into_iter().flatten().flatten().map(measure_folder).collect()).await)
    }

    async fn last_used(&self, caches: &[JobCache]) -> Result<Vec<Timestamp>, Fault> {
        let folders = Vec::from_iter(caches.iter().map(|cache| self.folder().join(&cache.name)));
        let time = |folder: &PathBuf| Timestamp::try_from(folder.metadata().ok()?.modified().ok()?).ok();
        Ok(blocking(move || folders.iter().map(|folder| time(folder).unwrap_or_default()).collect()).await)
    }

    async fn remove_unless_used(&self, cache: &JobCache) -> Result<bool, Fault> {
        let folder = self.folder().join(&cache.name);
        let trash = Trash::of(&self.0);
        let removed = blocking(move || {
            let Some(lock) = lock_if_unused(&folder) else { return Ok(false) };
            trash.discard(&folder)?;
            drop(lock);
            trash.empty(false).map(|()| true)
        });
        removed.await.map_err(|error| FaultKind::Disk.io(format!("cannot remove the cache {}", cache.name), &error))
    }

    fn free_bytes(&self) -> Option<u64> {
        home::free_bytes(&self.folder())
    }
}
