//! Takes the runs that other machines have published into the history.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::timeout;

use crate::{
    base::{blocking, show_duration},
    model::RunResult,
    plan::Plan,
    run::Run,
    store::published::{self, PublishedRun, Site, Topic},
};

/// How many of the newest runs are looked at. Each is read only once by a machine.
const MAX_RUNS: usize = 32;
const AT_ONCE: usize = 4;
/// The run waits for this, so a store that is down does not get long.
const TIME_LIMIT: Duration = Duration::from_secs(5);

/// For the labels of the failures in `result`.
pub async fn recall_branch(plan: &Plan, run: &Run, result: &RunResult) {
    if let Some(base) = &result.base {
        recall(plan, run, Topic::branch(result, base)).await;
    }
}

/// For the order of the items. `result` has what is known as the run begins.
pub async fn recall_pull_request(plan: &Plan, run: &Run, result: &RunResult) {
    if let Some(number) = result.pr.filter(|_| plan.job.phases.iter().any(|phase| phase.each.is_some())) {
        recall(plan, run, Topic::pull_request(result, number)).await;
    }
}

async fn recall(plan: &Plan, run: &Run, topic: Topic) {
    let Some(config) = &plan.config.publish else { return };
    let mut found = Vec::new();
    let reading = async {
        let site = Site::open(&config.to, plan.s3_access()).await?;
        let unknown = run.history.unknown_runs(topic.newest_runs(&site, MAX_RUNS).await?).await;
        let mut reads = stream::iter(unknown).map(|id| read(&site, id)).buffered(AT_ONCE);
        let mut outcome = Ok(());
        while let Some(read) = reads.next().await {
            outcome = outcome.and(read.map(|published| found.extend(published)));
        }
        outcome
    };
    let Some(read) = run.until_after_cancel(Duration::ZERO, timeout(TIME_LIMIT, Box::pin(reading))).await else {
        return;
    };
    if let Err(why) = read.unwrap_or(Err(format!("there was no answer in {}", show_duration(TIME_LIMIT)))) {
        run.events.warn(format!("cannot read the runs of other machines in {}: {why}", config.to));
    }
    if !found.is_empty() {
        run.history.import(found).await;
    }
}

/// None if it has expired.
async fn read(site: &Site, run: String) -> Result<Option<PublishedRun>, String> {
    let Some(json) = site.get(&format!("{run}/{}", published::RUN)).await? else { return Ok(None) };
    blocking(move || PublishedRun::from_json(&json)).await.map(Some).map_err(|why| format!("run {run}: {why}"))
}
