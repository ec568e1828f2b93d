//! `jobrun cancel`.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};

use super::{
    fleet::{Fleet, Need, Site},
    output::{print_error, print_line},
};
use crate::{
    base::{Environment, Invalid},
    model::{EXIT_FAULT, Message, cancel},
    run::{Backend, Cleanup, board, send_cancel},
    spec::config::Config,
    store::{home::Home, only_with},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run's id or its beginning, from `jobrun ps`; or `last`, for your newest run in progress
    run: String,
}

pub async fn execute(
    Arguments { run: name }: &Arguments,
    config: &Config,
    environment: &Environment,
) -> Result<u8, Invalid> {
    let home = config.home(environment)?;
    let start = name.to_lowercase();
    let own = home.working().into_iter().filter(|run| home.is_alive(run) == Some(true) && home.stored(run).is_ok());
    let own = match start.as_str() {
        "last" => own.max_by_key(|run| home.stored(run).ok().map(|stored| stored.result.started)),
        start => only_with(start, own.collect())?,
    };
    if let Some(run) = own {
        return Ok(cancel_own(&home, &run).await);
    }
    let notices = board::notices().await.inspect_err(|fault| print_error(fault)).unwrap_or_default();
    let on_board = std::collections::BTreeSet::from_iter(notices.into_iter().map(|seen| seen.notice.run));
    if let Some(run) = only_with(&start, on_board.into_iter().collect())? {
        return Ok(cancel_on_board(&run, &Cleanup::new(home, config.limits, environment.clone())).await);
    }
    let unreachable = match cancel_on_runners(&start, config, environment).await? {
        Search::Told(run) => {
            print_line(format!("run {run} was asked to end"));
            return Ok(0);
        }
        Search::NotFound { unreachable } => unreachable,
    };
    let elsewhere = only_with(&start, home.working_anywhere())?.and_then(|run| home.running_elsewhere(&run));
    if let Some(machine) = elsewhere {
        return Err(Invalid::new(format!("run {name} is in progress on {machine}; cancel it there")));
    }
    // `last` is never another machine's run.
    if unreachable.is_empty() || start == "last" {
        return Err(Invalid::new(format!("no run `{name}` is in progress")));
    }
    print_error(format!("no run `{name}` was found, but it may be on {}", unreachable.join(" or ")));
    Ok(EXIT_FAULT)
}

enum Search {
    Told(String),
    NotFound { unreachable: Vec<String> },
}

/// It asks all runners at once, and waits for no other once the run is found.
async fn cancel_on_runners(start: &str, config: &Config, environment: &Environment) -> Result<Search, Invalid> {
    let search = async |site: Site| {
        // Any of them may have the run, so each gets the full time.
        let site = Site { need: Need::Required, ..site };
        let list = async |backend: &Backend| Ok((backend.clone(), backend.runs().await?));
        (site.ask(config, environment, list).await, site.name)
    };
    let sites = Fleet::choose(&[], config, environment)?.sites(environment);
    let mut searches = FuturesUnordered::from_iter(sites.into_iter().map(search));
    let mut unreachable = Vec::new();
    while let Some((answer, runner)) = searches.next().await {
        let Ok((backend, runs)) = answer.inspect_err(|fault| print_error(fault)) else {
            unreachable.push(runner);
            continue;
        };
        if let Some(run) = only_with(start, runs.into_iter().map(|seen| seen.run).collect())?
            && backend.tell(&run, Message::Cancel).await.inspect_err(|fault| print_error(fault)) == Ok(true)
        {
            return Ok(Search::Told(run));
        }
    }
    Ok(Search::NotFound { unreachable })
}

async fn cancel_own(home: &Home, run: &str) -> u8 {
    // It may be ending by itself just now, which is as good.
    send_cancel(&home.work(run)).await.ok();
    let ended = async {
        while home.is_alive(run) == Some(true) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let in_time = tokio::time::timeout(cancel::EXIT * 2, ended).await.is_ok();
    print_line(format!(
        "run {run} {}",
        if in_time { "has ended" } else { "was asked to end, and has not; is it suspended?" }
    ));
    if in_time { 0 } else { EXIT_FAULT }
}

/// A dead run cannot hear a cancel, so what it has left is removed.
async fn cancel_on_board(run: &str, cleanup: &Cleanup) -> u8 {
    let cancelling = async {
        if board::tell(run, Message::Cancel).await? {
            return Ok("was asked to end");
        }
        let swept = cleanup.sweep_board(|seen| seen.notice.run == run).await;
        swept.into_iter().try_for_each(|swept| swept.map(drop)).map(|()| "was dead, and its cards are free now")
    };
    cancelling
        .await
        .map(|state| print_line(format!("run {run} {state}")))
        .inspect_err(|fault| print_error(fault))
        .map_or(EXIT_FAULT, |()| 0)
}
