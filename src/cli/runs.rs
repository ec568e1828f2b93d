//! `jobrun runs`.

use std::path::Path;

use serde_json::{Value, json};

use super::print_line;
use crate::{
    base::{environment::Environment, invalid::Invalid, text::brief, units::show_seconds},
    report::table,
    store::{home::Home, records::Stored},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this job's
    job: Option<String>,
    /// How many to show
    #[arg(short = 'n', long, value_name = "N", default_value = "20")]
    limit: usize,
    /// Print each run's result as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(arguments: &Arguments, environment: &Environment) -> Result<u8, Invalid> {
    let mut all = Home::locate(environment)?.all_stored();
    all.retain(|stored| {
        arguments.job.as_ref().is_none_or(|job| {
            *job == stored.result.job || Path::new(job).file_stem().is_some_and(|stem| *stem == *stored.result.job)
        })
    });
    all.truncate(arguments.limit);
    match (arguments.json, all.is_empty()) {
        (true, _) => print_line(format!("{:#}", all.iter().map(data).collect::<Value>())),
        (false, true) => print_line("there are no runs"),
        (false, false) => {
            print_line(table(&["run", "started", "job", "status", "time", ""], all.iter().map(row)).join("\n"))
        }
    }
    Ok(0)
}

fn data(stored: &Stored) -> Value {
    // As it was stored, by whichever release.
    let mut data = stored.record.read_json().unwrap_or_else(|_| json!(stored.result));
    data["record"] = stored.record.folder.display().to_string().into();
    if stored.is_running {
        data["status"] = stored.status().into();
        data["exit_code"] = Value::Null;
        data["reason"] = Value::Null;
    }
    data
}

fn row(stored: &Stored) -> Vec<String> {
    let result = &stored.result;
    let started = jiff::ZonedDateTime::new(result.started, jiff::tz::TimeZone::system()).strftime("%F %R").to_string();
    let (time, reason) = match stored.is_running {
        true => Default::default(),
        false => (show_seconds(result.seconds), brief(result.reason.as_deref().unwrap_or_default())),
    };
    vec![result.run.clone(), started, result.title(), stored.status(), time, reason]
}
