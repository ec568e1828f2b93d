//! The places, beside the run's record, where the caller wants its result.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use super::actions::StepFiles;
use crate::{
    base::{files, text::plain},
    model::{
        outcome::{Fault, FaultKind},
        result::RunResult,
    },
    store::record,
};

#[derive(Debug, Clone, Default)]
pub struct Destinations {
    /// A file for a copy of the result.
    pub result: Option<PathBuf>,
    /// A directory for the artifacts, in place of the one in the record.
    pub artifacts: Option<PathBuf>,
    pub step: StepFiles,
    /// The caller's, for the copy of the result.
    pub umask: u32,
}

impl Destinations {
    pub fn deliver_result(&self, result: &RunResult) -> Result<(), Fault> {
        self.write_result(result).map_err(|error| FaultKind::Disk.io("cannot write the result to --result", &error))
    }

    /// `summary` is the Markdown that the phases wrote.
    pub fn deliver_to_step(&self, result: &RunResult, summary: &str) -> Result<(), Fault> {
        let doing = "cannot write the result to the step's outputs and summary";
        self.step.write(result, summary).map_err(|error| FaultKind::Disk.io(doing, &error))
    }

    pub fn write_result(&self, result: &impl serde::Serialize) -> io::Result<()> {
        let Some(path) = &self.result else { return Ok(()) };
        if let Some(renamed) = files::write(path, &record::to_json(result), 0o666 & !self.umask, is_result)? {
            // The result is written, so it cannot have this warning any more.
            writeln!(io::stderr(), "jobrun: warning: {}", plain(&renamed.to_string())).ok();
        }
        Ok(())
    }
}

fn is_result(head: &[u8]) -> bool {
    let head = String::from_utf8_lossy(head);
    head.starts_with("{\n  \"version\": ")
        && ["run", "job"].iter().all(|key| head.contains(&format!("\n  \"{key}\": ")))
}
