//! The results of a phase, of its items, and of each run of a script.

use std::{collections::HashSet, fmt, sync::Arc};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::{base::Secrets, model::outcome::Status};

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
    /// If it went wrong, or was cut off. It begins with a verb, if the script itself was the cause.
    pub reason: Option<String>,
    /// If it went wrong: as for a phase.
    #[serde(default)]
    pub last_lines: Vec<String>,
    /// Whether the end of the whole run, or of its list, ended it.
    #[serde(default)]
    pub interrupted: bool,
    #[serde(flatten)]
    pub finding: Finding,
    /// Whether `quarantine` keeps it from failing the job.
    #[serde(default)]
    pub quarantined: bool,
    /// A digest of the run's inputs, of what earlier phases handed on, and of the item's own values.
    pub inputs: Option<String>,
    /// The same without the run's inputs, the machine and the values of secrets.
    pub own_inputs: Option<String>,
    /// The run in which it passed, if it was left out for that reason.
    pub reused: Option<String>,
    /// Whether it wrote variables, paths or outputs for later phases.
    #[serde(default)]
    pub exported: bool,
    /// In a list that keeps its order: whether it or an earlier item has changed the workspace.
    #[serde(default)]
    pub changed_files: bool,
    /// Empty unless there was more than one, or it was cut off.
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
    /// Whether the end of the whole run, or of its list, ended it. Its status then says nothing about it.
    pub interrupted: bool,
}

impl ItemResult {
    /// Whether it ended badly by its own doing.
    pub fn has_failed(&self) -> bool {
        matches!(self.status, Status::Failed | Status::TimedOut) && self.attempts > 0 && !self.interrupted
    }

    /// Whether it has no verdict because `max_failures` stopped its list. An item that its `if` skips has no reason.
    pub fn was_cut_off(&self) -> bool {
        self.status == Status::Skipped && self.reason.is_some()
    }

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

/// A result lists `tries` only if there were several, and 0.1.0 lists none.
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
    /// Present if `items` are a shard's part of the list.
    pub whole_list: Option<WholeList>,
    /// Whether each item could use what those before it had made.
    #[serde(default)]
    pub in_order: bool,
    /// Whether it went wrong and `allow_failure` let the job go on.
    pub allowed: bool,
    /// If it went wrong: the end of its output, after any earlier lines that look like errors.
    pub last_lines: Vec<String>,
    pub outputs: IndexMap<String, String>,
    /// Empty unless its script ran more than once. Items have their own.
    #[serde(default)]
    pub tries: Vec<TryResult>,
}

/// A list that shards divide. If they all have the same value, each item is in exactly one of them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WholeList {
    pub size: usize,
    /// Of the items, each with the shard that it is in.
    pub digest: String,
}

impl fmt::Display for WholeList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "size {}, digest {}", self.size, self.digest)
    }
}

impl PhaseResult {
    /// The items that a later run may leave out, by their inputs. If a list has an item twice, both must have passed.
    pub fn reusable_items(&self) -> impl Iterator<Item = (&str, &ItemResult)> {
        let must_run = |item: &&ItemResult| item.status != Status::Passed || item.exported || item.changed_files;
        let must_run = HashSet::<_>::from_iter(self.items.iter().filter(must_run).map(|item| &item.inputs));
        let reusable = self.items.iter().filter(move |item| !must_run.contains(&item.inputs));
        reusable.filter_map(|item| Some((item.inputs.as_deref()?, item)))
    }

    /// If `max_failures` stopped its list: a few words on what that has left out.
    pub fn stop_words(&self) -> Option<String> {
        let cut_off = self.items.iter().filter(|item| item.was_cut_off());
        let started = cut_off.clone().filter(|item| item.attempts > 0).count();
        let items = |count: usize| if count == 1 { "1 item".into() } else { format!("{count} items") };
        let left_out = match (cut_off.count() - started, started) {
            (0, 0) => return None,
            (waiting, 0) => format!("{} did not run", items(waiting)),
            (0, started) => format!("{} did not finish", items(started)),
            (waiting, started) => format!("{} did not run, and {started} did not finish", items(waiting)),
        };
        Some(format!("stopped by `max_failures`: {left_out}"))
    }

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
            whole_list: None,
            in_order: false,
            allowed: false,
            last_lines: Vec::new(),
            outputs: IndexMap::new(),
            tries: Vec::new(),
        }
    }
}

/// Something that passes or fails, and is known by the same name in other runs.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Subject {
    /// An item's phase. It is empty for a JUnit test.
    pub phase: String,
    pub name: String,
}

impl Subject {
    pub fn item(phase: &str, name: &str) -> Self {
        Self { phase: phase.to_owned(), name: name.to_owned() }
    }

    pub fn test(name: &str) -> Self {
        Self::item("", name)
    }

    pub fn is_test(&self) -> bool {
        self.phase.is_empty()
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

    /// For sorting. A failure that the change may have caused comes before one that has an excuse.
    pub fn rank(&self) -> u8 {
        match self.label {
            Some(Label::New) => 0,
            None => 1,
            Some(Label::FailsOnBase | Label::Flaky) => 2,
        }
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

impl Tests {
    pub(super) fn mask(&mut self, secrets: &Secrets) {
        for FailedTest { name, message, .. } in self.failures.iter_mut().chain(&mut self.flaky) {
            *name = secrets.mask_cut(name);
            *message = secrets.mask_cut(message);
        }
        self.passed_names = self.passed_names.iter().map(|name| secrets.mask_cut(name)).collect();
    }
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
