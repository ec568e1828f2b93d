//! What the job's JUnit reports say.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::phase::Finding;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tests {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
    /// The first of those that failed.
    pub failures: Vec<FailedTest>,
    /// Those that failed, and passed when their script was tried again. They are counted as passed.
    #[serde(default)]
    pub flaky: Vec<FailedTest>,
    /// The record keeps these in a file of their own.
    #[serde(skip)]
    pub passed_names: Arc<[String]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FailedTest {
    pub name: String,
    pub message: String,
    #[serde(flatten)]
    pub finding: Finding,
}

impl FailedTest {
    pub fn new(name: String, message: String) -> Self {
        Self { name, message, finding: Finding::default() }
    }
}
