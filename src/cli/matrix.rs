//! Several runs of one job, one for each combination of some parameters, with one verdict.

use std::{
    fs::File,
    io::{self, Seek, Write},
    sync::Arc,
    time::Instant,
};

use futures::StreamExt;
use serde::Serialize;

use super::{
    foreground::{self, Sink},
    signals::Signals,
};
use crate::{
    base::{blocking, seconds},
    forge::ci_agent::Agent,
    model::{FaultKind, Outcome, RunResult, Status, cancel::Cancel},
    plan::Plan,
    report::{Destinations, matrix_summary},
    store::home::Home,
};

/// A run's fields, for the whole, and each run's result.
#[derive(Serialize)]
struct MatrixResult<'a> {
    #[serde(flatten)]
    whole: &'a RunResult,
    runs: &'a [RunResult],
}

/// Runs at most `parallel` of the plans at once.
pub async fn run_all(plans: Vec<Plan>, parallel: usize, home: &Home, destinations: &Destinations) -> RunResult {
    let began = Instant::now();
    let total = plans.len();
    let mut whole = RunResult { shard: plans[0].request.shard, ..RunResult::begin("", &plans[0].job.name) };
    // Each run gets the signals too. This only keeps the rest from starting.
    let cancel = Cancel::default();
    let _signals = Signals::listen(&cancel, Agent::detect(&plans[0].environment));
    let run_unless_cancelled = async |(index, plan): (usize, Plan)| {
        if cancel.outcome().is_some() {
            return None;
        }
        let result = Box::pin(run_one(plan, home, destinations, parallel > 1)).await;
        if result.status == Status::Cancelled {
            cancel.request(result.reason.clone().unwrap_or_default());
        }
        Some((index, result))
    };
    let running = futures::stream::iter(plans.into_iter().enumerate()).map(run_unless_cancelled);
    let mut done: Vec<_> = running.buffer_unordered(parallel).filter_map(std::future::ready).collect().await;
    done.sort_by_key(|(index, _)| *index);
    let runs: Vec<RunResult> = done.into_iter().map(|(_, result)| result).collect();

    conclude(&mut whole, &runs, total, cancel.outcome());
    whole.seconds = seconds(began.elapsed());
    let written = destinations.write_result(&MatrixResult { whole: &whole, runs: &runs });
    if let Err(error) = written.and(destinations.step.write(&whole, ""))
        && whole.exit_code == 0
    {
        whole.conclude(&FaultKind::Disk.io("cannot write the result", &error).into());
    }
    io::stdout().write_all(matrix_summary(&whole, &runs).as_bytes()).ok();
    whole
}

/// A run that goes beside others has its output shown in one piece when it ends.
async fn run_one(plan: Plan, home: &Home, of_matrix: &Destinations, is_beside_others: bool) -> RunResult {
    let directory_name = plan.params.matrix_cell().unwrap_or_default().replace('/', "_");
    let destinations = Destinations {
        result: None,
        artifacts: of_matrix.artifacts.as_ref().map(|directory| directory.join(directory_name)),
        ..of_matrix.clone()
    };
    if is_beside_others && let Ok(spool) = tempfile::tempfile().map(Arc::new) {
        let result = foreground::run(plan, home, destinations, Sink::File(spool.clone())).await;
        blocking(move || show(&spool)).await.ok();
        return result;
    }
    foreground::run(plan, home, destinations, Sink::Stdout).await
}

fn show(mut spool: &File) -> io::Result<u64> {
    spool.rewind().and_then(|()| io::copy(&mut spool, &mut io::stdout().lock()))
}

/// A failure of the change says more than a fault, which another machine might not have.
fn conclude(whole: &mut RunResult, runs: &[RunResult], total: usize, cancelled: Option<Outcome>) {
    let not_passed: Vec<&RunResult> = runs.iter().filter(|run| run.exit_code != 0).collect();
    let first_with = |status| not_passed.iter().find(|run| run.status == status);
    let failed = first_with(Status::Failed).or(first_with(Status::TimedOut));
    whole.device_seconds = runs.iter().map(|run| run.device_seconds).sum();
    if let Some(cancelled) = cancelled {
        whole.conclude(&cancelled);
    } else if let Some(decisive) = failed.or(not_passed.first()) {
        whole.status = decisive.status;
        whole.exit_code = decisive.exit_code;
        whole.fault = decisive.fault;
        whole.reason = Some(format!("{} of {total} runs did not pass", not_passed.len()));
    } else if runs.iter().all(|run| run.status == Status::Skipped) {
        whole.conclude(&Outcome::Skipped("every run was skipped".into()));
    } else {
        whole.conclude(&Outcome::Passed);
    }
}
