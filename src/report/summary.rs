//! The table that closes a run's log.

use std::path::Path;

use super::layout::{Paint, bar, padded, table, widest};
use crate::{
    base::{
        show_seconds as time,
        text::{brief, plain},
    },
    model::{FailedTest, Finding, ItemResult, PhaseResult, RunResult, Status, signal_behind},
};

const MAX_ARTIFACTS: usize = 10;
const MAX_ITEMS: usize = 50;
/// How many failed items have their last lines shown.
const MAX_EXCERPTS: usize = 10;
const MAX_TESTS: usize = 20;
const BAR: usize = 20;

fn remarks(phase: &PhaseResult) -> String {
    let remarks = [
        phase.exit_code.filter(|code| *code != 0).map(|code| format!("exit {code}")),
        (!phase.items.is_empty()).then(|| {
            let passed = phase.items.iter().filter(|item| item.status == Status::Passed).count();
            format!("{passed} of {} items passed", phase.items.len())
        }),
        match phase.items.iter().filter(|item| item.reused.is_some()).count() {
            0 => None,
            count => Some(format!("{count} of them earlier")),
        },
        (phase.attempts > 1).then(|| format!("{} attempts", phase.attempts)),
        phase.flaky.then(|| "flaky".to_owned()),
        phase.allowed.then(|| "allowed to fail".to_owned()),
        phase.stop_words(),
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

fn with_finding(line: &str, finding: &Finding) -> String {
    finding.words().map_or(line.to_owned(), |words| format!("{line}; {words}"))
}

fn item_title(phase: &PhaseResult, item: &ItemResult) -> String {
    format!("{} [{}]", phase.name, brief(&item.name))
}

/// One line for each failed item and test that has a label.
pub fn findings(result: &RunResult) -> Vec<String> {
    let items = result.items().filter(|(_, item)| item.has_failed());
    let items = items.map(|(phase, item)| (item_title(phase, item), &item.finding));
    let tests = result.tests.iter().flat_map(|tests| &tests.failures).map(|test| (brief(&test.name), &test.finding));
    let lines = items.chain(tests).filter_map(|(title, finding)| Some(format!("{title}: {}", finding.words()?)));
    lines.take(MAX_EXCERPTS).collect()
}

/// The items that did not simply pass.
pub fn notable_items(result: &RunResult) -> Vec<String> {
    let notable =
        result.items().filter(|(_, item)| item.flaky || !matches!(item.status, Status::Passed | Status::Skipped));
    let line = |(phase, item): (&PhaseResult, &ItemResult)| {
        let status = if item.flaky { "flaky".into() } else { item.status.to_string() };
        let reason = item.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let quarantined = if item.quarantined { " (quarantined)" } else { "" };
        let line = format!("{status}{quarantined}: {}{reason}", item_title(phase, item));
        plain(&if item.flaky { line } else { with_finding(&line, &item.finding) })
    };
    let mut lines: Vec<String> = notable.map(line).collect();
    if lines.len() > MAX_ITEMS {
        let more = lines.drain(MAX_ITEMS..).count();
        lines.push(format!("and {more} more items, which the result lists"));
    }
    lines
}

pub fn cards(result: &RunResult) -> Option<String> {
    let ids = result.devices.join(",");
    let waited = time(result.device_wait_seconds);
    (!ids.is_empty())
        .then(|| format!("cards: {ids}; held for {:.1} card-seconds, after waiting {waited}", result.device_seconds))
}

pub fn test_counts(result: &RunResult) -> Option<String> {
    let tests = result.tests.as_ref()?;
    let left_out = match result.items().filter(|(_, item)| item.reused.is_some()).count() {
        0 => String::new(),
        1 => "; the tests of 1 item that passed earlier are left out".into(),
        count => format!("; the tests of {count} items that passed earlier are left out"),
    };
    let is_stopped = result.items().any(|(_, item)| item.was_cut_off());
    let stopped = if is_stopped { "; a list was stopped, so some tests did not run" } else { "" };
    Some(format!("{} passed, {} failed, {} skipped{left_out}{stopped}", tests.passed, tests.failed, tests.skipped))
}

/// The counts, and those that failed.
pub fn tests(result: &RunResult) -> Vec<String> {
    let line = |status: &str, test: &FailedTest| {
        let message = test.message.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let failure = format!("{status} test: {}: {}", test.name, brief(&message));
        let failure = failure.trim_end_matches([':', ' ']);
        plain(&if status == "flaky" { failure.to_owned() } else { with_finding(failure, &test.finding) })
    };
    let failures =
        result.tests.iter().flat_map(|tests| &tests.failures).take(MAX_TESTS).map(|test| line("failed", test));
    let flaky = result.tests.iter().flat_map(|tests| &tests.flaky).take(MAX_TESTS).map(|test| line("flaky", test));
    let more =
        result.tests.as_ref().and_then(|tests| tests.failed.checked_sub(MAX_TESTS as u64)).filter(|more| *more > 0);
    let counts = test_counts(result).map(|counts| format!("tests: {counts}"));
    let more = more.map(|more| format!("failed test: and {more} more"));
    counts.into_iter().chain(uncounted(result)).chain(failures).chain(more).chain(flaky).collect()
}

/// The scripts that were killed. A test runner writes its report last, so the counts look better than they are.
fn uncounted(result: &RunResult) -> Vec<String> {
    let mut scripts = Vec::new();
    for phase in result.phases.iter().filter(|_| result.tests.is_some()) {
        if phase.items.is_empty() {
            scripts.push((phase.name.clone(), phase.status, phase.exit_code));
        }
        for item in &phase.items {
            scripts.push((item_title(phase, item), item.status, item.exit_code));
        }
    }
    let line = |(title, status, exit_code): (String, Status, Option<u8>)| {
        let end = match status {
            Status::TimedOut => "timed out".into(),
            _ => format!("died of {}", signal_behind(exit_code?)?),
        };
        Some(plain(&format!("tests: {title} {end}, so it probably left no report")))
    };
    scripts.into_iter().filter_map(line).take(MAX_TESTS).collect()
}

/// The verdict in one line.
pub fn headline(result: &RunResult) -> String {
    let fault = result.fault.map(|kind| format!(" ({kind})")).unwrap_or_default();
    let reason = result.reason.as_deref().map(|reason| format!(": {}", plain(reason))).unwrap_or_default();
    let part = if result.partial { " (only the items of --item)" } else { "" };
    format!("{} {}{fault}{part} after {}{reason}", plain(&result.title()), result.status, time(result.seconds))
}

pub fn matrix_summary(whole: &RunResult, runs: &[RunResult]) -> String {
    let row = |run: &RunResult| {
        let reason = brief(run.reason.as_deref().unwrap_or_default());
        vec![run.matrix.clone().unwrap_or_default(), run.status.to_string(), time(run.seconds), run.run.clone(), reason]
    };
    let rows = table(&["matrix", "status", "time", "run", ""], runs.iter().map(row));
    format!("\n{}\njobrun: {}\n", rows.iter().map(|row| format!("| {row}\n")).collect::<String>(), headline(whole))
}

fn phase_table(result: &RunResult, paint: Paint) -> Vec<String> {
    let mut rows = rows(result);
    rows.insert(0, ["phase", "status", "time", ""].map(str::to_owned));
    let longest = result.phases.iter().map(|phase| phase.seconds).fold(0.001, f64::max);
    if paint.bars {
        for ([.., remarks], phase) in rows[1..].iter_mut().zip(&result.phases) {
            let bar = padded(&bar(phase.seconds / longest, BAR), BAR);
            *remarks = format!("{}  {remarks}", paint.by_status(phase.status, &bar));
        }
    }
    let [name_width, status_width, time_width] = [0, 1, 2].map(|column| widest(rows.iter().map(|row| &row[column])));
    rows.iter()
        .map(|[name, status, time, remarks]| {
            format!("| {}  {status:status_width$}  {time:>time_width$}  {remarks}", padded(name, name_width))
        })
        .chain([String::new()])
        .collect()
}

/// The end of the output of each script that made the run go wrong, with its title.
pub fn last_lines(result: &RunResult) -> Vec<(String, &[String])> {
    let Some(phase) = result.culprit() else { return Vec::new() };
    let of_items = phase.items.iter().filter(|item| !item.last_lines.is_empty()).take(MAX_EXCERPTS);
    let mut excerpts = Vec::from_iter(of_items.map(|item| (item_title(phase, item), &item.last_lines[..])));
    if excerpts.is_empty() && !phase.last_lines.is_empty() {
        excerpts.push((phase.name.clone(), &phase.last_lines));
    }
    excerpts
}

/// How to run it again.
pub fn again(result: &RunResult) -> Option<String> {
    result.rerun_command.as_ref().or(result.command.as_ref()).map(|command| format!("again: {command}"))
}

/// What someone needs who must now find out why.
fn leads(result: &RunResult, log: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for (title, last_lines) in last_lines(result) {
        lines.push(format!("the last lines of {title}:"));
        lines.extend(last_lines.iter().map(|line| format!("  | {line}")));
    }
    lines.push(format!("log: {}", log.display()));
    lines.extend(again(result));
    lines.iter().map(|line| plain(line)).collect()
}

pub fn text(result: &RunResult, written: &str, log: &Path, paint: Paint) -> String {
    let mut lines = vec![String::new()];
    if !result.phases.is_empty() {
        lines.extend(phase_table(result, paint));
    }
    lines.extend(notable_items(result).into_iter().chain(tests(result)).chain(cards(result)));
    lines.extend(written.lines().map(|line| format!("summary: {}", plain(line))));
    lines.extend(result.warnings.iter().map(|warning| format!("warning: {}", plain(warning))));
    lines.extend(result.artifacts.iter().take(MAX_ARTIFACTS).map(|path| format!("artifact: {}", plain(path))));
    if result.artifacts.len() > MAX_ARTIFACTS {
        lines.push(format!("artifact: and {} more", result.artifacts.len() - MAX_ARTIFACTS));
    }
    lines.extend(result.exports.values().map(|export| format!("export: {}", plain(&export.url))));
    lines.extend(result.link.iter().map(|link| format!("page: {link}")));
    if matches!(result.status, Status::Failed | Status::TimedOut | Status::Fault) {
        lines.extend(leads(result, log));
    }
    lines.push(paint.by_status(result.status, &format!("jobrun: {}", headline(result))));
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
