//! `jobrun stats` as tables, as metrics and as a page.

mod charts;
mod prometheus;
mod tables;

use std::io;

pub use prometheus::prometheus;
use serde_json::json;

use super::{layout::table, page::render};
use crate::model::stats::Stats;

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
        "charts": charts::of(stats),
        "strips": charts::card_strips(stats),
        "axis": charts::axis(stats),
    });
    render(include_str!("page.html"), values)
}
