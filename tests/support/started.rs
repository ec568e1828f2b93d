//! A run of the binary that is going on.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use super::{
    Ran, Sandbox, eventually,
    waiting::{Program, show_when_giving_up},
};

pub struct Started<'a> {
    sandbox: &'a Sandbox,
    child: Child,
    /// After this, its process id may be another's.
    reaped: bool,
    stdout: PathBuf,
    stderr: PathBuf,
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

impl<'a> Started<'a> {
    /// `stdout` and `stderr` are the files that the child writes to.
    pub fn new(sandbox: &'a Sandbox, child: Child, stdout: PathBuf, stderr: PathBuf) -> Self {
        let outputs = [stdout.clone(), stderr.clone()];
        show_when_giving_up(Program { pid: child.id(), root: sandbox.root().into(), outputs });
        Self { sandbox, child, reaped: false, stdout, stderr }
    }

    pub fn output(&self) -> String {
        text(&self.stdout)
    }

    /// Cheap, however long the output is.
    pub fn output_ends_with(&self, words: &str) -> bool {
        let file = File::open(&self.stdout).unwrap();
        let mut end = vec![0; words.len()];
        let at = file.metadata().unwrap().len().saturating_sub(words.len() as u64);
        std::os::unix::fs::FileExt::read_exact_at(&file, &mut end, at).is_ok() && end == words.as_bytes()
    }

    #[track_caller]
    pub fn wait_for(&mut self, words: &str) -> &mut Self {
        eventually(&format!("the output `{words}`"), || {
            let has_ended = self.has_ended();
            let seen = self.output().contains(words);
            assert!(seen || !has_ended, "jobrun ended without `{words}`:\n{}{}", self.output(), text(&self.stderr));
            seen
        });
        self
    }

    pub fn has_ended(&mut self) -> bool {
        self.reaped = self.child.try_wait().unwrap().is_some();
        self.reaped
    }

    pub fn run_id(&self) -> Option<String> {
        self.output().replace("\x1b[0m", "").split_once("jobrun: run ").map(|(_, rest)| rest[..12].to_owned())
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        if !self.reaped {
            kill(self.pid(), signal).unwrap();
        }
    }

    pub fn signal_group(&self, signal: Signal) {
        if !self.reaped {
            killpg(self.pid(), signal).unwrap();
        }
    }

    /// As a power cut would: the watchdog gets no chance either.
    pub fn kill_with_children(&self) {
        self.signal(Signal::SIGSTOP);
        let children = Command::new("ps").args(["-o", "pid=", "--ppid", &self.pid().to_string()]).output().unwrap();
        // The watchdog leads the group that all helper programs are in.
        for child in String::from_utf8_lossy(&children.stdout).split_whitespace() {
            killpg(Pid::from_raw(child.parse().unwrap()), Signal::SIGKILL).ok();
        }
        self.signal(Signal::SIGKILL);
    }

    /// Waits for the end, and leaves it to the caller to look at what remains.
    #[track_caller]
    pub fn wait(mut self) -> Ran {
        eventually("jobrun's end", || self.child.try_wait().unwrap().is_some());
        let run = self.run_id().unwrap_or_default();
        Ran {
            code: self.child.wait().unwrap().code(),
            stdout: self.output(),
            stderr: text(&self.stderr),
            result: self.sandbox.result(&run),
            record: self.sandbox.record(&run),
            run,
        }
    }

    pub fn finish(self) -> Ran {
        let sandbox = self.sandbox;
        let ran = self.wait();
        // On a busy machine a cancelled run keeps its deadline, and the watchdog does the rest.
        // A cluster removes a deleted Job's pod in its own time.
        if ran.stdout.contains("cleanup goes on in the background") || ran.stdout.contains("cluster: Kubernetes") {
            eventually("the cleanup", || sandbox.remains(&ran.run).is_empty());
        } else if !ran.run.is_empty() {
            assert_eq!(sandbox.remains(&ran.run), [""; 0], "{ran}");
        }
        ran
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
