//! Unpacks a tar archive as it arrives, giving the tree that GNU tar gives and writing nothing outside it.
//!
//! The work is a pipeline: one thread decompresses, one reads the entries and keeps the tree
//! safe, and several write files.

mod decode;
mod entries;
mod error;
#[cfg(test)]
mod tests;
mod tree;
mod writers;

use std::{io::Read, path::Path};

pub use entries::{Unpacked, Unpacking};
use error::ArchiveError;

/// Unpacks `input` into the directory `root`, which must not exist yet. After an error, what was
/// written is left for the caller to remove.
pub fn unpack(input: impl Read + Send, root: &Path, how: Unpacking) -> Result<Unpacked, ArchiveError> {
    std::thread::scope(|scope| {
        let plain = decode::Plain::decode(scope, input)?;
        let mut tree = tree::Tree::create(scope, root)?;
        let unpacked = entries::unpack(plain, &mut tree, how)?;
        Ok(Unpacked { devices: tree.finish()?, ..unpacked })
    })
}
