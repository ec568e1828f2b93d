//! The marks at the end of an export. They are in the file's own bytes, so every copy of the file has them.
//!
//! Each is a zstd frame that every decoder skips.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use reqwest::header::HeaderMap;

use crate::store::s3;

/// The last bytes of a branch's export. Those of 0.1 have no mark.
const OF_BRANCH: &[u8] = b"\x5a\x2a\x4d\x18\x0d\x00\x00\x00jobrun-export";
/// The last bytes of a pull request's export.
const OF_PULL_REQUEST: &[u8] = b"\x5a\x2a\x4d\x18\x13\x00\x00\x00jobrun-pull-request";
/// The start of the frame before that, whose last 8 bytes are the pull request's number.
const NUMBER: &[u8] = b"\x5b\x2a\x4d\x18\x08\x00\x00\x00";
/// How much of a file's end tells its mark.
pub const MARK_BYTES: usize = NUMBER.len() + 8 + OF_PULL_REQUEST.len();
/// On S3, the pull request's number is also metadata of the object.
pub const PULL_REQUEST_METADATA: &str = "jobrun-pull-request";
/// The first bytes of every export.
pub const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mark {
    /// It may be any file.
    None,
    Branch,
    /// A file of 0.1 has no number.
    PullRequest(Option<u64>),
}

impl Mark {
    /// What an export ends with.
    pub fn bytes_for(pull_request: Option<u64>) -> Vec<u8> {
        pull_request.map_or(OF_BRANCH.into(), |number| [NUMBER, &number.to_le_bytes(), OF_PULL_REQUEST].concat())
    }

    pub fn of_file(file: &File) -> io::Result<Self> {
        let length = file.metadata()?.len();
        let mut end = vec![0; length.min(MARK_BYTES as u64) as usize];
        let offset = length - end.len() as u64;
        file.read_exact_at(&mut end, offset)?;
        Ok(Self::at_end_of(&end))
    }

    pub fn in_headers(headers: &HeaderMap) -> Option<Self> {
        let number = s3::metadata_value(headers, PULL_REQUEST_METADATA)?;
        Some(Self::PullRequest(number.to_str().ok().and_then(|number| number.parse().ok())))
    }

    fn at_end_of(bytes: &[u8]) -> Self {
        let Some(before) = bytes.strip_suffix(OF_PULL_REQUEST) else {
            return if bytes.ends_with(OF_BRANCH) { Self::Branch } else { Self::None };
        };
        let number = before.split_last_chunk().filter(|(start, _)| start.ends_with(NUMBER));
        Self::PullRequest(number.map(|(_, number)| u64::from_le_bytes(*number)))
    }

    pub fn is_of_pull_request(self) -> bool {
        matches!(self, Self::PullRequest(_))
    }

    /// Whether the file exists for a run of this pull request, or of none.
    pub fn is_visible_to(self, pull_request: Option<u64>) -> bool {
        match self {
            Self::None | Self::Branch => true,
            Self::PullRequest(None) => pull_request.is_some(),
            Self::PullRequest(number) => number == pull_request,
        }
    }
}

/// Whether a file ends with one of the marks.
pub fn is_export(path: &Path) -> bool {
    path.is_file() && File::open(path).and_then(|file| Mark::of_file(&file)).is_ok_and(|mark| mark != Mark::None)
}

/// Finds the mark of a file that arrives in pieces.
#[derive(Default)]
pub struct MarkFinder {
    end: Vec<u8>,
}

impl MarkFinder {
    pub fn push(&mut self, piece: &[u8]) {
        self.end.extend_from_slice(&piece[piece.len().saturating_sub(MARK_BYTES)..]);
        self.end.drain(..self.end.len().saturating_sub(MARK_BYTES));
    }

    pub fn mark(&self) -> Mark {
        Mark::at_end_of(&self.end)
    }
}
