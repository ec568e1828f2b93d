//! `status.json` in a record: the commit status that the run has not posted yet.
//!
//! It is there from before the pending status until the last one is posted. So `jobrun watch` can finish
//! the work of a run that was killed, or that could not reach GitHub.

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize};

use super::home::Home;
use crate::{base::files, model::outcome::Status};

const FILE_NAME: &str = "status.json";
const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnpostedStatus {
    version: u32,
    pub repo: String,
    pub sha: String,
    pub context: String,
    pub status: Status,
    pub description: String,
}

impl UnpostedStatus {
    pub fn new(repo: &str, sha: &str, context: &str, status: Status, description: String) -> Self {
        Self { version: VERSION, repo: repo.into(), sha: sha.into(), context: context.into(), status, description }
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
