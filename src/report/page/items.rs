//! The table of a run's items, with those first that need a look.

use serde::Serialize;

use crate::{
    base::units::show_seconds,
    model::{
        outcome::Status,
        result::{ItemResult, PhaseResult, RunResult},
    },
};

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
