//! Decides what a script's exit means, and whose fault a failure was.

use super::launch::Report;
use crate::{
    model::{
        outcome::{FaultKind, Outcome, signal_behind},
        tail::Tail,
    },
    plan::Site,
    spec::job::{FaultSign, Phase},
};

/// With less free than this after a failure, the disk is to blame.
const FULL_DISK: u64 = 1 << 20;
const KILLED_BY_SIGBUS: u8 = 128 + 7;

/// A script may delete its files as it fails. The error alone proves nothing, since a test may print it.
fn has_filled_the_disk(report: &Report, output: &Tail) -> bool {
    output.mentions("No space left on device") && report.free.is_some_and(|free| report.written >= free / 2)
}

/// Turns a failure into a fault, if one of the phase's patterns for that was `found` in its output.
pub fn blame_machine_for_output(outcome: Outcome, found: Option<String>) -> Outcome {
    match (&outcome, found) {
        (Outcome::Failed { reason, .. } | Outcome::TimedOut(reason), Some(pattern)) => FaultKind::Phase
            .because(format!("{reason}, and its output has `{pattern}`, which `fault_on` marks as a machine fault"))
            .into(),
        _ => outcome,
    }
}

/// A reason says what the script did, and leaves out its name.
pub fn outcome_of(report: &Report, output: &Tail, phase: &Phase, site: &Site) -> Outcome {
    let code = report.code;
    let failed = |detail: &str| Outcome::Failed { code, reason: format!("exited with {code}{detail}") };
    if code == 0 {
        Outcome::Passed
    } else if report.killed_for_memory {
        failed(&format!(" after a kill for lack of memory ({})", site.memory_limit()))
    } else if report.free.is_some_and(|free| free < FULL_DISK) {
        FaultKind::Disk.because(format!("exited with {code}, and the workspace's disk is full")).into()
    } else if has_filled_the_disk(report, output) {
        FaultKind::Disk.because(format!("exited with {code}, and the workspace's disk was full while it ran")).into()
    } else if phase.fault_on.iter().any(|sign| matches!(sign, FaultSign::ExitCode(listed) if listed.get() == code)) {
        FaultKind::Phase.because(format!("exited with {code}, which `fault_on` marks as a machine fault")).into()
    } else if code == KILLED_BY_SIGBUS {
        failed(" (SIGBUS, often from a full /dev/shm; see --shm-size)")
    } else {
        failed(&signal_behind(code).map(|signal| format!(" ({signal})")).unwrap_or_default())
    }
}
