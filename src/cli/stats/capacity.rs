//! The cards that the runners have. The history knows only those that a run has held.

use std::time::Duration;

use futures::future::{join_all, try_join_all};

use crate::{
    base::Environment,
    cards::{CardPool, Kind},
    cli::fleet::endpoint_of,
    machine::Visit,
    model::{CardStats, Stats},
    run::connect_briefly,
    spec::config::{Config, NamedRunner},
};

/// For the vendors' tools of one runner.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Their names, as the history has them. None for a cluster, and for a runner that does not answer.
async fn cards_of(runner: &NamedRunner, config: &Config, environment: &Environment) -> Option<Vec<String>> {
    let visit = connect_briefly(Visit::to(&runner.config.kind, config, environment)).await.ok()??;
    let is_remote = visit.is_behind_tunnel() || endpoint_of(runner, environment).is_some_and(|end| !end.is_loopback());
    let place = if is_remote { format!("{}/", runner.name) } else { String::new() };

    let shell = &*visit.machine.shell;
    let kinds = config.kinds.iter().map(|kind| (kind, runner.config.listed(&kind.name)));
    let kinds = kinds.filter(|(_, listed)| listed.as_ref().is_none_or(|ids| !ids.is_empty()));
    let pools = kinds.map(async |(kind, listed)| CardPool::find(kind, listed.as_deref(), shell).await);
    let pools = tokio::time::timeout(TIMEOUT, try_join_all(pools)).await;
    visit.close().await.ok();

    let pools = pools.ok()?.ok()?;
    let mut names = Vec::new();
    for (index, pool) in pools.iter().enumerate() {
        // The config's kinds come after the built-in ones.
        if pools[index + 1..].iter().any(|later| have_same_cards(&later.kind, &pool.kind)) {
            continue;
        }
        names.extend(pool.cards.iter().map(|card| format!("{place}{}:{}", pool.kind.name, card.id)));
    }
    Some(names)
}

fn have_same_cards(one: &Kind, other: &Kind) -> bool {
    let program = |kind: &Kind| kind.tool.map(|tool| tool.program());
    one.twins.contains(&other.name) || one.tool.is_some() && program(one) == program(other)
}

/// Gives each runner its number of cards, and adds the cards that no run has held.
pub async fn add(stats: &mut Stats, runners: &[NamedRunner], config: &Config, environment: &Environment) {
    let answers = join_all(runners.iter().map(|runner| cards_of(runner, config, environment))).await;
    for (runner, names) in runners.iter().zip(answers) {
        let Some(names) = names else { continue };
        let mut held = 0.0;
        for name in &names {
            match stats.cards.iter().find(|known| known.card == *name) {
                Some(known) => held += known.held_share,
                None => {
                    let held_by_period = vec![0.0; stats.periods.len()];
                    stats.cards.push(CardStats { card: name.clone(), held_by_period, ..CardStats::default() });
                }
            }
        }
        if let Some(row) = stats.runners.iter_mut().find(|row| row.runner == runner.name) {
            row.cards = Some(names.len());
            row.held_share = (!names.is_empty()).then(|| held / names.len() as f64);
        }
    }
    stats.sort_cards();
}
