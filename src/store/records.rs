//! The records of past and present runs: finding them, reading them, and pruning old ones.

use std::{
    fs::{self, File},
    io,
    path::Path,
    time::{Duration, SystemTime},
};

use super::{
    history::{History, RunFilter},
    home::{Home, Trash, is_run_id, runs_in},
    record::Record,
};
use crate::{
    base::Invalid,
    model::{Limits, RunResult},
};

/// Whoever started a run may still be fetching its artifacts.
const ALWAYS_KEPT: Duration = Duration::from_secs(3600);
const PRUNE_EVERY: Duration = Duration::from_secs(600);

pub struct Stored {
    pub record: Record,
    pub result: RunResult,
    /// If so, the result is only what stands should the run be killed.
    pub is_running: bool,
}

impl Stored {
    pub fn status(&self) -> String {
        if self.is_running { "running".into() } else { self.result.status.to_string() }
    }
}

impl Home {
    pub(super) fn recorded(&self) -> impl Iterator<Item = String> + use<> {
        runs_in(self.state.join("runs"))
    }

    /// Whether the run is alive. None if it is not one of this home's, or if that cannot be told from here.
    pub fn is_alive(&self, run: &str) -> Option<bool> {
        if !is_run_id(run) || !self.record(run).exists() {
            return None;
        }
        match File::open(self.work(run).join("lock")) {
            Ok(lock) => Some(lock.try_lock_shared().is_err()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => None,
            Err(_) if self.running_elsewhere(run).is_some() => Some(true),
            // Another machine's work directory may be slow to show here, so only a result proves the end.
            Err(_) => (!self.is_shared() || Record { directory: self.record(run) }.is_concluded()).then_some(false),
        }
    }

    pub fn stored(&self, run: &str) -> Result<Stored, Invalid> {
        let record = Record { directory: self.record(run) };
        let is_alive = !record.is_concluded() && self.is_alive(run) == Some(true);
        let unreadable =
            |error| Invalid::new(format!("cannot read the record in {}: {error}", record.directory.display()));
        let result = record.read().map_err(unreadable)?;
        Ok(Stored { is_running: is_alive && !record.is_concluded(), record, result })
    }

    /// The newest first. Of those that have ended, it reads only the records that it gives.
    pub fn newest_stored(&self, filter: &RunFilter, limit: usize, warn: impl FnOnce(String)) -> Vec<Stored> {
        if !self.state.join("runs").exists() {
            return Vec::new();
        }
        // A run that is going on, or has died and is not swept yet, is not in the history.
        let mut runs = self.working_anywhere();
        runs.extend(History::ask(self, warn, |history| history.newest_runs(filter, limit)).unwrap_or_default());
        runs.sort();
        runs.dedup();
        let mut all = Vec::from_iter(runs.iter().flat_map(|run| self.stored(run)));
        all.retain(|stored| filter.matches(&stored.result.job, &stored.status(), stored.result.started));
        all.sort_by_key(|stored| std::cmp::Reverse(stored.result.started));
        all.truncate(limit);
        all
    }

    /// `name` is `last`, or the beginning of an id.
    pub fn find_stored(&self, name: &str) -> Result<Stored, Invalid> {
        let none = || Invalid::new(format!("there is no run `{name}` in {}", self.state.display()));
        match name.to_lowercase().as_str() {
            "last" => self.newest_stored(&RunFilter::default(), 1, drop).pop().ok_or_else(none),
            start => self
                .stored(&only_with(start, self.recorded().collect())?.ok_or_else(|| none().help("see `jobrun runs`"))?),
        }
    }

    /// Discards the records that are past the limits, and abandoned caches. Without `now`, it looks only now and then.
    pub fn prune(&self, limits: &Limits, now: bool) {
        let stamp = self.own_state().join("pruned");
        if !self.state.join("runs").exists() {
            return;
        }
        if !now && age(&stamp).is_some_and(|age| age < PRUNE_EVERY) {
            return;
        }

        // Runs tell of trouble with the history, and it must not keep the disk from being cleared.
        if let Ok(mut history) = History::open(self) {
            history.catch_up().and_then(|()| history.prune(limits.history_age.max(limits.record_age))).ok();
        }
        for run in self.expired_records(limits) {
            Trash::of(self).discard(&self.record(&run)).ok();
        }
        for (_, cache) in self.abandoned_caches() {
            Trash::of(self).discard(&cache).ok();
        }
        // Last, so that the watchdog takes over if the run's exit cuts this short.
        fs::write(stamp, "").ok();
    }

    /// The runs whose records are past the limits.
    pub fn expired_records(&self, limits: &Limits) -> Vec<String> {
        // A user's own directory may have a name like a run's.
        let is_record = |run: &String| self.record(run).join("result.json").exists();
        let ended = self.recorded().filter(is_record).filter(|run| !self.work(run).exists());
        let mut ended: Vec<(Duration, String)> = ended
            .filter_map(|run| Some((age(&self.record(&run).join("log")).or(age(&self.record(&run)))?, run)))
            .collect();
        ended.sort();
        let mut expired = Vec::new();
        let mut bytes = 0;
        for (age, run) in ended {
            let files = walkdir::WalkDir::new(self.record(&run)).into_iter().flatten();
            let own: u64 = files.flat_map(|file| file.metadata()).map(|found| found.len()).sum();
            if age > ALWAYS_KEPT && (age > limits.record_age || bytes + own > limits.records) {
                expired.push(run);
            } else {
                bytes += own;
            }
        }
        expired
    }
}

fn age(path: &Path) -> Option<Duration> {
    SystemTime::now().duration_since(path.metadata().ok()?.modified().ok()?).ok()
}

/// The one id that begins with `start`, if any does.
pub fn only_with(start: &str, mut ids: Vec<String>) -> Result<Option<String>, Invalid> {
    ids.retain(|id| !start.is_empty() && id.starts_with(start));
    ids.sort();
    ids.dedup();
    match ids.len() {
        0 | 1 => Ok(ids.pop()),
        _ => Err(Invalid::new(format!("`{start}` begins several runs: {}", ids[..ids.len().min(10)].join(", ")))),
    }
}
