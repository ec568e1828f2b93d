//! The ways in which a run is asked to end.

use std::{io, path::Path, time::Duration};

use nix::unistd::{Pid, getppid};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    signal::unix::{SignalKind, signal},
};

use crate::{
    base::{environment::Environment, files},
    forge::ci_agent::Agent,
    model::cancel::Cancel,
};

/// A named pipe in the work folder. Unlike a process id, it cannot come to mean another process.
const CANCEL_PIPE: &str = "cancel";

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

pub fn listen_for_command(work: &Path, cancel: &Cancel) -> io::Result<()> {
    let path = work.join(CANCEL_PIPE);
    files::make_fifo(&path)?;
    // With a writer of our own, a read waits rather than finds the end.
    let (mut reader, writer) =
        (pipe::OpenOptions::new().open_receiver(&path)?, pipe::OpenOptions::new().open_sender(&path)?);
    let cancel = cancel.clone();
    tokio::spawn(async move {
        let _writer = writer;
        while reader.read_u8().await.is_ok() {
            cancel.insist("cancelled by jobrun cancel");
        }
    });
    Ok(())
}

/// Asks the run that owns `work` to end. Fails if there is none.
pub async fn send_command(work: &Path) -> io::Result<()> {
    tokio::io::AsyncWriteExt::write_u8(&mut pipe::OpenOptions::new().open_sender(work.join(CANCEL_PIPE))?, b'\n').await
}
