//! The runs that the watch has started. Each is a process of its own, so that none can take the others down.

use std::{
    ffi::OsString,
    fmt, io,
    process::{ExitStatus, Stdio},
};

use futures::future::select_all;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::process::{Child, Command};

use crate::{base::Environment, forge::github::activity::PullSummary};

/// A pull request at one commit.
#[derive(Debug, Clone, PartialEq)]
pub struct PullHead {
    pub number: u64,
    pub sha: String,
}

impl From<&PullSummary> for PullHead {
    fn from(pull: &PullSummary) -> Self {
        Self { number: pull.number, sha: pull.head.sha.clone() }
    }
}

impl fmt::Display for PullHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} at {:.12}", self.number, self.sha)
    }
}

struct Running {
    head: PullHead,
    process: Child,
    is_stopping: bool,
}

pub struct Ended {
    pub head: PullHead,
    pub exit: io::Result<ExitStatus>,
    /// Whether the watch had cancelled it.
    pub was_stopped: bool,
}

pub struct Children {
    /// jobrun's arguments, but for the pull request and the commit.
    arguments: Vec<OsString>,
    environment: Environment,
    max: usize,
    running: Vec<Running>,
}

impl Children {
    pub fn new(arguments: Vec<OsString>, environment: Environment, max: usize) -> Self {
        Self { arguments, environment, max, running: Vec::new() }
    }

    pub fn has_room(&self) -> bool {
        self.running.len() < self.max
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn tests(&self, sha: &str) -> bool {
        self.running.iter().any(|child| child.head.sha == sha)
    }

    /// Of those that have not been told to stop.
    pub fn heads(&self) -> Vec<PullHead> {
        self.running.iter().filter(|child| !child.is_stopping).map(|child| child.head.clone()).collect()
    }

    /// The calling thread must live as long as the process, since its end cancels the run.
    pub fn start(&mut self, head: PullHead) -> io::Result<()> {
        let mut command = Command::from(self.environment.command(&self.environment.program));
        command.args(&self.arguments).args(["--pr", &head.number.to_string(), "--sha", &head.sha]);
        // Ctrl-C reaches it through the watch, and only once. A second signal would cut its last phases short.
        command.stdin(Stdio::null()).process_group(0);
        if self.max > 1 {
            command.stdout(Stdio::null());
        }
        #[cfg(target_os = "linux")]
        cancel_when_we_die(&mut command);
        self.running.push(Running { head, process: command.spawn()?, is_stopping: false });
        Ok(())
    }

    pub fn stop(&mut self, head: &PullHead) {
        for child in self.running.iter_mut().filter(|child| child.head == *head) {
            child.is_stopping = true;
            if let Some(id) = child.process.id() {
                kill(Pid::from_raw(id.cast_signed()), Signal::SIGTERM).ok();
            }
        }
    }

    /// Never resolves if there are none. Dropping this future loses nothing.
    pub async fn next_end(&mut self) -> Ended {
        if self.running.is_empty() {
            return std::future::pending().await;
        }
        let (exit, index, _) = select_all(self.running.iter_mut().map(|child| Box::pin(child.process.wait()))).await;
        let Running { head, is_stopping, .. } = self.running.remove(index);
        Ended { head, exit, was_stopped: is_stopping }
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn cancel_when_we_die(command: &mut Command) {
    // SAFETY: between fork and exec, this makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)) };
}
