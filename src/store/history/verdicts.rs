//! What passed and what failed in one run, in the form that the history keeps.

use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};

use crate::model::{FailedTest, ItemResult, PhaseResult, RunResult, Status, Subject, Tests};

/// Hashes of names, since a suite may have 100,000 tests and they nearly all pass.
#[derive(Default)]
pub struct Passes(Vec<[u8; 8]>);

fn hash(parts: &[&str]) -> [u8; 8] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    *hasher.finalize().first_chunk().expect("a digest is longer than that")
}

/// A number that stands for these texts in the history.
pub fn digest(parts: &[&str]) -> i64 {
    i64::from_le_bytes(hash(parts))
}

fn of_subject(Subject { phase, name }: &Subject) -> [u8; 8] {
    hash(&["passed", phase, name])
}

fn of_reusable(inputs: &str) -> [u8; 8] {
    hash(&["reusable", inputs])
}

fn of_cut_off(inputs: &str) -> [u8; 8] {
    hash(&["cut off", inputs])
}

impl Passes {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.to_vec())
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_flattened()
    }

    pub fn digest(&self) -> i64 {
        i64::from_le_bytes(*Sha256::digest(self.as_bytes()).first_chunk().expect("a digest is longer than that"))
    }

    pub fn has(&self, subject: &Subject) -> bool {
        self.0.binary_search(&of_subject(subject)).is_ok()
    }

    /// Whether something has passed with the inputs of a [`Failure`].
    pub fn has_inputs(&self, inputs: i64) -> bool {
        self.0.binary_search(&inputs.to_le_bytes()).is_ok()
    }

    /// Whether another run may leave out the item with these inputs.
    pub fn allows_reuse(&self, inputs: &str) -> bool {
        self.0.binary_search(&of_reusable(inputs)).is_ok()
    }

    pub fn has_cut_off(&self, inputs: &str) -> bool {
        self.0.binary_search(&of_cut_off(inputs)).is_ok()
    }

    fn sort(&mut self) {
        self.0.sort_unstable();
        self.0.dedup();
    }
}

/// Of the attempt that gave the run's result. An earlier one ran on a machine that did not work.
#[derive(Default)]
pub struct Verdicts {
    /// By name. A name is also among the failures if it was flaky, or if several tests have it.
    pub passes: Passes,
    /// By inputs. It also has a mark for each item that was cut off.
    pub passed_inputs: Passes,
    /// What failed at least once.
    pub failures: HashMap<Subject, Failure>,
}

pub struct Failure {
    /// Whether it passed on a retry.
    pub is_flaky: bool,
    /// A pass with these inputs shows a flake. Absent if the failure may have another cause.
    pub inputs: Option<i64>,
}

impl Verdicts {
    pub fn of(result: &RunResult) -> Self {
        let mut verdicts = Self::default();
        for phase in &result.phases {
            verdicts.add_items(phase, result);
        }
        if let Some(tests) = &result.tests {
            verdicts.add_tests(tests, result);
        }
        verdicts.passes.sort();
        verdicts.passed_inputs.sort();
        verdicts
    }

    fn add_items(&mut self, phase: &PhaseResult, result: &RunResult) {
        let own = phase.reusable_items().filter(|(_, item)| item.reused.as_ref().is_none_or(|run| *run == result.run));
        self.passed_inputs.0.extend(own.map(|(inputs, _)| of_reusable(inputs)));
        let cut_off = phase.items.iter().filter(|item| item.was_cut_off());
        self.passed_inputs.0.extend(cut_off.filter_map(|item| item.inputs.as_deref()).map(of_cut_off));
        let mut by_name = HashMap::<&str, Vec<(&ItemResult, i64)>>::new();
        // An item that has failed may not have made the files that a later one needs, or that break it.
        let mut earlier_failures = 0;
        for item in &phase.items {
            by_name.entry(&item.name).or_default().push((item, earlier_failures));
            if phase.in_order && item.has_failed() {
                earlier_failures = digest(&[&earlier_failures.to_string(), &item.item]);
            }
        }
        // Such failures have one cause, which is none of the tests.
        let is_outage = phase.items.len() > 1 && phase.items.iter().all(|item| item.has_failed() || item.was_cut_off());
        for (name, named) in by_name {
            let subject = Subject::item(&phase.name, name);
            let (first, earlier_failures) = named[0];
            let any = |is_so: fn(&ItemResult) -> bool| named.iter().any(|(item, _)| is_so(item));
            let has_failed = any(ItemResult::has_failed);
            let has_passed = any(|item| item.status == Status::Passed && item.reused.is_none());
            // Of several items with one name, a pass and a failure may be those of different ones.
            let is_one_item = named.iter().all(|(item, _)| item.item == first.item);
            let inputs = first.inputs.as_ref().filter(|_| is_one_item).map(|own| format!("{own} {earlier_failures}"));
            let inputs = on_its_runner(inputs.as_deref(), result);
            if has_passed && !(has_failed && is_one_item) {
                self.passes.0.push(of_subject(&subject));
                self.passed_inputs.0.extend(inputs.map(i64::to_le_bytes));
            }
            if has_failed || is_one_item && any(|item| item.flaky) {
                self.add_failure(subject, has_passed && !has_failed, inputs.filter(|_| !is_outage), result);
            }
        }
    }

    /// A report does not say which script wrote it. So a test's inputs are the run's, with all that its phases wrote.
    fn add_tests(&mut self, tests: &Tests, result: &RunResult) {
        let inputs = on_its_runner(result.tested.as_ref().map(|tested| &*tested.outputs), result);
        let failed: HashSet<&String> = tests.failures.iter().map(|test| &test.name).collect();
        self.passes.0.extend(tests.passed_names.iter().map(|name| of_subject(&Subject::test(name))));
        self.passed_inputs.0.extend(inputs.map(i64::to_le_bytes));
        // Tests of different reports may have one name.
        let of_several = HashSet::<_>::from_iter(tests.passed_names.iter().filter(|name| failed.contains(name)));
        for FailedTest { name, .. } in tests.failures.iter().chain(&tests.flaky) {
            let inputs = inputs.filter(|_| !of_several.contains(name));
            self.add_failure(Subject::test(name), !failed.contains(name), inputs, result);
        }
    }

    /// In a run that has no verdict, the machine may have caused the failure.
    fn add_failure(&mut self, subject: Subject, is_flaky: bool, inputs: Option<i64>, result: &RunResult) {
        let inputs = inputs.filter(|_| is_flaky || result.status.is_verdict());
        self.failures.insert(subject, Failure { is_flaky, inputs });
    }
}

/// What always fails on one machine and passes on another is no flake.
fn on_its_runner(inputs: Option<&str>, result: &RunResult) -> Option<i64> {
    let runner = &result.tested.as_ref()?.runner;
    let runner = if result.machine == 0 { runner.clone() } else { format!("{runner} of machine {}", result.machine) };
    Some(digest(&[inputs?, &runner]))
}
