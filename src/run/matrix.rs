//! Several runs of one job, one for each combination of some parameters, with one verdict.

use std::{
    fs::File,
    io::{self, Seek},
    sync::Arc,
    time::Instant,
};

use futures::StreamExt;
use serde::Serialize;

use super::{Destinations, deliver, signals};
use crate::{
    base::{blocking::blocking, units::seconds},
    model::{
        cancel::Cancel,
        outcome::{FaultKind, Outcome, Status},
        result::RunResult,
    },
    plan::Plan,
    report::{actions, matrix_summary},
    store::home::Home,
};

/// A run's fields, for the whole, and each run's result.
#[derive(Serialize)]
struct MatrixResult<'a> {
    #[serde(flatten)]
    whole: &'a RunResult,
    runs: &'a [RunResult],
}

/// Runs that go side by side each have their log shown whole when they end.
pub async fn run_all(plans: Vec<Plan>, parallel: usize, home: &Home, destinations: &Destinations) -> RunResult {
    let (began, cancel, total) = (Instant::now(), Cancel::default(), plans.len());
    let mut whole = RunResult::begin("", &plans[0].job.name);
    // Each run hears the signals too. This only keeps the rest from starting.
    let environment = plans[0].environment.clone();
    signals::listen(&cancel, &environment).ok();
    let one = async |(index, plan): (usize, Plan)| {
        if cancel.outcome().is_some() {
            return None;
        }
        let spool = (parallel > 1).then(tempfile::tempfile).and_then(Result::ok).map(Arc::new);
        let folder = destinations
            .artifacts
            .as_ref()
            .map(|folder| folder.join(plan.params.matrix_cell().unwrap_or_default().replace('/', "_")));
        let own = Destinations { result: None, artifacts: folder, console: spool.clone() };
        let result = Box::pin(super::run(plan, home.clone(), &own)).await;
        if result.status == Status::Cancelled {
            cancel.request(result.reason.clone().unwrap_or_default());
        }
        if let Some(spool) = spool {
            blocking(move || show(&spool)).await.ok();
        }
        Some((index, result))
    };
    let mut done: Vec<_> = futures::stream::iter(plans.into_iter().enumerate())
        .map(one)
        .buffer_unordered(parallel)
        .filter_map(std::future::ready)
        .collect()
        .await;
    done.sort_by_key(|(index, _)| *index);
    let runs: Vec<RunResult> = done.into_iter().map(|(_, result)| result).collect();
    conclude(&mut whole, &runs, total, cancel.outcome());
    whole.seconds = seconds(began.elapsed());
    let delivered = deliver(&MatrixResult { whole: &whole, runs: &runs }, destinations).and(actions::conclude(
        &whole,
        "",
        &environment,
    ));
    if let Some(error) = delivered.err().filter(|_| whole.exit_code == 0) {
        whole.conclude(&FaultKind::Disk.io("cannot write the result", &error).into());
    }
    io::Write::write_all(&mut io::stdout(), matrix_summary(&whole, &runs).as_bytes()).ok();
    whole
}

fn show(mut spool: &File) -> io::Result<u64> {
    spool.rewind().and_then(|()| io::copy(&mut spool, &mut io::stdout().lock()))
}

/// A failure of the change says more than a fault, which another machine might not have.
fn conclude(whole: &mut RunResult, runs: &[RunResult], total: usize, cancelled: Option<Outcome>) {
    let wrong: Vec<&RunResult> = runs.iter().filter(|run| run.exit_code != 0).collect();
    let decisive = wrong.iter().find(|run| matches!(run.status, Status::Failed | Status::TimedOut)).or(wrong.first());
    whole.device_seconds = runs.iter().map(|run| run.device_seconds).sum();
    match (cancelled, decisive) {
        (Some(cancelled), _) => whole.conclude(&cancelled),
        (None, Some(run)) => {
            (whole.status, whole.exit_code, whole.fault) = (run.status, run.exit_code, run.fault);
            whole.reason = Some(format!("{} of {total} runs did not pass", wrong.len()));
        }
        _ if runs.iter().all(|run| run.status == Status::Skipped) => {
            whole.conclude(&Outcome::Skipped("every run was skipped".into()))
        }
        _ => whole.conclude(&Outcome::Passed),
    }
}
