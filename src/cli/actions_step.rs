//! Notices when the step of GitHub Actions that started jobrun is over.
//!
//! GitHub cancels a step by signalling only its first process, and jobrun may be far below that.

use std::time::Duration;

use nix::unistd::{Pid, getppid};

use crate::{
    base::processes,
    forge::actions_worker::{WorkerEvent, WorkerLog},
    model::cancel::Cancel,
};

const POLL: Duration = Duration::from_millis(100);

/// jobrun's parent, its parent, and so on. The last is the worker, which is the first that is not of the step.
fn ancestors() -> Vec<Pid> {
    let parent_within_step = |process: &Pid| match processes::has_variable(*process, "GITHUB_ACTIONS=true") {
        true => processes::parent_of(*process),
        false => None,
    };
    std::iter::successors(Some(getppid()), parent_within_step).collect()
}

pub struct ActionsStep {
    ancestors: Vec<Pid>,
    log: Option<WorkerLog>,
}

impl ActionsStep {
    pub fn find() -> Self {
        let ancestors = ancestors();
        Self { log: ancestors.last().and_then(|worker| WorkerLog::follow(*worker)), ancestors }
    }

    pub async fn cancel_when_over(mut self, cancel: Cancel) {
        loop {
            if self.was_interrupted() {
                return cancel.request("cancelled, as the agent has cancelled the step");
            }
            if self.has_lost_an_ancestor() {
                return cancel.request("cancelled, as the step's shell or the agent's worker has ended");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// A shell that waits for a program does not end at that signal. The next one comes 7.5 s later.
    fn was_interrupted(&mut self) -> bool {
        let events = self.log.as_mut().map(WorkerLog::read).unwrap_or_default();
        self.ancestors.iter().any(|ancestor| events.contains(&WorkerEvent::Interrupted(*ancestor)))
    }

    /// An orphan gets another parent. That shows even if a new process has taken the old id.
    fn has_lost_an_ancestor(&self) -> bool {
        getppid() != self.ancestors[0]
            || self.ancestors.windows(2).any(|pair| processes::parent_of(pair[0]) != Some(pair[1]))
    }
}
