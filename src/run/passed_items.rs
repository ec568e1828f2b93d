//! The items that an attempt may leave out, because they have passed already.

use std::collections::HashMap;

use super::Run;
use crate::{
    model::result::PhaseResult,
    plan::{Inputs, Item},
    spec::job::{Job, Phase, When},
    store::history::Passes,
};

#[derive(Default)]
pub struct PassedItems {
    /// By phase and item's text: the run in which it passed.
    known: HashMap<(String, String), String>,
    /// For `--skip-passed`: earlier runs with the same inputs, the newest first.
    in_history: Vec<(String, Passes)>,
}

impl PassedItems {
    /// `earlier` are the phases of this run's earlier attempts.
    pub async fn find(run: &Run, inputs: &Inputs, earlier: &[PhaseResult]) -> Self {
        let plan = &run.plan;
        let mut passed = Self::default();
        if plan.request.skip_passed {
            passed.in_history = run.history.passes_with(inputs.digest()).await;
        }
        if let Some(rerun) = &plan.request.rerun {
            rerun.phases.iter().for_each(|phase| passed.add(phase, &rerun.of));
        }
        for phase in earlier.iter().filter(|phase| is_safe_to_reuse_unasked(&plan.job, &phase.name)) {
            passed.add(phase, &plan.run_id);
        }
        passed
    }

    fn add(&mut self, phase: &PhaseResult, run: &str) {
        for item in phase.reusable_items() {
            self.known.insert((phase.name.clone(), item.item.clone()), item.reused.clone().unwrap_or(run.to_owned()));
        }
    }

    /// The run in which an item passed.
    pub fn run_of(&self, phase: &Phase, item: &Item) -> Option<String> {
        let known = self.known.get(&(phase.name.clone(), item.text.clone()));
        let in_history = || self.in_history.iter().find(|(_, passes)| passes.allows_reuse(&phase.name, &item.text));
        known.or_else(|| in_history().map(|(run, _)| run)).cloned()
    }
}

/// A list without cards may be a build, whose files a later phase or an export needs. On another runner they are not there.
fn is_safe_to_reuse_unasked(job: &Job, name: &str) -> bool {
    let mut phases = job.phases.iter().skip_while(|phase| phase.name != name);
    let is_on_cards = phases.next().is_some_and(Phase::gives_items_cards);
    is_on_cards || (job.exports.is_empty() && phases.all(|later| later.when != When::Success))
}
