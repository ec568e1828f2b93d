//! `jobrun stats` as tables, as metrics and as a page.

mod prometheus;
mod tables;

use std::io;

pub use prometheus::prometheus;
use serde::Serialize;
use serde_json::json;
use tables::{card_time, percent, time_in};

use super::{layout::table, page::render};
use crate::model::{Period, Stats};

pub fn text(stats: &Stats) -> String {
    let mut parts = vec![tables::headline(stats)];
    for one in tables::of(stats) {
        parts.push(format!("{}\n{}", one.title, table(one.header, one.rows).join("\n")));
    }
    parts.join("\n\n")
}

/// It is self-contained, and has no script.
pub fn page(stats: &Stats) -> io::Result<String> {
    let values = json!({
        "headline": tables::headline(stats),
        "tables": tables::of(stats),
        "charts": of(stats),
        "strips": card_strips(stats),
        "axis": axis(stats),
    });
    render(include_str!("page.html"), values)
}

#[derive(Serialize)]
pub struct Chart {
    title: &'static str,
    /// The value at its top.
    top: String,
    legend: Vec<Series>,
    columns: Vec<Column>,
}

#[derive(Serialize)]
struct Series {
    /// A class of the style sheet.
    look: &'static str,
    name: &'static str,
    #[serde(skip)]
    value: fn(&Period) -> f64,
}

#[derive(Serialize)]
struct Column {
    tip: String,
    /// In percent, one for each series.
    heights: Vec<f64>,
}

impl Chart {
    /// Its top is at `min_top`, unless a column is higher.
    fn new(
        title: &'static str,
        stats: &Stats,
        legend: Vec<Series>,
        min_top: f64,
        show: impl Fn(f64) -> String,
    ) -> Self {
        let periods = &stats.periods;
        let total = |period: &Period| legend.iter().map(|series| (series.value)(period)).sum::<f64>();
        let top = periods.iter().map(total).fold(min_top, f64::max);
        let column = |period: &Period| {
            let parts = legend.iter().map(|series| format!("{} {}", series.name, show((series.value)(period))));
            Column {
                tip: format!("{}: {}", time_in(stats, period.start), Vec::from_iter(parts).join(", ")),
                heights: legend
                    .iter()
                    .map(|series| (1e3 * (series.value)(period) / top.max(1e-9)).round() / 10.0)
                    .collect(),
            }
        };
        Self { title, top: show(top), columns: periods.iter().map(column).collect(), legend }
    }
}

pub fn of(stats: &Stats) -> Vec<Chart> {
    let periods = &stats.periods;
    let period_seconds =
        (stats.until.as_millisecond() - stats.since.as_millisecond()) as f64 / 1e3 / periods.len() as f64;
    let series = |look, name, value| Series { look, name, value };
    let cards = vec![
        series("busy", "in use, as far as is known", |period| period.held_seconds - period.unused_seconds),
        series("held", "held without use", |period| period.unused_seconds),
    ];
    let runs = vec![
        series("passed", "passed, skipped or cancelled", |period| (period.runs - period.failed - period.faults) as f64),
        series("failed", "failed", |period| period.failed as f64),
        series("fault", "the machine's fault", |period| period.faults as f64),
    ];
    let waits = vec![series("skipped", "all runs together", |period| period.wait_seconds)];
    let capacity = stats.cards.len() as f64 * period_seconds;
    vec![
        Chart::new("Cards held, out of all cards", stats, cards, capacity, |seconds| {
            format!("{:.1}", seconds / period_seconds)
        }),
        Chart::new("Runs", stats, runs, 0.0, |count| count.to_string()),
        Chart::new("Waiting for cards", stats, waits, 0.0, card_time),
    ]
}

/// One card over time.
#[derive(Serialize)]
pub struct Strip {
    card: String,
    held: String,
    /// The share of each period in which it was held.
    shares: Vec<f64>,
}

pub fn card_strips(stats: &Stats) -> Vec<Strip> {
    let strips = stats.cards.iter().map(|card| Strip {
        card: card.card.clone(),
        held: percent(Some(card.held_share)),
        shares: card.held_by_period.iter().map(|share| (share.min(1.0) * 100.0).round() / 100.0).collect(),
    });
    strips.collect()
}

/// The times at the beginning, the middle and the end.
pub fn axis(stats: &Stats) -> [String; 3] {
    [stats.since, stats.periods[stats.periods.len() / 2].start, stats.until].map(|moment| time_in(stats, moment))
}
