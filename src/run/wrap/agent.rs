//! `jobrun wrap --agent`: the life of GitHub's runner agent, from job to job.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{
    Wrapper,
    agent_job::AgentJob,
    hooks::{HookEvent, Hooks},
};
use crate::{
    model::{
        cancel::Cancel,
        outcome::{Fault, FaultKind},
    },
    runner::wrap::Command,
};

/// How long the agent gets to end its job and tell GitHub: after we have asked it, and again for what it leaves running.
const AGENT_GRACE: Duration = Duration::from_secs(60);

impl Wrapper {
    /// Runs the agent until it ends, and gives its exit code.
    pub async fn run_agent(mut self, mut command: Command, stop: Cancel) -> Result<u8, Fault> {
        let outside = &self.settings.environment;
        let hooks = Hooks::install(&self.folder, &mut self.variables, outside)
            .map_err(|error| FaultKind::Disk.io("cannot write the agent's hooks in /tmp", &error))?;
        self.start_command(&mut command, &outside.clone().with_variables(self.variables.values()))
            .map_err(|outcome| FaultKind::Request.because(outcome.reason().unwrap_or_default()))?;
        let has_ended = CancellationToken::new();
        let living = async {
            let code = wait_for_agent(&mut command, &stop).await;
            command.end(AGENT_GRACE, &stop).await;
            has_ended.cancel();
            code
        };
        let (code, ()) = tokio::join!(living, self.serve_jobs(&hooks, &has_ended));
        command.close().await;
        Ok(code)
    }

    async fn serve_jobs(&self, hooks: &Hooks, has_ended: &CancellationToken) {
        while let Some(call) = has_ended.run_until_cancelled(hooks.next_call()).await {
            match call.event {
                HookEvent::Started => AgentJob::run(self, hooks, call).await,
                // Its run has ended already, or never began.
                HookEvent::Completed => call.answer(Ok(())).await,
            }
        }
    }
}

/// The agent's own scripts pass a signal on as it needs, so only the first process gets it.
async fn wait_for_agent(command: &mut Command, stop: &Cancel) -> u8 {
    tokio::select! {
        code = command.wait() => return code.unwrap_or(1),
        _ = stop.after(Duration::ZERO) => command.ask_to_end(),
    }
    tokio::select! {
        code = command.wait() => code.unwrap_or(1),
        outcome = stop.after(AGENT_GRACE) => outcome.exit_code(),
    }
}
