//! Takes back what a run has made. A normal end, the watchdog, the sweep and `gc` all come to [`Cleanup::undo`].

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use futures::{StreamExt, future::join_all, stream};
use nix::unistd::{Uid, geteuid};

use super::{
    backend::{Backend, connect_briefly},
    board::{self, SeenNotice},
    journal::{Address, Journal, Made},
    processes::{Left, kill_marked, marked},
};
use crate::{
    base::{Environment, blocking, files},
    cards::queue::Place,
    model::{Events, Fault, FaultKind, Limits},
    report::rescue_spools,
    store::{
        Cache, HostCaches,
        exports::ExportJournal,
        home::{Home, Trash, attempt_directory},
        record::Record,
    },
};

/// The watchdog makes it in the work directory at the moment of the run's death.
pub const DEATH_FILE: &str = "died";
/// The containers of a run that has just died get this long to end in their own way, which waits for the last process.
const OWN_ENDING: Duration = Duration::from_millis(300);
/// How many dead runs are swept at once.
const MAX_PARALLEL: usize = 8;

#[derive(Clone)]
pub struct Cleanup {
    pub home: Home,
    pub limits: Limits,
    pub environment: Environment,
    connections: Arc<Mutex<Vec<Backend>>>,
}

/// What was done about one dead run.
pub struct Swept {
    pub run: String,
    pub what: String,
}

impl Swept {
    pub fn on_backend(run: &str, count: usize, backend: &str) -> Self {
        Self { run: run.into(), what: format!("{count} of its resources from {backend}") }
    }

    pub fn work_directory(run: String) -> Self {
        Self { run, what: "its work directory".into() }
    }

    pub fn place_in_queue(run: String) -> Self {
        Self { run, what: "its place in this machine's queue".into() }
    }

    pub fn exports(run: String) -> Self {
        Self { run, what: "its unfinished exports".into() }
    }
}

impl Cleanup {
    pub fn new(home: Home, limits: Limits, environment: Environment) -> Self {
        Self { home, limits, environment, connections: Arc::default() }
    }

    /// Saves a second login there.
    pub fn remember(&self, backend: Backend) {
        self.connections.lock().unwrap().push(backend);
    }

    pub fn connections(&self) -> Vec<Backend> {
        self.connections.lock().unwrap().clone()
    }

    async fn connect(&self, address: &Address) -> Result<Backend, Fault> {
        if let Some(known) = self.connections().into_iter().rfind(|known| known.address() == *address) {
            return Ok(known);
        }
        let backend = Backend::connect(address.clone(), self.limits.idle, &self.environment).await?;
        self.remember(backend.clone());
        Ok(backend)
    }

    /// Removes a run's processes, then its containers, and then its tickets. So a card is free only when nothing can use it.
    ///
    /// `user` is whose journal it is. Any number of processes may do this for one run at the same time.
    #[tracing::instrument(skip(self, journal, user))]
    pub async fn undo(&self, run: &str, journal: &[Made], user: Uid) -> Result<Vec<Swept>, Fault> {
        tracing::debug!("undoing {journal:?}");
        let mut addresses = Vec::new();
        let mut notices = Vec::new();
        let mut is_stuck = false;
        for made in journal {
            match made {
                Made::Processes(mark) => is_stuck |= kill_marked(*mark, user).await == Left::Stuck,
                Made::Directory(path) => _ = files::remove(path),
                Made::OnBackend(address) | Made::Visit(address, _) => addresses.push(address),
                Made::Notice(path) => notices.push(path),
                _ => {}
            }
        }
        let removals = Vec::from_iter(addresses.into_iter().map(|address| self.remove_from(address, run, journal)));
        let swept = join_all(removals).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        if !is_stuck {
            notices.into_iter().for_each(|path| _ = std::fs::remove_file(path));
        }
        Ok(swept.into_iter().flatten().collect())
    }

    async fn remove_from(&self, address: &Address, run: &str, journal: &[Made]) -> Result<Option<Swept>, Fault> {
        let backend = self.connect(address).await?;
        let count = backend.remove(run, journal).await?;
        Ok((count > 0).then(|| Swept::on_backend(run, count, &backend.name())))
    }

    /// Removes what the dead runs of this home have left.
    pub async fn sweep_home(&self) -> Vec<Result<Swept, Fault>> {
        let home = self.home.clone();
        let runs = blocking(move || home.working()).await;
        let sweeps = Vec::from_iter(runs.into_iter().map(|run| self.sweep_if_dead(run)));
        stream::iter(sweeps).buffer_unordered(MAX_PARALLEL).concat().await
    }

    async fn sweep_if_dead(&self, run: String) -> Vec<Result<Swept, Fault>> {
        let Some(mut journal) = self.close_record(&run).await else { return Vec::new() };
        // An engine that is down keeps its part. Its own sweep finds that later, by the labels.
        for address in Vec::from_iter(journal.iter().filter_map(Made::address).cloned()) {
            if !self.is_worth_waiting_for(&address).await {
                // The run's tickets stay too, as after any removal that has failed.
                journal.retain(|made| made.address() != Some(&address) && !matches!(made, Made::Notice(_)));
            }
        }
        let mut swept = Vec::from_iter(self.undo(&run, &journal, geteuid()).await.into_iter().flatten().map(Ok));
        swept.push(self.discard_dead_work(&run).await.map(|()| Swept::work_directory(run)));
        swept
    }

    /// Another machine that is down must not hold up the runs of this one.
    async fn is_worth_waiting_for(&self, address: &Address) -> bool {
        address.is_local() || connect_briefly(self.connect(address)).await.is_ok()
    }

    /// Removes what dead runs have left on an engine or a cluster, with or without a journal.
    pub async fn sweep_backend(&self, backend: &Backend) -> Result<Vec<Swept>, Fault> {
        self.remember(backend.clone());
        let mut swept = Vec::new();
        for (run, _) in backend.dead_runs(&self.home).await? {
            // A command's containers have no tether, so they go only if their run is known to be dead.
            let wrapped = self.home.is_alive(&run).map(|_| Made::WrappedContainers);
            let journal = Vec::from_iter([Made::OnBackend(backend.address())].into_iter().chain(wrapped));
            swept.extend(self.undo(&run, &journal, geteuid()).await?);
        }
        Ok(swept)
    }

    /// Undoes what the notices that `is_meant` picks tell of their runs, whoever started those.
    pub async fn sweep_board(&self, is_meant: impl Fn(&SeenNotice) -> bool) -> Vec<Result<Swept, Fault>> {
        let mut notices = board::notices().await.unwrap_or_default();
        notices.retain(is_meant);
        let removals = Vec::from_iter(notices.iter().map(|seen| self.take_down(seen)));
        join_all(removals).await
    }

    /// A holder's notice stays, and keeps its cards, for as long as anything of its run may be there.
    async fn take_down(
        &self,
        SeenNotice { notice, path, user, name, is_alive, .. }: &SeenNotice,
    ) -> Result<Swept, Fault> {
        let run = &notice.run;
        let stays = |why: String| FaultKind::Device.because(format!("run {run} keeps its cards, since {why}"));
        // A waiter that has only lapsed queues again.
        if Place::is_holders(name) || notice.group.is_some() || *is_alive {
            let mut journal = Vec::from_iter(notice.mark.map(Made::Processes));
            if let Some(endpoint) = notice.engine.clone() {
                // Anyone can write a notice, so it must not make us log in anywhere.
                if !endpoint.is_local() && *user != geteuid() {
                    return Err(stays(format!("only its user can look at {}", endpoint.address)));
                }
                journal.extend([Made::WrappedContainers, Made::OnBackend(Address::Engine(endpoint))]);
            }
            self.undo(run, &journal, *user).await.map_err(|fault| stays(fault.reason))?;
            // Those in a job's container are not ours to kill, but they end by themselves.
            let (mark, began) = (notice.mark, std::time::Instant::now());
            while let Some(process) = blocking(move || marked(mark?).pop()).await {
                if began.elapsed() > OWN_ENDING * 10 {
                    return Err(stays(format!("its process {process} is still there")));
                }
                tokio::time::sleep(OWN_ENDING / 10).await;
            }
        }
        std::fs::remove_file(path).ok();
        Ok(Swept::place_in_queue(run.clone()))
    }

    /// Gives the run's journal, once its containers have had their moment. None if the run is alive, or has been removed.
    pub async fn close_record(&self, run: &str) -> Option<Vec<Made>> {
        let home = self.home.clone();
        let run = run.to_owned();
        let closing = blocking(move || {
            let lock = home.claim(&run).ok()??;
            // On a full disk, the cleanup matters more.
            close_dead_record(&Record { directory: home.record(&run) }, &lock.directory).ok();
            Some(Journal::without_unfinished(Journal::read(&lock.directory)))
        });
        let journal = closing.await?;
        if journal.iter().any(|made| made.address().is_some()) {
            tokio::time::sleep(OWN_ENDING).await;
        }
        Some(journal)
    }

    /// Its unfinished exports stay, for [`Self::settle_exports`].
    pub async fn discard_dead_work(&self, run: &str) -> Result<(), Fault> {
        let home = self.home.clone();
        let doing = format!("cannot remove what run {run} left in {}", home.state.display());
        let run = run.to_owned();
        let discarding = blocking(move || {
            // Whoever else has the lock is removing it.
            let Some(lock) = home.claim(&run)? else { return Ok(()) };
            close_dead_record(&Record { directory: home.record(&run) }, &lock.directory)?;
            ExportJournal::move_out_of(&lock.directory)?;
            Trash::of(&home).discard(&lock.directory)
        });
        discarding.await.map_err(|error| FaultKind::Disk.io(doing, &error))
    }

    /// Removes the unfinished exports of the dead runs that have been swept. What fails is tried again later.
    pub async fn settle_exports(&self, idle: Duration) -> Vec<Result<Swept, Fault>> {
        let home = self.home.clone();
        let journals = blocking(move || ExportJournal::of_dead_runs(&home)).await;
        let settle = async |(run, journal): (String, ExportJournal)| match journal.settle(&self.environment, idle).await
        {
            Ok(_) => Ok(Swept::exports(run)),
            Err(why) => Err(FaultKind::Export.because(format!(
                "run {run}: cannot remove its unfinished export {why}; to give up, delete {}",
                journal.path().display()
            ))),
        };
        join_all(journals.into_iter().map(settle)).await
    }

    /// Keeps the jobs' caches within their limit, on the host and on the engines that have been reached.
    pub async fn evict_job_caches(&self, events: &Events) {
        let mut engines = self.connections();
        engines.dedup_by_key(|backend| backend.address());
        engines.retain(|backend| matches!(backend, Backend::Engine(engine) if !engine.gone.is_cancelled()));
        let mut stores = Vec::from_iter(engines.iter().filter_map(Backend::job_caches));
        stores.push(Box::new(HostCaches(self.home.clone())));
        for store in stores {
            store.evict_and_tell(&self.limits, events).await;
        }
    }

    /// Prunes records, evicts sources and empties the trash. With `wait`, also what another process is deleting.
    pub async fn tidy(&self, wait: bool) -> Result<(), Fault> {
        let Self { home, limits, .. } = self.clone();
        let tidied = blocking(move || {
            let trash = Trash::of(&home);
            home.prune(&limits, wait);
            // Only an empty trash shows how much room there really is.
            let emptied = trash.empty(wait);
            Cache::of(&home).evict(&limits);
            emptied.and(trash.empty(wait))
        });
        let doing = format!("cannot empty the trash in {}", self.home.state.display());
        tidied.await.map_err(|error| FaultKind::Disk.io(doing, &error))
    }
}

fn close_dead_record(record: &Record, work: &Path) -> io::Result<()> {
    let signs_of_life = [record.log(), work.join(DEATH_FILE)].map(|path| path.metadata()?.modified());
    let died = signs_of_life.into_iter().flatten().max().unwrap_or(SystemTime::UNIX_EPOCH);
    if !record.is_concluded() {
        for scratch in (1..).map(|number| attempt_directory(work, number)).take_while(|directory| directory.exists()) {
            rescue_spools(&scratch, &record.log()).ok();
        }
    }
    record.close_dead(died)
}
