//! `result.json`. Fields may be added to a version, but none is removed or changes its meaning.
//! A new field needs a default, since older records lack it.

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::outcome::{FaultKind, Outcome, Status};

const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunResult {
    pub version: u32,
    pub run: String,
    pub job: String,
    pub status: Status,
    pub exit_code: u8,
    pub reason: Option<String>,
    pub fault: Option<FaultKind>,
    pub started: Timestamp,
    pub seconds: f64,
    pub repo: Option<String>,
    pub pr: Option<u64>,
    pub sha: Option<String>,
    pub params: IndexMap<String, String>,
    /// Its place in a matrix, as `name=value,name=value`.
    pub matrix: Option<String>,
    pub devices: Vec<String>,
    /// Each card's time under lease, added up.
    pub device_seconds: f64,
    pub device_wait_seconds: f64,
    pub leases: Vec<LeaseResult>,
    pub attempts: Vec<AttemptResult>,
    /// Those of the last attempt.
    pub phases: Vec<PhaseResult>,
    pub artifacts: Vec<String>,
    /// From the job's JUnit reports, if it left any.
    pub tests: Option<Tests>,
    pub warnings: Vec<String>,
    /// What runs the same again.
    pub command: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tests {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
    /// The first of those that failed.
    pub failures: Vec<FailedTest>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FailedTest {
    pub name: String,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AttemptResult {
    pub runner: String,
    pub status: Status,
    pub fault: Option<FaultKind>,
    pub reason: Option<String>,
    pub start: f64,
    pub seconds: f64,
    /// Filled in when a later attempt's phases take their place in the result.
    pub phases: Vec<PhaseResult>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LeaseResult {
    pub devices: Vec<String>,
    /// Seconds from the run's start, as is every `start`.
    pub start: f64,
    pub seconds: f64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ItemResult {
    pub item: String,
    pub status: Status,
    pub exit_code: Option<u8>,
    pub start: f64,
    pub seconds: f64,
    pub attempts: u32,
    pub flaky: bool,
    pub devices: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PhaseResult {
    pub name: String,
    pub status: Status,
    /// The phase's own, if it exited.
    pub exit_code: Option<u8>,
    pub start: f64,
    pub seconds: f64,
    pub attempts: u32,
    /// Whether it, or one of its items, passed only on a retry.
    pub flaky: bool,
    /// The cards that it was told of.
    pub devices: Vec<String>,
    pub items: Vec<ItemResult>,
    /// Whether it went wrong and `allow_failure` let the job go on.
    pub allowed: bool,
    /// If it went wrong: the end of its output, after any earlier lines that look like errors.
    pub last_lines: Vec<String>,
    pub outputs: IndexMap<String, String>,
}

impl RunResult {
    /// The result of a run that starts now. Until it is concluded it says that jobrun was killed,
    /// which is the only way for it to stay so.
    pub fn begin(run: &str, job: &str) -> Self {
        let killed = Outcome::Cancelled("jobrun was killed before the run ended".into());
        Self {
            version: VERSION,
            run: run.to_owned(),
            job: job.to_owned(),
            status: killed.status(),
            exit_code: killed.exit_code(),
            reason: killed.reason().map(str::to_owned),
            fault: None,
            started: Timestamp::now(),
            seconds: 0.0,
            repo: None,
            pr: None,
            sha: None,
            params: IndexMap::new(),
            matrix: None,
            devices: Vec::new(),
            device_seconds: 0.0,
            device_wait_seconds: 0.0,
            leases: Vec::new(),
            attempts: Vec::new(),
            phases: Vec::new(),
            artifacts: Vec::new(),
            tests: None,
            warnings: Vec::new(),
            command: None,
        }
    }

    pub fn conclude(&mut self, outcome: &Outcome) {
        self.status = outcome.status();
        self.exit_code = outcome.exit_code();
        self.reason = outcome.reason().map(str::to_owned);
        self.fault = outcome.fault();
    }

    /// The job, and its place in a matrix.
    pub fn title(&self) -> String {
        self.matrix.iter().fold(self.job.clone(), |job, cell| format!("{job} ({cell})"))
    }

    /// The phase that made the run go wrong.
    pub fn culprit(&self) -> Option<&PhaseResult> {
        if self.exit_code == 0 {
            return None;
        }
        self.phases.iter().find(|phase| phase.status == self.status && !phase.allowed)
    }

    /// Masks every field that can hold text from outside.
    pub fn mask(&mut self, secrets: &crate::base::mask::Secrets) {
        let reasons = self.attempts.iter_mut().flat_map(|attempt| &mut attempt.reason).chain(&mut self.reason);
        for text in reasons
            .chain(&mut self.artifacts)
            .chain(&mut self.warnings)
            .chain(self.params.values_mut())
            .chain(&mut self.matrix)
        {
            *text = secrets.mask(text);
        }
        let earlier_phases = self.attempts.iter_mut().flat_map(|attempt| &mut attempt.phases);
        for PhaseResult { outputs, items, .. } in self.phases.iter_mut().chain(earlier_phases) {
            items.iter_mut().for_each(|item| item.item = secrets.mask(&item.item));
            *outputs = outputs.iter().map(|(name, value)| (secrets.mask(name), secrets.mask(value))).collect();
        }
    }
}

impl PhaseResult {
    pub fn skipped(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            status: Status::Skipped,
            exit_code: None,
            seconds: 0.0,
            start: 0.0,
            attempts: 0,
            flaky: false,
            devices: Vec::new(),
            items: Vec::new(),
            allowed: false,
            last_lines: Vec::new(),
            outputs: IndexMap::new(),
        }
    }
}
