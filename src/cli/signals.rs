//! Turns the signals that this process gets into the cancel of a run.

use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use super::actions_step::Step;
use crate::{forge::ci_agent::Agent, model::cancel::Cancel};

/// Listens until it is dropped.
pub struct Signals {
    _listening: JoinSet<()>,
}

impl Signals {
    pub fn listen(cancel: &Cancel, agent: Option<Agent>) -> Self {
        let mut kinds = vec![(SignalKind::interrupt(), "SIGINT"), (SignalKind::terminate(), "SIGTERM")];
        if !hangup_is_ignored() {
            kinds.push((SignalKind::hangup(), "SIGHUP"));
        }
        let mut listening = JoinSet::new();
        for (kind, name) in kinds {
            let mut signals = signal(kind).expect("any process may catch this signal");
            let cancel = cancel.clone();
            listening.spawn(async move {
                while signals.recv().await.is_some() {
                    cancel.insist(format!("cancelled by {name}"));
                }
            });
        }
        if agent == Some(Agent::GitHub) {
            listening.spawn(Step::find().cancel_when_over(cancel.clone()));
        }
        Self { _listening: listening }
    }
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
