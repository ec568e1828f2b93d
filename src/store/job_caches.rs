//! Which of the jobs' `caches` on one runner must go.

use jiff::Timestamp;

use crate::model::limits::Limits;

#[derive(Debug, Clone)]
pub struct JobCache {
    /// That of its volume or folder.
    pub name: String,
    pub bytes: u64,
    pub is_in_use: bool,
}

/// How many bytes of `caches` must go. `free` is what their disk has, if that is known.
pub fn excess(caches: &[JobCache], limits: &Limits, free: Option<u64>) -> u64 {
    let total: u64 = caches.iter().map(|cache| cache.bytes).sum();
    let unused: u64 = caches.iter().filter(|cache| !cache.is_in_use).map(|cache| cache.bytes).sum();
    let for_room = match free {
        // A cache must never be why a run is refused. But if something else has filled the disk, it stays.
        Some(free) if free < limits.min_free && free + unused >= limits.min_free => limits.min_free * 2 - free,
        _ => 0,
    };
    total.saturating_sub(limits.job_caches).max(for_room)
}

/// The least recently used of `unused` that together have `excess` bytes.
pub fn oldest(mut unused: Vec<(Timestamp, JobCache)>, mut excess: u64) -> Vec<JobCache> {
    unused.sort_by_key(|(last_used, _)| *last_used);
    let mut chosen = Vec::new();
    for (_, cache) in unused {
        if excess > 0 && cache.bytes > 0 {
            excess = excess.saturating_sub(cache.bytes);
            chosen.push(cache);
        }
    }
    chosen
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
    fn the_least_recently_used_go_until_there_is_no_excess() {
        let used_at = |second, bytes| (Timestamp::from_second(second).unwrap(), cache(bytes, false));
        let chosen = oldest(vec![used_at(3, 7), used_at(1, 5), used_at(0, 0), used_at(2, 6)], 11);
        assert_eq!(Vec::from_iter(chosen.into_iter().map(|cache| cache.bytes)), [5, 6]);
    }
}
