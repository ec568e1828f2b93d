//! What earlier runs have shown, which a rerun must not lose. A rerun of a rerun takes it over.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    base::NamePatterns,
    model::{PhaseResult, RunResult, Status, WholeList},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Precedent {
    failures: Vec<Failure>,
    /// By phase: the list that the shards have divided.
    pub whole_lists: BTreeMap<String, WholeList>,
}

/// What made a run fail.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Failure {
    run: String,
    phase: String,
    items: Vec<String>,
    /// How many items of that phase had a part in the run.
    item_count: usize,
}

fn item_count(phase: &PhaseResult) -> usize {
    phase.items.iter().filter(|item| item.status != Status::Skipped || item.was_cut_off()).count()
}

impl Precedent {
    /// Adds what one more run has shown.
    pub fn with(mut self, earlier: &RunResult) -> Self {
        for phase in earlier.all_phases() {
            if let Some(whole) = &phase.whole_list {
                self.whole_lists.entry(phase.name.clone()).or_insert(whole.clone());
            }
        }
        // A later phase may have run only because of the first failure.
        let has_failed =
            |phase: &&PhaseResult| matches!(phase.status, Status::Failed | Status::TimedOut) && !phase.allowed;
        if let Some(phase) = earlier.phases.iter().find(has_failed) {
            let failed = phase.items.iter().filter(|item| item.has_failed() && !item.quarantined);
            self.failures.push(Failure {
                run: earlier.run.clone(),
                phase: phase.name.clone(),
                items: failed.map(|item| item.name.clone()).collect(),
                item_count: item_count(phase),
            });
        }
        self
    }

    /// Forgets the failed items that these `--item` patterns leave out, if there are any patterns.
    pub fn only_of_items(mut self, patterns: &[String]) -> Self {
        if !patterns.is_empty() {
            let patterns = NamePatterns::new(patterns);
            self.failures.iter_mut().for_each(|failure| failure.items.retain(|name| patterns.matches(name)));
        }
        self
    }

    /// For a rerun that would pass. An `if` or a script may leave out what has failed, as on fewer cards.
    pub fn check_failures_ran(&self, phases: &[PhaseResult]) -> Result<(), String> {
        for failure in &self.failures {
            let now = phases.iter().find(|phase| phase.name == failure.phase && phase.status != Status::Skipped);
            let missing = match now {
                None => Some(format!("phase {}", failure.phase)),
                Some(now) => {
                    failure.missing_item(now).map(|item| format!("the item {item} of phase {}", failure.phase))
                }
            };
            if let Some(missing) = missing {
                return Err(format!(
                    "run {} cannot be repeated exactly: {missing} failed there, and has not run now",
                    failure.run
                ));
            }
        }
        Ok(())
    }
}

impl Failure {
    fn missing_item(&self, now: &PhaseResult) -> Option<&String> {
        self.items.iter().find(|name| {
            let mut statuses = now.items.iter().filter(|item| item.name == **name).map(|item| item.status).peekable();
            match statuses.peek() {
                Some(_) => statuses.all(|status| status == Status::Skipped),
                // A name may change from run to run, such as a path in the workspace.
                None => item_count(now) < self.item_count,
            }
        })
    }
}
