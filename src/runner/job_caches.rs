//! Keeps the jobs' `caches` on one runner within `limits.job_caches`.

use async_trait::async_trait;
use jiff::Timestamp;

use crate::{
    base::units::show_size,
    model::{limits::Limits, listener::Events, outcome::Fault},
    store::job_caches::{JobCache, excess, oldest},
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
        let mut caches = self.measure().await?;
        let excess = excess(&caches, limits, self.free_bytes());
        caches.retain(|cache| !cache.is_in_use);
        if excess == 0 || caches.is_empty() {
            return Ok(Vec::new());
        }
        let last_used = self.last_used(&caches).await?;
        Ok(oldest(last_used.into_iter().zip(caches).collect(), excess))
    }

    /// Gives the caches that it has removed.
    pub async fn evict(&self, limits: &Limits) -> Result<Vec<JobCache>, Fault> {
        let mut removed = Vec::new();
        for cache in self.evictable(limits).await? {
            if self.remove_unless_used(&cache).await? {
                removed.push(cache);
            }
        }
        Ok(removed)
    }

    /// As [`Self::evict`], within a run. Trouble here is not the run's.
    pub async fn evict_and_tell(&self, limits: &Limits, events: &Events) {
        match self.evict(limits).await {
            Ok(removed) => {
                for JobCache { name, bytes, .. } in removed {
                    let size = show_size(bytes);
                    events.note(format!("caches: removed {name} ({size}), for limits.job_caches or limits.min_free"));
                }
            }
            Err(fault) => events.warn(format!("the jobs' caches may be over limits.job_caches: {fault}")),
        }
    }
}
