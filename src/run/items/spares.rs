//! Starting a shell takes long enough to leave a card idle. So the next items' shells start beside the running ones.

use std::time::Duration;

use crate::run::{active_job::ActiveJob, script::SpareShell};

/// How long an item has the machine to itself before a shell starts beside it.
const DELAY: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct SpareShells {
    ready: Vec<SpareShell>,
    starting: usize,
}

impl SpareShells {
    pub fn take(&mut self) -> Option<SpareShell> {
        self.ready.pop()
    }

    /// None if there are `wanted` already. What the future gives goes to [`Self::add`].
    pub fn start<'a>(
        &mut self,
        job: &'a ActiveJob,
        user: Option<String>,
        wanted: usize,
    ) -> Option<impl Future<Output = Option<SpareShell>> + use<'a>> {
        if self.ready.len() + self.starting >= wanted {
            return None;
        }
        self.starting += 1;
        Some(async move {
            tokio::time::sleep(DELAY).await;
            let who = job.executor.exec_context(user.as_deref()).await.ok()?.who;
            Some(SpareShell { process: job.executor.shell(&who).await.ok()?, who })
        })
    }

    pub fn add(&mut self, shell: Option<SpareShell>) {
        self.starting -= 1;
        self.ready.extend(shell);
    }
}
