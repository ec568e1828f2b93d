//! Turns the signals that this process gets into the cancel of a run.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::unistd::{getpgrp, tcgetpgrp};
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use super::actions_step::ActionsStep;
use crate::{forge::ci_agent::Agent, model::cancel::Cancel};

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
