//! The jobs' `caches`: their names, and how those of one runner are kept within `limits.job_caches`.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
    sync::LazyLock,
    time::SystemTime,
};

use async_trait::async_trait;
use jiff::Timestamp;
use regex::Regex;
use sha2::{Digest, Sha256};

use super::home::{self, Home, Trash};
use crate::{
    base::{
        blocking,
        files::{disk_usage, is_still_at, lock_if_unused},
        show_size,
    },
    model::{Events, Fault, FaultKind, Limits},
};

/// The runs that use one cache. Each pull request gets its own, so that none can change what another run builds.
#[derive(Debug, Clone, Copy)]
pub enum CacheUsers {
    Branches,
    AllPullRequests,
    PullRequest(u64),
}

impl CacheUsers {
    /// `owner` stands for the repository.
    pub fn key(self, name: &str, owner: &str) -> String {
        let users = match self {
            Self::Branches => "main".to_owned(),
            Self::AllPullRequests => "pr".to_owned(),
            Self::PullRequest(number) => format!("pr{number}"),
        };
        format!("v1-{name}-{users}-{}", hex::encode(&Sha256::digest(owner)[..8]))
    }
}

#[derive(Debug, Clone)]
pub struct JobCache {
    /// That of its volume or directory.
    pub name: String,
    pub bytes: u64,
    pub is_in_use: bool,
}

impl JobCache {
    /// Whether it is one pull request's, and so can be copied from its base again.
    pub fn is_copy(&self) -> bool {
        // The volume of a second user has a second digest.
        static COPY: LazyLock<Regex> = LazyLock::new(|| Regex::new("-pr[0-9]+-[0-9a-f]{16}(-[0-9a-f]{8})?$").unwrap());
        COPY.is_match(&self.name)
    }
}

/// How many bytes eviction frees on a disk that is too full, and a new copy must leave free.
pub fn reserve(limits: &Limits) -> u64 {
    limits.min_free.saturating_mul(2)
}

pub fn total<'a>(caches: impl IntoIterator<Item = &'a JobCache>) -> u64 {
    caches.into_iter().map(|cache| cache.bytes).sum()
}

/// How many bytes of `caches` must go. `free` is what their disk has, if that is known.
pub fn excess(caches: &[JobCache], limits: &Limits, free: Option<u64>) -> u64 {
    total(caches).saturating_sub(limits.job_caches).max(excess_on_disk(caches, limits, free))
}

fn excess_on_disk(caches: &[JobCache], limits: &Limits, free: Option<u64>) -> u64 {
    let unused = total(caches.iter().filter(|cache| !cache.is_in_use));
    match free {
        // A cache must never be why a run is refused. But if something else has filled the disk, it stays.
        Some(free) if free < limits.min_free && free + unused >= limits.min_free => reserve(limits) - free,
        _ => 0,
    }
}

/// Those of `unused` that must go. Pull requests' copies go first, and no other cache goes for their sake.
pub fn choose(
    all: &[JobCache],
    unused: Vec<(Timestamp, JobCache)>,
    limits: &Limits,
    free: Option<u64>,
) -> Vec<JobCache> {
    let (copies, others) = unused.into_iter().partition(|(_, cache)| cache.is_copy());
    let mut chosen = oldest(copies, excess(all, limits, free));
    let rest = Vec::from_iter(all.iter().filter(|cache| !cache.is_copy()).cloned());
    chosen.extend(oldest(others, excess(&rest, limits, free.map(|free| free + total(&chosen)))));
    chosen
}

/// The least recently used of `unused` that together have `excess` bytes.
pub fn oldest(mut unused: Vec<(Timestamp, JobCache)>, mut excess: u64) -> Vec<JobCache> {
    unused.sort_by_key(|(last_used, _)| *last_used);
    let mut chosen = Vec::new();
    for (_, cache) in unused {
        if excess > 0 && (cache.bytes > 0 || cache.is_copy()) {
            excess = excess.saturating_sub(cache.bytes);
            chosen.push(cache);
        }
    }
    chosen
}

#[async_trait]
pub trait JobCaches: Send + Sync {
    /// This reads the size of every file in them.
    async fn measure(&self) -> Result<Vec<JobCache>, Fault>;

    async fn last_used(&self, caches: &[JobCache]) -> Result<Vec<Timestamp>, Fault>;

    /// Returns false, and leaves the cache, if it is in use by now.
    async fn remove_unless_used(&self, cache: &JobCache) -> Result<bool, Fault>;

    /// What their disk has free, if that can be seen from here.
    fn free_bytes(&self) -> Option<u64>;
}

impl dyn JobCaches + '_ {
    /// The caches that [`Self::evict`] would remove.
    pub async fn evictable(&self, limits: &Limits) -> Result<Vec<JobCache>, Fault> {
        let caches = self.measure().await?;
        let free = self.free_bytes();
        if excess(&caches, limits, free) == 0 {
            return Ok(Vec::new());
        }
        Ok(choose(&caches, self.unused_with_times(caches.clone()).await?, limits, free))
    }

    /// Gives the caches that it has removed.
    pub async fn evict(&self, limits: &Limits) -> Result<Vec<JobCache>, Fault> {
        self.remove(self.evictable(limits).await?).await
    }

    /// As [`Self::evict`], within a run. Trouble here is not the run's.
    pub async fn evict_and_tell(&self, limits: &Limits, events: &Events) {
        tell(self.evict(limits).await, events);
    }

    /// Removes pull requests' copies, if that frees `bytes`. Returns whether it has.
    pub async fn evict_copies(&self, bytes: u64, events: &Events) -> bool {
        let evicting = async {
            let mut copies = self.measure().await?;
            copies.retain(JobCache::is_copy);
            let chosen = oldest(self.unused_with_times(copies).await?, bytes);
            if total(&chosen) < bytes { Ok(Vec::new()) } else { self.remove(chosen).await }
        };
        let removed = evicting.await;
        let has_removed = removed.as_ref().is_ok_and(|removed| !removed.is_empty());
        tell(removed, events);
        has_removed
    }

    async fn unused_with_times(&self, mut caches: Vec<JobCache>) -> Result<Vec<(Timestamp, JobCache)>, Fault> {
        caches.retain(|cache| !cache.is_in_use);
        if caches.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.last_used(&caches).await?.into_iter().zip(caches).collect())
    }

    async fn remove(&self, chosen: Vec<JobCache>) -> Result<Vec<JobCache>, Fault> {
        let mut removed = Vec::new();
        for cache in chosen {
            if self.remove_unless_used(&cache).await? {
                removed.push(cache);
            }
        }
        Ok(removed)
    }
}

fn tell(removed: Result<Vec<JobCache>, Fault>, events: &Events) {
    match removed {
        Ok(removed) => {
            for JobCache { name, bytes, .. } in removed {
                let size = show_size(bytes);
                events.note(format!("caches: removed {name} ({size}), for limits.job_caches or limits.min_free"));
            }
        }
        Err(fault) => events.warn(format!("the jobs' caches may be over limits.job_caches: {fault}")),
    }
}

/// The directories that hold the caches of `host` jobs. A job holds a shared lock on each of its own, and sets the
/// directory's time. Eviction needs the exclusive lock.
#[derive(Clone)]
pub struct HostCaches(pub Home);

impl HostCaches {
    pub fn directory(&self) -> PathBuf {
        self.0.own_cache().join("host")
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

#[cfg(test)]
mod tests {
    use super::*;

    fn cache(bytes: u64, is_in_use: bool) -> JobCache {
        JobCache { name: bytes.to_string(), bytes, is_in_use }
    }

    #[test]
    fn caches_go_for_the_limit_or_for_room_but_not_in_vain() {
        let caches = [cache(30, false), cache(50, true)];
        let limits = |job_caches, min_free| Limits { job_caches, min_free, ..Limits::default() };
        assert_eq!(excess(&caches, &limits(80, 10), Some(10)), 0);
        assert_eq!(excess(&caches, &limits(70, 10), None), 10);
        assert_eq!(excess(&caches, &limits(80, 10), Some(4)), 16);
        assert_eq!(excess(&caches, &limits(80, 40), Some(4)), 0);
    }

    #[test]
    fn pull_requests_never_push_out_another_cache() {
        let named = |users: CacheUsers, is_in_use| JobCache { name: users.key("pr1", "o/r"), bytes: 10, is_in_use };
        let all = [
            named(CacheUsers::Branches, false),
            named(CacheUsers::AllPullRequests, false),
            named(CacheUsers::PullRequest(1), false),
            named(CacheUsers::PullRequest(2), false),
            named(CacheUsers::PullRequest(3), true),
        ];
        let chosen = |job_caches, free| {
            let unused = (0..).map(|second| Timestamp::from_second(second).unwrap()).zip(all[..4].to_vec()).collect();
            let chosen = choose(&all, unused, &Limits { job_caches, min_free: 25, ..Limits::default() }, free);
            Vec::from_iter(chosen.iter().map(|cache| cache.name.split('-').nth(2).unwrap().to_owned())).join(" ")
        };
        assert_eq!(chosen(40, None), "pr1");
        assert_eq!(chosen(20, None), "pr1 pr2");
        assert_eq!(chosen(10, None), "pr1 pr2 main");
        assert_eq!(chosen(50, Some(10)), "pr1 pr2");
        assert_eq!(chosen(50, Some(0)), "pr1 pr2 main pr");
    }

    #[test]
    fn the_least_recently_used_go_until_there_is_no_excess() {
        let used_at = |second, bytes| (Timestamp::from_second(second).unwrap(), cache(bytes, false));
        let chosen = oldest(vec![used_at(3, 7), used_at(1, 5), used_at(0, 0), used_at(2, 6)], 11);
        assert_eq!(Vec::from_iter(chosen.into_iter().map(|cache| cache.bytes)), [5, 6]);
    }
}
