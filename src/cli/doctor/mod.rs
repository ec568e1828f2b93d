//! `jobrun doctor`: checks that a machine and its runners are fit for jobs, and says how to fix them.

mod diagnosis;
mod job;
mod machine;
mod publishing;
mod runners;

use diagnosis::{Diagnosis, Health};

use super::{
    fleet::{Fleet, Need, RunnerFilter, is_failure},
    output::{print_error, print_line},
};
use crate::{
    base::{Environment, Invalid, text::plain},
    model::EXIT_FAULT,
    plan::secrets_of,
    spec::config::{Config, NamedRunner},
    store::home::Home,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: RunnerFilter,
    /// Check only this machine and its own runners
    #[arg(long, conflicts_with = "runners")]
    local: bool,
    /// Also run a real job in this image on each kind of card; with --json, that is a bug report
    #[arg(long)]
    image: Option<String>,
}

pub async fn execute(
    Arguments { filter, local, image }: &Arguments,
    config: &Config,
    environment: &Environment,
) -> Result<u8, Invalid> {
    let mut fleet = Fleet::choose(&filter.runners, config, environment)?;
    if *local {
        fleet.keep_own();
    }
    let diagnoses = examine(&config.home(environment)?, config, &fleet, image.as_deref(), environment).await;
    let width = diagnoses.iter().map(|diagnosis| diagnosis.check.len()).max().unwrap_or_default();
    let mut lines = Vec::new();
    for group in diagnoses.chunk_by(|a, b| a.runner == b.runner) {
        lines.push(group[0].runner.as_ref().map_or("this machine".into(), |runner| format!("runner {runner}")));
        for diagnosis in group {
            let status = serde_json::json!(diagnosis.status);
            lines.push(plain(&format!(
                "  {:8} {:width$}  {}",
                status.as_str().unwrap_or_default(),
                diagnosis.check,
                diagnosis.detail
            )));
            lines
                .extend(diagnosis.remedy.as_ref().map(|remedy| format!("{:11}{:width$}  to fix it: {remedy}", "", "")));
        }
    }
    let text = if filter.json { format!("{:#}", serde_json::json!(diagnoses)) } else { lines.join("\n") };
    print_line(secrets_of(None, environment).mask(&text));
    Ok(conclude(&fleet, &diagnoses))
}

/// Gives the exit code. It names the runners that have failed without changing that.
fn conclude(fleet: &Fleet, diagnoses: &[Diagnosis]) -> u8 {
    let has_failed = |runner: Option<&String>| {
        diagnoses.iter().any(|diagnosis| diagnosis.runner.as_ref() == runner && diagnosis.status == Health::Failed)
    };
    let outcomes = Vec::from_iter(fleet.members.iter().map(|(runner, need)| (*need, has_failed(Some(&runner.name)))));
    if has_failed(None) || is_failure(&outcomes) {
        return EXIT_FAULT;
    }
    for (NamedRunner { name, .. }, _) in fleet.members.iter().filter(|(runner, _)| has_failed(Some(&runner.name))) {
        print_error(format!("warning: the runner {name} has failed, and this machine can work without it"));
    }
    0
}

/// With an `image`, a job runs in it on each kind of card.
async fn examine(
    home: &Home,
    config: &Config,
    fleet: &Fleet,
    image: Option<&str>,
    environment: &Environment,
) -> Vec<Diagnosis> {
    let mut diagnoses = Vec::from_iter(image.map(|_| machine::versions()));
    diagnoses.extend(machine::own_disk(home, config));
    let theirs = fleet.members.iter().map(async |(runner, need): &(NamedRunner, Need)| {
        let diagnoses = runners::examine(runner, *need, home, config, image, environment).await.into_iter();
        diagnoses.map(|diagnosis| Diagnosis { runner: Some(runner.name.clone()), ..diagnosis })
    });
    let (github, publish, theirs) = tokio::join!(
        machine::github_access(config, environment),
        publishing::examine(config, environment),
        futures::future::join_all(theirs)
    );
    diagnoses
        .extend([machine::git(environment), github].into_iter().chain(publish).chain(theirs.into_iter().flatten()));
    diagnoses
}
