//! One run as a self-contained HTML page. The template escapes every value, and the page may run only its own script.

mod failures;
mod logs;
mod timeline;

use std::io;

use base64::{Engine, engine::general_purpose::STANDARD};
use failures::Failures;
use logs::LogReader;
pub use logs::{LogPiece, PageLog};
use minijinja::{AutoEscape, Environment, Value};
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::summary;
use crate::{
    base::{raw, show_seconds},
    lang::expr::to_value,
    model::{ItemResult, PhaseResult, RunResult, Status},
};

const SCRIPT: &str = include_str!("search.js");

/// All that a run's page shows.
pub struct RunPage<'a> {
    pub result: &'a RunResult,
    pub is_running: bool,
    /// The Markdown that the phases wrote.
    pub summary: &'a str,
    pub log: PageLog,
}

pub fn page(run: &RunPage) -> io::Result<String> {
    let result = run.result;
    let log = LogReader::open(&run.log)?;
    let pieces = Vec::from_iter(run.log.pieces.iter().map(|piece| piece.name.as_str()));
    let values = json!({
        "run": result,
        "status": if run.is_running { "running".into() } else { result.status.to_string() },
        "cards": summary::cards(result),
        "tests": summary::test_counts(result),
        "failures": Failures::of(result, &log)?,
        "items": of(result),
        "timeline": timeline::of(result),
        "logs": log.parts(result)?,
        "pieces": pieces,
        "summary": run.summary,
        "script_hash": STANDARD.encode(Sha256::digest(SCRIPT)),
    });
    render(include_str!("page.html"), values)
}

/// Fills in a template, which may use `style`, `script` and the filter `time`.
pub(super) fn render(template: &str, values: serde_json::Value) -> io::Result<String> {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.add_filter("time", show_seconds);
    environment.add_global("script", Value::from_safe_string(SCRIPT.into()));
    environment.add_global("style", Value::from_safe_string(include_str!("page.css").into()));
    environment.render_str(template, to_value(values)).map(|page| raw::shown(&page)).map_err(io::Error::other)
}

#[derive(Serialize)]
pub struct Row<'a> {
    phase: &'a str,
    name: &'a str,
    /// A status, or `flaky`.
    look: String,
    time: String,
    cards: String,
    notes: Vec<String>,
}

fn row<'a>((phase, item): (&'a PhaseResult, &'a ItemResult)) -> Row<'a> {
    let notes = [
        item.reason.clone().or((item.status == Status::Skipped).then(|| "its `if` is false".into())),
        item.finding.words(),
        item.quarantined.then(|| "quarantined".into()),
        item.reused.as_ref().map(|run| format!("passed in run {run}")),
        (item.attempts > 1).then(|| format!("{} attempts", item.attempts)),
    ];
    Row {
        phase: &phase.name,
        name: &item.name,
        look: if item.flaky { "flaky".into() } else { item.status.to_string() },
        time: if item.attempts == 0 { String::new() } else { show_seconds(item.seconds) },
        cards: item.devices.join(","),
        notes: notes.into_iter().flatten().collect(),
    }
}

pub fn of(result: &RunResult) -> Vec<Row<'_>> {
    let mut items = Vec::from_iter(result.items());
    items.sort_by_key(|(_, item)| (matches!(item.status, Status::Passed | Status::Skipped), !item.flaky));
    items.into_iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{ItemSection, Section};

    #[test]
    fn a_failure_links_to_the_piece_in_which_its_last_output_ends() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        std::fs::write(&path, "a, earlier\nb begins\na-1 & co\nb ends\n").unwrap();
        // The rest is a hole, which takes no room.
        std::fs::File::options().write(true).open(&path).unwrap().set_len(1 << 30).unwrap();
        let mut log = PageLog::at(&path);
        let section = |name: &str, start, end| Section { name: name.into(), start, end: Some(end) };
        log.index.phases = vec![section("test", 0, 11), section("test", 11, 36)];
        let item = |name: &str, start, end| ItemSection::new(name.into(), start, end);
        log.items = vec![item("a", 0, 11), item("a", 20, 29), item("b", 11, 36)];
        let piece = |name: &str, bytes| LogPiece { name: name.into(), bytes };
        log.pieces = vec![piece("log.txt", 0..11), piece("log.2.txt", 11..29), piece("log.3.txt", 29..1 << 30)];

        let failed = |name: &str| {
            let item = json!({"item": name, "name": name, "status": "failed", "start": 0, "seconds": 1, "attempts": 1,
                "flaky": false, "devices": []});
            serde_json::from_value(item).unwrap()
        };
        let mut result = RunResult::begin("0123456789ab", "job");
        let items = vec![failed("a"), failed("b")];
        result.phases.push(PhaseResult { status: Status::Failed, items, ..PhaseResult::skipped("test") });
        let page = page(&RunPage { result: &result, is_running: false, summary: "", log }).unwrap();

        let links = regex::Regex::new(r#"href="(log[^"]*)""#).unwrap();
        let links = Vec::from_iter(links.captures_iter(&page).map(|found| found[1].to_owned()));
        let to_failures = ["log.2.txt#:~:text=a%2D1%20%26%20co", "log.3.txt#:~:text=b%20ends"];
        assert_eq!(links, [&to_failures[..], &["log.txt", "log.2.txt", "log.3.txt"]].concat());
        assert!(page.len() < 2 << 20, "{}", page.len());
    }
}
