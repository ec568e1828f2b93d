//! Follows the worker of one job, by its log.

use std::{sync::Arc, time::Duration};

use nix::unistd::Pid;
use tokio::{sync::watch, time::Instant};

use crate::{
    base::processes,
    forge::ci_agent::{JobResult, WorkerEvent, WorkerLog},
    model::{Fault, FaultKind},
    wrap::{blame::Blame, callers::Callers},
};

const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct WorkerState {
    pub is_cancelled: bool,
    /// Why that may be the work of the job's `timeout-minutes`.
    pub time_lost: Option<String>,
    pub has_failed: bool,
    /// The machine's part in the first step that has failed.
    pub fault: Option<Fault>,
    pub result: Option<JobResult>,
    pub is_gone: bool,
}

pub struct WorkerWatch {
    pub worker: Pid,
    pub log: Option<WorkerLog>,
    pub callers: Callers,
    pub blame: Arc<Blame>,
    pub state: watch::Sender<WorkerState>,
}

impl WorkerWatch {
    pub async fn run(mut self) {
        let job_began = Instant::now();
        let mut step_began = job_began;
        let mut last_look = job_began;
        loop {
            let this_look = Instant::now();
            // Before the log is read, so that its last lines are not missed.
            let is_gone = processes::parent_of(self.worker).is_none();
            for event in self.log.as_mut().map(WorkerLog::read).unwrap_or_default() {
                match event {
                    WorkerEvent::JobCancelled => self.note_cancel(job_began),
                    // The agent goes on waiting for its own `docker create`, and leaves a step's `docker run` alive.
                    WorkerEvent::StepCancelled => {
                        self.note_cancel(job_began);
                        self.callers.cancel_all();
                    }
                    WorkerEvent::Interrupted(process) => self.callers.cancel_below(process),
                    WorkerEvent::StepTimedOut => {
                        if let Some(lost) = self.blame.time_lost_since(step_began) {
                            let reason = format!("a step ran past its timeout-minutes, and {lost}");
                            self.blame.note(FaultKind::Device.because(reason));
                        }
                    }
                    WorkerEvent::StepEnded { has_failed } => {
                        self.end_step(has_failed, last_look).await;
                        step_began = this_look;
                    }
                    WorkerEvent::JobEnded(result) => self.state.send_modify(|state| state.result = Some(result)),
                }
            }
            if is_gone {
                return self.state.send_modify(|state| state.is_gone = true);
            }
            last_look = this_look;
            tokio::time::sleep(POLL).await;
        }
    }

    fn note_cancel(&self, job_began: Instant) {
        let time_lost = self.blame.time_lost_since(job_began);
        self.state.send_modify(|state| (state.is_cancelled, state.time_lost) = (true, time_lost));
    }

    /// What has happened since `last_look` may be part of the next step.
    async fn end_step(&self, has_failed: bool, last_look: Instant) {
        let is_decided = self.state.borrow().has_failed || self.state.borrow().is_cancelled;
        if !has_failed {
            self.blame.forgive_until(last_look);
        } else if !is_decided {
            let fault = self.blame.fault().await;
            self.state.send_modify(|state| (state.has_failed, state.fault) = (true, fault));
        }
    }
}
