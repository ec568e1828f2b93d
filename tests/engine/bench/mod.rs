//! The benchmark: see `scripts/bench`. It prints ratios, and asserts only that the work was done.

mod affected;
mod cards;
mod cluster;
mod export;
mod fallback;
mod history;
mod overhead;
mod pool;
mod publish;
mod pytest;
mod queue;
mod replacement;
mod suite;
mod tree;
mod wrap;

use std::time::Instant;

use crate::support::*;

const FIVE_PHASES: &str = "phases: [{run: ':'}, {run: ':'}, {run: ':'}, {run: ':'}, {run: ':'}]";
const FIVE_EXECS: &str = "for i in 1 2 3 4 5; do docker exec $c bash -ec :; done";

/// Runs a script, with the sandbox's variables and after all earlier writes have reached the disk.
/// Gives the seconds that it took.
fn timed(sandbox: &Sandbox, script: &str) -> f64 {
    sandbox.sh("sync");
    let mut command = sandbox.program("bash".as_ref(), "-eo pipefail -c");
    let began = Instant::now();
    stdout_of(command.arg(script));
    began.elapsed().as_secs_f64()
}

/// Seconds, and jobrun's peak memory in MB.
fn timed_jobrun(sandbox: &Sandbox, rest: &str) -> (f64, f64) {
    let seconds = timed(sandbox, &format!("command time -f %M -o peak {} job.yml {rest}", binary()));
    (seconds, sandbox.sh("tail -n 1 peak").parse::<f64>().unwrap() * 1024.0 / 1e6)
}

/// The median of each column, from rounds in which the rivals take turns.
fn medians<const N: usize>(rounds: usize, round: impl FnMut(usize) -> [f64; N]) -> [f64; N] {
    let rows: Vec<[f64; N]> = (0..rounds).map(round).collect();
    std::array::from_fn(|column| {
        let mut values: Vec<f64> = rows.iter().map(|row| row[column]).collect();
        values.sort_by(f64::total_cmp);
        values[rounds / 2]
    })
}

fn compare(what: &str, ours: f64, theirs: f64) {
    report(what, format!("{:.2}x as fast ({ours:.2} s, {theirs:.2} s)", theirs / ours));
}

fn report(what: &str, figure: String) {
    println!("\n{what:<72} {figure}");
}
