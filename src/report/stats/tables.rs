//! The tables that the terminal and the page both show.

use serde::Serialize;

use crate::{
    base::{show_count, show_seconds as time, text::brief},
    model::Stats,
};

#[derive(Serialize)]
pub struct Table {
    pub title: &'static str,
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

fn local_time(moment: jiff::Timestamp, format: &str) -> String {
    jiff::ZonedDateTime::new(moment, jiff::tz::TimeZone::system()).strftime(format).to_string()
}

/// A moment of the span, as exactly as the span's length needs it.
pub fn time_in(stats: &Stats, moment: jiff::Timestamp) -> String {
    let is_short = stats.until.as_second() - stats.since.as_second() < 3600;
    local_time(moment, if is_short { "%T" } else { "%m-%d %R" })
}

pub fn headline(stats: &Stats) -> String {
    let runs = show_count(stats.runs, "run", "runs");
    let counts = Vec::from_iter(stats.statuses.iter().map(|(status, count)| format!("{count} {status}")));
    format!("{runs} since {}: {}", local_time(stats.since, "%F %R"), counts.join(", "))
        .trim_end_matches([':', ' '])
        .to_owned()
}

pub fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{:.1}%", share * 100.0))
}

/// Days and weeks would be hard to compare.
pub fn card_time(seconds: f64) -> String {
    if seconds < 3600.0 { time(seconds) } else { format!("{:.1}h", seconds / 3600.0) }
}

/// Those that have rows.
pub fn of(stats: &Stats) -> Vec<Table> {
    let mut tables =
        vec![runners(stats), cards(stats), lost(stats), holds(stats), waits(stats), flaky(stats), slowest(stats)];
    tables.retain(|table| !table.rows.is_empty());
    tables
}

fn runners(stats: &Stats) -> Table {
    let rows = stats.runners.iter().map(|runner| {
        let time = if runner.idle { "idle".into() } else { card_time(runner.seconds) };
        vec![
            runner.runner.clone(),
            runner.runs.to_string(),
            runner.faults.to_string(),
            time,
            runner.cards.map_or("?".into(), |count| count.to_string()),
            percent(runner.held_share),
        ]
    });
    Table { title: "Runners", header: &["runner", "runs", "faults", "time", "cards", "held"], rows: rows.collect() }
}

fn cards(stats: &Stats) -> Table {
    let rows = stats.cards.iter().map(|card| {
        vec![
            card.card.clone(),
            card_time(card.held_seconds),
            percent(Some(card.held_share)),
            percent(card.used_share),
            card.faults.to_string(),
            card.scripts.to_string(),
            percent(card.failure_rate),
        ]
    });
    Table {
        title: "Cards",
        header: &["card", "time", "held", "in use", "faults", "scripts", "failed"],
        rows: rows.collect(),
    }
}

fn lost(stats: &Stats) -> Table {
    let held: f64 = stats.cards.iter().map(|card| card.held_seconds).sum();
    let causes =
        [("hangs", stats.lost.hangs), ("retries", stats.lost.retries), ("holding without use", stats.lost.unused)];
    let row = |(cause, seconds): (&str, f64)| vec![cause.into(), card_time(seconds), percent(Some(seconds / held))];
    let rows = if held > 0.0 { causes.map(row).into() } else { Vec::new() };
    Table { title: "Card time that was lost", header: &["to", "time", "of the time held"], rows }
}

fn holds(stats: &Stats) -> Table {
    let rows = stats.holds.iter().map(|hold| {
        let share = (hold.held_seconds > 0.0).then(|| hold.unused_seconds / hold.held_seconds);
        vec![hold.job.clone(), card_time(hold.held_seconds), card_time(hold.unused_seconds), percent(share)]
    });
    Table { title: "Card time by job", header: &["job", "held", "without use", "share"], rows: rows.collect() }
}

fn waits(stats: &Stats) -> Table {
    let rows = stats.waits.iter().map(|wait| {
        let user = wait.user.clone().unwrap_or("-".into());
        vec![wait.job.clone(), user, wait.runs.to_string(), time(wait.mean_seconds), time(wait.longest_seconds)]
    });
    Table { title: "Waits for cards", header: &["job", "user", "runs", "mean", "longest"], rows: rows.collect() }
}

fn flaky(stats: &Stats) -> Table {
    let rows = stats.flaky.iter().map(|test| {
        vec![
            brief(&test.name),
            test.job.clone(),
            test.phase.clone().unwrap_or("(JUnit)".into()),
            test.flakes.to_string(),
        ]
    });
    Table { title: "The flakiest tests", header: &["name", "job", "phase", "flakes"], rows: rows.collect() }
}

fn slowest(stats: &Stats) -> Table {
    let rows = stats.slowest.iter().map(|test| {
        vec![brief(&test.name), test.job.clone(), test.phase.clone(), time(test.seconds), test.cards.to_string()]
    });
    Table { title: "The slowest items", header: &["name", "job", "phase", "time", "cards"], rows: rows.collect() }
}
