//! Why an archive was not unpacked.

use std::io;

use crate::model::{Fault, FaultKind};

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("the archive is empty")]
    Empty,
    #[error("this is not a tar archive, plain or compressed; it starts with {0}")]
    NotAnArchive(String),
    #[error("the archive is packed with {0}, which is not supported; use zstd, gzip, xz or bzip2")]
    UnsupportedCompression(&'static str),
    #[error("the archive is cut short")]
    Cut,
    #[error("the archive is corrupt: {0}")]
    Corrupt(String),
    #[error("the archive tries to escape: `{name}` {how}")]
    Escape { name: String, how: String },
    #[error("`{name}` is {what}, which is not supported")]
    Unsupported { name: String, what: String },
    #[error("the archive unpacks to more than {0}")]
    TooLarge(String),
    #[error("`strip: {0}` leaves nothing of the archive")]
    StrippedAway(u32),
    #[error("`{0}` was deleted while the archive was unpacked; does a cleaner of old files run in jobrun's cache?")]
    Deleted(String),
    #[error("cannot write `{name}`: {error}")]
    Write { name: String, error: io::Error },
}

impl ArchiveError {
    pub fn reading(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Cut } else { Self::Corrupt(error.to_string()) }
    }
}

impl From<ArchiveError> for Fault {
    fn from(error: ArchiveError) -> Self {
        match &error {
            ArchiveError::Write { name, error } => FaultKind::Source.io(format!("cannot write `{name}`"), error),
            _ => FaultKind::Source.because(error.to_string()),
        }
    }
}
