//! A second jobrun process that outlives a run only to clean up after it.
//!
//! Containers and supervised commands end by themselves. The watchdog sees to the rest when jobrun is killed, or runs
//! out of time: helper programs, all that is in the journal, fetched files and the record.

use std::{
    io::{self, Read},
    process::Stdio,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, geteuid, getpid},
};
use tokio::{io::AsyncWriteExt, process::Child};

use super::{
    cleanup::{Cleanup, DEATH_FILE},
    journal::{Journal, Made},
    processes::WATCHDOG_NAME,
    supervisor::own_program,
};
use crate::{
    base::{Environment, Secrets, blocking},
    model::{Events, Limits},
    store::home::{Home, Trash, WorkLock},
};

/// It has the run's home and limits, as JSON.
const SETTINGS_VARIABLE: &str = "JR_WATCHDOG";
const MAX_ENGINE_RESTART: Duration = Duration::from_secs(3600);
/// How long a request that the dead run had sent may take to make something.
const LAST_REQUEST: Duration = Duration::from_secs(1);

/// Dropping it sets the watchdog to work. The runtime then waits for it, so it leaves no zombie.
pub struct Watchdog {
    process: Child,
    group: Pid,
}

impl Watchdog {
    pub fn start(run: &str, cleanup: &Cleanup) -> io::Result<Self> {
        let mut command = own_program(WATCHDOG_NAME, &cleanup.environment);
        command.arg(run).env(SETTINGS_VARIABLE, serde_json::to_string(&(&cleanup.home, cleanup.limits))?);
        // GitHub's agent waits for whoever holds the step's pipes.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.current_dir("/").process_group(0).spawn()?;
        let group = Pid::from_raw(process.id().expect("it was not waited for").cast_signed());
        Ok(Self { process, group })
    }

    /// The process group that the run's helper programs join, so that they end with it.
    pub fn group(&self) -> i32 {
        self.group.as_raw()
    }

    /// Ends helper programs that are still at work. The watchdog itself ignores this.
    pub fn end_helpers(&self) {
        killpg(self.group, Signal::SIGTERM).ok();
    }

    /// Tells the watchdog that nothing is left.
    pub async fn dismiss(mut self) {
        if let Some(stdin) = &mut self.process.stdin {
            stdin.write_all(b"\n").await.ok();
        }
        self.process.wait().await.ok();
    }
}

/// The watchdog's own side. It blocks until the run has ended, and returns false if it was dismissed.
pub fn is_needed() -> bool {
    io::stdin().read_exact(&mut [0]).is_err()
}

pub async fn clean_up_after(run: &str, environment: Environment) -> Option<()> {
    killpg(getpid(), Signal::SIGTERM).ok();
    let (home, limits): (Home, Limits) = serde_json::from_str(&environment.get(SETTINGS_VARIABLE)?).ok()?;
    let work = home.work(run);
    let cleanup = Cleanup::new(home, limits, environment);
    std::fs::write(work.join(DEATH_FILE), "").ok();
    // Another run's sweep may remove it with the work directory.
    let journal = Journal::read(&work);
    let began = Instant::now();
    while cleanup.close_record(run).await.is_none() && work.exists() && began.elapsed() < Duration::from_secs(5) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let on_backends = async {
        // Such containers keep running, with their cards, while their engine is down.
        let must_wait = journal.contains(&Made::LiveRestore) || journal.contains(&Made::WrappedContainers);
        while cleanup.undo(run, &journal, geteuid()).await.is_err() && must_wait && began.elapsed() < MAX_ENGINE_RESTART
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        if !cleanup.connections().is_empty() {
            tokio::time::sleep(LAST_REQUEST).await;
            cleanup.undo(run, &Journal::without_unfinished(journal), geteuid()).await.ok();
        }
        cleanup.evict_job_caches(&Events::ignored(Secrets::default())).await;
    };
    let at_home = async {
        // The job's processes get a moment to end, and to stop using the sources.
        tokio::time::sleep(Duration::from_millis(300)).await;
        while cleanup.discard_dead_work(run).await.is_ok() && work.exists() && began.elapsed() < Duration::from_secs(10)
        {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        tokio::join!(cleanup.settle_exports(limits.idle), cleanup.tidy(false)).1.ok()
    };
    tokio::join!(on_backends, at_home).1
}

/// The work directory, the journal and the watchdog of one run, or of a wrapped agent between its jobs.
///
/// Dropping it leaves the cleanup to the watchdog.
pub struct Guard {
    pub journal: Journal,
    /// It goes before the watchdog starts to work.
    lock: WorkLock,
    pub watchdog: Watchdog,
}

impl Guard {
    pub async fn new(id: &str, cleanup: &Cleanup) -> io::Result<Self> {
        let watchdog = Watchdog::start(id, cleanup)?;
        let home = cleanup.home.clone();
        let id = id.to_owned();
        let lock = blocking(move || home.claim_new(&id)).await?;
        Ok(Self { journal: Journal::new(&lock.directory), lock, watchdog })
    }

    /// For when all in the journal is gone. Gives the watchdog, which has only the trash left to empty.
    pub async fn discard_work(self, home: &Home) -> io::Result<Watchdog> {
        let Self { lock, watchdog, .. } = self;
        let trash = Trash::of(home);
        let discarding = blocking(move || {
            let held = lock;
            trash.discard(&held.directory)
        });
        discarding.await.map(|()| watchdog)
    }
}
