//! `jobrun gc`, and the watchdog's use of the same code.

use super::{print_error, print_line};
use crate::{
    base::{environment::Environment, invalid::Invalid},
    model::outcome::{EXIT_FAULT, Fault},
    run::{WatchdogArguments, sweep},
    runner::{Address, BackendAdmin, markers_in},
    spec::config::Config,
    store::home::{Home, is_run_id},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Which runners to look on [default: all]
    #[arg(long = "runner", value_name = "A,B", value_delimiter = ',')]
    runners: Vec<String>,
}

/// Connects to the engines and clusters of the given runners, and to `more`, each once and with its runner's name.
pub async fn admins(
    config: &Config,
    runners: &[String],
    more: Vec<Address>,
    environment: &Environment,
) -> Result<Vec<(String, Result<Box<dyn BackendAdmin>, Fault>)>, Invalid> {
    let configured = config
        .runners(runners)?
        .into_iter()
        .filter_map(|runner| Some((runner.name, Address::of(&runner.config.kind, environment)?)));
    let mut addresses: Vec<(String, Result<Address, Fault>)> = Vec::new();
    for (name, address) in configured.chain(more.into_iter().map(|address| (String::new(), Ok(address)))) {
        if addresses.iter().all(|(_, earlier)| *earlier != address) {
            addresses.push((name, address));
        }
    }
    let visit = async |(name, address): (String, Result<Address, Fault>)| {
        (name, async { address?.connect(config.limits.idle, environment).await }.await)
    };
    Ok(futures::future::join_all(addresses.into_iter().map(visit)).await)
}

pub async fn execute(arguments: &Arguments, config: &Config, environment: &Environment) -> Result<u8, Invalid> {
    let home = Home::locate(environment)?;
    let used = home.working().iter().flat_map(|run| markers_in(&home.work(run))).map(|marker| marker.address).collect();
    let mut reports: Vec<Result<Vec<String>, Fault>> = Vec::new();
    for (_, admin) in admins(config, &arguments.runners, used, environment).await? {
        let swept = async {
            let admin = admin?;
            let address = admin.name();
            let lines = admin.collect_garbage(&home).await?.into_iter();
            Ok(lines.map(|(run, count)| format!("run {run}: removed {count} of its things from {address}")).collect())
        };
        reports.push(swept.await);
    }
    let removed = sweep::sweep_home(&home).await.into_iter();
    reports.extend(removed.map(|run| run.map(|run| vec![format!("run {run}: removed its work folder")])));
    reports.push(sweep::tidy(&home, config.limits, true).await.map(|()| Vec::new()));
    let mut code = 0;
    for report in reports {
        match report {
            Ok(lines) => lines.iter().for_each(print_line),
            Err(fault) => {
                print_error(fault);
                code = EXIT_FAULT;
            }
        }
    }
    Ok(code)
}

pub async fn reap(run: &str, environment: &Environment) -> Result<u8, Invalid> {
    match WatchdogArguments::given(environment) {
        Some(WatchdogArguments { home, limits }) if is_run_id(run) => {
            Ok(sweep::reap(&home, run, limits, environment).await.map_or(EXIT_FAULT, |()| 0))
        }
        _ => Err(Invalid::new("this command is the watchdog's; use `jobrun gc`")),
    }
}
