//! The places, beside the run's record, where the caller wants its result.

use std::{io, path::PathBuf};

use super::actions::StepFiles;
use crate::{base::files, model::result::RunResult, store::record};

#[derive(Debug, Clone, Default)]
pub struct Destinations {
    /// A file for a copy of the result.
    pub result: Option<PathBuf>,
    /// A folder for the artifacts, in place of the one in the record.
    pub artifacts: Option<PathBuf>,
    pub step: StepFiles,
    /// The caller's, for the copy of the result.
    pub umask: u32,
}

impl Destinations {
    /// Writes the result to all of them, and gives a warning for each that failed.
    ///
    /// `summary` is the Markdown that the phases wrote.
    pub fn deliver(&self, result: &RunResult, summary: &str) -> Vec<String> {
        let written = [
            ("--result", self.write_result(result)),
            ("the step's outputs and summary", self.step.write(result, summary)),
        ];
        let warning = |(place, written): (&str, io::Result<()>)| {
            Some(format!("cannot write the result to {place}: {}", written.err()?))
        };
        written.into_iter().filter_map(warning).collect()
    }

    pub fn write_result(&self, result: &impl serde::Serialize) -> io::Result<()> {
        let Some(path) = &self.result else { return Ok(()) };
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        files::write_atomically_with_mode(path, &record::to_json(result), 0o666 & !self.umask)
    }
}
