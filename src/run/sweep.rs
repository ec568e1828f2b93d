//! Clears away what dead runs left in jobrun's home.

use std::{io, time::Duration};

use super::record::Record;
use crate::{
    config::Limits,
    files,
    home::{Claim, Home},
    outcome::{Fault, FaultKind},
    pipe::blocking,
    runner::{
        docker::{self, Engine},
        host,
    },
};

/// Removes a work folder. A helper that was just told to end may write for a moment longer.
pub async fn remove_work(claim: Claim) -> io::Result<()> {
    blocking(move || {
        let again = |_| {
            std::thread::sleep(Duration::from_millis(100));
            files::remove(&claim.folder)
        };
        files::remove(&claim.folder).or_else(again).or_else(again).or_else(again)
    })
    .await
}

/// Closes the record and removes the work folder of a dead run, on whose folder we hold `claim`.
async fn bury(home: &Home, run: &str, claim: Claim) -> Result<(), Fault> {
    let failed =
        |error| FaultKind::Disk.io(format!("cannot remove what run {run} left in {}", home.state.display()), &error);
    host::forget(run).await;
    Record::close_dead(&home.record(run)).map_err(failed)?;
    remove_work(claim).await.map_err(failed)
}

/// Buries every dead run of this home, and gives their ids.
pub async fn sweep_home(home: &Home) -> Vec<Result<String, Fault>> {
    let mut buried = Vec::new();
    for run in home.working() {
        if let Ok(Some(claim)) = home.claim(&run) {
            buried.push(bury(home, &run, claim).await.map(|()| run));
        }
    }
    buried
}

/// What the watchdog does for a run that has just died.
pub async fn reap(home: &Home, run: &str) -> Result<(), Fault> {
    let engines = docker::traces_in(&home.work(run)).into_iter().map(async |trace| {
        Engine::connect(trace.endpoint, Limits::default().idle)
            .await?
            .reap(run, trace.unfinished_image.as_deref())
            .await
    });
    let bury_own = async {
        // The processes of a `host` run get a moment to end.
        tokio::time::sleep(Duration::from_millis(300)).await;
        for _ in 0..50 {
            match home.claim(run) {
                Ok(Some(claim)) => return bury(home, run, claim).await,
                _ if !home.work(run).exists() => break,
                _ => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
        Ok(())
    };
    let (buried, cleaned) = tokio::join!(bury_own, futures::future::join_all(engines));
    cleaned.into_iter().chain([buried]).collect()
}
