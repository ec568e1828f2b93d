//! Divides a list among the shards, as its phase begins.

use crate::{
    base::blocking,
    job::active_job::ActiveJob,
    model::{Fault, FaultKind, Outcome, PhaseResult, Shard},
    plan::ItemList,
    spec::job::Phase,
};

pub async fn divide(job: &ActiveJob, mut list: ItemList, shard: Shard) -> Result<ItemList, Outcome> {
    let secrets = job.events.secrets.clone();
    // An item may be a path in the workspace, which each run may have in another place.
    let workspace = format!("{}/", job.executor.workspace());
    let for_digest = move |text: &str| secrets.mask(text).replace(&workspace, "");
    blocking(move || {
        list.divide(shard, for_digest);
        Ok(list)
    })
    .await
}

/// A shard cannot see the other shards' lists. But if its own has changed after a fallback or in a rerun, they may differ too.
pub fn check_is_as_before(
    job: &ActiveJob,
    phase: &Phase,
    list: &ItemList,
    earlier_attempts: &[PhaseResult],
) -> Result<(), Fault> {
    let Some(whole) = &list.whole else { return Ok(()) };
    let of_earlier_runs =
        job.plan.request.rerun.iter().filter_map(|rerun| rerun.precedent.whole_lists.get(&phase.name));
    let same_phases = earlier_attempts.iter().filter(|earlier| earlier.name == phase.name);
    match same_phases.flat_map(|earlier| &earlier.whole_list).chain(of_earlier_runs).find(|before| *before != whole) {
        None => Ok(()),
        Some(before) => Err(FaultKind::Request.because(format!(
            "--shard: the list of phase {} has changed (before: {before}; now: {whole}), so the shards may miss items; \
             make the list and its estimates the same on every machine, and run all shards again",
            phase.name
        ))),
    }
}
