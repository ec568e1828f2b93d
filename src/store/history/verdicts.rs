//! What passed and what failed in one run, in the form that the history keeps.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

use crate::model::{
    outcome::Status,
    result::{ItemResult, PhaseResult, RunResult, Subject},
};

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

fn of_reusable(phase: &str, item: &str) -> [u8; 8] {
    hash(&["reusable", phase, item])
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

    /// Whether another run with the same inputs may leave out the item with this text.
    pub fn allows_reuse(&self, phase: &str, item: &str) -> bool {
        self.0.binary_search(&of_reusable(phase, item)).is_ok()
    }
}

#[derive(Default)]
pub struct Verdicts {
    pub passes: Passes,
    /// What failed at least once. It may have passed as well.
    pub failures: HashSet<Subject>,
}

impl Verdicts {
    pub fn of(result: &RunResult) -> Self {
        let mut verdicts = Self::default();
        result.all_phases().for_each(|phase| verdicts.add_items(phase));
        for phase in &result.phases {
            let own = phase.reusable_items().filter(|item| item.reused.as_ref().is_none_or(|run| *run == result.run));
            verdicts.passes.0.extend(own.map(|item| of_reusable(&phase.name, &item.item)));
        }
        if let Some(tests) = &result.tests {
            let failed: HashSet<&String> = tests.failures.iter().map(|test| &test.name).collect();
            let passed = tests.passed_names.iter().filter(|name| !failed.contains(name));
            verdicts.passes.0.extend(passed.map(|name| of_subject(&Subject::test(name))));
            verdicts.failures.extend(tests.failures.iter().chain(&tests.flaky).map(|test| Subject::test(&test.name)));
        }
        verdicts.passes.0.sort_unstable();
        verdicts.passes.0.dedup();
        verdicts
    }

    fn add_items(&mut self, phase: &PhaseResult) {
        // Two items may have one name. If only one of them passes, that is no flake.
        let failed: HashSet<&String> =
            phase.items.iter().filter(|item| item.has_failed()).map(|item| &item.name).collect();
        let has_passed = |item: &ItemResult| item.status == Status::Passed && item.reused.is_none();
        for item in &phase.items {
            let subject = Subject::item(&phase.name, &item.name);
            if has_passed(item) && !failed.contains(&item.name) {
                self.passes.0.push(of_subject(&subject));
            }
            if item.flaky || item.has_failed() {
                self.failures.insert(subject);
            }
        }
    }
}
