//! Shows each card, who holds it, and the queue.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    base::{Environment, Invalid, show_duration, text::plain},
    cards::{
        Card, CardId, CardPool, Kind,
        queue::{Place, Priority, Ticket, TicketInfo},
    },
    cli::{
        fleet::{Fleet, Need, RunnerFilter},
        output::{print_error, print_line},
    },
    machine::{Machine, Visit},
    model::{EXIT_FAULT, Fault},
    report::table,
    spec::config::{Config, NamedRunner},
};

/// One runner's cards of one kind.
#[derive(Serialize)]
struct CardListing {
    runner: String,
    kind: String,
    /// The sizes of the blocks that a job's cards must keep to.
    blocks: Vec<usize>,
    cards: Vec<ListedCard>,
    /// The first in line first.
    queue: Vec<ListedRun>,
}

#[derive(Serialize)]
struct ListedCard {
    #[serde(flatten)]
    card: Card,
    holder: Option<ListedRun>,
    /// When the holder's timeouts free it at the latest.
    until: Option<Timestamp>,
}

#[derive(Serialize)]
struct ListedRun {
    run: String,
    about: String,
    wants: String,
    pool: Vec<CardId>,
    priority: Priority,
}

impl ListedRun {
    fn new(info: &TicketInfo) -> Self {
        let TicketInfo { run, about, wants, pool, priority, .. } = info.clone();
        Self { run, about, wants, pool, priority }
    }

    fn title(&self) -> String {
        format!("run {} ({})", self.run, self.about)
    }
}

impl ListedCard {
    fn new(card: Card, tickets: &[Ticket]) -> Self {
        let holder = tickets.iter().find_map(|Ticket { place, info }| match place {
            Place::Holding(hold) if hold.cards.contains(&card.id) => Some((ListedRun::new(info), hold.until)),
            _ => None,
        });
        let (holder, until) = holder.unzip();
        Self { card, holder, until: until.flatten() }
    }

    fn row(&self) -> Vec<String> {
        let card = &self.card;
        let used = card.used_mib.map_or("?".into(), |used| used.to_string());
        let memory = card.memory_mib.map_or("-".into(), |total| format!("{used}/{total} MiB"));
        let problems = card.unhealthy.iter().map(|why| format!("unhealthy: {why}")).chain(card.drained.clone());
        let health = problems.reduce(|a, b| format!("{a}; {b}")).unwrap_or("ok".into());
        let user = match (&self.holder, self.until) {
            (Some(holder), Some(until)) => format!("{}, until {} at the latest", holder.title(), show_moment(until)),
            (Some(holder), None) => holder.title(),
            (None, _) => card.busy.clone().unwrap_or("free".into()),
        };
        vec![card.id.to_string(), card.name.clone().unwrap_or("-".into()), memory, health, user]
    }
}

fn show_moment(moment: Timestamp) -> String {
    let from_now = Duration::from_secs((moment.as_second() - Timestamp::now().as_second()).try_into().unwrap_or(0));
    format!("{} UTC (in {})", moment.strftime("%H:%M"), show_duration(from_now))
}

impl CardListing {
    async fn read(machine: &Machine, runner: &NamedRunner, kind: &Arc<Kind>) -> Result<Self, Fault> {
        let CardPool { mut cards, layout, .. } =
            CardPool::find(kind, runner.config.listed(&kind.name).as_deref(), &*machine.shell).await?;
        machine.annotate(kind, &mut cards).await?;
        let mut tickets = machine.tickets(kind).await?;
        let cards = cards.into_iter().map(|card| ListedCard::new(card, &tickets)).collect();
        tickets.retain(|ticket| !matches!(ticket.place, Place::Holding(_)));
        tickets.sort_by_key(|ticket| if let Place::Waiting(number) = ticket.place { number } else { 0 });
        let queue = tickets.iter().map(|ticket| ListedRun::new(&ticket.info)).collect();
        Ok(Self { runner: runner.name.clone(), kind: kind.name.clone(), blocks: layout.blocks, cards, queue })
    }

    fn text(&self) -> String {
        let waiter = |run: &ListedRun| {
            let priority =
                if run.priority == Priority::Normal { String::new() } else { format!(", {} priority", run.priority) };
            plain(&format!("waiting for {}: {}{priority}", run.wants, run.title()))
        };
        let mut lines = vec![format!("{} on {}", self.kind, self.runner)];
        lines.extend(table(&["card", "name", "memory", "health", "holder"], self.cards.iter().map(ListedCard::row)));
        lines.extend(self.queue.iter().map(waiter));
        lines.join("\n")
    }
}

async fn listings(
    (runner, need): &(NamedRunner, Need),
    config: &Config,
    environment: &Environment,
) -> Result<Vec<Result<CardListing, Fault>>, Fault> {
    let Some(visit) = need.connect(Visit::to(&runner.config.kind, config, environment)).await? else {
        print_error(format!("{}: a cluster gives out its own cards; `jobrun ps` shows the runs there", runner.name));
        return Ok(Vec::new());
    };
    let kinds = config.kinds.iter().filter(|kind| runner.config.listed(&kind.name).is_none_or(|ids| !ids.is_empty()));
    let listings = futures::future::join_all(kinds.map(|kind| CardListing::read(&visit.machine, runner, kind))).await;
    visit.close().await.map(|()| listings)
}

pub async fn execute(arguments: &RunnerFilter, config: &Config, environment: &Environment) -> Result<u8, Invalid> {
    let runners = Fleet::choose(&arguments.runners, config, environment)?.members;
    let found = futures::future::join_all(runners.iter().map(|runner| listings(runner, config, environment))).await;
    let mut shown = Vec::new();
    let mut code = 0;
    for ((runner, _), found) in runners.iter().zip(found) {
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
