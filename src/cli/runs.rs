//! `jobrun runs`.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::output::{print_error, print_line};
use crate::{
    base::{parse_duration, show_seconds, text::brief},
    report::table,
    store::{RunFilter, Stored, home::Home},
};

const STATUSES: [&str; 7] = ["passed", "skipped", "failed", "timed_out", "fault", "cancelled", "running"];
const COLUMNS: [&str; 11] = ["run", "started", "job", "pr", "status", "time", "runner", "cards", "waited", "flaky", ""];

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this job's runs
    job: Option<String>,
    /// How many to show
    #[arg(short = 'n', long, value_name = "N", default_value = "20")]
    limit: usize,
    /// Only those that started within this time, such as 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Only those with one of these statuses
    #[arg(long = "status", value_name = "A,B", value_delimiter = ',', value_parser = STATUSES, ignore_case = true)]
    statuses: Vec<String>,
    /// Print each run's result as JSON
    #[arg(long)]
    json: bool,
}

/// A job may be given by its name or by its file.
pub fn names_of(job: Option<&String>) -> Vec<String> {
    let stem = job.and_then(|job| Some(Path::new(job).file_stem()?.to_str()?.to_owned()));
    job.cloned().into_iter().chain(stem).collect()
}

pub fn time_ago(duration: Duration) -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond() - duration.as_millis() as i64)
        .expect("a duration is at most a year")
}

pub fn execute(arguments: &Arguments, home: &Home) -> u8 {
    let filter = RunFilter {
        jobs: names_of(arguments.job.as_ref()),
        since: arguments.since.map(time_ago),
        statuses: arguments.statuses.iter().map(|status| status.to_lowercase()).collect(),
    };
    let runs = home.newest_stored(&filter, arguments.limit, |warning| print_error(format!("warning: {warning}")));
    match (arguments.json, runs.is_empty()) {
        (true, _) => print_line(format!("{:#}", runs.iter().map(data).collect::<Value>())),
        (false, true) => print_line("there are no runs"),
        (false, false) => print_line(table(&COLUMNS, runs.iter().map(row)).join("\n")),
    }
    0
}

fn data(stored: &Stored) -> Value {
    // As it was stored, by whichever release.
    let mut data = stored.record.read_json().unwrap_or_else(|_| json!(stored.result));
    data["runner"] = json!(stored.result.runner);
    data["record"] = stored.record.directory.display().to_string().into();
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
    let has_queued = !result.devices.is_empty() || result.device_wait_seconds > 0.0;
    let waited = if has_queued { show_seconds(result.device_wait_seconds) } else { String::new() };
    let flaky_phases = result.phases.iter().filter(|phase| phase.flaky && phase.items.is_empty()).count();
    let flaky = match flaky_phases + result.items().filter(|(_, item)| item.flaky).count() {
        0 => String::new(),
        count => count.to_string(),
    };
    let cards = result.devices.join(",");
    let pr = result.pr.or(result.tested.as_ref().and_then(|tested| tested.pr));
    let pr = pr.map(|number| format!("#{number}")).unwrap_or_default();
    let runner = result.runner.clone().unwrap_or_default();
    vec![result.run.clone(), started, result.title(), pr, stored.status(), time, runner, cards, waited, flaky, reason]
}
