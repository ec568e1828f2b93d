//! The items that an attempt may leave out, because they have passed already with the same inputs.

use std::collections::HashMap;

use super::job_run::JobRun;
use crate::{
    model::{PhaseResult, Subject, Tested},
    store::EarlierRun,
};

#[derive(Default)]
pub struct PassedItems {
    /// Whether the caller or a fallback would like items to be left out.
    pub is_wanted: bool,
    /// By an item's inputs: the run in which it passed.
    known: HashMap<String, String>,
    /// The same by an item's name, where the digests cannot equal the earlier run's: with other `--item` flags, or on another machine.
    by_name: HashMap<Subject, String>,
    /// For `--skip-passed`: earlier runs with the same inputs, the newest first.
    in_history: Vec<EarlierRun>,
}

impl PassedItems {
    /// `earlier` are the phases of this run's earlier attempts.
    pub async fn find(run: &JobRun, tested: &Tested, earlier: &[PhaseResult]) -> Self {
        let request = &run.plan.request;
        let mut passed = Self { is_wanted: request.skip_passed, ..Self::default() };
        if request.skip_passed {
            passed.in_history = run.history.runs_with(tested.inputs.clone()).await;
        }
        if let Some(rerun) = &request.rerun {
            rerun.phases.iter().for_each(|phase| passed.add(phase, &rerun.of));
            if rerun.has_other_items || run.plan.is_foreign() {
                rerun.phases.iter().for_each(|phase| passed.add_by_name(phase, &rerun.of));
            }
        }
        earlier.iter().for_each(|phase| passed.add(phase, &run.plan.run_id));
        passed
    }

    fn add(&mut self, phase: &PhaseResult, run: &str) {
        self.is_wanted |= !phase.items.is_empty();
        for (inputs, item) in phase.reusable_items() {
            self.known.insert(inputs.to_owned(), item.reused.clone().unwrap_or(run.to_owned()));
        }
    }

    /// If several items have one name, all must have passed.
    fn add_by_name(&mut self, phase: &PhaseResult, run: &str) {
        let mut still_to_pass = HashMap::<&str, usize>::new();
        for item in &phase.items {
            *still_to_pass.entry(&item.name).or_default() += 1;
        }
        for (_, item) in phase.reusable_items() {
            let count = still_to_pass.entry(&item.name).or_default();
            *count -= 1;
            if *count == 0 {
                self.by_name
                    .insert(Subject::item(&phase.name, &item.name), item.reused.clone().unwrap_or(run.to_owned()));
            }
        }
    }

    /// The run in which an item passed. A failure since then undoes the pass.
    pub fn run_of(&self, item: &Subject, inputs: &str) -> Option<String> {
        let mut since_last_failure = self.in_history.iter().take_while(|run| !run.failures.contains(item));
        let in_history = || since_last_failure.find(|run| run.allows_reuse(inputs)).map(|run| &run.id);
        self.known.get(inputs).or(self.by_name.get(item)).or_else(in_history).cloned()
    }
}
