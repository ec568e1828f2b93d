//! `result.json`. Fields may be added to a version, but none is removed or changes its meaning.
//! A new field needs a default, since older records lack it.

use std::{fmt, sync::Arc};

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
    /// The branch that its failures are compared with. Without a pull request, the run is itself one of that branch.
    pub base: Option<String>,
    pub params: IndexMap<String, String>,
    /// Its place in a matrix, as `name=value,name=value`.
    pub matrix: Option<String>,
    /// Who started it.
    pub user: Option<String>,
    /// In the queue for cards.
    pub priority: Option<String>,
    pub device_kind: Option<String>,
    pub devices: Vec<String>,
    #[serde(default)]
    pub card_faults: Vec<CardFault>,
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

/// What the history says about a failure.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Finding {
    pub label: Option<Label>,
    /// In one line.
    pub evidence: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    Flaky,
    FailsOnBase,
    New,
}

impl Finding {
    pub fn new(label: Label, evidence: String) -> Self {
        Self { label: Some(label), evidence: Some(evidence) }
    }

    /// The label and its evidence, if there is one.
    pub fn words(&self) -> Option<String> {
        Some(format!("{}: {}", self.label?, self.evidence.as_ref()?))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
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
    /// Its `item_name`, or else the same as `item`.
    #[serde(default)]
    pub name: String,
    pub status: Status,
    pub exit_code: Option<u8>,
    pub start: f64,
    pub seconds: f64,
    pub attempts: u32,
    pub flaky: bool,
    /// Those of its last try.
    pub devices: Vec<String>,
    /// If it went wrong. It begins with a verb, if the script itself was the cause.
    pub reason: Option<String>,
    /// If it went wrong: as for a phase.
    #[serde(default)]
    pub last_lines: Vec<String>,
    /// Whether the end of the whole run ended it.
    #[serde(default)]
    pub interrupted: bool,
    /// Empty unless there was more than one.
    #[serde(default)]
    pub tries: Vec<TryResult>,
}

/// One run of a script.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TryResult {
    pub status: Status,
    pub start: f64,
    pub seconds: f64,
    pub devices: Vec<String>,
    /// Whether one of its cards was found to be the cause of its failure.
    pub card_fault: bool,
    /// Whether the end of the whole run ended it, so that its status says nothing about it.
    pub interrupted: bool,
}

/// A card that the run found to be unhealthy, or set aside.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CardFault {
    pub device: String,
    pub reason: String,
}

impl ItemResult {
    pub fn all_tries(&self) -> Vec<TryResult> {
        all_tries(
            &self.tries,
            self.attempts,
            (self.status, self.interrupted),
            (self.start, self.seconds),
            &self.devices,
        )
    }
}

/// A result lists `tries` only if there were several, and the first release lists none.
fn all_tries(
    tries: &[TryResult],
    attempts: u32,
    (status, interrupted): (Status, bool),
    time: (f64, f64),
    devices: &[String],
) -> Vec<TryResult> {
    if attempts == 0 || !tries.is_empty() {
        return tries.to_vec();
    }
    vec![TryResult {
        status,
        start: time.0,
        seconds: time.1,
        devices: devices.to_vec(),
        card_fault: false,
        interrupted,
    }]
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
    /// Empty unless its script ran more than once. Items have their own.
    #[serde(default)]
    pub tries: Vec<TryResult>,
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
            base: None,
            params: IndexMap::new(),
            matrix: None,
            user: None,
            priority: None,
            device_kind: None,
            devices: Vec::new(),
            card_faults: Vec::new(),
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

    /// Reads what any release has written.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let mut result: Self = serde_json::from_slice(json)?;
        for item in result.all_phases_mut().flat_map(|phase| &mut phase.items).filter(|item| item.name.is_empty()) {
            item.name = item.item.clone();
        }
        Ok(result)
    }

    /// Those of the last attempt that ran any.
    pub fn items(&self) -> impl Iterator<Item = (&PhaseResult, &ItemResult)> {
        self.phases.iter().flat_map(|phase| phase.items.iter().map(move |item| (phase, item)))
    }

    /// Those of all attempts, the earliest first.
    pub fn all_phases(&self) -> impl Iterator<Item = &PhaseResult> {
        self.attempts.iter().flat_map(|attempt| &attempt.phases).chain(&self.phases)
    }

    /// Every run of a script, in all attempts.
    pub fn all_tries(&self) -> impl Iterator<Item = TryResult> {
        self.all_phases()
            .flat_map(|phase| phase.all_tries().into_iter().chain(phase.items.iter().flat_map(ItemResult::all_tries)))
    }

    fn all_phases_mut(&mut self) -> impl Iterator<Item = &mut PhaseResult> {
        self.attempts.iter_mut().flat_map(|attempt| &mut attempt.phases).chain(&mut self.phases)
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
            .chain(&mut self.base)
            .chain(self.card_faults.iter_mut().map(|fault| &mut fault.reason))
        {
            *text = secrets.mask(text);
        }
        for PhaseResult { outputs, items, .. } in self.all_phases_mut() {
            for text in
                items.iter_mut().flat_map(|item| [&mut item.item, &mut item.name].into_iter().chain(&mut item.reason))
            {
                *text = secrets.mask(text);
            }
            *outputs = outputs.iter().map(|(name, value)| (secrets.mask(name), secrets.mask(value))).collect();
        }
    }
}

impl PhaseResult {
    /// Those of its own script. None if it has items.
    pub fn all_tries(&self) -> Vec<TryResult> {
        let attempts = if self.items.is_empty() { self.attempts } else { 0 };
        all_tries(&self.tries, attempts, (self.status, false), (self.start, self.seconds), &self.devices)
    }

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
            tries: Vec::new(),
        }
    }
}
