//! What has failed, for the top of a run's page: each script, with the test cases that its output names.

use std::{collections::HashSet, io, ops::Range};

use serde::Serialize;

use super::logs::LogReader;
use crate::{
    base::{show_count, text::brief},
    model::{FailedTest, Finding, ItemResult, PhaseResult, RunResult, Status},
};

const ALLOWED: &str = "allowed to fail";
/// How many entries are shown without a click.
const UNFOLDED: usize = 10;
/// The table of items has any others.
const MAX_SCRIPTS: usize = 500;
/// How many scripts keep their last lines, and how many tests their whole message.
const MAX_IN_FULL: usize = 30;
/// How much of the scripts' output is searched for the names of tests: in all, and of one script.
const MAX_SEARCHED_BYTES: u64 = 8 << 20;
const MAX_SEARCHED_BYTES_OF_ONE: u64 = 1 << 20;

#[derive(Serialize)]
pub struct Failures<'a> {
    /// In words.
    counts: Vec<String>,
    /// Those that fail the job come first.
    entries: Vec<Entry<'a>>,
    unfolded: usize,
    /// How many more scripts have failed.
    unlisted: usize,
}

/// A failed item, a phase that failed by itself, or the failed tests that none of those is known to have run.
#[derive(Default, Serialize)]
struct Entry<'a> {
    name: &'a str,
    /// What it is, and how it ended.
    about: String,
    #[serde(flatten)]
    finding: Finding,
    /// Why it does not fail the job.
    excuse: Option<&'static str>,
    tests: Vec<FailedTest>,
    last_lines: &'a [String],
    /// Where it is in the log.
    #[serde(skip)]
    output: Option<Range<u64>>,
    link: Option<String>,
}

impl<'a> Entry<'a> {
    fn of_phase(phase: &'a PhaseResult, log: &LogReader) -> Self {
        let code = phase.exit_code.filter(|code| *code != 0).map(|code| format!(", exit code {code}"));
        Self {
            name: &phase.name,
            about: format!("phase {}{}", phase.status, code.unwrap_or_default()),
            excuse: phase.allowed.then_some(ALLOWED),
            last_lines: &phase.last_lines,
            output: log.output_of(&phase.name, None),
            ..Self::default()
        }
    }

    fn of_item(phase: &PhaseResult, item: &'a ItemResult, log: &LogReader) -> Self {
        let is_quarantined = item.quarantined && item.has_failed();
        Self {
            name: &item.name,
            about: format!("phase {} · {}", phase.name, item.reason.clone().unwrap_or(item.status.to_string())),
            finding: item.finding.clone(),
            excuse: if is_quarantined { Some("quarantined") } else { phase.allowed.then_some(ALLOWED) },
            last_lines: &item.last_lines,
            output: log.output_of(&phase.name, Some(&item.name)),
            ..Self::default()
        }
    }
}

fn went_wrong(status: Status) -> bool {
    matches!(status, Status::Failed | Status::TimedOut | Status::Fault)
}

fn scripts_of<'a>(phase: &'a PhaseResult, log: &LogReader) -> Vec<Entry<'a>> {
    // An item that was interrupted may have hung until the job's timeout.
    let mut items = Vec::from_iter(phase.items.iter().filter(|item| went_wrong(item.status) && item.attempts > 0));
    items.sort_by_key(|item| (item.interrupted, item.finding.rank()));
    let mut scripts = Vec::from_iter(items.into_iter().map(|item| Entry::of_item(phase, item, log)));
    let is_explained = scripts.iter().any(|script| phase.allowed || script.excuse.is_none());
    if went_wrong(phase.status) && !is_explained {
        scripts.push(Entry::of_phase(phase, log));
    }
    scripts
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// Which output has every word of a test's name, if just one has. A report does not say which script wrote it.
fn script_of_test(name: &str, outputs: &[HashSet<&str>]) -> Option<usize> {
    let mut naming = (0..outputs.len()).filter(|index| words(name).all(|word| outputs[*index].contains(word)));
    let first = naming.next()?;
    naming.next().is_none().then_some(first)
}

fn counts(result: &RunResult) -> Vec<String> {
    let items =
        |is_counted: fn(&ItemResult) -> bool| result.items().filter(|(_, item)| is_counted(item)).count() as u64;
    let failed_tests = result.tests.as_ref().map_or(0, |tests| tests.failed);
    let counts = [
        (items(ItemResult::has_failed), "item failed", "items failed"),
        (failed_tests, "test failed", "tests failed"),
        (items(|item| item.was_cut_off() && item.attempts == 0), "item not run", "items not run"),
        (items(|item| item.attempts > 0 && (item.was_cut_off() || item.interrupted)), "item stopped", "items stopped"),
    ];
    counts.into_iter().filter(|(count, ..)| *count > 0).map(|(count, one, many)| show_count(count, one, many)).collect()
}

/// Gives each test to the script that has run it. Returns the others.
fn share_out(tests: &[FailedTest], scripts: &mut [Entry], log: &LogReader) -> io::Result<Vec<FailedTest>> {
    let mut others = Vec::new();
    if tests.is_empty() {
        return Ok(others);
    }
    let max_bytes = MAX_SEARCHED_BYTES_OF_ONE.min(MAX_SEARCHED_BYTES / scripts.len().max(1) as u64);
    let ends = scripts.iter().map(|script| log.end_of(&script.output.clone().unwrap_or_default(), max_bytes));
    let ends: Vec<String> = ends.collect::<io::Result<_>>()?;
    let outputs = Vec::from_iter(ends.iter().map(|end| HashSet::from_iter(words(end))));
    for test in tests {
        match script_of_test(&test.name, &outputs) {
            Some(index) => scripts[index].tests.push(test.clone()),
            None => others.push(test.clone()),
        }
    }
    Ok(others)
}

impl<'a> Failures<'a> {
    /// None if nothing went wrong.
    pub fn of(result: &'a RunResult, log: &LogReader) -> io::Result<Option<Self>> {
        let mut entries = Vec::from_iter(result.phases.iter().flat_map(|phase| scripts_of(phase, log)));
        entries.sort_by_key(|script| script.excuse.is_some());
        let unlisted = entries.len().saturating_sub(MAX_SCRIPTS);
        entries.truncate(MAX_SCRIPTS);
        for script in &mut entries {
            if let Some(output) = &script.output {
                script.link = log.link_to(output)?;
            }
        }

        let mut tests = result.tests.as_ref().map(|tests| tests.failures.clone()).unwrap_or_default();
        tests.sort_by_key(|test| test.finding.rank());
        let tests = share_out(&tests, &mut entries, log)?;
        if !tests.is_empty() {
            let about = "from the job's JUnit reports".into();
            let entry = Entry { name: "Failed tests", about, tests, link: log.only_piece(), ..Entry::default() };
            let place = entries.partition_point(|script| script.excuse.is_none());
            entries.insert(place.min(UNFOLDED - 1), entry);
        }
        if entries.is_empty() && !went_wrong(result.status) {
            return Ok(None);
        }
        shorten(&mut entries);
        Ok(Some(Self { counts: counts(result), entries, unfolded: UNFOLDED, unlisted }))
    }
}

/// Keeps the page small, however much has failed.
fn shorten(entries: &mut [Entry]) {
    for entry in entries.iter_mut().skip(MAX_IN_FULL) {
        entry.last_lines = &[];
    }
    for test in entries.iter_mut().flat_map(|entry| &mut entry.tests).skip(MAX_IN_FULL) {
        test.message = brief(&test.message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_belongs_to_the_only_script_that_names_it() {
        let outputs = [
            "FAILED tests/test_ops.py::TestAdd::test_shape[2-3] - assert 1 == 2",
            "FAILED tests/test_io.py::test_shape - OSError\nsmoke",
            "[  FAILED  ] Gemm.Large (3 ms)\nsmoke",
        ];
        let outputs = outputs.map(|output| HashSet::from_iter(words(output)));
        for (name, script) in [
            ("tests.test_ops.TestAdd.test_shape[2-3]", Some(0)),
            ("tests.test_io.test_shape", Some(1)),
            ("Gemm.Large", Some(2)),
            ("Gemm.Small", None),
            ("smoke", None),
        ] {
            assert_eq!(script_of_test(name, &outputs), script, "{name}");
        }
    }
}
