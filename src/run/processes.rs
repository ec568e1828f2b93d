//! The one way in which jobrun ends processes on its own machine.

use std::time::{Duration, Instant};

use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::{Pid, Uid},
};
use serde::{Deserialize, Serialize};

use crate::{
    base::{blocking, processes},
    shell::Mark,
};

/// What a watchdog's command line starts with. It lacks jobrun's name, so that `pkill jobrun` leaves it alone.
pub const WATCHDOG_NAME: &str = "jr-watchdog";

/// After KILL. A process can take long to let go of a card's memory.
const MAX_END: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// What is still there after an attempt to end processes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Left {
    Nothing,
    /// Only those of another user, as under `sudo`.
    OutOfReach,
    /// Some did not end after KILL.
    Stuck,
}

/// A run inside another run must still be cleaned up after both are killed. So its watchdog is never ended.
pub fn is_watchdog(process: Pid) -> bool {
    processes::command_line(process).starts_with(WATCHDOG_NAME)
}

/// The live processes of this machine that `is_meant` picks.
pub fn find(is_meant: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let mut all = processes::all();
    all.retain(|process| is_meant(*process) && processes::parent_of(*process).is_some() && !is_watchdog(*process));
    all
}

pub fn marked(mark: Mark) -> Vec<Pid> {
    find(|process| mark.is_in(&processes::limits(process)))
}

/// Kills the processes with a mark of this series, as far as `user` could. Anyone can read a mark, and claim it.
pub async fn kill_marked(mark: Mark, user: Uid) -> Left {
    let is_users = move |process: &Pid| user.is_root() || processes::user_of(*process) == Some(user);
    blocking(move || end(|| marked(mark).into_iter().filter(is_users).collect(), || true)).await
}

/// Sends TERM to the processes that `find` gives, and KILL once `is_time_to_kill`. It blocks until they are gone.
pub fn end(find: impl Fn() -> Vec<Pid>, is_time_to_kill: impl Fn() -> bool) -> Left {
    if !is_time_to_kill() {
        let found = find();
        // A suspended process must go on, to handle its signal.
        for signal in [Signal::SIGTERM, Signal::SIGCONT] {
            found.iter().for_each(|process| _ = kill(*process, signal));
        }
    }
    let mut first_kill = None;
    loop {
        let mut found = find();
        if found.is_empty() {
            // A process may fork and end during one look.
            found = find();
        }
        if found.is_empty() {
            return Left::Nothing;
        }
        if is_time_to_kill() {
            let refusals = found.iter().filter(|process| kill(**process, Signal::SIGKILL) == Err(Errno::EPERM));
            if refusals.count() == found.len() {
                return Left::OutOfReach;
            }
            if first_kill.get_or_insert_with(Instant::now).elapsed() > MAX_END {
                return Left::Stuck;
            }
        }
        std::thread::sleep(POLL);
    }
}
