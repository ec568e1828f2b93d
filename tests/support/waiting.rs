//! Waits for a condition. A test that gives up shows what the programs that it started have written, and their processes.

use std::{
    cell::RefCell,
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

/// Only a hang takes this long. No test depends on how fast anything is.
pub const PATIENCE: Duration = Duration::from_secs(90);
const MAX_SHOWN_BYTES: usize = 16 << 10;
const MAX_SHOWN_ENDED_PROGRAMS: usize = 2;

/// A program that a test has started.
pub struct Program {
    pub pid: u32,
    /// The directory of its sandbox.
    pub root: PathBuf,
    pub outputs: [PathBuf; 2],
}

thread_local! {
    /// Each test has a thread of its own. The oldest comes first.
    static PROGRAMS: RefCell<Vec<Program>> = RefCell::default();
}

pub fn show_when_giving_up(program: Program) {
    PROGRAMS.with_borrow_mut(|programs| programs.push(program));
}

#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(PATIENCE, what, holds);
}

#[track_caller]
pub fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if holds() {
            return;
        }
        assert!(began.elapsed() < limit, "never happened: {what}\n{}", PROGRAMS.with_borrow(|all| describe(all)));
        // A costly check, or one in a long wait, is repeated less often. That leaves the processor to what it waits for.
        let pause = Duration::max(asked.elapsed() * 10, began.elapsed() / 50);
        std::thread::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(300)));
    }
}

fn describe(programs: &[Program]) -> String {
    let processes = processes_of(programs);
    let mut text = String::new();
    for (index, program) in programs.iter().enumerate() {
        if processes.contains(&program.pid) || index + MAX_SHOWN_ENDED_PROGRAMS >= programs.len() {
            for (name, file) in ["stdout", "stderr"].iter().zip(&program.outputs) {
                text += &format!("--- {name} of process {}\n{}", program.pid, end_of(file));
            }
        }
    }
    format!("{text}--- processes\n{}", tree(&processes))
}

fn end_of(file: &Path) -> String {
    let bytes = fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(MAX_SHOWN_BYTES)..]).into_owned()
}

/// The processes that name one of the sandboxes, and all below them. That includes orphans and a test's own engine.
fn processes_of(programs: &[Program]) -> Vec<u32> {
    let read = |pid: u32, file: &str| {
        String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
    };
    let parent = |pid: u32| read(pid, "status").lines().find_map(|line| line.strip_prefix("PPid:\t")?.parse().ok());
    let names_a_sandbox = |pid: &u32| {
        let words = read(*pid, "cmdline") + &read(*pid, "environ");
        programs.iter().any(|program| words.contains(program.root.to_str().unwrap()))
    };
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parents: HashMap<u32, u32> = all.filter_map(|pid| Some((pid, parent(pid)?))).collect();
    let tops = Vec::from_iter(parents.keys().copied().filter(names_a_sandbox));
    let is_below_a_top = |pid: &u32| {
        std::iter::successors(Some(*pid), |pid| parents.get(pid).copied()).any(|ancestor| tops.contains(&ancestor))
    };
    parents.keys().copied().filter(is_below_a_top).collect()
}

fn tree(processes: &[u32]) -> String {
    let ids = Vec::from_iter(processes.iter().map(u32::to_string)).join(",");
    let columns = "pid,ppid,stat,etime,wchan:20,args";
    match Command::new("ps").args(["--forest", "--cols", "300", "-o", columns, "-p", &ids]).output() {
        Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
        Err(error) => format!("{ids} (cannot run ps: {error})"),
    }
}
