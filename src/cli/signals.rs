//! Cancels a run when this process gets a signal, or when the step of GitHub Actions that started it is over.
//!
//! GitHub cancels a step by signalling only its first process, and jobrun may be far below that.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use nix::unistd::{Pid, getpgrp, getppid, tcgetpgrp};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use crate::{
    base::processes,
    forge::ci_agent::{Agent, WorkerEvent, WorkerLog},
    model::cancel::Cancel,
};

/// Listens until it is dropped.
pub struct Signals {
    _listening: JoinSet<()>,
}

impl Signals {
    pub fn listen(cancel: &Cancel, agent: Option<Agent>) -> Self {
        Self::start(cancel, agent, || false)
    }

    /// A wrapped command shares our terminal and gets Ctrl-C itself. It decides what that means.
    /// `is_running` says whether it has started.
    pub fn listen_beside_command(cancel: &Cancel, agent: Option<Agent>, is_running: Arc<AtomicBool>) -> Self {
        Self::start(cancel, agent, move || is_running.load(Ordering::SeqCst) && is_in_foreground())
    }

    fn start(
        cancel: &Cancel,
        agent: Option<Agent>,
        ignores_ctrl_c: impl Fn() -> bool + Clone + Send + 'static,
    ) -> Self {
        let mut kinds = vec![(SignalKind::interrupt(), "SIGINT"), (SignalKind::terminate(), "SIGTERM")];
        if !hangup_is_ignored() {
            kinds.push((SignalKind::hangup(), "SIGHUP"));
        }
        let mut listening = JoinSet::new();
        for (kind, name) in kinds {
            let mut signals = signal(kind).expect("any process may catch this signal");
            let cancel = cancel.clone();
            let ignores_ctrl_c = ignores_ctrl_c.clone();
            listening.spawn(async move {
                while signals.recv().await.is_some() {
                    if kind != SignalKind::interrupt() || !ignores_ctrl_c() {
                        cancel.insist(format!("cancelled by {name}"));
                    }
                }
            });
        }
        if agent == Some(Agent::GitHub) {
            listening.spawn(ActionsStep::find().cancel_when_over(cancel.clone()));
        }
        Self { _listening: listening }
    }
}

/// Whether a terminal's Ctrl-C goes to this process.
fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// As under `nohup`, which a handler would undo.
#[allow(unsafe_code)]
fn hangup_is_ignored() -> bool {
    // SAFETY: with no new action, sigaction only fills in `current`, for which zeros are valid.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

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
