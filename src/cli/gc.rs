//! `jobrun gc`.

use futures::future::join_all;

use super::{
    fleet::{Fleet, Need, Site, is_failure},
    output::{print_error, print_line},
};
use crate::{
    base::{Environment, Invalid, show_size},
    engine::image::remove_build_leftovers,
    model::{EXIT_FAULT, Fault},
    run::{Address, Backend, Cleanup, Journal, Made, Swept, board},
    spec::config::Config,
    store::{Cache, HostCaches, JobCache, JobCaches, exports::ExportJournal, home::Home},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Which runners to look on [default: all]
    #[arg(long = "runner", value_name = "A,B", value_delimiter = ',')]
    runners: Vec<String>,
    /// Look only on this machine's own runners
    #[arg(long, conflicts_with = "runners")]
    local: bool,
    /// Say what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn execute(arguments: &Arguments, config: &Config, environment: &Environment) -> Result<u8, Invalid> {
    let home = config.home(environment)?;
    let mut fleet = Fleet::choose(&arguments.runners, config, environment)?;
    if arguments.local {
        fleet.keep_own();
    }
    let mut sites = fleet.sites(environment);
    for site in sites_in_journals(&home) {
        let is_new = sites.iter().all(|known| known.address != site.address);
        if is_new && (site.need == Need::Required || !arguments.local) {
            sites.push(site);
        }
    }
    let collector =
        Collector { cleanup: Cleanup::new(home, config.limits, environment.clone()), dry_run: arguments.dry_run };

    // A dead command's processes go before its containers and its cards do.
    let mut has_failed = !print_all(collector.dead_runs_here().await);

    let collect = async |site: &Site| {
        let report = site.ask(config, environment, async |backend| collector.on_backend(backend).await).await;
        (site.need, !print_all(vec![report]))
    };
    let mut outcomes = join_all(sites.iter().map(collect)).await;
    outcomes.extend(fleet.members.iter().filter(|(runner, _)| runner.is_host()).map(|(_, need)| (*need, false)));
    has_failed |= is_failure(&outcomes);

    let mut reports = collector.unfinished_exports().await;
    reports.push(collector.job_caches(&HostCaches(collector.cleanup.home.clone()), "the host").await);
    reports.push(collector.records_and_sources().await);
    has_failed |= !print_all(reports);
    Ok(if has_failed { EXIT_FAULT } else { 0 })
}

/// The engines and clusters that this home's runs have used. The config may lack them.
fn sites_in_journals(home: &Home) -> Vec<Site> {
    let journals = Vec::from_iter(home.working().into_iter().flat_map(|run| Journal::read(&home.work(&run))));
    let site = |address: &Address| Site {
        name: match address {
            Address::Engine(endpoint) => endpoint.address.clone(),
            Address::Cluster(_) => "an earlier run's cluster".into(),
        },
        address: Ok(address.clone()),
        need: if address.is_local() { Need::Required } else { Need::Optional },
    };
    journals.iter().filter_map(Made::address).map(site).collect()
}

/// Returns whether all steps have worked.
fn print_all(reports: Vec<Report>) -> bool {
    let have_all_worked = reports.iter().all(Result::is_ok);
    for report in reports {
        match report {
            Ok(lines) => lines.iter().for_each(print_line),
            Err(fault) => print_error(fault),
        }
    }
    have_all_worked
}

/// The lines that say what one step has removed.
type Report = Result<Vec<String>, Fault>;

struct Collector {
    cleanup: Cleanup,
    dry_run: bool,
}

impl Collector {
    fn verb(&self) -> &str {
        if self.dry_run { "would remove" } else { "removed" }
    }

    fn line(&self, Swept { run, what }: Swept) -> String {
        format!("run {run}: {} {what}", self.verb())
    }

    fn reports(&self, swept: Vec<Result<Swept, Fault>>) -> Vec<Report> {
        swept.into_iter().map(|swept| Ok(vec![self.line(swept?)])).collect()
    }

    async fn on_backend(&self, backend: &Backend) -> Report {
        let name = backend.name();
        let swept = if self.dry_run {
            let dead = backend.dead_runs(&self.cleanup.home).await?;
            dead.iter().map(|(run, count)| Swept::on_backend(run, *count, &name)).collect()
        } else {
            self.cleanup.sweep_backend(backend).await?
        };
        let mut lines = Vec::from_iter(swept.into_iter().map(|swept| self.line(swept)));
        if let Some(caches) = backend.job_caches() {
            lines.extend(self.job_caches(&*caches, &name).await?);
        }
        if let (Backend::Engine(engine), false) = (backend, self.dry_run) {
            remove_build_leftovers(engine, std::time::Duration::from_mins(10)).await?;
        }
        Ok(lines)
    }

    async fn job_caches(&self, caches: &dyn JobCaches, place: &str) -> Report {
        let chosen = if self.dry_run {
            caches.evictable(&self.cleanup.limits).await?
        } else {
            caches.evict(&self.cleanup.limits).await?
        };
        let line = |JobCache { name, bytes, .. }| {
            format!("{} the cache {name} ({}) from {place}", self.verb(), show_size(bytes))
        };
        Ok(chosen.into_iter().map(line).collect())
    }

    /// Those of this home, and those of any user that are in the machine's queue.
    async fn dead_runs_here(&self) -> Vec<Report> {
        let Cleanup { home, .. } = &self.cleanup;
        if !self.dry_run {
            let mut swept = self.cleanup.sweep_home().await;
            swept.extend(self.cleanup.sweep_board(|seen| !seen.is_alive).await);
            return self.reports(swept);
        }
        let at_home =
            home.working().into_iter().filter(|run| home.is_alive(run) == Some(false)).map(Swept::work_directory);
        let on_board = board::notices().await.unwrap_or_default().into_iter().filter(|seen| !seen.is_alive);
        self.reports(at_home.chain(on_board.map(|seen| Swept::place_in_queue(seen.notice.run))).map(Ok).collect())
    }

    async fn unfinished_exports(&self) -> Vec<Report> {
        self.reports(if self.dry_run {
            ExportJournal::of_dead_runs(&self.cleanup.home)
                .into_iter()
                .map(|(run, _)| Ok(Swept::exports(run)))
                .collect()
        } else {
            self.cleanup.settle_exports(self.cleanup.limits.idle).await
        })
    }

    async fn records_and_sources(&self) -> Report {
        let records = self.cleanup.home.expired_records(&self.cleanup.limits).into_iter();
        let mut lines = Vec::from_iter(records.map(|run| format!("run {run}: {} its record", self.verb())));
        for entry in Cache::of(&self.cleanup.home).evictable(&self.cleanup.limits) {
            lines.push(format!("{} a source from the cache: {}", self.verb(), entry.content.what));
        }
        for (machine, _) in self.cleanup.home.abandoned_caches() {
            lines.push(format!("{} the caches of {machine}, which no longer uses this home", self.verb()));
        }
        if !self.dry_run {
            self.cleanup.tidy(true).await?;
        }
        Ok(lines)
    }
}
