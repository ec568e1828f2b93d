//! Checks that the shards of one job, taken together, are as good as one whole run.

use super::{
    Tally,
    case::{Behaviour, NAMES, Packing},
    oracle::{Oracle, count, ensure, index_of},
};
use crate::model::{ItemResult, PhaseResult, RunResult, Status};

/// `results` are those of the oracle's last runs.
pub fn check(oracle: &Oracle, results: &[RunResult], tally: &mut Tally) -> Result<(), String> {
    let truths = Vec::from_iter(oracle.runs().iter().rev().take(results.len()).map(|(_, truth)| truth));
    let code = &truths[0].code;
    let are_green = results.iter().all(|result| result.status == Status::Passed);
    for name in oracle.job.lists() {
        let finished = Vec::from_iter(results.iter().filter_map(|result| finished_phase(result, name)));
        if are_green || finished.len() == results.len() {
            count(tally, "divided list");
            check_each_runs_once(&finished, code.len()).map_err(|why| format!("phase {name}: {why}"))?;
        }
    }
    // Whoever asks for shards promises that the items do not depend on each other.
    let items_clash = oracle.job.packing == Packing::OneByOne && code.contains(&Behaviour::BreaksNext);
    // After a fallback, one shard may have been stricter than another.
    if are_green && !items_clash {
        count(tally, "green shards");
        let may_pass = truths.iter().any(|truth| oracle.whole_job_may_pass(truth));
        ensure(may_pass, || "all shards passed, and no whole run could".into())?;
    }
    Ok(())
}

/// None unless the run has gone through this list.
fn finished_phase<'a>(result: &'a RunResult, name: &str) -> Option<&'a PhaseResult> {
    let phase = result.phases.iter().find(|phase| phase.name == name)?;
    (result.status.is_verdict() && phase.status != Status::Skipped).then_some(phase)
}

fn check_each_runs_once(parts: &[&PhaseResult], size: usize) -> Result<(), String> {
    let items = parts.iter().flat_map(|part| &part.items);
    // `stops.rs` checks that a shard which has skipped an item is red.
    let is_accounted_for =
        |item: &&ItemResult| item.attempts > 0 || item.reused.is_some() || item.status == Status::Skipped;
    let tested = Vec::from_iter(items.filter(is_accounted_for).map(index_of));
    for (index, name) in NAMES.iter().enumerate().take(size) {
        let times = tested.iter().filter(|other| **other == index).count();
        ensure(times == 1, || format!("{name} ran in {times} shards"))?;
    }
    let agree = parts.iter().all(|part| part.whole_list.is_some() && part.whole_list == parts[0].whole_list);
    ensure(agree, || "the shards do not report the same whole list".into())
}
