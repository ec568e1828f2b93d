//! Keeps the jobs' `caches` on one runner within `limits.job_caches`.

use async_trait::async_trait;
use jiff::Timestamp;

use crate::{
    base::units::show_size,
    model::{limits::Limits, listener::Events, outcome::Fault},
    store::job_caches::{JobCache, choose, excess, oldest, total},
};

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
