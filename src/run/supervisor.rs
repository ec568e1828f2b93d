//! A second jobrun process, which stands between a run and one command that the run starts on its own machine.
//!
//! The kernel gives the supervisor every orphan below it. So all that the command starts stays below the supervisor,
//! whatever session, user or environment it changes to, and the supervisor knows for sure when the last has gone.
//! It kills them all if jobrun dies, or misses its deadline.
//!
//! The two talk over a socket, in lines of JSON. `supervised.rs` is the run's side.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::{FromRawFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    sys::{
        signal::{SigSet, Signal, kill},
        stat::{Mode, umask},
        wait::{WaitStatus, waitpid},
    },
    unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, getpid, setpgid, setsid},
};
use serde::{Deserialize, Serialize};

use super::{
    pid_namespace::{drop_capability, is_first_process},
    processes::{Left, end, is_watchdog},
};
use crate::{
    base::{Environment, processes},
    model::FOR_EVER,
    shell::Mark,
};

/// What its command line starts with.
pub const SUPERVISOR_NAME: &str = "jr-supervisor";

/// A command is often about to end when it is told to. Waiting this long spares a look at all of the machine's processes.
pub const LAST_MOMENT: Duration = Duration::from_millis(50);

/// The first line that a supervisor gets. The command also inherits the supervisor's streams and directory.
#[derive(Serialize, Deserialize)]
pub struct CommandLine {
    /// The program and its arguments.
    pub words: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub umask: u32,
    /// If not, it shares jobrun's process group and terminal.
    pub has_own_session: bool,
    /// For a wrapped command. A script of jobrun's own sets its mark itself.
    pub mark: Option<Mark>,
    /// It gets one only if jobrun may make it.
    pub wants_pid_namespace: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// TERM for the command's first process alone.
    AskToEnd,
    /// TERM for all processes, and KILL after this grace. A later order may shorten it.
    End(Duration),
    /// KILL for all after this time, unless a later order moves it.
    Deadline(Duration),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Started,
    /// With the number of the error.
    CannotStart(i32),
    /// The first process has ended, with this code as a shell would give it.
    Exited(u8),
    /// The supervisor's last line.
    Ended(Left),
}

/// The command for a process of jobrun's own that must outlive it. No signal but KILL ends that process.
#[allow(unsafe_code)]
pub fn own_program(name: &str, environment: &Environment) -> tokio::process::Command {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2};

    let mut command = tokio::process::Command::from(environment.command(&environment.running_program));
    // GitHub's agent kills what has this variable.
    command.arg0(name).env_remove("RUNNER_TRACKING_ID");
    let signals = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2]);
    // SAFETY: between fork and exec, this makes one system call and allocates nothing.
    unsafe { command.pre_exec(move || Ok(signals.thread_block()?)) };
    command
}

/// The whole life of a supervisor. `socket` is the descriptor that it has inherited.
#[allow(unsafe_code)]
pub fn supervise(socket: RawFd) -> io::Result<()> {
    // SAFETY: `Supervised::start` has left it open for this process, in which nothing else uses it.
    let inherited = unsafe { UnixStream::from_raw_fd(socket) };
    // The command does not inherit a copy.
    let socket = inherited.try_clone()?;
    drop(inherited);
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;

    let mut lines = BufReader::new(socket.try_clone()?).lines().map_while(Result::ok);
    let command_line = serde_json::from_str(&lines.next().unwrap_or_default())?;
    let first = match start(command_line) {
        Ok(first) => first,
        Err(error) => exit_with(&socket, Report::CannotStart(error.raw_os_error().unwrap_or(libc::EINVAL))),
    };
    // A signal to jobrun's group must not reach us, and a reader of the command's output must not wait for us.
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&nothing).and(dup2_stdout(&nothing)).and(dup2_stderr(&nothing))?;
    send(&socket, Report::Started);

    let supervisor = Arc::new(Supervisor { socket, first, has_exited: false.into() });
    let reaper = supervisor.clone();
    thread::spawn(move || reaper.reap());
    let (sender, orders) = mpsc::channel();
    thread::spawn(move || lines.flat_map(|line| serde_json::from_str(&line)).try_for_each(|order| sender.send(order)));
    let left = supervisor.obey(&orders);
    // The reaper tells first how the command has ended.
    thread::sleep(LAST_MOMENT);
    send(&supervisor.socket, Report::Ended(left));
    if is_first_process() {
        // The watchdog of a run inside the command would die with us. The reaper exits after it.
        thread::sleep(FOR_EVER);
    }
    std::process::exit(0)
}

struct Supervisor {
    socket: UnixStream,
    first: Pid,
    /// Once the first process has been waited for, its id may be another's.
    has_exited: Mutex<bool>,
}

impl Supervisor {
    /// Waits for each process that ends, and exits after the last.
    fn reap(&self) {
        loop {
            let (process, code) = match waitpid(None, None) {
                Ok(WaitStatus::Exited(process, code)) => (process, code),
                Ok(WaitStatus::Signaled(process, signal, _)) => (process, 128 + signal as i32),
                Err(Errno::ECHILD) => break,
                // nix has no name for a real-time signal, and so does not tell which process it has ended.
                _ if kill(self.first, None).is_err() => (self.first, 1),
                _ => continue,
            };
            if process == self.first && !std::mem::replace(&mut *self.has_exited.lock().unwrap(), true) {
                send(&self.socket, Report::Exited(code as u8));
            }
        }
        while !cfg!(target_os = "linux") && !self.processes().is_empty() {
            thread::sleep(LAST_MOMENT);
        }
        exit_with(&self.socket, Report::Ended(Left::Nothing))
    }

    /// Returns once it has had to end the processes.
    fn obey(&self, orders: &mpsc::Receiver<Order>) -> Left {
        let mut deadline = Instant::now() + FOR_EVER;
        let grace = loop {
            match orders.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Order::AskToEnd) if *self.has_exited.lock().unwrap() => {}
                Ok(Order::AskToEnd) => _ = kill(self.first, Signal::SIGTERM),
                Ok(Order::Deadline(from_now)) => deadline = Instant::now() + from_now,
                Ok(Order::End(grace)) => {
                    thread::sleep(LAST_MOMENT);
                    break grace;
                }
                // jobrun has died, or hangs.
                Err(_) => break Duration::ZERO,
            }
        };
        let kill_time = std::cell::Cell::new(deadline.min(Instant::now() + grace));
        let is_time_to_kill = || {
            match orders.try_recv() {
                Ok(Order::End(grace)) => kill_time.set(kill_time.get().min(Instant::now() + grace)),
                Err(mpsc::TryRecvError::Disconnected) => return true,
                _ => {}
            }
            kill_time.get() <= Instant::now()
        };
        end(|| self.processes(), is_time_to_kill)
    }

    /// Other systems than Linux do not keep orphans below us. There the command's process group stands for them.
    fn processes(&self) -> Vec<Pid> {
        if cfg!(target_os = "linux") {
            return processes::descendants(&[getpid()], is_watchdog);
        }
        let group = Pid::from_raw(-self.first.as_raw());
        let first = (!*self.has_exited.lock().unwrap()).then_some(self.first);
        Vec::from_iter(kill(group, None).ok().map(|()| group).or(first))
    }
}

#[allow(unsafe_code)]
fn start(CommandLine { words, variables, umask: mask, has_own_session, mark, .. }: CommandLine) -> io::Result<Pid> {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_clear().envs(variables);
    let prepare = move || {
        umask(Mode::from_bits_truncate(mask as _));
        if let Some(mark) = mark {
            set_mark(mark);
            drop_capability();
        }
        if has_own_session {
            setsid()?;
            // SAFETY: it takes no pointer. It fails, and does nothing, unless stdin is a terminal.
            unsafe { libc::ioctl(0, libc::TIOCSCTTY as _, 0) };
        }
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: between fork and exec, `prepare` makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
    Ok(Pid::from_raw(command.spawn()?.id().cast_signed()))
}

/// The limit on resident memory holds the mark if it can. That leaves the usual limit to jobs inside the command.
#[cfg(target_os = "linux")]
fn set_mark(mark: Mark) {
    use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};

    let (resource, value) = match getrlimit(Resource::RLIMIT_RSS) {
        Ok((_, RLIM_INFINITY)) => (Resource::RLIMIT_RSS, mark.as_memory_limit()),
        _ => (Resource::RLIMIT_LOCKS, mark.as_lock_limit()),
    };
    setrlimit(resource, value, value).ok();
}

#[cfg(not(target_os = "linux"))]
fn set_mark(_: Mark) {}

/// jobrun may be dead by now.
fn send(mut socket: &UnixStream, report: Report) {
    socket.write_all(format!("{}\n", serde_json::json!(report)).as_bytes()).ok();
}

fn exit_with(socket: &UnixStream, report: Report) -> ! {
    send(socket, report);
    std::process::exit(0)
}
