//! Unpacks a tar archive as it arrives, giving the tree that GNU tar gives and writing nothing outside it.
//!
//! The work is a pipeline: one thread decompresses, one reads the entries and keeps the tree
//! safe, and several write files.

mod decode;
mod entries;
#[cfg(test)]
mod tests;
mod tree;
mod writers;

use std::{
    io::{self, Read},
    path::Path,
};

use crate::model::outcome::{Fault, FaultKind};

#[derive(Debug, Clone, Copy)]
pub struct Unpacking {
    /// How many leading parts of each name to drop.
    pub strip: u32,
    pub max_bytes: u64,
    pub max_entries: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Unpacked {
    pub bytes: u64,
    pub entries: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("the archive is empty")]
    Empty,
    #[error("this is not a tar archive, plain or compressed with zstd, gzip or xz; it starts with {0}")]
    NotAnArchive(String),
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
    fn reading(error: io::Error) -> Self {
        // The tar crate reports a missing end only in words.
        let text = error.to_string();
        let cut = ["unexpected EOF", "failed to read entire block", "no future member"];
        if error.kind() == io::ErrorKind::UnexpectedEof || cut.iter().any(|words| text.contains(words)) {
            Self::Cut
        } else {
            Self::Corrupt(text)
        }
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

/// Unpacks `input` into the folder `root`, which must not exist yet. After an error, what was
/// written is left for the caller to remove.
pub fn unpack(input: impl Read + Send, root: &Path, how: Unpacking) -> Result<Unpacked, ArchiveError> {
    std::thread::scope(|scope| {
        let plain = decode::in_background(scope, input)?;
        let mut tree = tree::Tree::create(scope, root)?;
        let unpacked = entries::unpack(plain, &mut tree, how)?;
        tree.finish()?;
        Ok(unpacked)
    })
}
