//! `jobrun gc`, and the watchdog's use of the same code.

use super::{grumble, say};
use crate::{
    config::{Config, RunnerKind},
    home::{Home, is_run_id},
    invalid::Invalid,
    outcome::{EXIT_FAULT, Fault},
    run::{Orders, sweep},
    runner::docker::{self, Endpoint, Engine},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Which runners to look on [default: all]
    #[arg(long = "runner", value_name = "A,B", value_delimiter = ',')]
    runners: Vec<String>,
}

/// Connects to the engines of the given runners, and to `more`, each once.
pub async fn engines(
    config: &Config,
    runners: &[String],
    more: Vec<Endpoint>,
) -> Result<Vec<Result<Engine, Fault>>, Invalid> {
    let configured = config.runners(runners)?.into_iter().filter_map(|runner| match runner.config.kind {
        RunnerKind::Docker(docker) => Some(Endpoint::resolve(&docker)),
        _ => None,
    });
    let mut endpoints = Vec::new();
    for endpoint in configured.chain(more.into_iter().map(Ok)) {
        if !endpoints.contains(&endpoint) {
            endpoints.push(endpoint);
        }
    }
    let connect = async |endpoint: Result<Endpoint, Fault>| Engine::connect(endpoint?, config.limits.idle).await;
    Ok(futures::future::join_all(endpoints.into_iter().map(connect)).await)
}

pub async fn execute(arguments: &Arguments, config: &Config) -> Result<u8, Invalid> {
    let home = Home::locate()?;
    let used =
        home.working().iter().flat_map(|run| docker::traces_in(&home.work(run))).map(|trace| trace.endpoint).collect();
    let mut reports: Vec<Result<Vec<String>, Fault>> = Vec::new();
    for engine in engines(config, &arguments.runners, used).await? {
        let swept = async {
            let engine = engine?;
            let address = &engine.endpoint.address;
            engine.prune_build_leftovers("10m").await?;
            let lines = engine.sweep(&home).await?.into_iter();
            Ok(lines.map(|(run, count)| format!("run {run}: removed {count} of its things from {address}")).collect())
        };
        reports.push(swept.await);
    }
    let buried = sweep::sweep_home(&home).await.into_iter();
    reports.extend(buried.map(|run| run.map(|run| vec![format!("run {run}: removed its work folder")])));
    reports.push(sweep::tidy(&home, config.limits, true).await.map(|()| Vec::new()));
    let mut code = 0;
    for report in reports {
        match report {
            Ok(lines) => lines.iter().for_each(say),
            Err(fault) => {
                grumble(fault);
                code = EXIT_FAULT;
            }
        }
    }
    Ok(code)
}

pub async fn reap(run: &str) -> Result<u8, Invalid> {
    let Some(Orders { home, limits }) = Orders::given().filter(|_| is_run_id(run)) else {
        return Err(Invalid::new("this command is the watchdog's; use `jobrun gc`"));
    };
    Ok(sweep::reap(&home, run, limits).await.map_or(EXIT_FAULT, |()| 0))
}
