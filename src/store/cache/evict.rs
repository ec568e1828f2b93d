//! Keeps the cache within its limit. Entries are only moved to the trash here, which is instant.

use std::{collections::HashSet, fs, path::Path, time::Duration};

use super::{Cache, EntryMetadata, METADATA_FILE, SETTLED, metadata_in};
use crate::{
    base::files::lock_if_unused,
    model::Limits,
    store::home::{self, Trash},
};

/// Far longer than Linux keeps written data in memory alone.
const SETTLING: Duration = Duration::from_secs(300);

impl Cache {
    /// Discards what killed runs left and versions that have a successor, then the least recently used.
    pub fn evict(&self, limits: &Limits) {
        self.evict_with(limits, &|path| Trash::of(&self.home).discard(path).is_ok());
    }

    /// The entries that [`Self::evict`] would discard for lack of room.
    pub fn evictable(&self, limits: &Limits) -> Vec<EntryMetadata> {
        self.evict_with(limits, &|_| true)
    }

    /// `discard` says whether it has worked.
    fn evict_with(&self, limits: &Limits, discard: &dyn Fn(&Path) -> bool) -> Vec<EntryMetadata> {
        let mut keys = HashSet::new();
        let mut entries = Vec::new();
        for name in self.names() {
            let directory = self.directory.join(&name);
            match metadata_in(&directory) {
                Some(metadata) if keys.insert(name.split('.').next().unwrap_or_default().to_owned()) => {
                    let is_old =
                        jiff::Timestamp::now().as_second() - metadata.stored.as_second() > SETTLING.as_secs() as i64;
                    if is_old && !directory.join(SETTLED).exists() {
                        fs::write(directory.join(SETTLED), "").ok();
                    }
                    entries.push((
                        directory.join(METADATA_FILE).metadata().and_then(|found| found.modified()).ok(),
                        metadata,
                        directory,
                    ));
                }
                // It may have been finished since we looked, and then it is the newest.
                None => drop(if_unused(&directory, |directory| metadata_in(directory).is_none() && discard(directory))),
                Some(_) => drop(if_unused(&directory, discard)),
            }
        }
        entries.sort_by_key(|(last_used, ..)| *last_used);
        let over_limit =
            entries.iter().map(|(_, metadata, _)| metadata.bytes).sum::<u64>().saturating_sub(limits.cache);
        // A cache must never be why the next run is refused for lack of room.
        let free = if Trash::of(&self.home).is_empty() { home::free_bytes(&self.directory) } else { None };
        let mut excess = over_limit.max(free.map_or(0, |free| limits.min_free.saturating_mul(2).saturating_sub(free)));
        let mut evicted = Vec::new();
        for (_, metadata, directory) in entries {
            if excess > 0 && if_unused(&directory, discard) {
                excess = excess.saturating_sub(metadata.bytes);
                evicted.push(metadata);
            }
        }
        evicted
    }
}

/// Calls `discard` while nobody else can use the directory. Returns false if it is in use.
fn if_unused(directory: &Path, discard: impl Fn(&Path) -> bool) -> bool {
    lock_if_unused(directory).is_some_and(|_held| discard(directory))
}
