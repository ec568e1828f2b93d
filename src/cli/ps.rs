//! `jobrun ps`.

use futures::future::join_all;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    fleet::{Fleet, RunnerFilter},
    output::{print_error, print_line},
};
use crate::{
    base::{Environment, Invalid, show_seconds, text::brief},
    model::EXIT_FAULT,
    report::table,
    run::{Backend, RunListing, runs_on_board},
    spec::config::Config,
    store::{LogIndex, record::Activity},
};

#[derive(Serialize)]
struct ActiveRun {
    run: String,
    /// Unknown for a run that has nothing on an engine or a cluster.
    runner: Option<String>,
    /// Present if jobrun runs on another machine that shares the home.
    #[serde(skip_serializing_if = "Option::is_none")]
    machine: Option<String>,
    started: Timestamp,
    /// Known only for one's own runs.
    phase: Option<String>,
    /// The names of the items that are running.
    items: Vec<String>,
    /// Of other people's runs, only a wait for cards is known.
    waiting_for: Option<String>,
    about: String,
}

impl ActiveRun {
    fn phase_with_items(&self) -> Option<String> {
        const SHOWN: usize = 4;
        let mut names = Vec::from_iter(self.items.iter().take(SHOWN).map(|name| brief(name)));
        names.extend((self.items.len() > SHOWN).then(|| format!("and {} more", self.items.len() - SHOWN)));
        let phase = self.phase.as_ref()?;
        Some(if names.is_empty() { phase.clone() } else { format!("{phase} [{}]", names.join(", ")) })
    }
}

pub async fn execute(arguments: &RunnerFilter, config: &Config, environment: &Environment) -> Result<u8, Invalid> {
    let home = config.home(environment)?;
    let mut going = IndexMap::new();
    let mut code = 0;
    for stored in home.working_anywhere().iter().flat_map(|run| home.stored(run)).filter(|stored| stored.is_running) {
        let phase = LogIndex::beside(&stored.record.log()).phases.pop().filter(|phase| phase.end.is_none());
        let run = stored.result.run.clone();
        let started = stored.result.started;
        let machine = home.running_elsewhere(&run);
        let about = stored.result.title();
        let phase = phase.map(|phase| phase.name);
        let Activity { waiting_for, items, .. } = Activity::read(&stored.record.directory);
        let items = items.into_iter().map(|item| item.name).collect();
        going.insert(run.clone(), ActiveRun { run, runner: None, machine, started, phase, items, waiting_for, about });
    }
    let mut listings = Vec::new();
    let sites = Fleet::choose(&arguments.runners, config, environment)?.sites(environment);
    let answers = join_all(sites.iter().map(|site| site.ask(config, environment, Backend::runs))).await;
    for (site, answer) in sites.iter().zip(answers) {
        let seen = answer.unwrap_or_else(|fault| {
            print_error(fault);
            code = EXIT_FAULT;
            Vec::new()
        });
        listings.extend(seen.into_iter().map(|listing| (Some(site.name.clone()), listing)));
    }
    listings.extend(runs_on_board(&config.kinds).await.into_iter().map(|listing| (None, listing)));
    for (runner, RunListing { run, about, since, waiting_for }) in listings {
        let new = ActiveRun {
            run: run.clone(),
            runner: None,
            machine: None,
            started: since,
            phase: None,
            items: Vec::new(),
            waiting_for: None,
            about: String::new(),
        };
        let known = going.entry(run).or_insert(new);
        known.runner = runner.or(known.runner.take());
        known.about = about;
        known.waiting_for = known.waiting_for.take().or(waiting_for);
        known.started = known.started.min(since);
    }
    let mut going: Vec<ActiveRun> = going.into_values().collect();
    going.sort_by_key(|going| going.started);
    let row = |going: &ActiveRun| {
        let age = Timestamp::now().as_second() - going.started.as_second();
        let text = |known: &Option<String>| known.clone().unwrap_or("-".into());
        let doing = going.waiting_for.as_ref().map(|what| format!("waiting for {what}")).or(going.phase_with_items());
        let runner = going.runner.clone().or(going.machine.as_ref().map(|machine| format!("on {machine}")));
        vec![going.run.clone(), text(&runner), show_seconds(age as f64), text(&doing), going.about.clone()]
    };
    match (arguments.json, going.is_empty()) {
        (true, _) => print_line(format!("{:#}", serde_json::json!(going))),
        // A runner that could not be asked may have runs.
        (false, true) if code != 0 => {}
        (false, true) => print_line("nothing is running"),
        (false, false) => {
            print_line(table(&["run", "runner", "time", "phase", "job"], going.iter().map(row)).join("\n"))
        }
    }
    Ok(code)
}
