//! The shell programs that jobrun runs beside a job's phases.
//!
//! They are POSIX sh, and get by on builtins where they can, since an image may hold little else.
//! A program reaches its shell on stdin with its inputs as quoted assignments, so that no value is
//! ever on a command line or in anything that the engine stores.

mod fence;
mod identity;

use std::time::Duration;

pub use fence::{Fence, Piece};
pub use identity::Identity;

/// A container's folder for scripts. It is in memory, so that a phase can be started and reported on when the disk is full.
pub const CONTROL: &str = "/jobrun";

/// Where the host's driver is mounted if nothing else brings it. `enter.sh` puts it on the search paths.
pub const DRIVER: &str = "/jobrun/driver";

/// Where the volumes are mounted that hold the changes to an overlay workspace. Nothing reads them there.
pub const OVERLAY: &str = "/jobrun/overlay";

pub const IDENTITY: &str = include_str!("identity.sh");
pub const SETUP: &str = include_str!("setup.sh");
pub const INIT: &str = include_str!("init.sh");
pub const KEEPER: &str = include_str!("keeper.sh");
pub const WRAP_KEEPER: &str = include_str!("wrap_keeper.sh");
pub const AGENT_HOOK: &str = include_str!("agent_hook.sh");
pub const ENTER: &str = include_str!("enter.sh");
pub const TERMINAL: &str = include_str!("terminal.sh");
pub const PHASE: &str = include_str!("phase.sh");
pub const SET_MARK: &str = include_str!("set_mark.sh");
pub const MARKED: &str = include_str!("marked.sh");
const STOP: &str = include_str!("stop.sh");
const PYTHON_STACKS: &str = include_str!("python_stacks.sh");
pub const EXPLAIN_HANG: &str = include_str!("explain_hang.sh");
pub const HAND_OVER: &str = include_str!("hand_over.sh");
pub const CACHE_FILES: &str = include_str!("cache_files.sh");
pub const COPY_CACHE: &str = include_str!("copy_cache.sh");
pub const EVICT_COPIES: &str = include_str!("evict_copies.sh");
pub const FIND_EXPOSED: &str = include_str!("find_exposed.sh");
pub const TOOL: &str = include_str!("tool.sh");
pub const EXISTING: &str = include_str!("existing.sh");
pub const FIND_DRIVER: &str = include_str!("find_driver.sh");
pub const READ_SPECS: &str = include_str!("read_specs.sh");
pub const TRIAL: &str = include_str!("trial.sh");
pub const DESCRIBE_MOUNTS: &str = include_str!("describe_mounts.sh");
pub const REMOVE_EMPTY: &str = include_str!("remove_empty.sh");
pub const LIST_UNCHANGED: &str = include_str!("list_unchanged.sh");
pub const LIST_GROUPS: &str = include_str!("list_groups.sh");
pub const LIST_MISSING: &str = include_str!("list_missing.sh");
pub const WHICH_EXIST: &str = include_str!("which_exist.sh");
pub const PACK_MEMORY: &str = include_str!("pack_memory.sh");
pub const UNPACK_MEMORY: &str = include_str!("unpack_memory.sh");
pub const LIST_FILES: &str = include_str!("list_files.sh");
pub const DESCRIBE_FILES: &str = include_str!("describe_files.sh");
pub const SEND_FILES: &str = include_str!("send_files.sh");
pub const STAMP_FILES: &str = include_str!("stamp_files.sh");
pub const PACK_EXPORT: &str = include_str!("pack_export.sh");
pub const AWAIT_OWNER: &str = include_str!("await_owner.sh");
pub const DESCRIBE_POD: &str = include_str!("describe_pod.sh");
pub const UNPACK_WORKSPACE: &str = include_str!("unpack_workspace.sh");

/// `text` as one word of a shell program. No shell can hold a NUL, so that is replaced.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''").replace('\0', "\u{fffd}"))
}

/// For a command that people read.
pub fn quote_if_needed(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=,@+".contains(c));
    if is_plain { word.to_owned() } else { quote(word) }
}

#[derive(Default, Clone)]
pub struct Program {
    body: String,
}

/// How to end processes.
#[derive(Debug, Clone, Copy)]
pub struct Stopping {
    /// From TERM to KILL.
    pub grace: Duration,
    /// Whether Python should print its stacks as it ends.
    pub wants_stacks: bool,
}

impl From<Duration> for Stopping {
    fn from(grace: Duration) -> Self {
        Self { grace, wants_stacks: false }
    }
}

impl Program {
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the processes whose mark starts with `digits`, and says "gone" or "refused".
    pub fn stop(digits: impl ToString, Stopping { grace, wants_stacks }: Stopping) -> Self {
        let program =
            Self::new().set("mark", digits).set("grace", grace.as_millis() / 10).set("wants_stacks", wants_stacks);
        program.then(SET_MARK).then(MARKED).then(PYTHON_STACKS).then(STOP)
    }

    /// Sets `$jr_NAME`. The prefix keeps the image's own variables as they are.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.body += &format!("jr_{name}={}\n", quote(&value.to_string()));
        self
    }

    /// Sets a list, which a script takes up with `eval "set -- $jr_NAME"`.
    pub fn list(self, name: &str, words: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.set(name, words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" "))
    }

    pub fn and(mut self, rest: Self) -> Self {
        self.body += &rest.body;
        self
    }

    pub fn then(mut self, script: &str) -> Self {
        let code = script.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
        self.body.extend(code.flat_map(|line| [line, "\n"]));
        self
    }

    /// One block, which the shell reads whole before it runs any of it. The rest of stdin is the script's.
    pub fn text(&self) -> String {
        format!("{{\n{}exit\n}}\n", self.body)
    }
}

/// Tells the processes of one phase from all others.
///
/// It is set as the limit on file locks, which Linux does not enforce. Every descendant inherits
/// it, whatever session, environment or user it changes to, and anyone can read it in `/proc`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mark(u64);

impl Mark {
    const SERIALS: u64 = 10_000_000;

    /// The first of a new series.
    pub fn random() -> Self {
        Self(fastrand::u64(10_000_000_000..100_000_000_000) * Self::SERIALS)
    }

    pub fn nth(self, serial: u64) -> Self {
        Self(self.0 + serial)
    }

    /// The highest of the series. Any other can be set below it without privileges.
    #[cfg(target_os = "linux")]
    pub fn last(self) -> u64 {
        (self.series() + 1) * Self::SERIALS - 1
    }

    pub fn as_lock_limit(self) -> u64 {
        self.0
    }

    /// In bytes, as `set_mark.sh` sets it: a 1 and the mark's last 15 digits, in KiB.
    pub fn as_memory_limit(self) -> u64 {
        const LAST_DIGITS: u64 = 10_u64.pow(15);
        (LAST_DIGITS + self.0 % LAST_DIGITS) * 1024
    }

    /// The digits that the whole series starts with.
    pub fn series(self) -> u64 {
        self.0 / Self::SERIALS
    }
}

impl std::str::FromStr for Mark {
    type Err = ();

    /// A shorter number could be the limit of any process.
    fn from_str(text: &str) -> Result<Self, ()> {
        text.parse().ok().filter(|number| *number >= 10_u64.pow(17)).map(Self).ok_or(())
    }
}

impl std::fmt::Display for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Child, Command, Stdio},
    };

    use super::*;

    fn keeper_with_deadlines(shell: &str, deadlines: &str) -> Child {
        let program = Program::new().set("series", 0).set("shares_pids", false).then(KEEPER);
        let mut keeper = Command::new(shell).arg("-s").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        keeper.stdin.as_mut().unwrap().write_all(program.text().as_bytes()).unwrap();
        std::io::Read::read_exact(keeper.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        keeper.stdin.as_mut().unwrap().write_all(deadlines.as_bytes()).unwrap();
        keeper
    }

    #[test]
    fn only_the_last_of_many_deadlines_that_come_together_ends_the_keeper() {
        for shell in ["/bin/sh", "bash"] {
            let mut extended = keeper_with_deadlines(shell, &format!("{}600\n", "1\n".repeat(20)));
            let mut shortened = keeper_with_deadlines(shell, "600\n2\n");
            let _open = shortened.stdin.take();
            shortened.wait().unwrap();
            assert_eq!(extended.try_wait().unwrap(), None, "{shell}");
            extended.wait().unwrap();
        }
    }
}
