//! Starts local shells, and ends them and all that they start.
//!
//! Where the kernel shows marks, a process is known by its mark. Elsewhere, as on macOS, it is known by
//! its process group, which `setsid` escapes. A *keeper* shell does the ending when jobrun cannot.

use std::{
    fs::File,
    io,
    os::unix::process::ExitStatusExt,
    process::{Output, Stdio},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use nix::{
    pty::{OpenptyResult, openpty},
    sys::{
        signal::{Signal, killpg},
        stat::Mode,
    },
    unistd::Pid,
};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, Command},
    time::sleep,
};
use tokio_util::{io::ReaderStream, sync::CancellationToken};

use crate::{
    base::environment::Environment,
    model::outcome::{Fault, FaultKind},
    runner::left_processes,
    shell::{Chunk, Mark, Process, Program, Stopping, Terminal, WindowSize, scripts},
};

pub struct Processes {
    environment: Environment,
    marks: Mark,
    by_mark: bool,
    keeper: tokio::sync::Mutex<Option<ChildStdin>>,
    pub keeper_ended: CancellationToken,
    /// The process groups that we started and that still have members, unless marks are used.
    groups: Mutex<Vec<Pid>>,
}

/// A job that runs jobrun has used the mark already.
fn marks_work() -> bool {
    let limits = std::fs::read_to_string("/proc/self/limits").unwrap_or_default();
    limits.lines().any(|line| line.split_whitespace().eq(["Max", "file", "locks", "unlimited", "unlimited", "locks"]))
}

/// A shell in a session of its own, with nothing of jobrun's environment but `PATH`, `HOME` and the umask.
/// With `mark`, it bears the series' mark before it runs anything.
#[allow(unsafe_code)]
fn sh(environment: &Environment, mark: Option<Mark>, argument: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command
        .arg(argument)
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.envs(["PATH", "HOME"].into_iter().filter_map(|name| Some((name, environment.get(name)?))));
    let umask = Mode::from_bits_truncate(environment.umask as _);
    let prepare = move || {
        nix::sys::stat::umask(umask);
        #[cfg(target_os = "linux")]
        if let Some(mark) = mark {
            nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_LOCKS, mark.last(), mark.last())?;
        }
        #[cfg(not(target_os = "linux"))]
        let _ = mark;
        nix::unistd::setsid()?;
        // SAFETY: it takes no pointer. It fails, and does nothing, unless stdin is a terminal.
        unsafe { libc::ioctl(0, libc::TIOCSCTTY as _, 0) };
        Ok(())
    };
    // SAFETY: between fork and exec, `prepare` makes four system calls and allocates nothing.
    unsafe { command.pre_exec(prepare) };
    command
}

/// Reads the answer of [`Program::stop`].
fn check_are_gone(output: io::Result<Output>) -> Result<(), Fault> {
    match output {
        Ok(output) if output.stdout.starts_with(b"gone") => Ok(()),
        Ok(_) => Err(FaultKind::Engine.because("some of the phase's processes could not be ended")),
        Err(error) => Err(FaultKind::Engine.io("cannot end the phase's processes", &error)),
    }
}

impl Processes {
    /// The keeper holds `lock` open, so that it lasts until the job's processes are gone.
    pub async fn start(environment: &Environment, marks: Mark, lock: Option<&File>) -> io::Result<Arc<Self>> {
        let by_mark = marks_work();
        let program = Program::new().set("series", marks.series()).set("shares_pids", by_mark);
        let mut keeper = sh(environment, None, "-s")
            .stderr(lock.map_or(Ok(Stdio::null()), |lock| lock.try_clone().map(Stdio::from))?)
            .spawn()?;
        let (mut stdin, mut stdout) = keeper.stdin.take().zip(keeper.stdout.take()).expect("both are piped");
        stdin.write_all(program.then(scripts::MARKED).then(scripts::KEEPER).text().as_bytes()).await?;
        stdout.read_u8().await?;
        let keeper_ended = CancellationToken::new();
        let guard = keeper_ended.clone().drop_guard();
        tokio::spawn(async move { (keeper.wait().await, stdout, guard).0 });
        Ok(Arc::new(Self {
            environment: environment.clone(),
            marks,
            by_mark,
            keeper: Some(stdin).into(),
            keeper_ended,
            groups: Mutex::default(),
        }))
    }

    pub async fn tell_keeper(&self, line: String) {
        if let Some(stdin) = &mut *self.keeper.lock().await {
            stdin.write_all(format!("{line}\n").as_bytes()).await.ok();
        }
    }

    async fn change_groups(&self, change: impl FnOnce(&mut Vec<Pid>)) {
        change(&mut self.groups.lock().unwrap());
        let line = self.groups.lock().unwrap().iter().map(|group| format!(" {group}")).collect::<String>();
        self.tell_keeper(format!("={line}")).await;
    }

    pub async fn shell(self: &Arc<Self>) -> io::Result<Process> {
        let mut child = sh(&self.environment, self.by_mark.then_some(self.marks), "-s").spawn()?;
        let stdin = child.stdin.take().expect("it is piped");
        let stdout = child.stdout.take().expect("it is piped");
        let stderr = child.stderr.take().expect("it is piped");
        let stdout =
            ReaderStream::with_capacity(stdout, 64 << 10).map(|bytes| Chunk::Stdout(bytes.unwrap_or_default()));
        let stderr = ReaderStream::new(stderr).map(|bytes| Chunk::Stderr(bytes.unwrap_or_default()));
        let output = futures::stream::select(stdout, stderr).boxed();
        Ok(Process { stdin: Box::pin(stdin), output, exit_code: self.adopt(child).await })
    }

    pub async fn terminal(self: &Arc<Self>, script: &str) -> io::Result<Terminal> {
        let OpenptyResult { master, slave } = openpty(None, None)?;

        for side in [&master, &slave] {
            rustix::io::fcntl_setfd(side, rustix::io::FdFlags::CLOEXEC)?;
        }
        let mut command = sh(&self.environment, self.by_mark.then_some(self.marks), script);
        let child = command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave).spawn()?;
        let side = || master.try_clone().map(|side| tokio::fs::File::from_std(side.into()));
        let output = ReaderStream::new(side()?).map(|bytes| Chunk::Stdout(bytes.unwrap_or_default())).boxed();
        let process = Process { stdin: Box::pin(side()?), output, exit_code: self.adopt(child).await };
        let resize = move |WindowSize { rows, columns }| {
            tcsetwinsize(&master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).ok();
            std::future::ready(()).boxed()
        };
        Ok(Terminal { process, resize: Box::new(resize) })
    }

    /// Takes charge of a new shell's processes. The future that it gives is the shell's exit code.
    async fn adopt(self: &Arc<Self>, mut child: Child) -> BoxFuture<'static, Option<u8>> {
        let group = if self.by_mark { None } else { child.id().map(|id| Pid::from_raw(id.cast_signed())) };
        if let Some(group) = group {
            self.change_groups(|groups| groups.push(group)).await;
        }
        let own = self.clone();
        let (sender, exit_code) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let status = child.wait().await.ok()?;
            sender.send(status.code().or(status.signal().map(|signal| 128 + signal))? as u8).ok();
            // Once the group is empty, its id may become another's.
            while killpg(group?, None).is_ok() {
                sleep(Duration::from_millis(50)).await;
            }
            own.change_groups(|groups| groups.retain(|other| Some(*other) != group)).await;
            Some(())
        });
        exit_code.map(Result::ok).boxed()
    }

    /// Ends one script's processes, given its mark and its group, or else all.
    pub async fn end(&self, script: Option<(Mark, Option<Pid>)>, how: Stopping) -> Result<(), Fault> {
        if !self.by_mark {
            self.end_groups(|group| script.is_none_or(|(_, its)| its == Some(*group)), how.grace).await;
            return Ok(());
        }
        let digits = script.map_or(self.marks.series().to_string(), |(mark, _)| mark.to_string());
        check_are_gone(self.output_of(&Program::stop(digits, how)).await)
    }

    /// Ends all. Also gives the listing of the job's own for [`left_processes::report`].
    pub async fn end_left_processes(&self) -> (String, Result<(), Fault>) {
        if !self.by_mark {
            let listing = self.list_groups().await;
            self.end_groups(|_| true, left_processes::GRACE).await;
            return (listing, Ok(()));
        }
        let output = self.output_of(&left_processes::stop_program(self.marks)).await;
        let listing = output.as_ref().map(|output| String::from_utf8_lossy(&output.stderr).into_owned());
        (listing.unwrap_or_default(), check_are_gone(output))
    }

    async fn list_groups(&self) -> String {
        let groups = self.groups.lock().unwrap().iter().map(|group| format!(" {group} ")).collect::<String>();
        let output = self.output_of(&Program::new().set("groups", groups).then(scripts::LIST_GROUPS)).await;
        output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
    }

    async fn end_groups(&self, is_meant: impl Fn(&Pid) -> bool, grace: Duration) {
        for (signal, pause) in [(Signal::SIGTERM, grace), (Signal::SIGKILL, Duration::from_millis(100))] {
            let groups = self.groups.lock().unwrap().clone();
            if groups.into_iter().filter(&is_meant).filter(|group| killpg(*group, signal).is_ok()).count() > 0 {
                sleep(pause).await;
            }
        }
    }

    /// The program is not one of the job's processes.
    async fn output_of(&self, program: &Program) -> io::Result<Output> {
        let mut child = sh(&self.environment, None, "-s").spawn()?;
        child.stdin.as_mut().expect("it is piped").write_all(program.text().as_bytes()).await?;
        child.wait_with_output().await
    }

    pub async fn halt(&self) {
        if self.keeper_ended.is_cancelled() {
            self.end(None, Duration::ZERO.into()).await.ok();
        }
        self.keeper.lock().await.take();
        self.keeper_ended.cancelled().await;
    }
}
