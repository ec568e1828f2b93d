//! The table that closes a run's log.

use std::time::Duration;

use super::{brief, plain, table, text::Paint};
use crate::{
    outcome::Status,
    result::{ItemResult, PhaseResult, RunResult},
    units::show_duration,
};

const MOST_ARTIFACTS: usize = 10;
const MOST_ITEMS: usize = 50;

fn time(seconds: f64) -> String {
    show_duration(Duration::from_secs_f64(seconds))
}

fn remarks(phase: &PhaseResult) -> String {
    let remarks = [
        phase.exit_code.filter(|code| *code != 0).map(|code| format!("exit {code}")),
        (!phase.items.is_empty()).then(|| {
            let passed = phase.items.iter().filter(|item| item.status == Status::Passed).count();
            format!("{passed} of {} items passed", phase.items.len())
        }),
        (phase.attempts > 1).then(|| format!("{} attempts", phase.attempts)),
        phase.flaky.then(|| "flaky".to_owned()),
        phase.allowed.then(|| "allowed to fail".to_owned()),
    ];
    remarks.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn rows(result: &RunResult) -> Vec<[String; 4]> {
    let row = |phase: &PhaseResult| {
        let took = if phase.status == Status::Skipped { String::new() } else { time(phase.seconds) };
        [plain(&phase.name), phase.status.to_string(), took, remarks(phase)]
    };
    result.phases.iter().map(row).collect()
}

/// The items that did not simply pass.
pub fn notable_items(result: &RunResult) -> Vec<String> {
    let items = result.phases.iter().flat_map(|phase| phase.items.iter().map(move |item| (&phase.name, item)));
    let notable = items.filter(|(_, item)| item.flaky || !matches!(item.status, Status::Passed | Status::Skipped));
    let line = |(phase, item): (&String, &ItemResult)| {
        let status = if item.flaky { "flaky".into() } else { item.status.to_string() };
        plain(&format!("{status}: {phase} [{}]", brief(&item.item)))
    };
    let mut lines: Vec<String> = notable.map(line).collect();
    if lines.len() > MOST_ITEMS {
        let more = lines.drain(MOST_ITEMS..).count();
        lines.push(format!("and {more} more items, which the result lists"));
    }
    lines
}

pub fn cards(result: &RunResult) -> Option<String> {
    let (ids, waited) = (result.devices.join(","), time(result.device_wait_seconds));
    (!ids.is_empty())
        .then(|| format!("cards: {ids}; held for {:.1} card-seconds, after waiting {waited}", result.device_seconds))
}

/// The verdict in one line.
pub fn headline(result: &RunResult) -> String {
    let fault = result.fault.map(|kind| format!(" ({kind})")).unwrap_or_default();
    let reason = result.reason.as_deref().map(|reason| format!(": {}", plain(reason))).unwrap_or_default();
    let cell = result.matrix.as_deref().map(|cell| format!(" ({})", plain(cell))).unwrap_or_default();
    format!("{}{cell} {}{fault} after {}{reason}", plain(&result.job), result.status, time(result.seconds))
}

pub fn matrix_summary(whole: &RunResult, runs: &[RunResult]) -> String {
    let row = |run: &RunResult| {
        let reason = brief(run.reason.as_deref().unwrap_or_default());
        vec![run.matrix.clone().unwrap_or_default(), run.status.to_string(), time(run.seconds), run.run.clone(), reason]
    };
    let rows = table(&["matrix", "status", "time", "run", ""], runs.iter().map(row));
    format!("\n{}\njobrun: {}\n", rows.iter().map(|row| format!("| {row}\n")).collect::<String>(), headline(whole))
}

pub fn text(result: &RunResult, written: &str, paint: Paint) -> String {
    let mut lines = vec![String::new()];
    let mut rows = rows(result);
    if !rows.is_empty() {
        rows.insert(0, ["phase", "status", "time", ""].map(str::to_owned));
        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
        let (first, second, third) = (width(0), width(1), width(2));
        lines.extend(rows.iter().map(|[a, b, c, d]| format!("| {a:first$}  {b:second$}  {c:>third$}  {d}")));
        lines.push(String::new());
    }
    lines.extend(notable_items(result).into_iter().chain(cards(result)));
    lines.extend(written.lines().map(|line| format!("summary: {}", plain(line))));
    lines.extend(result.warnings.iter().map(|warning| format!("warning: {}", plain(warning))));
    lines.extend(result.artifacts.iter().take(MOST_ARTIFACTS).map(|path| format!("artifact: {}", plain(path))));
    if result.artifacts.len() > MOST_ARTIFACTS {
        lines.push(format!("artifact: and {} more", result.artifacts.len() - MOST_ARTIFACTS));
    }
    lines.push(paint.by_status(result.status, &format!("jobrun: {}", headline(result))));
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
