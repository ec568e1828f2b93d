//! A command that runs on this machine under a supervisor, as the run sees it.

use std::{io, os::fd::AsRawFd, process::Stdio, time::Duration};

use nix::unistd::{Pid, geteuid};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    process::{Child, Command},
    sync::{Mutex, watch},
};

use super::{
    pid_namespace,
    processes::{Left, kill_marked},
    supervisor::{CommandLine, Order, Report, SUPERVISOR_NAME, own_program},
};
use crate::{
    base::Environment,
    model::{FaultKind, Loss},
    shell::Mark,
};

type Reports = Lines<BufReader<OwnedReadHalf>>;

/// Dropping it kills all of the command's processes.
pub struct Supervised {
    pub supervisor: Pid,
    orders: Mutex<OwnedWriteHalf>,
    state: watch::Receiver<State>,
}

#[derive(Default)]
struct State {
    exit_code: Option<u8>,
    /// Present once the supervisor has ended.
    left: Option<Left>,
}

/// What to do if a supervisor is killed.
#[derive(Clone)]
pub struct Fallback {
    /// Its processes are then known only by this.
    pub mark: Mark,
    pub loss: Loss,
}

impl Supervised {
    /// `streams` are the command's stdin, stdout and stderr.
    pub async fn start(
        command_line: CommandLine,
        streams: [Stdio; 3],
        fallback: Fallback,
        environment: &Environment,
    ) -> io::Result<Self> {
        let mut command = own_program(SUPERVISOR_NAME, environment);
        let [stdin, stdout, stderr] = streams;
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        if command_line.has_own_session {
            command.current_dir("/");
        }
        let (child, socket) = spawn_with_socket(command, command_line.wants_pid_namespace)?;
        let supervisor = Pid::from_raw(child.id().expect("it was not waited for").cast_signed());
        let (reports, orders) = socket.into_split();
        let mut reports = BufReader::new(reports).lines();
        let (sender, state) = watch::channel(State::default());
        let supervised = Self { supervisor, orders: orders.into(), state };
        supervised.send(command_line).await;
        if let Some(Report::CannotStart(number)) = next_report(&mut reports).await {
            return Err(io::Error::from_raw_os_error(number));
        }
        tokio::spawn(follow(child, reports, sender, fallback));
        Ok(supervised)
    }

    /// A supervisor that has ended needs no orders.
    pub async fn send(&self, order: impl Serialize) {
        let line = format!("{}\n", serde_json::json!(order));
        self.orders.lock().await.write_all(line.as_bytes()).await.ok();
    }

    /// That of the command's first process. None if the supervisor was killed before it could tell.
    pub fn exit_code(&self) -> impl Future<Output = Option<u8>> + use<> {
        let mut state = self.state.clone();
        async move { state.wait_for(|state| state.exit_code.is_some()).await.ok()?.exit_code }
    }

    pub fn has_ended(&self) -> bool {
        self.state.borrow().left == Some(Left::Nothing)
    }

    /// Resolves when the last process has gone, or cannot be ended.
    pub async fn ended(&self) -> Left {
        let left = self.state.clone().wait_for(|state| state.left.is_some()).await.map(|state| state.left);
        left.ok().flatten().unwrap_or(Left::Stuck)
    }

    /// Sends TERM to all of the command's processes, and KILL after `grace`.
    pub async fn end(&self, grace: Duration) -> Left {
        self.send(Order::End(grace)).await;
        self.ended().await
    }
}

/// The child gets the other end of the socket, and its number as an argument.
#[allow(unsafe_code)]
fn spawn_with_socket(mut command: Command, wants_pid_namespace: bool) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    command.arg(theirs.as_raw_fd().to_string());
    // SAFETY: between fork and exec, this makes one system call and allocates nothing.
    unsafe { command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?)) };
    ours.set_nonblocking(true)?;
    let isolated = if wants_pid_namespace { pid_namespace::spawn_in_new(&mut command) } else { None };
    Ok((isolated.map_or_else(|| command.spawn(), Ok)?, UnixStream::from_std(ours)?))
}

async fn next_report(reports: &mut Reports) -> Option<Report> {
    serde_json::from_str(&reports.next_line().await.ok()??).ok()
}

async fn follow(mut supervisor: Child, mut reports: Reports, state: watch::Sender<State>, fallback: Fallback) {
    let left = loop {
        match next_report(&mut reports).await {
            Some(Report::Exited(code)) => state.send_modify(|state| state.exit_code = Some(code)),
            Some(Report::Ended(left)) => break left,
            _ => {
                fallback.loss.declare(FaultKind::Engine.because("the supervisor of its processes was killed").into());
                break kill_marked(fallback.mark, geteuid()).await;
            }
        }
    };
    state.send_modify(|state| state.left = Some(left));
    drop(state);
    supervisor.wait().await.ok();
}
