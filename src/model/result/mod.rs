//! `result.json`. Fields may be added to a version, but none is removed or changes its meaning.
//! A new field needs a default, since older records lack it.

mod phase;
mod tested;

use std::collections::HashMap;

use indexmap::IndexMap;
use jiff::Timestamp;
pub use phase::{FailedTest, Finding, ItemResult, Label, PhaseResult, Subject, Tests, TryResult, WholeList};
use serde::{Deserialize, Serialize};
pub use tested::{Coverage, Tested};

use super::{
    outcome::{FaultKind, Outcome, Status},
    shard::Shard,
};
use crate::base::Secrets;

const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunResult {
    pub version: u32,
    pub run: String,
    pub job: String,
    pub status: Status,
    pub exit_code: u8,
    /// That of a wrapped command which has failed.
    #[serde(skip)]
    pub command_code: Option<u8>,
    pub reason: Option<String>,
    pub fault: Option<FaultKind>,
    pub started: Timestamp,
    pub seconds: f64,
    pub repo: Option<String>,
    /// Without a repository: a digest of where the job and its code are.
    pub project: Option<String>,
    pub pr: Option<u64>,
    pub sha: Option<String>,
    /// The branch that its failures are compared with. Without a pull request, the run is itself one of that branch.
    pub base: Option<String>,
    pub params: IndexMap<String, String>,
    /// Its place in a matrix, as `name=value,name=value`.
    pub matrix: Option<String>,
    pub shard: Option<Shard>,
    /// The same as in `tested`.
    pub inputs: Option<String>,
    pub tested: Option<Tested>,
    /// The run that it repeats.
    pub rerun_of: Option<String>,
    /// Whether `--item` chose its items.
    #[serde(default)]
    pub partial: bool,
    /// Whether it is a run of `jobrun wrap`. It then has no phases.
    #[serde(default)]
    pub wrapped: bool,
    /// Who started it.
    pub user: Option<String>,
    /// Tells apart the machines that share a home. The first has 0.
    #[serde(default)]
    pub machine: u32,
    /// That of `phases`, or else of its last attempt, even if that has not ended.
    pub runner: Option<String>,
    /// In the queue for cards.
    pub priority: Option<String>,
    pub device_kind: Option<String>,
    pub devices: Vec<String>,
    #[serde(default)]
    pub card_faults: Vec<CardFault>,
    /// What the vendor's tool saw of each card while the run held it.
    #[serde(default)]
    pub device_use: IndexMap<String, DeviceUse>,
    /// Each card's time under lease, added up.
    pub device_seconds: f64,
    pub device_wait_seconds: f64,
    pub leases: Vec<LeaseResult>,
    pub attempts: Vec<AttemptResult>,
    /// Those of the last attempt.
    pub phases: Vec<PhaseResult>,
    pub artifacts: Vec<String>,
    #[serde(default)]
    pub exports: IndexMap<String, ExportResult>,
    /// From the job's JUnit reports, if it left any.
    pub tests: Option<Tests>,
    pub warnings: Vec<String>,
    /// A new run of the job, with the same flags.
    pub command: Option<String>,
    /// An exact rerun. Absent if there can be none.
    pub rerun_command: Option<String>,
    /// The address of its published page.
    pub link: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AttemptResult {
    pub runner: String,
    /// Whether the runner is on another machine.
    #[serde(default)]
    pub remote: bool,
    /// Whether the job left because of a drain. Its fault then says nothing about the machine's health.
    #[serde(default)]
    pub drained: bool,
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
pub struct ExportResult {
    /// An `s3://` URL or a path.
    pub url: String,
    pub size: u64,
    pub sha256: String,
}

/// A card that the run found to be unhealthy, or set aside.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CardFault {
    pub device: String,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct DeviceUse {
    /// The time that the samples stand for.
    pub sampled_seconds: f64,
    pub used_seconds: f64,
}

impl DeviceUse {
    pub fn share(self) -> f64 {
        self.used_seconds / self.sampled_seconds.max(0.001)
    }
}

/// A job's name, with the run's place in a matrix and its shard.
pub fn title_of(job: &str, cell: Option<&str>, shard: Option<Shard>) -> String {
    let cell = cell.map(|cell| format!(" ({cell})")).unwrap_or_default();
    let shard = shard.map(|shard| format!(" ({shard})")).unwrap_or_default();
    format!("{job}{cell}{shard}")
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
            command_code: None,
            reason: killed.reason().map(str::to_owned),
            fault: None,
            started: Timestamp::now(),
            seconds: 0.0,
            repo: None,
            project: None,
            pr: None,
            sha: None,
            base: None,
            params: IndexMap::new(),
            matrix: None,
            shard: None,
            inputs: None,
            tested: None,
            rerun_of: None,
            partial: false,
            wrapped: false,
            user: None,
            machine: 0,
            runner: None,
            priority: None,
            device_kind: None,
            devices: Vec::new(),
            card_faults: Vec::new(),
            device_use: IndexMap::new(),
            device_seconds: 0.0,
            device_wait_seconds: 0.0,
            leases: Vec::new(),
            attempts: Vec::new(),
            phases: Vec::new(),
            artifacts: Vec::new(),
            exports: IndexMap::new(),
            tests: None,
            warnings: Vec::new(),
            command: None,
            rerun_command: None,
            link: None,
        }
    }

    /// Reads what any release has written.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        let mut result: Self = serde_json::from_slice(json)?;
        for item in result.all_phases_mut().flat_map(|phase| &mut phase.items).filter(|item| item.name.is_empty()) {
            item.name = item.item.clone();
        }
        result.runner = result.runner.or(result.attempts.last().map(|attempt| attempt.runner.clone()));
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
        self.exit_code = match outcome {
            Outcome::Failed { code, .. } if self.wrapped => *code,
            Outcome::Fault(_) => self.command_code.unwrap_or(outcome.exit_code()),
            _ => outcome.exit_code(),
        };
        self.reason = outcome.reason().map(str::to_owned);
        self.fault = outcome.fault();
    }

    /// Whether an item or a JUnit test has failed, even if it passed later.
    pub fn has_failures(&self) -> bool {
        self.items().any(|(_, item)| item.flaky || item.has_failed())
            || self.tests.iter().any(|tests| tests.failed > 0 || !tests.flaky.is_empty())
    }

    /// Gives each item and JUnit test that has failed its finding.
    pub fn label(&mut self, findings: &HashMap<Subject, Finding>) {
        let find = |subject| findings.get(&subject).cloned().unwrap_or_default();
        for PhaseResult { name, items, .. } in &mut self.phases {
            for item in items.iter_mut().filter(|item| item.flaky || item.has_failed()) {
                item.finding = find(Subject::item(name, &item.name));
            }
        }
        for test in self.tests.iter_mut().flat_map(|tests| tests.failures.iter_mut().chain(&mut tests.flaky)) {
            test.finding = find(Subject::test(&test.name));
        }
    }

    pub fn title(&self) -> String {
        title_of(&self.job, self.matrix.as_deref(), self.shard)
    }

    /// The phase that made the run go wrong.
    pub fn culprit(&self) -> Option<&PhaseResult> {
        if self.exit_code == 0 {
            return None;
        }
        self.phases.iter().find(|phase| phase.status == self.status && !phase.allowed)
    }

    /// Masks every field that can hold text from outside. Output is masked as it comes, but a script can add a secret later.
    pub fn mask(&mut self, secrets: &Secrets) {
        let reasons = self.attempts.iter_mut().flat_map(|attempt| &mut attempt.reason).chain(&mut self.reason);
        for text in reasons
            .chain(&mut self.artifacts)
            .chain(self.exports.values_mut().map(|export| &mut export.url))
            .chain(&mut self.warnings)
            .chain(self.params.values_mut())
            .chain(&mut self.matrix)
            .chain(&mut self.base)
            .chain(self.tested.iter_mut().flat_map(|tested| &mut tested.mismatch))
            .chain(self.card_faults.iter_mut().map(|fault| &mut fault.reason))
        {
            *text = secrets.mask_cut(text);
        }
        if let Some(tests) = &mut self.tests {
            tests.mask(secrets);
        }
        for PhaseResult { outputs, items, last_lines, .. } in self.all_phases_mut() {
            let of_items = items.iter_mut().flat_map(|ItemResult { item, name, reason, last_lines, .. }| {
                [item, name].into_iter().chain(reason).chain(last_lines)
            });
            for text in of_items.chain(last_lines) {
                *text = secrets.mask_cut(text);
            }
            *outputs = outputs.iter().map(|(name, value)| (secrets.mask(name), secrets.mask(value))).collect();
        }
    }
}
