//! The lock, record, cancel pipe and watchdog of one run, and the cleanup that ends them.

use std::{io, sync::Arc, time::Duration};

use tokio::{task::JoinHandle, time::timeout};

use super::{backend::markers_in, cancel_pipe::CancelPipe, sweep, watchdog::Watchdog};
use crate::{
    base::{
        blocking::{Worker, blocking},
        environment::Environment,
    },
    model::{
        cancel::{self, Cancel},
        event::Event,
        limits::Limits,
        listener::{Events, Listener},
        result::RunResult,
    },
    report::{RecordSettings, Recorder},
    runner::Runner,
    store::{
        exports::Journal,
        home::{Home, WorkLock},
    },
};

// The exit code is the verdict, so it waits only this long for files to be deleted: on the engine,
// and then here. The watchdog does the rest.
const ENGINE_CLEANUP: Duration = Duration::from_secs(3);
const OWN_CLEANUP: Duration = Duration::from_millis(200);

pub struct NewRun<'a> {
    /// What is known of it as it begins.
    pub result: RunResult,
    pub title: String,
    /// Where its job comes from.
    pub origin: String,
    pub limits: Limits,
    pub environment: &'a Environment,
}

pub struct RunResources {
    pub watchdog: Watchdog,
    pub recorder: Worker<Recorder>,
    pub events: Events,
    work: WorkFolder,
    cancel: Cancel,
    _cancel_pipe: CancelPipe,
}

/// The run's own folder in jobrun's home.
struct WorkFolder {
    home: Home,
    limits: Limits,
    lock: WorkLock,
    /// Removes the folders of dead runs, beside this run.
    sweeping: JoinHandle<()>,
}

impl RunResources {
    pub async fn take(
        NewRun { result, title, origin, limits, environment }: NewRun<'_>,
        home: &Home,
        cancel: &Cancel,
        settings: RecordSettings,
        listener: Box<dyn Listener>,
    ) -> io::Result<Self> {
        let run = result.run.clone();
        let secrets = settings.secrets.clone();
        let watchdog = Watchdog::start(home, &run, limits, environment)?;
        let (lock, _cancel_pipe, recorder) = blocking({
            let home = home.clone();
            let cancel = cancel.clone();
            move || {
                let lock = home.claim_new(&result.run)?;
                let pipe = CancelPipe::open(&lock.folder, cancel)?;
                io::Result::Ok((lock, pipe, Recorder::create(settings, result, listener)?))
            }
        })
        .await?;
        let log = recorder.log_path();
        let recorder = Worker::start(recorder);
        let events = Events::new(recorder.clone(), secrets);
        events.send(Event::RunStarted { run, title, origin });
        events.send(Event::LogOpened { path: log });
        let sweeping = tokio::spawn(sweep::sweep_beside_run(home.clone(), environment.clone()));
        let work = WorkFolder { home: home.clone(), limits, lock, sweeping };
        Ok(Self { watchdog, recorder, events, work, cancel: cancel.clone(), _cancel_pipe })
    }

    /// For a run that could not remove all that it made.
    pub async fn leave_to_watchdog(self) {
        self.events.send(Event::CleanupDeferred);
        self.recorder.call(Recorder::settle_log).await;
    }

    /// Removes what the run made, here and on `runners`. Trouble is reported beside the verdict, never in its place.
    pub async fn clean_up(self, runners: &[Arc<dyn Runner>]) {
        let Self { watchdog, recorder, events, work, cancel, _cancel_pipe } = self;
        watchdog.end_helpers();
        let cleaning = async { clean_runners(runners, &work, &events).await && work.remove(&events).await };
        let is_clean = tokio::select! {
            is_clean = cleaning => is_clean,
            _ = cancel.strictly_after(cancel::CLEANUP) => false,
        };
        if is_clean {
            watchdog.dismiss().await;
        } else {
            events.send(Event::CleanupDeferred);
        }
        recorder.call(Recorder::settle_log).await;
    }
}

/// Returns false if the watchdog should go on with it.
async fn clean_runners(runners: &[Arc<dyn Runner>], work: &WorkFolder, events: &Events) -> bool {
    let cleaning = futures::future::join_all(runners.iter().map(|runner| runner.clean()));
    let Ok(cleaned) = timeout(ENGINE_CLEANUP, cleaning).await else { return false };
    let faults: Vec<_> = cleaned.into_iter().filter_map(Result::err).collect();
    if !faults.is_empty() && work.has_used_live_restore().await {
        // The watchdog waits for the engine to come back.
        return false;
    }
    for fault in faults {
        events.warn(format!("{fault}; the next run on that engine, or `jobrun gc`, will remove what is left"));
    }
    true
}

impl WorkFolder {
    async fn has_used_live_restore(&self) -> bool {
        let folder = self.lock.folder.clone();
        blocking(move || markers_in(&folder).iter().any(|marker| marker.live_restore)).await
    }

    /// Returns false if the watchdog should go on with it.
    async fn remove(self, events: &Events) -> bool {
        if !Journal::in_folder(&self.lock.folder).is_empty().await {
            return false;
        }
        if let Err(error) = sweep::discard_work(&self.home, self.lock).await {
            events.warn(format!("cannot remove the run's work directory: {error}"));
            return false;
        }
        self.sweeping.await.ok();
        matches!(timeout(OWN_CLEANUP, sweep::tidy(&self.home, self.limits, false)).await, Ok(Ok(())))
    }
}
