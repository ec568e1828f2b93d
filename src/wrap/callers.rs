//! The processes of a run that wait for jobrun just now: clients of the socket, and the agent's hooks.

use std::{
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    sync::{Arc, Mutex, Weak},
};

use nix::unistd::Pid;
use tokio_util::sync::CancellationToken;

use crate::base::processes::{lineage, own_id};

#[derive(Clone, Default)]
pub struct Callers(Arc<Mutex<Vec<Weak<Caller>>>>);

/// It counts until it is dropped.
pub struct Caller {
    process: Option<Pid>,
    /// It and its ancestors, by the ids that the agent knows. They may be dead by the time that these are needed.
    lineage: Vec<Pid>,
    /// Set when it has gone, or its step was cancelled.
    pub give_up: CancellationToken,
}

impl Callers {
    pub fn add(&self, process: Option<Pid>) -> Arc<Caller> {
        let lineage = process.into_iter().flat_map(lineage).map(own_id).collect();
        let caller = Arc::new(Caller { process, lineage, give_up: CancellationToken::new() });
        let mut all = self.0.lock().unwrap();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&caller));
        caller
    }

    fn all(&self) -> Vec<Arc<Caller>> {
        self.0.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }

    /// Later callers wait as usual.
    pub fn cancel_all(&self) {
        self.all().iter().for_each(|caller| caller.give_up.cancel());
    }

    /// Other steps may run in the background, and go on waiting.
    pub fn cancel_below(&self, process: Pid) {
        self.all().iter().filter(|caller| caller.lineage.contains(&process)).for_each(|caller| caller.give_up.cancel());
    }

    /// Under an agent, that is their step's log.
    pub fn write_to_stderr(&self, line: &[u8]) {
        let mut processes = Vec::from_iter(self.all().iter().filter_map(|caller| caller.process));
        processes.sort();
        processes.dedup();
        processes.into_iter().for_each(|process| write_to_stderr_of(process, line));
    }
}

pub fn write_to_stderr_of(process: Pid, line: &[u8]) {
    // Its reader may be gone or slow, and must not hold us up.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let stderr = File::options().append(true).custom_flags(flags).open(format!("/proc/{process}/fd/2"));
    stderr.and_then(|mut stderr| stderr.write_all(line)).ok();
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_one_step_leaves_the_waits_of_others_alone() {
        let callers = Callers::default();
        let inside = callers.add(Some(nix::unistd::getpid()));
        let outside = callers.add(Some(nix::unistd::getppid()));
        callers.cancel_below(nix::unistd::getpid());
        assert_eq!([&inside, &outside].map(|caller| caller.give_up.is_cancelled()), [true, false]);
        callers.cancel_below(nix::unistd::getppid());
        assert!(outside.give_up.is_cancelled());
    }
}
