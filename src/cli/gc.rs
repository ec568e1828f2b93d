//! `jobrun gc`, and the watchdog's use of the same code.

use super::output::{print_error, print_line};
use crate::{
    base::{blocking::blocking, environment::Environment, input::Invalid, units::show_size},
    model::{
        limits::Limits,
        outcome::{EXIT_FAULT, Fault},
    },
    run::{Address, BackendAdmin, WatchdogArguments, markers_in, sweep},
    spec::config::Config,
    store::{
        HostCaches,
        cache::Cache,
        exports::Journal,
        home::{Home, is_run_id},
        job_caches::{JobCache, JobCaches},
    },
    wrap::SocketFolder,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Which runners to look on [default: all]
    #[arg(long = "runner", value_name = "A,B", value_delimiter = ',')]
    runners: Vec<String>,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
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
    let home = config.home(environment)?;
    let used = home.working().iter().flat_map(|run| markers_in(&home.work(run))).map(|marker| marker.address).collect();
    let collector = Collector { home, limits: config.limits, dry_run: arguments.dry_run };
    if !arguments.dry_run {
        // A dead command's processes go before its cards do.
        blocking(SocketFolder::remove_dead).await;
    }
    let mut reports = Vec::new();
    for (_, admin) in admins(config, &arguments.runners, used, environment).await? {
        reports.push(async { collector.on_backend(&*admin?).await }.await);
    }
    reports.extend(collector.work_folders().await);
    reports.extend(collector.unfinished_exports(environment).await);
    reports.push(collector.job_caches(&HostCaches(collector.home.clone()), "the host").await);
    reports.push(collector.records_and_sources().await);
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

/// The lines that say what one step has removed.
type Report = Result<Vec<String>, Fault>;

struct Collector {
    home: Home,
    limits: Limits,
    dry_run: bool,
}

impl Collector {
    fn verb(&self) -> &str {
        if self.dry_run { "would remove" } else { "removed" }
    }

    async fn on_backend(&self, admin: &dyn BackendAdmin) -> Report {
        let address = admin.name();
        let runs =
            if self.dry_run { admin.dead_runs(&self.home).await? } else { admin.collect_garbage(&self.home).await? };
        let line = |(run, count)| format!("run {run}: {} {count} of its resources from {address}", self.verb());
        let mut lines = Vec::from_iter(runs.into_iter().map(line));
        if let Some(caches) = admin.job_caches() {
            lines.extend(self.job_caches(caches, &address).await?);
        }
        Ok(lines)
    }

    async fn job_caches(&self, caches: &dyn JobCaches, place: &str) -> Report {
        let chosen =
            if self.dry_run { caches.evictable(&self.limits).await? } else { caches.evict(&self.limits).await? };
        let line = |JobCache { name, bytes, .. }| {
            format!("{} the cache {name} ({}) from {place}", self.verb(), show_size(bytes))
        };
        Ok(chosen.into_iter().map(line).collect())
    }

    async fn work_folders(&self) -> Vec<Report> {
        let runs = if self.dry_run {
            self.home.working().into_iter().filter(|run| self.home.is_alive(run) == Some(false)).map(Ok).collect()
        } else {
            sweep::sweep_home(&self.home).await
        };
        runs.into_iter().map(|run| Ok(vec![format!("run {}: {} its work directory", run?, self.verb())])).collect()
    }

    async fn unfinished_exports(&self, environment: &Environment) -> Vec<Report> {
        let runs = if self.dry_run {
            Journal::of_dead_runs(&self.home).into_iter().map(|(run, _)| Ok(run)).collect()
        } else {
            sweep::settle_exports(&self.home, environment, self.limits.idle).await
        };
        runs.into_iter().map(|run| Ok(vec![format!("run {}: {} its unfinished exports", run?, self.verb())])).collect()
    }

    async fn records_and_sources(&self) -> Report {
        let records = self.home.expired_records(&self.limits).into_iter();
        let mut lines = Vec::from_iter(records.map(|run| format!("run {run}: {} its record", self.verb())));
        for entry in Cache::of(&self.home).evictable(&self.limits) {
            lines.push(format!("{} a source from the cache: {}", self.verb(), entry.content.what));
        }
        if !self.dry_run {
            sweep::tidy(&self.home, self.limits, true).await?;
        }
        Ok(lines)
    }
}

pub async fn reap(run: &str, environment: &Environment) -> Result<u8, Invalid> {
    match WatchdogArguments::given(environment) {
        Some(WatchdogArguments { home, limits }) if is_run_id(run) => {
            Ok(sweep::reap(&home, run, limits, environment).await.map_or(EXIT_FAULT, |()| 0))
        }
        _ => Err(Invalid::new("this command is the watchdog's; use `jobrun gc`")),
    }
}
