//! A small shell that outlives jobrun only to clean up after it.
//!
//! Containers end by themselves. The watchdog sees to the rest when jobrun is killed, or runs out
//! of time: helper programs, volumes, fetched files and the record.

use std::{
    io::{self, Write},
    os::unix::process::CommandExt,
    process::{Child, Stdio},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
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

pub struct Watchdog(Child);

impl Watchdog {
    pub fn start(home: &Home, run: &str, limits: Limits, environment: &Environment) -> io::Result<Self> {
        let orders = serde_json::to_string(&WatchdogArguments { home: home.clone(), limits })?;
        let mut command = environment.command("/bin/sh");
        command.arg("-c").arg(include_str!("watchdog.sh"));
        // By variables, so that `pkill -f jobrun` does not take the watchdog too.
        command.env("JR_PROGRAM", &environment.program).env("JR_RUN", run).env(ARGUMENTS_VARIABLE, orders);
        // GitHub's runner kills what has this variable, and waits for whoever holds the step's pipes.
        command.env_remove("RUNNER_TRACKING_ID").stdout(Stdio::null()).stderr(Stdio::null());
        command.stdin(Stdio::piped()).current_dir("/").process_group(0).spawn().map(Self)
    }

    /// The process group that the run's helper programs join, so that they end with it.
    pub fn group(&self) -> i32 {
        self.0.id().cast_signed()
    }

    /// Ends helper programs that are still at work. The watchdog itself ignores this.
    pub fn end_helpers(&self) {
        killpg(Pid::from_raw(self.group()), Signal::SIGTERM).ok();
    }

    /// Tells the watchdog that nothing is left. Dropping it instead sets it to work.
    pub fn dismiss(mut self) {
        self.0.stdin.take().map(|mut stdin| stdin.write_all(b"\n"));
        self.0.wait().ok();
    }
}
