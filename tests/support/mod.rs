//! What the tests in `tests/cli`, `tests/host` and `tests/engine` all stand on.
#![allow(dead_code, unused_imports, reason = "each of them uses a part")]

mod actions;
pub mod cache;
mod git;
mod github;
mod manual;
mod ran;
mod sandbox;
mod server;
mod site;
mod started;
mod terminal;
mod waiting;

use std::{path::Path, process::Command, sync::LazyLock};

pub use actions::{
    Actions, FINE_GRAINED_TOKEN, LOST_RUNNER, actions_job, explained_job, head_of, lost_job, minutes_ago,
};
pub use git::GitServer;
pub use github::{GitHub, HEAD_SHA};
pub use manual::{blocks, pages};
pub use ran::Ran;
pub use sandbox::Sandbox;
pub use server::{Reply, Request, Server, free_port};
pub use site::Site;
pub use started::Started;
pub use terminal::OnTerminal;
pub use waiting::{PATIENCE, eventually, within};

/// The jobrun under test: the one that cargo built, unless `$JOBRUN_TEST_BINARY` names another.
pub fn binary() -> &'static str {
    static GIVEN: LazyLock<String> = LazyLock::new(|| std::env::var("JOBRUN_TEST_BINARY").unwrap_or_default());
    if GIVEN.is_empty() { env!("CARGO_BIN_EXE_jobrun") } else { &GIVEN }
}

pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

pub fn sh(directory: &Path, script: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-eo", "pipefail", "-c", script]).current_dir(directory).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@example.com");
    }
    stdout_of(&mut command)
}

/// A number of seconds that no other test sleeps for, so that its processes can be counted.
pub fn unique_seconds() -> String {
    fastrand::u32(100_000..1_000_000).to_string()
}

/// Every command line that the tests can see, which includes those in containers.
pub fn command_lines() -> Vec<String> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let lines = processes.filter_map(|entry| std::fs::read(entry.path().join("cmdline")).ok());
    lines.map(|line| String::from_utf8_lossy(&line).replace('\0', " ")).collect()
}

pub fn sleepers(seconds: &str) -> usize {
    command_lines().iter().filter(|line| line.ends_with(&format!("sleep {seconds} "))).count()
}

/// The lines of a file of recorded cases. They are other people's, so they may not be here.
pub fn recorded(name: &str) -> Vec<serde_json::Value> {
    let directory = std::env::var("JOBRUN_CASES").expect("scripts/test sets this where there are recorded cases");
    let text = std::fs::read_to_string(Path::new(&directory).join(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A child process that ends with the test.
pub struct Daemon(pub std::process::Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
