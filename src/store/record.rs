//! A run's record on disk: `runs/ID`.
//!
//! `unfinished.json` is the result that holds if jobrun is killed. Turning it into `result.json`
//! is only a rename, which works on a full disk.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use crate::{base::files, model::result::RunResult};

const RESULT: &str = "result.json";
const SUMMARY: &str = "summary.md";
const UNFINISHED: &str = "unfinished.json";
/// Disk space that is set aside at the start and freed for the result.
const RESERVE: &str = "reserve";

pub struct Record {
    pub folder: PathBuf,
}

pub fn to_json(result: &impl serde::Serialize) -> Vec<u8> {
    let mut json = serde_json::to_vec_pretty(result).expect("a result is plain data");
    json.push(b'\n');
    json
}

impl Record {
    pub fn create(folder: PathBuf, result: &RunResult) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let record = Self { folder };
        record.update(result)?;
        // A disk too full for this is refused a moment later, with a better reason.
        fs::write(record.folder.join(RESERVE), [b'.'; 64 << 10]).ok();
        Ok(record)
    }

    pub fn log(&self) -> PathBuf {
        self.folder.join("log")
    }

    pub fn is_concluded(&self) -> bool {
        self.folder.join(RESULT).exists()
    }

    /// The result, or else the one that stands so far.
    pub fn read(&self) -> io::Result<RunResult> {
        let read = |name| fs::read(self.folder.join(name));
        // The run may be concluded between two looks.
        Ok(serde_json::from_slice(&read(RESULT).or_else(|_| read(UNFINISHED)).or_else(|_| read(RESULT))?)?)
    }

    /// The Markdown that the phases wrote.
    pub fn summary(&self) -> String {
        fs::read_to_string(self.folder.join(SUMMARY)).unwrap_or_default()
    }

    pub fn update(&self, result: &RunResult) -> io::Result<()> {
        files::write_atomically(&self.folder.join(UNFINISHED), &to_json(result))
    }

    pub fn conclude(&self, result: &RunResult, summary: &str) -> io::Result<()> {
        files::remove(&self.folder.join(RESERVE))?;
        files::write_atomically(&self.folder.join(RESULT), &to_json(result))?;
        files::remove(&self.folder.join(UNFINISHED))?;
        if summary.is_empty() { Ok(()) } else { fs::write(self.folder.join(SUMMARY), summary) }
    }

    /// Closes the record of a run that is dead.
    pub fn close_dead(folder: &Path) -> io::Result<()> {
        files::remove(&folder.join(RESERVE))?;
        if folder.join(RESULT).exists() {
            files::remove(&folder.join(UNFINISHED))
        } else if folder.join(UNFINISHED).exists() {
            fs::rename(folder.join(UNFINISHED), folder.join(RESULT))
        } else {
            // It died before it had done anything.
            files::remove(folder)
        }
    }
}
