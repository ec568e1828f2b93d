//! Turns the signals that this process gets into the cancel of a run.

use std::{io, time::Duration};

use nix::unistd::{Pid, getppid};
use tokio::signal::unix::{SignalKind, signal};

use crate::{base::environment::Environment, forge::ci_agent::Agent, model::cancel::Cancel};

pub fn listen(cancel: &Cancel, environment: &Environment) -> io::Result<()> {
    let mut kinds = vec![(SignalKind::interrupt(), "SIGINT"), (SignalKind::terminate(), "SIGTERM")];
    kinds.extend((!hangup_is_ignored()).then_some((SignalKind::hangup(), "SIGHUP")));
    for (kind, name) in kinds {
        let (mut signals, cancel) = (signal(kind)?, cancel.clone());
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                cancel.insist(format!("cancelled by {name}"));
            }
        });
    }
    if Agent::detect(environment) == Some(Agent::GitHub) {
        tokio::spawn(watch_parent(getppid(), cancel.clone()));
    }
    Ok(())
}

/// GitHub cancels a step by signalling only its shell.
async fn watch_parent(parent: Pid, cancel: Cancel) {
    while getppid() == parent {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    cancel.request("cancelled, as the step's shell has ended");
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
