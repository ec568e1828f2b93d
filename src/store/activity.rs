//! What a live run is doing, beyond its result so far. `ps` shows it, and it tells what a killed run held.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{base::files, model::result::LeaseResult};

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
