//! Runs a job's programs in its pod.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::pod::RunningPod;
use crate::{
    devices::Machine,
    model::outcome::{Fault, FaultKind},
    plan::Site,
    runner::{
        executor::{ExecContext, ExecUser, Executor, deadline_line},
        process::{Process, Terminal},
    },
    scripts::{Mark, Program, Stopping},
};

/// A pod has one user, so every program runs as that.
pub struct PodExecutor {
    pub site: Arc<Site>,
    pub pod: Arc<RunningPod>,
}

#[async_trait]
impl Executor for PodExecutor {
    fn workspace(&self) -> &str {
        &self.site.container.workdir
    }

    fn is_host_path(&self, path: &str) -> bool {
        self.site.is_host_path(path)
    }

    async fn exec_context(&self, _: Option<&str>) -> Result<ExecContext, Fault> {
        Ok(ExecContext::in_container(&self.site, &[], None, &self.pod.identity, "/bin/sh"))
    }

    async fn shell(&self, _: &ExecUser) -> Result<Process, Fault> {
        self.pod.shell().await
    }

    async fn terminal(&self, _: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        self.pod.terminal(script).await
    }

    async fn stop(&self, _: &ExecContext, mark: Mark, how: Stopping) -> Result<(), Fault> {
        match self.pod.ask(&Program::stop(mark, how)).await?.as_str() {
            "gone" => Ok(()),
            _ => Err(FaultKind::Engine.because("some of the phase's processes could not be ended")),
        }
    }

    async fn set_deadline(&self, from_now: Duration) {
        self.pod.tell(&deadline_line(from_now)).await;
    }
}
