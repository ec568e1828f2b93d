//! `jobrun devices`.

use serde::Serialize;

use super::{RunnerFilter, print_error, print_line};
use crate::{
    base::{environment::Environment, invalid::Invalid, text::plain},
    devices::{
        Card, Kind, Pool, ThisMachine,
        queue::{Claimant, Place, Ticket},
    },
    model::outcome::{EXIT_FAULT, Fault},
    report::table,
    runner::{
        docker::{Endpoint, Engine, EngineProbe},
        host,
    },
    spec::config::{Config, NamedRunner, RunnerKind},
};

/// One runner's cards of one kind.
#[derive(Serialize)]
struct CardListing {
    runner: String,
    kind: String,
    cards: Vec<ListedCard>,
    /// The first in line first.
    queue: Vec<Claimant>,
}

#[derive(Serialize)]
struct ListedCard {
    #[serde(flatten)]
    card: Card,
    holder: Option<Claimant>,
}

impl CardListing {
    fn new(runner: &str, kind: &Kind, cards: Vec<Card>, mut tickets: Vec<Ticket>) -> Self {
        tickets.retain(|ticket| ticket.alive);
        let held = |card: Card| {
            let holds = |ticket: &&Ticket| matches!(&ticket.place, Place::Holding(ids) if ids.contains(&card.id));
            ListedCard { holder: tickets.iter().find(holds).map(|ticket| ticket.claimant.clone()), card }
        };
        let cards = cards.into_iter().map(held).collect();
        tickets.retain(|ticket| !matches!(ticket.place, Place::Holding(_)));
        tickets.sort_by_key(|ticket| if let Place::Waiting(number) = ticket.place { number } else { 0 });
        let queue = tickets.into_iter().map(|ticket| ticket.claimant).collect();
        Self { runner: runner.to_owned(), kind: kind.name.clone(), cards, queue }
    }

    fn text(&self) -> String {
        let who = |claimant: &Claimant| format!("run {} ({})", claimant.run, claimant.about);
        let row = |ListedCard { card, holder }: &ListedCard| {
            let memory = card
                .memory_mib
                .map(|total| format!("{}/{total} MiB", card.used_mib.map_or("?".into(), |used| used.to_string())));
            let health = card.unhealthy.as_ref().map_or("ok".into(), |why| format!("unhealthy: {why}"));
            let user = holder.as_ref().map(who).or(card.busy.clone()).unwrap_or("free".into());
            vec![
                card.id.to_string(),
                card.name.clone().unwrap_or("-".into()),
                memory.unwrap_or("-".into()),
                health,
                user,
            ]
        };
        let mut lines = vec![format!("{} on {}", self.kind, self.runner)];
        lines.extend(table(&["card", "name", "memory", "health", "holder"], self.cards.iter().map(row)));
        lines.extend(self.queue.iter().map(|waiter| plain(&format!("waiting for {}: {}", waiter.wants, who(waiter)))));
        lines.join("\n")
    }
}

async fn listings(
    runner: &NamedRunner,
    config: &Config,
    environment: &Environment,
) -> Result<Vec<Result<CardListing, Fault>>, Fault> {
    let kinds = config.kinds.iter().filter(|kind| runner.config.listed(&kind.name).is_none_or(|ids| !ids.is_empty()));
    if let RunnerKind::Kubernetes(_) = runner.config.kind {
        print_error(format!("{}: a cluster gives out its own cards; `jobrun ps` shows the runs there", runner.name));
        return Ok(Vec::new());
    }
    let RunnerKind::Docker(docker) = &runner.config.kind else {
        let machine = ThisMachine { idle_timeout: config.limits.idle, helpers: None, environment: environment.clone() };
        let listing = async |kind| {
            let cards = Pool::find(kind, runner.config.listed(&kind.name).as_deref(), &machine).await?.cards;
            Ok(CardListing::new(&runner.name, kind, cards, host::tickets(kind).await?))
        };
        return Ok(futures::future::join_all(kinds.map(listing)).await);
    };
    let engine = Engine::connect(Endpoint::resolve(docker, environment)?, config.limits.idle, environment).await?;
    let probe = EngineProbe::new(engine.clone());
    let listing = async |kind| {
        let mut cards = Pool::find(kind, runner.config.listed(&kind.name).as_deref(), &*probe.machine).await?.cards;
        engine.mark_mapped(kind, &mut cards).await?;
        Ok(CardListing::new(&runner.name, kind, cards, engine.tickets(kind).await?))
    };
    let listings = futures::future::join_all(kinds.map(listing)).await;
    probe.close().await.map(|()| listings)
}

pub async fn execute(arguments: &RunnerFilter, config: &Config, environment: &Environment) -> Result<u8, Invalid> {
    let runners = config.runners(&arguments.runners)?;
    let found = futures::future::join_all(runners.iter().map(|runner| listings(runner, config, environment))).await;
    let mut shown = Vec::new();
    let mut code = 0;
    for (runner, found) in runners.iter().zip(found) {
        for listing in found.unwrap_or_else(|fault| vec![Err(fault)]) {
            match listing {
                Ok(listing) if listing.cards.is_empty() => {}
                Ok(listing) => shown.push(listing),
                Err(fault) => {
                    print_error(format!("{}: {fault}", runner.name));
                    code = EXIT_FAULT;
                }
            }
        }
    }
    match (arguments.json, shown.is_empty()) {
        (true, _) => print_line(format!("{:#}", serde_json::json!(shown))),
        // A runner that could not be asked may have cards.
        (false, true) if code != 0 => {}
        (false, true) => print_line("no cards were found"),
        (false, false) => print_line(shown.iter().map(CardListing::text).collect::<Vec<_>>().join("\n\n")),
    }
    Ok(code)
}
