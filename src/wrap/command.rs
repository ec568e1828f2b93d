//! Starts a wrapped command with jobrun's own terminal and streams, and ends all the processes that it starts.

use std::{
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    process::Stdio,
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{io::AsyncWriteExt, process::Child};

use super::folder::SocketFolder;
use crate::{
    base::{blocking::blocking, environment::Environment, processes},
    model::cancel::Cancel,
    shell::{Mark, Program, scripts},
};

/// After KILL. A process can take long to let go of a card's memory.
const MAX_END: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

pub struct Command {
    mark: Mark,
    /// A shell that ends the marked processes if jobrun is killed.
    keeper: Child,
    /// Absent until it is started.
    child: Option<Child>,
}

impl Command {
    /// From now on, `folder` is removed however jobrun ends.
    pub async fn prepare(folder: &SocketFolder, environment: &Environment) -> io::Result<Self> {
        let mark = Mark::random();
        folder.write_mark(mark)?;
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.arg("-s").env_clear().envs(environment.get("PATH").map(|path| ("PATH", path))).current_dir("/");
        shell.stdin(Stdio::piped()).stdout(folder.lock.try_clone()?).stderr(Stdio::null()).process_group(0);
        let mut keeper = shell.spawn()?;
        let program = Program::new().set("mark", mark).set("folder", folder.path.display());
        let program = program.then(scripts::MARKED).then(scripts::WRAP_KEEPER);
        keeper.stdin.as_mut().expect("it is piped").write_all(program.text().as_bytes()).await?;
        Ok(Self { mark, keeper, child: None })
    }

    /// `words` are the program and its arguments.
    pub fn start(&mut self, words: &[OsString], environment: &Environment) -> io::Result<()> {
        let mut command = tokio::process::Command::from(environment.command(&words[0]));
        command.args(&words[1..]);
        #[cfg(target_os = "linux")]
        set_mark(&mut command, self.mark);
        self.child = Some(command.spawn()?);
        Ok(())
    }

    /// Its exit code, as a shell would give it.
    pub async fn wait(&mut self) -> io::Result<u8> {
        let status = self.child.as_mut().ok_or(io::ErrorKind::NotFound)?.wait().await?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }

    /// Sends TERM to its first process alone.
    pub fn ask_to_end(&self) {
        if let Some(process) = self.first_process() {
            kill(process, Signal::SIGTERM).ok();
        }
    }

    /// None once it has been waited for, since its id may then be another's.
    fn first_process(&self) -> Option<Pid> {
        self.child.as_ref()?.id().map(|id| Pid::from_raw(id.cast_signed()))
    }

    /// Ends it and all that it has started. Returns whether they are gone.
    pub async fn end(&mut self, grace: Duration, cancel: &Cancel) -> bool {
        let mark = self.mark;
        let first = self.first_process();
        let is_gone =
            end_processes(move |process| Some(process) == first || has_mark(process, mark), grace, cancel).await;
        // Without `/proc`, this is all that can be done.
        if let Some(child) = &mut self.child {
            child.start_kill().ok();
        }
        is_gone
    }

    /// Removes the socket's folder. It follows [`Self::end`].
    pub async fn close(mut self) {
        if let Some(stdin) = &mut self.keeper.stdin {
            stdin.write_all(b"\n").await.ok();
        }
        self.keeper.wait().await.ok();
    }
}

/// The limit on resident memory holds the mark if it can. That leaves the usual limit to jobs inside the command.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn set_mark(command: &mut tokio::process::Command, mark: Mark) {
    use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

    let (resource, value) = match getrlimit(Resource::RLIMIT_RSS) {
        Ok((_, RLIM_INFINITY)) => (Resource::RLIMIT_RSS, mark.as_memory_limit()),
        _ => (Resource::RLIMIT_LOCKS, mark.as_lock_limit()),
    };
    let prepare = move || {
        setrlimit(resource, value, value).ok();
        Ok(())
    };
    // SAFETY: between fork and exec, `prepare` makes one system call and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

fn has_mark(process: Pid, mark: Mark) -> bool {
    let limits = std::fs::read_to_string(format!("/proc/{process}/limits")).unwrap_or_default();
    [mark.as_memory_limit(), mark.as_lock_limit()].iter().any(|value| limits.contains(&format!(" {value} ")))
}

/// For a command whose jobrun and keeper were both killed.
pub fn kill_marked(mark: Mark) {
    let began = Instant::now();
    while signal_all(|process| has_mark(process, mark), Some(Signal::SIGKILL)) > 0 && began.elapsed() < MAX_END {
        std::thread::sleep(POLL);
    }
}

/// Counts them too. Another user's process, such as one of `sudo`, is beyond our reach, and does not count.
fn signal_all(is_ours: impl Fn(Pid) -> bool, signal: Option<Signal>) -> usize {
    let is_alive_and_ours = |process: &Pid| is_ours(*process) && processes::parent_of(*process).is_some();
    processes::all().into_iter().filter(is_alive_and_ours).filter(|process| kill(*process, signal).is_ok()).count()
}

/// Sends TERM to the processes that `is_ours` picks, and KILL after `grace` or a second cancel. Returns whether they are gone.
pub async fn end_processes(
    is_ours: impl Fn(Pid) -> bool + Clone + Send + 'static,
    grace: Duration,
    cancel: &Cancel,
) -> bool {
    let look = |signal: Option<Signal>| {
        let is_ours = is_ours.clone();
        blocking(move || signal_all(is_ours, signal))
    };
    let began = Instant::now();
    let mut signal = Some(Signal::SIGTERM);
    // A process may fork and end during one look.
    while look(signal).await > 0 || look(signal).await > 0 {
        if began.elapsed() > grace + MAX_END {
            return false;
        }
        tokio::time::sleep(POLL).await;
        signal = (began.elapsed() > grace || cancel.is_hurried()).then_some(Signal::SIGKILL);
    }
    true
}
