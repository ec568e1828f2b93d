//! The checks of vendors' tools and cards.

use super::diagnosis::Diagnosis;
use crate::{
    cards::{Pool, ids, named},
    shell::Shell,
    spec::config::{Config, NamedRunner},
};

/// The diagnoses, and the pools that have cards.
pub async fn examine(runner: &NamedRunner, config: &Config, machine: &dyn Shell) -> (Vec<Diagnosis>, Vec<Pool>) {
    let mut diagnoses = Vec::new();
    let mut present = Vec::new();
    for kind in config.kinds.iter() {
        let listed = runner.config.listed(&kind.name);
        let name = kind.name.as_str();
        if listed.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        match Pool::find(kind, listed.as_deref(), machine).await {
            Ok(pool) if pool.cards.is_empty() => {}
            Ok(pool) => {
                diagnoses.extend(of_pool(pool.clone()));
                present.push(pool);
            }
            Err(fault) => diagnoses.push(Diagnosis::failed(
                name,
                fault,
                "run the vendor's tool by hand; its driver may need to be loaded again",
            )),
        }
    }
    if diagnoses.is_empty() {
        diagnoses.push(Diagnosis::warning(
            "cards",
            "none were found",
            "install the vendor's driver and tool, or list the cards under the runner's `devices`",
        ));
    }
    (diagnoses, present)
}

fn of_pool(mut pool: Pool) -> Vec<Diagnosis> {
    let kind = pool.kind.clone();
    let mut diagnoses = Vec::new();
    if let Some(tool) = kind.tool
        && !pool.is_surveyed()
    {
        let detail = format!("{} is missing or lists none of the cards, so their health is unknown", tool.program());
        diagnoses.push(Diagnosis::warning(
            &kind.name,
            detail,
            format!("put {} on the PATH of the cards' machine", tool.program()),
        ));
    }
    pool.require_nodes();
    let (unhealthy, healthy): (Vec<_>, Vec<_>) = pool.cards.into_iter().partition(|card| card.unhealthy.is_some());
    diagnoses.extend(
        (!healthy.is_empty()).then(|| Diagnosis::ok(&kind.name, format!("{} can be used", named(&ids(&healthy))))),
    );
    let remedy = "look at it with the vendor's tool, and reset it or reboot; jobs skip it until then";
    diagnoses.extend(unhealthy.iter().map(|card| Diagnosis::failed(&kind.name, card.health_message(), remedy)));
    diagnoses
}

/// What each vendor's tool on the machine prints.
pub async fn transcripts(config: &Config, machine: &dyn Shell) -> Vec<Diagnosis> {
    let mut diagnoses: Vec<Diagnosis> = Vec::new();
    for tool in config.kinds.iter().filter_map(|kind| kind.tool) {
        if diagnoses.iter().all(|diagnosis| diagnosis.check != tool.program())
            && let Some(transcript) = tool.transcript(machine).await
        {
            diagnoses.push(Diagnosis::ok(tool.program(), "--json has its output").with_output(transcript));
        }
    }
    diagnoses
}
