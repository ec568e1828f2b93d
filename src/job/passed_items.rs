//! The items that an attempt may leave out, because they have passed already with the same inputs.

use std::collections::HashMap;

use super::job_run::JobRun;
use crate::{
    model::{PhaseResult, Subject, Tested},
    plan::InputDigests,
    store::EarlierRun,
};

#[derive(Default)]
pub struct PassedItems {
    /// Whether the caller or a fallback would like items to be left out.
    pub is_wanted: bool,
    /// By an item's inputs: the run in which it passed.
    known: HashMap<String, String>,
    /// The same by an item's own inputs, where the run's cannot have the earlier digest: with other `--item` flags,
    /// or in another home. That they are the same has been checked for the rerun as a whole.
    by_own_inputs: HashMap<String, String>,
    /// For `--skip-passed`: earlier runs with the same inputs, the newest first.
    in_history: Vec<EarlierRun>,
}

impl PassedItems {
    /// `earlier` are the phases of this run's earlier attempts.
    pub async fn find(run: &JobRun, tested: &Tested, is_code_known: bool, earlier: &[PhaseResult]) -> Self {
        let request = &run.plan.request;
        let mut passed = Self { is_wanted: request.skip_passed, ..Self::default() };
        if request.skip_passed {
            passed.in_history = run.history.runs_with(tested.inputs.clone()).await;
        }
        if let Some(rerun) = &request.rerun {
            rerun.phases.iter().for_each(|phase| passed.add(phase, &rerun.of));
            if is_code_known && (rerun.has_other_items || run.plan.is_foreign()) {
                rerun.phases.iter().for_each(|phase| passed.add_by_own_inputs(phase, &rerun.of));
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

    fn add_by_own_inputs(&mut self, phase: &PhaseResult, run: &str) {
        for (_, item) in phase.reusable_items() {
            let passed_in = item.reused.clone().unwrap_or(run.to_owned());
            self.by_own_inputs.extend(item.own_inputs.clone().map(|inputs| (inputs, passed_in)));
        }
    }

    /// The run in which an item passed. If it has failed or was cut off since then, that undoes the pass.
    pub fn run_of(&self, item: &Subject, InputDigests { all, own }: &InputDigests) -> Option<String> {
        let mut latest = self.in_history.iter().take_while(|run| !run.failures.contains(item) && !run.has_cut_off(all));
        let in_history = || latest.find(|run| run.allows_reuse(all)).map(|run| &run.id);
        self.known.get(all).or(self.by_own_inputs.get(own)).or_else(in_history).cloned()
    }
}
