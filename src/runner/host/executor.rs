//! Runs a `host` job's programs as local processes.

use std::{path::Path, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::processes::Processes;
use crate::{
    model::{
        clock::FOR_EVER,
        outcome::{Fault, FaultKind},
    },
    runner::contract::{ExecContext, ExecUser, Executor},
    shell::{Mark, Process, Program, Shell, Stopping, Terminal},
};

pub struct HostExecutor {
    /// Every phase runs as the caller, so all have the same.
    pub exec: ExecContext,
    pub processes: Arc<Processes>,
    /// For programs that are not among the job's processes.
    pub outside: Arc<dyn Shell>,
}

#[async_trait]
impl Executor for HostExecutor {
    fn workspace(&self) -> &str {
        &self.exec.workspace
    }

    fn is_host_path(&self, path: &str) -> bool {
        let mut own_directories = self.exec.caches.iter().map(|(_, directory)| directory).chain([&self.exec.workspace]);
        !own_directories.any(|directory| Path::new(path).starts_with(directory))
    }

    async fn exec_context(&self, _: Option<&str>) -> Result<ExecContext, Fault> {
        Ok(self.exec.clone())
    }

    async fn shell(&self, _: &ExecUser, mark: Option<Mark>) -> Result<Process, Fault> {
        self.processes.shell(mark).await.map_err(|error| FaultKind::Engine.io("cannot start a shell", &error))
    }

    async fn terminal(&self, _: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        self.processes.terminal(script).await.map_err(|error| FaultKind::Engine.io("cannot open a terminal", &error))
    }

    async fn stop(&self, _: &ExecContext, mark: Mark, Stopping { grace, wants_stacks }: Stopping) -> Result<(), Fault> {
        if !wants_stacks {
            return self.processes.end(Some(mark), grace).await;
        }
        self.outside.ask(&Program::abort_python(mark, false)).await.ok();
        // The supervisor must not kill those that handle TERM before they have printed their stacks.
        if let Ok(ended) = tokio::time::timeout(grace, self.processes.end(Some(mark), FOR_EVER)).await {
            return ended;
        }
        self.outside.ask(&Program::abort_python(mark, true)).await.ok();
        self.processes.end(Some(mark), Duration::ZERO).await
    }

    async fn set_deadline(&self, from_now: Duration) {
        self.processes.set_deadline(from_now).await;
    }
}
