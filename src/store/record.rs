//! A run's record on disk: `runs/ID`.
//!
//! `unfinished.json` is the result that holds if jobrun is killed. Turning it into `result.json`
//! is only a rename, which works on a full disk.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::home::Home;
use crate::{
    base::{files, raw, seconds},
    model::{LeaseResult, RunResult, Status},
};

const RESULT: &str = "result.json";
/// The names of the JUnit tests that passed, which are too many for the result.
const PASSED_TESTS: &str = "tests.json";
/// What `jobrun rerun` needs.
const REQUEST: &str = "request.json";
const SUMMARY: &str = "summary.md";
const UNFINISHED: &str = "unfinished.json";
/// Disk space that is set aside at the start and freed for the result.
const RESERVE: &str = "reserve";

pub struct Record {
    pub directory: PathBuf,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct PassedTests {
    version: u32,
    passed: Vec<String>,
}

pub fn to_json(result: &impl serde::Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec_pretty(result).expect("a result is plain data");
    json.push(b'\n');
    json
}

impl Record {
    pub fn create(directory: PathBuf, result: &RunResult) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let record = Self { directory };
        record.update(result)?;
        // A disk too full for this is refused a moment later, with a better reason.
        fs::write(record.directory.join(RESERVE), [b'.'; 64 << 10]).ok();
        Ok(record)
    }

    pub fn log(&self) -> PathBuf {
        self.directory.join("log")
    }

    pub fn is_concluded(&self) -> bool {
        self.directory.join(RESULT).exists()
    }

    /// The result, or else the one that stands so far.
    pub fn read(&self) -> io::Result<RunResult> {
        Ok(RunResult::from_json(&self.result_file()?)?)
    }

    /// With the names of the tests that passed, where the record has them.
    pub fn read_with_tests(&self) -> io::Result<RunResult> {
        let mut result = self.read()?;
        if let (Some(tests), Ok(json)) = (&mut result.tests, fs::read(self.directory.join(PASSED_TESTS))) {
            tests.passed_names = serde_json::from_slice::<PassedTests>(&json)?.passed.into();
        }
        Ok(result)
    }

    pub fn read_json(&self) -> io::Result<serde_json::Value> {
        Ok(serde_json::from_slice(&self.result_file()?)?)
    }

    fn result_file(&self) -> io::Result<Vec<u8>> {
        let read = |name| fs::read(self.directory.join(name));
        // The run may be concluded between two looks.
        read(RESULT).or_else(|_| read(UNFINISHED)).or_else(|_| read(RESULT))
    }

    pub fn request(&self) -> io::Result<Vec<u8>> {
        fs::read(self.directory.join(REQUEST))
    }

    pub fn set_request(&self, json: Option<Vec<u8>>) -> io::Result<()> {
        match json {
            Some(json) => files::write_atomically(&self.directory.join(REQUEST), &json),
            None => files::remove(&self.directory.join(REQUEST)),
        }
    }

    /// The Markdown that the phases wrote.
    pub fn summary(&self) -> String {
        raw::to_text(&fs::read(self.directory.join(SUMMARY)).unwrap_or_default())
    }

    pub fn update(&self, result: &RunResult) -> io::Result<()> {
        files::write_atomically(&self.directory.join(UNFINISHED), &to_json(result))
    }

    pub fn conclude(&self, result: &RunResult, summary: &str) -> io::Result<()> {
        files::remove(&self.directory.join(RESERVE))?;
        files::write_atomically(&self.directory.join(RESULT), &to_json(result))?;
        files::remove(&self.directory.join(UNFINISHED))?;
        Activity::remove(&self.directory)?;
        if let Some(tests) = &result.tests {
            let passed = PassedTests { version: 1, passed: tests.passed_names.to_vec() };
            files::write_atomically(&self.directory.join(PASSED_TESTS), &serde_json::to_vec(&passed)?)?;
        }
        if summary.is_empty() { Ok(()) } else { fs::write(self.directory.join(SUMMARY), raw::from_text(summary)) }
    }

    /// Closes the record of a run that is dead. It `died` at its last sign of life.
    pub fn close_dead(&self, died: SystemTime) -> io::Result<()> {
        let directory = &self.directory;
        files::remove(&directory.join(RESERVE))?;
        if self.is_concluded() {
            files::remove(&directory.join(UNFINISHED))?;
        } else if directory.join(UNFINISHED).exists() {
            fs::rename(directory.join(UNFINISHED), directory.join(RESULT))?;
            // On a full disk the result stands as it is.
            self.count_time_until(died).ok();
        } else {
            // It died before it had done anything.
            return files::remove(directory);
        }
        Activity::remove(directory)
    }

    fn count_time_until(&self, died: SystemTime) -> io::Result<()> {
        let mut result = self.read()?;
        let started = SystemTime::UNIX_EPOCH + Duration::from_millis(result.started.as_millisecond().unsigned_abs());
        let lived = died.duration_since(started).unwrap_or_default();
        result.seconds = result.seconds.max(seconds(lived));
        if let Some(lease) = Activity::read(&self.directory).lease {
            let held = Duration::try_from_secs_f64(result.seconds - lease.start).unwrap_or_default();
            result.device_seconds += seconds(held * lease.devices.len() as u32);
            result.leases.push(LeaseResult { seconds: seconds(held), ..lease });
        }
        files::write_atomically(&self.directory.join(RESULT), &to_json(&result))
    }
}

/// In the run's record, until that is concluded.
const FILE: &str = "activity.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// As it fits after "waiting for".
    pub waiting_for: Option<String>,
    /// The lease that has not ended yet.
    pub lease: Option<LeaseResult>,
    pub items: Vec<RunningItem>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct RunningItem {
    pub name: String,
    /// The file that has its output, if that is not the run's log.
    pub spool: Option<PathBuf>,
    /// Where its output begins there, in bytes.
    pub start: u64,
}

impl Activity {
    pub fn read(record: &Path) -> Self {
        serde_json::from_slice(&fs::read(record.join(FILE)).unwrap_or_default()).unwrap_or_default()
    }

    pub fn write(&self, record: &Path) -> io::Result<()> {
        files::write_atomically(&record.join(FILE), &serde_json::to_vec(self)?)
    }

    pub fn remove(record: &Path) -> io::Result<()> {
        files::remove(&record.join(FILE))
    }
}

const FILE_NAME: &str = "status.json";
const VERSION: u32 = 1;

/// `status.json`, which is there from before the pending status until the last one is posted. So `jobrun watch` can
/// finish the work of a run that was killed, or that could not reach GitHub.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnpostedStatus {
    version: u32,
    pub repo: String,
    pub sha: String,
    pub context: String,
    pub status: Status,
    pub description: String,
    /// The run's published page.
    pub link: Option<String>,
}

impl UnpostedStatus {
    pub fn new(repo: &str, sha: &str, context: &str, status: Status, description: String) -> Self {
        Self {
            version: VERSION,
            repo: repo.into(),
            sha: sha.into(),
            context: context.into(),
            status,
            description,
            link: None,
        }
    }

    /// The description for a run that never reached an outcome.
    pub fn if_killed(run: &str) -> String {
        format!("{}: run {run} was killed", Status::Fault)
    }

    pub fn read(record: &Path) -> Option<Self> {
        let owed: Self = serde_json::from_slice(&fs::read(record.join(FILE_NAME)).ok()?).ok()?;
        (owed.version == VERSION).then_some(owed)
    }

    pub fn write(&self, record: &Path) -> io::Result<()> {
        files::write_atomically(&record.join(FILE_NAME), &serde_json::to_vec(self)?)
    }

    pub fn remove(record: &Path) {
        files::remove(&record.join(FILE_NAME)).ok();
    }
}

impl Home {
    /// With the id of each one's run, which may be alive.
    pub fn owed_statuses(&self) -> Vec<(String, UnpostedStatus)> {
        self.recorded().filter_map(|run| UnpostedStatus::read(&self.record(&run)).map(|owed| (run, owed))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_release_91d5f32_wrote_is_read() {
        let record = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/v1-91d5f32/home/runs/1e6f557d579f");
        let owed = UnpostedStatus::read(record.as_ref()).unwrap();
        assert_eq!((&*owed.repo, &*owed.context, owed.status), ("example/kernels", "jobrun/suite", Status::Passed));
    }
}
