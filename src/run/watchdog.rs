//! A small shell that outlives jobrun only to clean up after it.
//!
//! Containers end by themselves. The watchdog sees to the rest when jobrun is killed, or runs out
//! of time: helper programs, volumes, fetched files and the record.

use std::{io, process::Stdio};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use crate::{base::environment::Environment, model::limits::Limits, store::home::Home};

const ARGUMENTS_VARIABLE: &str = "JR_ORDERS";

/// What the watchdog must know, as it was for the run.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct WatchdogArguments {
    pub home: Home,
    pub limits: Limits,
}

impl WatchdogArguments {
    pub fn given(environment: &Environment) -> Option<Self> {
        serde_json::from_str(&environment.get(ARGUMENTS_VARIABLE)?).ok()
    }
}

/// Dropping it sets the watchdog to work. The runtime then waits for it, so it leaves no zombie.
pub struct Watchdog {
    process: Child,
    group: Pid,
    /// The other end is the watchdog's stdout.
    lifeline: io::PipeReader,
}

impl Watchdog {
    pub fn start(home: &Home, run: &str, limits: Limits, environment: &Environment) -> io::Result<Self> {
        let orders = serde_json::to_string(&WatchdogArguments { home: home.clone(), limits })?;
        let mut command = Command::from(environment.command("/bin/sh"));
        command.arg("-c").arg(include_str!("watchdog.sh"));
        // By variables, so that `pkill -f jobrun` does not take the watchdog too.
        command.env("JR_PROGRAM", &environment.program).env("JR_RUN", run).env(ARGUMENTS_VARIABLE, orders);
        // GitHub's runner kills what has this variable, and waits for whoever holds the step's pipes.
        let (lifeline, stdout) = io::pipe()?;
        command.env_remove("RUNNER_TRACKING_ID").stdout(stdout).stderr(Stdio::null());
        let process = command.stdin(Stdio::piped()).current_dir("/").process_group(0).spawn()?;
        let group = Pid::from_raw(process.id().expect("it was not waited for").cast_signed());
        Ok(Self { process, group, lifeline })
    }

    /// A pipe on which nothing comes, and which closes when the watchdog has done its work.
    pub fn lifeline(&self) -> io::Result<io::PipeReader> {
        self.lifeline.try_clone()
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
