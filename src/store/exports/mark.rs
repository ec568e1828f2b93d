//! The mark of a pull request's export. It is in the file's own bytes, so every copy of the file has it.

use std::{fs::File, io, os::unix::fs::FileExt};

/// The last bytes of a pull request's export: a zstd frame that every decoder skips.
pub const PULL_REQUEST_MARK: &[u8] = b"\x5a\x2a\x4d\x18\x13\x00\x00\x00jobrun-pull-request";
/// The first bytes of every export.
pub const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

pub fn has_pull_request_mark(file: &File) -> io::Result<bool> {
    let mut end = [0; PULL_REQUEST_MARK.len()];
    let Some(offset) = file.metadata()?.len().checked_sub(end.len() as u64) else { return Ok(false) };
    file.read_exact_at(&mut end, offset)?;
    Ok(end == PULL_REQUEST_MARK)
}

/// Finds the mark in a file that arrives in pieces.
#[derive(Default)]
pub struct MarkFinder {
    end: Vec<u8>,
}

impl MarkFinder {
    pub fn push(&mut self, piece: &[u8]) {
        self.end.extend_from_slice(&piece[piece.len().saturating_sub(PULL_REQUEST_MARK.len())..]);
        self.end.drain(..self.end.len().saturating_sub(PULL_REQUEST_MARK.len()));
    }

    pub fn is_marked(&self) -> bool {
        self.end == PULL_REQUEST_MARK
    }
}
