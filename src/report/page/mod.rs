//! One run as a self-contained HTML page. The template escapes every value, and the page may run only its own script.

mod logs;
mod timeline;

use std::io;

use base64::{Engine, engine::general_purpose::STANDARD};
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
    let values = json!({
        "run": result,
        "status": if run.is_running { "running".into() } else { result.status.to_string() },
        "cards": summary::cards(result),
        "tests": summary::test_counts(result),
        "excerpts": summary::last_lines(result),
        "items": of(result),
        "timeline": timeline::of(result),
        "logs": logs::of(&run.log, result)?,
        "pieces": Vec::from_iter(run.log.pieces.iter().map(|piece| &piece.name)),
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
        item.reason.clone(),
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
