//! `jobrun stats`.

mod capacity;

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use serde_json::json;

use super::{
    output::{print_error, print_line},
    report::write_page,
    runs::{names_of, time_ago},
};
use crate::{
    base::{Environment, Invalid, parse_duration},
    model::{RunnerStats, Stats},
    report::stats,
    spec::config::{Config, NamedRunner},
    store::{History, home::Home},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this job's runs
    job: Option<String>,
    /// How far to look back
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "7d")]
    since: Duration,
    /// Print JSON
    #[arg(long, group = "form")]
    json: bool,
    /// Write one page with charts
    #[arg(long, value_name = "FILE", group = "form")]
    html: Option<PathBuf>,
    /// Print metrics in Prometheus' text format
    #[arg(long, group = "form")]
    prometheus: bool,
}

pub async fn execute(arguments: &Arguments, config: &Config, environment: &Environment) -> Result<u8, Invalid> {
    let home = &config.home(environment)?;
    let jobs = names_of(arguments.job.as_ref());
    let since = time_ago(arguments.since);
    let warn = |warning| print_error(format!("warning: {warning}; only your own records are counted"));
    let found = History::ask(home, warn, |history| history.stats(&jobs, since, Timestamp::now()));
    let mut found = found.map_err(|error| Invalid::new(error.explain(home)))?;
    let runners = config.runners(&[])?;
    add_configured_runners(&mut found, runners.clone(), home);
    capacity::add(&mut found, &runners, config, environment).await;
    if let Some(path) = &arguments.html {
        write_page(path, stats::page(&found))?;
    } else if arguments.json {
        print_line(format!("{:#}", json!(found)));
    } else if arguments.prometheus {
        print_line(stats::prometheus(&found).trim_end());
    } else {
        print_line(stats::text(&found));
    }
    Ok(0)
}

/// The history knows only the runners that had a run, and only when that has ended.
fn add_configured_runners(stats: &mut Stats, configured: Vec<NamedRunner>, home: &Home) {
    let in_progress = home.working_anywhere().into_iter().flat_map(|run| home.stored(&run));
    let busy = Vec::from_iter(in_progress.filter(|stored| stored.is_running).filter_map(|stored| stored.result.runner));
    let mut others = std::mem::take(&mut stats.runners);
    for NamedRunner { name, .. } in configured {
        let known = others.extract_if(.., |known| known.runner == name).next();
        let idle = !busy.contains(&name);
        stats.runners.push(known.unwrap_or(RunnerStats { runner: name, idle, ..RunnerStats::default() }));
    }
    stats.runners.extend(others);
}
