//! What `/proc` tells of other processes. Where there is no `/proc`, nothing is known.

use std::{fs, path::PathBuf};

use nix::unistd::Pid;

pub fn all() -> Vec<Pid> {
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
}

/// None if the process has ended, even if nobody has waited for it yet.
pub fn parent_of(process: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The program's name comes before these, and may have any character.
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    if fields.next()? == "Z" {
        return None;
    }
    fields.next()?.parse().ok().map(Pid::from_raw)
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
