//! Checks that a list stops only after enough failures, and that what it leaves out never counts as tested.

use std::collections::BTreeSet;

use super::{
    Tally,
    case::{JobShape, Packing},
    oracle::{Truth, count, ensure},
};
use crate::model::{ItemResult, PhaseResult, RunResult, Status};

/// The items that stopped lists have left without a verdict, by run, phase and name.
#[derive(Default)]
pub struct Stops(BTreeSet<(String, String, String)>);

/// No item of the simulation has an `if`, so only a stop skips one.
fn is_cut_off(item: &ItemResult) -> bool {
    item.status == Status::Skipped
}

impl Stops {
    pub fn check(
        &mut self,
        job: &JobShape,
        truth: &Truth,
        result: &RunResult,
        tally: &mut Tally,
    ) -> Result<(), String> {
        for phase in result.phases.iter().filter(|phase| !phase.items.is_empty()) {
            check_list(job, truth, phase, result, tally).map_err(|why| format!("phase {}: {why}", phase.name))?;
        }
        for (phase, item) in result.items() {
            let checked = self.check_item(&phase.name, item, result, tally);
            checked.map_err(|why| format!("{} [{}] {why}", phase.name, item.name))?;
            if is_cut_off(item) {
                self.0.insert((result.run.clone(), phase.name.clone(), item.name.clone()));
            }
        }
        Ok(())
    }

    fn check_item(&self, phase: &str, item: &ItemResult, result: &RunResult, tally: &mut Tally) -> Result<(), String> {
        let same_items = self.0.iter().filter(|(_, of_phase, name)| of_phase == phase && *name == item.name);
        for (run, ..) in same_items {
            ensure(item.reused.as_ref() != Some(run), || format!("has not passed in run {run}"))?;
            let is_named = item.finding.evidence.as_ref().is_some_and(|evidence| evidence.contains(run));
            ensure(!is_named, || format!("has a label from run {run}, where it had no verdict"))?;
            if result.rerun_of.as_ref() == Some(run) && item.attempts > 0 {
                count(tally, "ran after it was cut off");
            }
        }
        let has_a_pass = item.all_tries().iter().any(|one| one.status == Status::Passed) || item.reused.is_some();
        ensure(item.status != Status::Passed || has_a_pass, || "passed without running".into())?;
        if is_cut_off(item) && item.interrupted {
            count(tally, "ended item");
        }
        ensure(!is_cut_off(item) || item.finding.label.is_none(), || "has a label, and no verdict".into())
    }
}

fn check_list(
    job: &JobShape,
    truth: &Truth,
    phase: &PhaseResult,
    result: &RunResult,
    tally: &mut Tally,
) -> Result<(), String> {
    let has_failed_for_good = |item: &&ItemResult| {
        let tries = item.all_tries();
        let failed_tries = tries.iter().filter(|one| one.status == Status::Failed && !one.card_fault);
        item.status == Status::Failed && !item.quarantined && failed_tries.count() >= job.attempts as usize
    };
    let failures = phase.items.iter().filter(has_failed_for_good).count();
    let limit = job.max_failures.unwrap_or(usize::MAX);
    ensure(job.packing != Packing::OneByOne || failures <= limit, || format!("it went on to {failures} failures"))?;
    if !phase.items.iter().any(is_cut_off) {
        return Ok(());
    }
    count(tally, "stopped list");
    ensure(failures >= limit, || format!("it was stopped after {failures} failures"))?;
    let is_green = phase.status == Status::Passed || phase.allowed || result.status == Status::Passed;
    ensure(!is_green && result.exports.is_empty(), || "it was stopped, and counts as passed".into())?;
    let is_whole = truth.shard.is_none() && !truth.is_partial;
    ensure(!is_whole || phase.items.len() == truth.code.len(), || "some items are not in the result".into())?;
    let says_so = result.reason.as_ref().is_some_and(|reason| reason.contains("stopped"));
    ensure(says_so || result.status != Status::Failed, || format!("the reason hides the stop: {:?}", result.reason))
}
