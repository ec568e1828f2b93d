//! Other processes, mostly as `/proc` tells of them. Where there is no `/proc`, nothing is known.

use std::{fs, path::PathBuf};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::{Pid, Uid},
};

/// Kills a process group when it is dropped. The group's leader must not have been waited for, so that its id is still ours.
pub struct GroupGuard(pub Option<u32>);

impl Drop for GroupGuard {
    fn drop(&mut self) {
        self.0.map(|group| killpg(Pid::from_raw(group.cast_signed()), Signal::SIGKILL));
    }
}

pub fn all() -> Vec<Pid> {
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
}

/// None if the process has let go of its memory and devices, even if nobody has waited for it yet.
pub fn parent_of(process: Pid) -> Option<Pid> {
    let stat = read(process, "stat");
    // The program's name comes before these, and may have any character.
    let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
    let (state, parent, threads) = (fields.first()?, fields.get(1)?, fields.get(17)?);
    if *state == "Z" && *threads == "1" { None } else { parent.parse().ok().map(Pid::from_raw) }
}

/// The live processes below these. One that `is_spared` is left out, with all that are below it.
pub fn descendants(tops: &[Pid], is_spared: impl Fn(Pid) -> bool) -> Vec<Pid> {
    let mut others = Vec::from_iter(all().into_iter().filter_map(|process| Some((process, parent_of(process)?))));
    let mut found = Vec::new();
    let mut parents = tops.to_vec();
    while let Some(next) = parents.pop() {
        for (child, _) in others.extract_if(.., |(_, parent)| *parent == next).filter(|(child, _)| !is_spared(*child)) {
            found.push(child);
            parents.push(child);
        }
    }
    found
}

/// The process itself, its parent, and so on.
pub fn lineage(process: Pid) -> impl Iterator<Item = Pid> {
    std::iter::successors(Some(process), |process| parent_of(*process).filter(|parent| parent.as_raw() > 0))
}

/// The id by which the process knows itself. It differs from `process` in a PID namespace.
pub fn own_id(process: Pid) -> Pid {
    let status = read(process, "status");
    let innermost =
        status.lines().find_map(|line| line.strip_prefix("NSpid:")?.split_whitespace().last()?.parse().ok());
    innermost.map_or(process, Pid::from_raw)
}

/// Its program and arguments, with a space between them.
pub fn command_line(process: Pid) -> String {
    read(process, "cmdline").trim_end_matches('\0').replace('\0', " ")
}

pub fn limits(process: Pid) -> String {
    read(process, "limits")
}

pub fn user_of(process: Pid) -> Option<Uid> {
    let status = read(process, "status");
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    ids.split_whitespace().next()?.parse().ok().map(Uid::from_raw)
}

/// Empty if the process is gone.
fn read(process: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{process}/{file}")).unwrap_or_default()).into_owned()
}

/// Whether the process was started with this `NAME=VALUE` in its environment.
pub fn has_variable(process: Pid, assignment: &str) -> bool {
    let variables = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
    variables.split(|byte| *byte == 0).any(|variable| variable == assignment.as_bytes())
}

pub fn open_files(process: Pid) -> Vec<PathBuf> {
    let links = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    links.flat_map(|link| fs::read_link(link.path())).collect()
}
