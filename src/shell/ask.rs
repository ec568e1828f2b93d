//! A machine on which shell programs can be run, which need not be the one that jobrun runs on.

use std::{process::Stdio, time::Duration};

use async_trait::async_trait;
use tokio::io::AsyncReadExt;

use super::{program::Program, scripts};
use crate::{
    base::{Environment, processes::GroupGuard, raw, show_duration},
    model::{Fault, FaultKind},
};

const MAX_OUTPUT_BYTES: u64 = 8 << 20;

#[async_trait]
pub trait Shell: Send + Sync {
    /// Runs a shell program there and gives its stdout. Dropping the future abandons it.
    async fn ask(&self, program: &Program) -> Result<String, Fault>;

    /// How long a vendor's tool may take. On a broken card one can block for minutes.
    fn idle_timeout(&self) -> Duration;

    /// jobrun's own environment, if it runs on this machine. There an outer scheduler says which cards are ours.
    fn environment(&self) -> Option<&Environment> {
        None
    }
}

impl dyn Shell + '_ {
    pub async fn ask_in_time(&self, what: &str, program: Program) -> Result<String, Fault> {
        tokio::time::timeout(self.idle_timeout(), self.ask(&program)).await.unwrap_or_else(|_| {
            let waited = show_duration(self.idle_timeout());
            Err(FaultKind::Device.because(format!("{what} gave no answer for {waited} (limits.idle)")))
        })
    }

    /// The paths that exist, of those that match `patterns`.
    pub async fn existing(&self, patterns: Vec<String>) -> Result<Vec<String>, Fault> {
        let program = Program::new().list("patterns", patterns).then(scripts::EXISTING);
        Ok(self.ask_in_time("the search for device nodes", program).await?.lines().map(str::to_owned).collect())
    }
}

pub struct LocalShell {
    pub idle_timeout: Duration,
    /// The run's process group for helper programs, if there is a run.
    pub helpers: Option<i32>,
    pub environment: Environment,
}

#[async_trait]
impl Shell for LocalShell {
    async fn ask(&self, program: &Program) -> Result<String, Fault> {
        let failed = |error| FaultKind::Device.io("cannot start a shell", &error);
        let mut command = tokio::process::Command::from(self.environment.command("/bin/sh"));
        command
            .arg("-c")
            .arg(raw::os_from_text(&program.text()))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.process_group(self.helpers.unwrap_or(0)).kill_on_drop(true).spawn().map_err(failed)?;
        let own_group = if self.helpers.is_none() { child.id() } else { None };
        let _own_group = GroupGuard(own_group);
        let mut stdout = Vec::new();
        let pipe = child.stdout.take().expect("stdout is piped");
        pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut stdout).await.map_err(failed)?;
        Ok(String::from_utf8_lossy(&stdout).into_owned())
    }

    fn idle_timeout(&self) -> Duration {
        self.idle_timeout
    }

    fn environment(&self) -> Option<&Environment> {
        Some(&self.environment)
    }
}
