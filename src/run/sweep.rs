//! Clears away what dead runs left in jobrun's home.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use super::backend::markers_in;
use crate::{
    base::{blocking::blocking, environment::Environment},
    model::{
        limits::Limits,
        outcome::{Fault, FaultKind},
    },
    report::rescue_spools,
    runner::board,
    store::{
        HostCaches,
        cache::Cache,
        exports::Journal,
        home::{Home, WorkLock, attempt_folder},
        job_caches::JobCaches,
        record::Record,
        trash::Trash,
    },
    wrap::SocketFolder,
};

/// The watchdog makes it in the work folder at the moment of the run's death.
const DEATH_FILE: &str = "died";
/// A run's exit waits for its sweep. So the sweep gives each request to a store, and all together, only this long.
const QUICK_REQUEST: Duration = Duration::from_millis(500);
const QUICK_SETTLING: Duration = Duration::from_secs(2);

pub async fn discard_work(home: &Home, claim: WorkLock) -> std::io::Result<()> {
    let trash = Trash::of(home);
    blocking(move || {
        let held = claim;
        trash.discard(&held.folder)
    })
    .await
}

/// Prunes records, evicts from the cache and empties the trash. With `wait`, also what another process is deleting.
pub async fn tidy(home: &Home, limits: Limits, wait: bool) -> Result<(), Fault> {
    let own = home.clone();
    let tidied = blocking(move || {
        let trash = Trash::of(&own);
        own.prune(&limits, wait);
        // Only an empty trash shows how much room there really is.
        let emptied = trash.empty(wait);
        Cache::of(&own).evict(&limits);
        emptied.and(trash.empty(wait))
    });
    tidied
        .await
        .map_err(|error| FaultKind::Disk.io(format!("cannot empty the trash in {}", home.state.display()), &error))
}

/// Closes the record and discards the work folder of a dead run, on whose folder we hold `claim`.
async fn remove_dead_run(home: &Home, run: &str, claim: WorkLock) -> Result<(), Fault> {
    let failed =
        |error| FaultKind::Disk.io(format!("cannot remove what run {run} left in {}", home.state.display()), &error);
    board::forget(run).await;
    let record = Record { folder: home.record(run) };
    let work = claim.folder.clone();
    blocking(SocketFolder::remove_dead).await;
    blocking(move || close_record(&record, &work).and_then(|()| Journal::move_out_of(&work))).await.map_err(failed)?;
    discard_work(home, claim).await.map_err(failed)
}

fn close_record(record: &Record, work: &Path) -> std::io::Result<()> {
    let signs_of_life = [record.log(), work.join(DEATH_FILE)].map(|path| path.metadata()?.modified());
    let died = signs_of_life.into_iter().flatten().max().unwrap_or(SystemTime::UNIX_EPOCH);
    if !record.is_concluded() {
        for scratch in (1..).map(|number| attempt_folder(work, number)).take_while(|folder| folder.exists()) {
            // On a full disk, the cleanup matters more.
            rescue_spools(&scratch, &record.log()).ok();
        }
    }
    record.close_dead(died)
}

/// Removes what every dead run of this home left, and gives their ids.
pub async fn sweep_home(home: &Home) -> Vec<Result<String, Fault>> {
    let mut removed = Vec::new();
    let own = home.clone();
    for run in blocking(move || own.working()).await {
        if let Some(claim) = claim(home, &run).await {
            removed.push(remove_dead_run(home, &run, claim).await.map(|()| run));
        }
    }
    removed
}

/// What each run does beside its job.
pub async fn sweep_beside_run(home: Home, environment: Environment) {
    sweep_home(&home).await;
    tokio::time::timeout(QUICK_SETTLING, settle_exports(&home, &environment, QUICK_REQUEST)).await.ok();
}

/// Removes the unfinished exports of the dead runs that have been swept, and gives their ids. What fails is tried again later.
pub async fn settle_exports(home: &Home, environment: &Environment, idle: Duration) -> Vec<Result<String, Fault>> {
    let own = home.clone();
    let journals = blocking(move || Journal::of_dead_runs(&own)).await;
    let settle = async |(run, journal): (String, Journal)| match journal.settle(environment, idle).await {
        Ok(_) => Ok(run),
        Err(why) => Err(FaultKind::Export.because(format!(
            "run {run}: cannot remove its unfinished export {why}; to give up, delete {}",
            journal.path().display()
        ))),
    };
    futures::future::join_all(journals.into_iter().map(settle)).await
}

/// Locks a run's work folder, unless the run is alive or the folder is gone.
async fn claim(home: &Home, run: &str) -> Option<WorkLock> {
    let home = home.clone();
    let run = run.to_owned();
    blocking(move || home.claim(&run)).await.ok().flatten()
}

/// What the watchdog does for a run that has died, or has left it the slow part of the cleanup.
pub async fn reap(home: &Home, run: &str, limits: Limits, environment: &Environment) -> Result<(), Fault> {
    tokio::fs::write(home.work(run).join(DEATH_FILE), "").await.ok();
    let markers = markers_in(&home.work(run));
    SocketFolder::wait_for_processes(&home.work(run)).await;
    let admins = markers.iter().map(|marker| marker.remove_run(run, &limits, environment));
    let at_home = async {
        // The job's processes get a moment to end, and to stop using the sources.
        tokio::time::sleep(Duration::from_millis(300)).await;
        for _ in 0..50 {
            match claim(home, run).await {
                Some(claim) => remove_dead_run(home, run, claim).await?,
                _ if !home.work(run).exists() => break,
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
        let tidying = async {
            <dyn JobCaches>::evict(&HostCaches(home.clone()), &limits).await.ok();
            tidy(home, limits, false).await
        };
        tokio::join!(settle_exports(home, environment, limits.idle), tidying).1
    };
    let (removed, cleaned) = tokio::join!(at_home, futures::future::join_all(admins));
    cleaned.into_iter().chain([removed]).collect()
}
