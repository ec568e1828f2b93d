//! One run as a self-contained HTML page. The template escapes every value, and the page may run only its own script.

mod items;
mod logs;
mod timeline;

use std::io;

use base64::{Engine, engine::general_purpose::STANDARD};
use minijinja::{AutoEscape, Environment, Value};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::summary;
use crate::{base::units::show_seconds, lang::expr::to_value, store::records::Stored};

const SCRIPT: &str = include_str!("search.js");

pub fn page(stored: &Stored) -> io::Result<String> {
    let result = &stored.result;
    let values = json!({
        "run": result,
        "status": stored.status(),
        "cards": summary::cards(result),
        "tests": summary::test_counts(result),
        "excerpts": summary::last_lines(result),
        "items": items::of(result),
        "timeline": timeline::of(result),
        "logs": logs::of(stored)?,
        "summary": stored.record.summary(),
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
    environment.render_str(template, to_value(values)).map_err(io::Error::other)
}
