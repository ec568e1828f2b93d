//! The life of a run, from its record to its cleanup.

use std::{io, panic::AssertUnwindSafe, path::PathBuf, sync::Arc, time::Duration};

use futures::FutureExt;
use nix::unistd::geteuid;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::{
    backend::Backend,
    cancel_pipe::CancelPipe,
    cleanup::{Cleanup, Swept},
    history::RunHistory,
    journal::{Journal, Made},
    watchdog::Guard,
};
use crate::{
    base::{Environment, Secrets, Worker, blocking},
    engine::{Engine, ResourceFactory},
    model::{
        Clock, Event, Events, Fault, FaultKind, Inbox, Interrupts, Listener, Loss, Outcome, RunResult,
        cancel::{self, Cancel},
    },
    report::{Destinations, RecordSettings, Recorder},
    spec::config::Config,
    store::{exports::ExportJournal, home::Home},
};

// The exit code is the verdict, so it waits only this long for files to be deleted: on the engine, and then here.
const ENGINE_CLEANUP: Duration = Duration::from_secs(3);
const OWN_CLEANUP: Duration = Duration::from_millis(200);
/// How long the exit waits for the removal of what other runs have left.
const LAST_SWEEP: Duration = Duration::from_secs(5);
/// The sweep gives each request to a store, and all together, only this long.
const QUICK_REQUEST: Duration = Duration::from_millis(500);
const QUICK_SETTLING: Duration = Duration::from_secs(2);

/// What a run needs to begin.
pub struct RunSettings {
    /// What is known of the result so far, masked.
    pub result: RunResult,
    pub title: String,
    /// Where its work comes from.
    pub origin: String,
    /// What those who wait behind the run see.
    pub about: String,
    pub config: Config,
    pub environment: Environment,
    pub home: Home,
    pub secrets: Secrets,
    pub cancel: Cancel,
    pub destinations: Destinations,
    /// Gets every event, after the run's own record has.
    pub listener: Box<dyn Listener>,
}

/// What all parts of a run share.
pub struct Run {
    pub id: String,
    pub about: String,
    pub config: Config,
    pub environment: Environment,
    pub home: Home,
    pub events: Events,
    pub cancel: Cancel,
    pub clock: Clock,
    pub history: RunHistory,
    pub journal: Journal,
    pub cleanup: Cleanup,
    /// Calls that make something. They run to their end even if their caller is dropped, and the cleanup waits for
    /// them. Otherwise a thing could appear just after it was looked for.
    pub making: TaskTracker,
    /// The process group for helper programs, which ends with the run.
    pub helpers: i32,
    pub artifacts_directory: PathBuf,
    recorder: Worker<Recorder>,
    sweeps: TaskTracker,
    /// One sweep at a time, in the order in which they were asked for.
    sweep_turn: Arc<tokio::sync::Mutex<()>>,
}

/// How a run's work has ended.
pub struct RunEnd {
    pub outcome: Outcome,
    pub repeat_command: Option<String>,
    pub rerun_command: Option<String>,
    pub has_used_caches: bool,
}

impl From<Outcome> for RunEnd {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, repeat_command: None, rerun_command: None, has_used_caches: false }
    }
}

impl Run {
    /// Does `work`, records it and cleans up. The result is masked. An error means that not even a record could be made.
    pub async fn execute(
        settings: RunSettings,
        work: impl AsyncFnOnce(Arc<Self>) -> RunEnd,
    ) -> Result<RunResult, Fault> {
        let span = tracing::info_span!("run", id = settings.result.run);
        let doing = format!("cannot set up a run in {}", settings.home.state.display());
        let living = async {
            let (run, guard, _cancel_pipe) = Self::begin(settings).await?;
            run.sweep_home();
            let conclusion =
                catch_panic(Box::pin(work(run.clone()))).await.unwrap_or_else(|bug| Outcome::from(bug).into());
            let RunEnd { outcome, repeat_command, rerun_command, has_used_caches } = conclusion;
            run.until_after_cancel(cancel::HISTORY, run.remember(&outcome)).await;
            let result = run.recorder.call(|recorder| recorder.conclude(outcome, repeat_command, rerun_command)).await;
            if run.until_after_cancel(cancel::CLEANUP, run.clean_up(guard, has_used_caches)).await.flatten().is_none() {
                run.events.send(Event::CleanupDeferred);
            }
            run.recorder.call(Recorder::settle_log).await;
            Ok(result)
        };
        living.instrument(span).await.map_err(|error: io::Error| FaultKind::Disk.io(doing, &error))
    }

    async fn begin(settings: RunSettings) -> io::Result<(Arc<Self>, Guard, CancelPipe)> {
        let RunSettings { mut result, title, origin, about, config, environment, home, secrets, cancel, .. } = settings;
        result.machine = home.parts.state;
        let id = result.run.clone();
        let clock = Clock::start();
        let cleanup = Cleanup::new(home.clone(), config.limits, environment.clone());
        let guard = Guard::new(&id, &cleanup).await?;
        let cancel_pipe = CancelPipe::open(&home.work(&id), cancel.clone())?;
        let record = RecordSettings {
            directory: home.record(&id),
            max_log_bytes: config.limits.log,
            secrets: secrets.clone(),
            destinations: settings.destinations,
            began: clock.began(),
        };
        let artifacts_directory = record.artifacts_directory();
        let first_result = result.clone();
        let recorder = blocking(move || Recorder::create(record, first_result, settings.listener)).await?;
        let log = recorder.log_path();
        let recorder = Worker::start(recorder);
        let events = Events::new(recorder.clone(), secrets);
        events.send(Event::RunStarted { run: id.clone(), title, origin });
        events.send(Event::LogOpened { path: log });
        let run = Self {
            history: RunHistory::new(&home, &events, &result),
            journal: guard.journal.clone(),
            helpers: guard.watchdog.group(),
            making: TaskTracker::new(),
            sweeps: TaskTracker::new(),
            sweep_turn: Arc::default(),
            id,
            about,
            config,
            environment,
            home,
            events,
            cancel,
            clock,
            cleanup,
            artifacts_directory,
            recorder,
        };
        Ok((run.into(), guard, cancel_pipe))
    }

    pub fn interrupts(&self, loss: Loss) -> Interrupts {
        Interrupts { cancel: self.cancel.clone(), clock: self.clock.clone(), loss }
    }

    pub fn inbox(&self) -> Inbox {
        Inbox { cancel: self.cancel.clone(), events: self.events.clone() }
    }

    /// For containers and volumes of this run. The engine must have been [entered](Self::enter).
    pub fn factory(&self, engine: Engine) -> ResourceFactory {
        ResourceFactory::new(engine, self.id.clone(), self.about.clone(), self.inbox(), self.making.clone())
    }

    /// It comes before anything is made there. What dead runs have left there is removed meanwhile.
    pub async fn enter(&self, backend: Backend) -> Result<(), Fault> {
        self.journal.add(Made::OnBackend(backend.address())).await?;
        if matches!(&backend, Backend::Engine(engine) if engine.info.live_restore_enabled == Some(true)) {
            self.journal.add(Made::LiveRestore).await?;
        }
        self.cleanup.remember(backend.clone());
        self.sweep(
            |cleanup| async move { cleanup.sweep_backend(&backend).await.into_iter().flatten().map(Ok).collect() },
        );
        Ok(())
    }

    /// For a run that has found a dead one in its way.
    pub fn sweep_again(&self) {
        if self.sweeps.is_empty() {
            self.sweep(|cleanup| async move {
                let (on_board, at_home) =
                    tokio::join!(cleanup.sweep_board(|seen| !seen.is_alive), cleanup.sweep_home());
                on_board.into_iter().chain(at_home).collect()
            });
        }
    }

    fn sweep_home(&self) {
        self.sweep(|cleanup| async move {
            let swept = cleanup.sweep_home().await;
            timeout(QUICK_SETTLING, cleanup.settle_exports(QUICK_REQUEST)).await.ok();
            swept
        });
    }

    fn sweep<F>(&self, sweeping: impl FnOnce(Cleanup) -> F)
    where
        F: Future<Output = Vec<Result<Swept, Fault>>> + Send + 'static,
    {
        let sweeping = sweeping(self.cleanup.clone());
        let turn = self.sweep_turn.clone();
        let events = self.events.clone();
        let telling = async move {
            let _turn = turn.lock().await;
            for swept in sweeping.await {
                match swept {
                    Ok(Swept { run, what }) => events.note(format!("the dead run {run}: removed {what}")),
                    Err(fault) => tracing::debug!("the sweep failed: {fault}"),
                }
            }
        };
        self.sweeps.spawn(telling.in_current_span());
    }

    /// Removes all that is in the journal so far.
    pub async fn undo(&self) -> Result<(), Fault> {
        self.making.close();
        self.making.wait().await;
        let journal = self.journal.entries().await;
        if !journal.is_empty() {
            self.cleanup.undo(&self.id, &journal, geteuid()).await?;
            self.journal.remove(journal).await;
        }
        Ok(())
    }

    /// None if `work` was given up, this long after a cancel.
    pub async fn until_after_cancel<T>(&self, grace: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = self.cancel.strictly_after(grace) => None,
        }
    }

    /// What the result would be with this outcome.
    pub async fn preview(&self, outcome: &Outcome) -> RunResult {
        let outcome = outcome.clone();
        self.recorder.call(move |recorder| recorder.preview(&outcome)).await
    }

    /// See [`Recorder::prepare_for_readers`].
    pub async fn prepare_for_readers(&self) -> io::Result<String> {
        self.recorder.call(Recorder::prepare_for_readers).await
    }

    async fn remember(&self, outcome: &Outcome) {
        self.history.add(self.preview(outcome).await).await;
        self.history.close().await;
    }

    /// None if the watchdog must go on with it. Trouble is reported beside the verdict, never in its place.
    async fn clean_up(&self, guard: Guard, has_used_caches: bool) -> Option<()> {
        guard.watchdog.end_helpers();
        let removing = async {
            self.undo().await?;
            if has_used_caches {
                self.cleanup.evict_job_caches(&self.events).await;
            }
            Ok::<_, Fault>(())
        };
        if let Err(fault) = timeout(ENGINE_CLEANUP, removing).await.ok()? {
            let journal = self.journal.entries().await;
            if journal.contains(&Made::LiveRestore) || journal.contains(&Made::WrappedContainers) {
                return None;
            }
            self.events.warn(format!("{fault}; the next run on that engine, or `jobrun gc`, will remove what is left"));
        }
        if !ExportJournal::in_directory(&self.home.work(&self.id)).is_empty().await {
            return None;
        }
        let discarded = guard.discard_work(&self.home).await;
        let watchdog = discarded
            .map_err(|error| self.events.warn(format!("cannot remove the run's work directory: {error}")))
            .ok()?;
        self.sweeps.close();
        timeout(LAST_SWEEP, self.sweeps.wait()).await.ok();
        timeout(OWN_CLEANUP, self.cleanup.tidy(false)).await.ok()?.ok()?;
        watchdog.dismiss().await;
        Some(())
    }
}

/// A bug in jobrun must not look like a phase's failure, and the run must still be cleaned up and recorded.
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, Fault> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("it panicked");
        FaultKind::Internal.because(format!("jobrun has a bug, which is worth reporting: {message}"))
    })
}
