//! Published runs. Each has a directory that is named by its id, and most have an entry in the [index](Topic).

mod index;
mod site;

pub use index::Topic;
use serde::{Deserialize, Serialize};
pub use site::Site;

use super::home::is_run_id;
use crate::model::RunResult;

const VERSION: u32 = 1;

/// It is written last, so a run that has it is whole.
pub const PAGE: &str = "index.html";
pub const RESULT: &str = "result.json";
/// A [`PublishedRun`].
pub const RUN: &str = "run.json";

/// The name of a piece of the log. They are counted from 1.
pub fn log_piece(number: usize) -> String {
    if number == 1 { "log.txt".into() } else { format!("log.{number}.txt") }
}

/// All that another machine reads of a run.
#[derive(Serialize, Deserialize)]
pub struct PublishedRun {
    version: u32,
    /// The name of the machine on which jobrun ran.
    pub host: String,
    pub result: RunResult,
    /// The names of the JUnit tests that passed.
    passed_tests: Vec<String>,
    /// The record's `request.json`. Absent if the run cannot be repeated.
    pub request: Option<serde_json::Value>,
}

impl PublishedRun {
    pub fn new(result: RunResult, request: Option<serde_json::Value>, host: String) -> Self {
        let passed_tests = result.tests.iter().flat_map(|tests| tests.passed_names.iter().cloned()).collect();
        Self { version: VERSION, host, result, passed_tests, request }
    }

    pub fn from_json(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct AnyVersion {
            version: u32,
        }
        let foreign = |error| format!("its {RUN} is not that of a published run: {error}");
        let AnyVersion { version } = serde_json::from_slice(json).map_err(foreign)?;
        if version != VERSION {
            return Err(format!("it is of version {version}, and this jobrun reads version {VERSION}"));
        }
        let mut run: Self = serde_json::from_slice(json).map_err(foreign)?;
        if !is_run_id(&run.result.run) {
            return Err(format!("its {RUN} does not have the id of a run"));
        }
        if let Some(tests) = &mut run.result.tests {
            tests.passed_names = std::mem::take(&mut run.passed_tests).into();
        }
        Ok(run)
    }
}
