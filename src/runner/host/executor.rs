//! Runs a `host` job's programs as local shells. Each has a supervisor, which knows all the processes that it starts.

use std::{
    io,
    os::fd::OwnedFd,
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, future::join_all};
use nix::pty::{OpenptyResult, openpty};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::{
    net::unix::pipe,
    time::{Instant, timeout},
};
use tokio_util::io::ReaderStream;

use crate::{
    base::{
        blocking,
        processes::{command_line, descendants},
        raw,
    },
    model::{FOR_EVER, Fault, FaultKind},
    run::{CommandLine, Fallback, LAST_MOMENT, Left, Order, Supervised, is_watchdog},
    runner::{
        context::Context,
        contract::{ExecContext, ExecUser, Executor},
    },
    shell::{Chunk, Mark, Process, Program, Shell, Stopping, Terminal, WindowSize},
};

pub struct HostExecutor {
    /// Every phase runs as the caller, so all have the same.
    pub exec: ExecContext,
    pub processes: Arc<Processes>,
    /// For programs that are not among the job's processes.
    pub outside: Arc<dyn Shell>,
    pub why_programs_cannot_run: Option<String>,
}

#[async_trait]
impl Executor for HostExecutor {
    fn workspace(&self) -> &str {
        &self.exec.workspace
    }

    fn is_host_path(&self, path: &str) -> bool {
        let mut own_directories = self.exec.caches.iter().map(|(_, directory)| directory).chain([&self.exec.workspace]);
        !own_directories.any(|directory| Path::new(path).starts_with(directory))
    }

    fn why_programs_cannot_run(&self) -> Option<&str> {
        self.why_programs_cannot_run.as_deref()
    }

    async fn exec_context(&self, _: Option<&str>) -> Result<ExecContext, Fault> {
        Ok(self.exec.clone())
    }

    async fn shell(&self, _: &ExecUser, mark: Option<Mark>) -> Result<Process, Fault> {
        self.processes.shell(mark).await.map_err(|error| FaultKind::Engine.io("cannot start a shell", &error))
    }

    async fn terminal(&self, _: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        self.processes.terminal(script).await.map_err(|error| FaultKind::Engine.io("cannot open a terminal", &error))
    }

    async fn stop(&self, _: &ExecContext, mark: Mark, Stopping { grace, wants_stacks }: Stopping) -> Result<(), Fault> {
        if !wants_stacks {
            return self.processes.end(Some(mark), grace).await;
        }
        self.outside.ask(&Program::abort_python(mark, false)).await.ok();
        // The supervisor must not kill those that handle TERM before they have printed their stacks.
        if let Ok(ended) = tokio::time::timeout(grace, self.processes.end(Some(mark), FOR_EVER)).await {
            return ended;
        }
        self.outside.ask(&Program::abort_python(mark, true)).await.ok();
        self.processes.end(Some(mark), Duration::ZERO).await
    }

    async fn set_deadline(&self, from_now: Duration) {
        self.processes.set_deadline(from_now).await;
    }
}

pub struct Processes {
    context: Context,
    /// Those that may still have processes, each with the mark of its script.
    shells: Mutex<Vec<(Option<Mark>, Arc<Supervised>)>>,
}

impl Processes {
    pub fn new(context: Context) -> Self {
        Self { context, shells: Mutex::default() }
    }

    pub async fn shell(&self, mark: Option<Mark>) -> io::Result<Process> {
        let ((its_stdin, stdin), (stdout, its_stdout), (stderr, its_stderr)) = (io::pipe()?, io::pipe()?, io::pipe()?);
        let shell = self.start("-s", mark, [its_stdin.into(), its_stdout.into(), its_stderr.into()]).await?;
        let read =
            |pipe: OwnedFd| pipe::Receiver::from_owned_fd(pipe).map(|pipe| ReaderStream::with_capacity(pipe, 64 << 10));
        let stdout = read(stdout.into())?.map(|bytes| Chunk::Stdout(bytes.unwrap_or_default()));
        let stderr = read(stderr.into())?.map(|bytes| Chunk::Stderr(bytes.unwrap_or_default()));
        Ok(Process {
            stdin: Box::pin(pipe::Sender::from_owned_fd(stdin.into())?),
            output: futures::stream::select(stdout, stderr).boxed(),
            exit_code: shell.exit_code().boxed(),
        })
    }

    pub async fn terminal(&self, script: &str) -> io::Result<Terminal> {
        let OpenptyResult { master, slave } = openpty(None, None)?;
        for side in [&master, &slave] {
            rustix::io::fcntl_setfd(side, rustix::io::FdFlags::CLOEXEC)?;
        }
        let shell =
            self.start(script, None, [slave.try_clone()?.into(), slave.try_clone()?.into(), slave.into()]).await?;
        let side = || master.try_clone().map(|side| tokio::fs::File::from_std(side.into()));
        let output = ReaderStream::new(side()?).map(|bytes| Chunk::Stdout(bytes.unwrap_or_default())).boxed();
        let process = Process { stdin: Box::pin(side()?), output, exit_code: shell.exit_code().boxed() };
        let resize = move |WindowSize { rows, columns }| {
            tcsetwinsize(&master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).ok();
            std::future::ready(()).boxed()
        };
        Ok(Terminal { process, resize: Box::new(resize) })
    }

    /// The shell gets nothing of jobrun's environment but `PATH`, `HOME` and the umask.
    async fn start(&self, argument: &str, mark: Option<Mark>, streams: [Stdio; 3]) -> io::Result<Arc<Supervised>> {
        let Context { run, marks, loss, .. } = &self.context;
        let variable = |name: &str| Some((name.into(), raw::os_from_text(&run.environment.get(name)?)));
        let command_line = CommandLine {
            words: vec!["/bin/sh".into(), argument.into()],
            variables: ["PATH", "HOME"].into_iter().filter_map(variable).collect(),
            umask: run.environment.umask,
            has_own_session: true,
            mark: None,
            wants_pid_namespace: false,
        };
        let fallback = Fallback { mark: *marks, loss: loss.clone() };
        let shell = Arc::new(Supervised::start(command_line, streams, fallback, &run.environment).await?);
        self.shells.lock().unwrap().push((mark, shell.clone()));
        let kill_time = *run.clock.kill_time().borrow();
        shell.send(Order::Deadline(kill_time.saturating_duration_since(Instant::now()))).await;
        Ok(shell)
    }

    /// Those of one script, or else all.
    fn shells(&self, mark: Option<Mark>) -> Vec<Arc<Supervised>> {
        let mut shells = self.shells.lock().unwrap();
        shells.retain(|(_, shell)| !shell.has_ended());
        shells.iter().filter(|(its, _)| mark.is_none() || *its == mark).map(|(_, shell)| shell.clone()).collect()
    }

    pub async fn set_deadline(&self, from_now: Duration) {
        for shell in self.shells(None) {
            shell.send(Order::Deadline(from_now)).await;
        }
    }

    /// Ends one script's processes, or else all.
    pub async fn end(&self, mark: Option<Mark>, grace: Duration) -> Result<(), Fault> {
        let shells = self.shells(mark);
        if join_all(shells.iter().map(|shell| shell.end(grace))).await.iter().all(|left| *left == Left::Nothing) {
            return Ok(());
        }
        Err(FaultKind::Engine.because("some of the phase's processes could not be ended"))
    }

    /// The processes that scripts have left running, for [`left_processes::report`](crate::runner::left_processes::report).
    pub async fn listing(&self) -> String {
        let shells = self.shells(None);
        if timeout(LAST_MOMENT, join_all(shells.iter().map(|shell| shell.ended()))).await.is_ok() {
            return String::new();
        }
        let supervisors = Vec::from_iter(self.shells(None).iter().map(|shell| shell.supervisor));
        blocking(move || {
            let mut found = descendants(&supervisors, is_watchdog);
            found.sort();
            let commands = found.into_iter().map(|process| (process, command_line(process).replace('\n', "\r")));
            commands
                .filter(|(_, command)| command != "/bin/sh -s")
                .map(|(process, command)| format!("{process} {command}\n"))
                .collect()
        })
        .await
    }
}
