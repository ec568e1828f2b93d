//! How a phase or a run ended, whose fault that was, and the exit code that says so.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::base::Invalid;

/// The exit code for a bad flag, job file or config.
pub const EXIT_USAGE: u8 = 2;
const EXIT_TIMED_OUT: u8 = 124;
pub const EXIT_FAULT: u8 = 125;
const EXIT_CANCELLED: u8 = 130;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Skipped,
    Failed,
    TimedOut,
    Fault,
    Cancelled,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Engine,
    Image,
    Device,
    Disk,
    Source,
    Export,
    Github,
    Phase,
    /// The command line asks for what cannot be done, and that has shown only during the run.
    Request,
    /// A bug in jobrun.
    Internal,
}

impl Status {
    /// Whether it says something about the code.
    pub fn is_verdict(self) -> bool {
        !matches!(self, Self::Fault | Self::Cancelled)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The machine or a service let the job down.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Fault {
    pub kind: FaultKind,
    pub reason: String,
}

impl FaultKind {
    pub fn because(self, reason: impl Into<String>) -> Fault {
        Fault { kind: self, reason: reason.into() }
    }

    /// A fault of this kind, unless the error shows that the disk is to blame.
    pub fn io(self, doing: impl fmt::Display, error: &io::Error) -> Fault {
        let kind = if is_disk_error(error) { FaultKind::Disk } else { self };
        kind.because(format!("{doing}: {error}"))
    }
}

/// The signal that a shell on Linux reports with this exit code, if it is one that ends tests.
pub fn signal_behind(exit_code: u8) -> Option<&'static str> {
    Some(match exit_code.checked_sub(128)? {
        4 => "SIGILL",
        6 => "SIGABRT",
        7 => "SIGBUS",
        8 => "SIGFPE",
        9 => "SIGKILL",
        11 => "SIGSEGV",
        13 => "SIGPIPE",
        _ => return None,
    })
}

/// Whether a run that exits with this code has passed, failed, timed out or been skipped.
pub fn is_verdict_code(code: i32) -> bool {
    ![EXIT_USAGE, EXIT_FAULT, EXIT_CANCELLED].map(i32::from).contains(&code)
}

pub fn is_disk_error(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | ReadOnlyFilesystem)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Skipped(String),
    /// The build or the tests failed. `code` is the phase's own.
    Failed {
        code: u8,
        reason: String,
    },
    TimedOut(String),
    Fault(Fault),
    Cancelled(String),
}

impl Outcome {
    /// A failure that no phase gave a code for.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::Failed { code: 1, reason: reason.into() }
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Passed => Status::Passed,
            Self::Skipped(_) => Status::Skipped,
            Self::Failed { .. } => Status::Failed,
            Self::TimedOut(_) => Status::TimedOut,
            Self::Fault(_) => Status::Fault,
            Self::Cancelled(_) => Status::Cancelled,
        }
    }

    pub fn is_success(&self) -> bool {
        matches!(self, Self::Passed | Self::Skipped(_))
    }

    /// jobrun's exit code. A phase cannot claim one that has a meaning of its own.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Passed | Self::Skipped(_) => 0,
            Self::Failed { code: 0 | EXIT_USAGE | EXIT_TIMED_OUT | EXIT_FAULT | EXIT_CANCELLED, .. } => 1,
            Self::Failed { code, .. } => *code,
            Self::TimedOut(_) => EXIT_TIMED_OUT,
            Self::Fault(Fault { kind: FaultKind::Request, .. }) => EXIT_USAGE,
            Self::Fault(_) => EXIT_FAULT,
            Self::Cancelled(_) => EXIT_CANCELLED,
        }
    }

    pub fn fault(&self) -> Option<FaultKind> {
        match self {
            Self::Fault(fault) => Some(fault.kind),
            _ => None,
        }
    }

    pub fn map_reason(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Passed => Self::Passed,
            Self::Skipped(reason) => Self::Skipped(change(reason)),
            Self::Failed { code, reason } => Self::Failed { code, reason: change(reason) },
            Self::TimedOut(reason) => Self::TimedOut(change(reason)),
            Self::Fault(Fault { kind, reason }) => Self::Fault(kind.because(change(reason))),
            Self::Cancelled(reason) => Self::Cancelled(change(reason)),
        }
    }

    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Passed => None,
            Self::Skipped(reason)
            | Self::Failed { reason, .. }
            | Self::TimedOut(reason)
            | Self::Fault(Fault { reason, .. })
            | Self::Cancelled(reason) => Some(reason),
        }
    }
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// Once a run has begun, a value that turns out to be unusable fails it.
impl From<Invalid> for Outcome {
    fn from(error: Invalid) -> Self {
        Self::failed(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_cannot_claim_a_reserved_exit_code() {
        let exit = |code| Outcome::Failed { code, reason: String::new() }.exit_code();
        assert_eq!([2, 124, 125, 130].map(exit), [1; 4]);
        assert_eq!([1, 7, 8, 137].map(exit), [1, 7, 8, 137]);
    }

    #[test]
    fn a_full_disk_is_blamed_whatever_was_being_done() {
        let kind = |error: io::ErrorKind| FaultKind::Source.io("unpacking", &error.into()).kind;
        assert_eq!(kind(io::ErrorKind::StorageFull), FaultKind::Disk);
        assert_eq!(kind(io::ErrorKind::NotFound), FaultKind::Source);
    }
}
