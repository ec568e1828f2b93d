//! Runs a `host` job's programs as local processes.

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;
use nix::unistd::Pid;

use super::processes::Processes;
use crate::{
    model::outcome::{Fault, FaultKind},
    runner::contract::{ExecContext, ExecUser, Executor, deadline_line},
    shell::{Mark, Process, Stopping, Terminal},
};

pub struct HostExecutor {
    /// Every phase runs as the caller, so all have the same.
    pub exec: ExecContext,
    pub processes: Arc<Processes>,
}

#[async_trait]
impl Executor for HostExecutor {
    fn workspace(&self) -> &str {
        &self.exec.workspace
    }

    fn is_host_path(&self, path: &str) -> bool {
        let mut own_folders = self.exec.caches.iter().map(|(_, folder)| folder).chain([&self.exec.workspace]);
        !own_folders.any(|folder| Path::new(path).starts_with(folder))
    }

    async fn exec_context(&self, _: Option<&str>) -> Result<ExecContext, Fault> {
        Ok(self.exec.clone())
    }

    async fn shell(&self, _: &ExecUser) -> Result<Process, Fault> {
        self.processes.shell().await.map_err(|error| FaultKind::Engine.io("cannot start a shell", &error))
    }

    async fn terminal(&self, _: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        self.processes.terminal(script).await.map_err(|error| FaultKind::Engine.io("cannot open a terminal", &error))
    }

    async fn stop(&self, exec: &ExecContext, mark: Mark, how: Stopping) -> Result<(), Fault> {
        let group = tokio::fs::read_to_string(format!("{}/{mark}.group", exec.control)).await.unwrap_or_default();
        self.processes.end(Some((mark, group.trim().parse().ok().map(Pid::from_raw))), how).await
    }

    async fn set_deadline(&self, from_now: Duration) {
        self.processes.tell_keeper(deadline_line(from_now)).await;
    }
}
