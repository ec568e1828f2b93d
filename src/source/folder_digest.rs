//! Tells one state of a `path` source from another.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
};

use sha2::{Digest, Sha256};

use super::layers::Entry;

/// A larger file is known by its size and its time, so that a folder with models in it is not read twice.
const MAX_READ_BYTES: u64 = 64 << 20;

/// It leaves out times and `.git`, which differ between two checkouts of one commit.
#[derive(Default)]
pub struct FolderDigest {
    /// One for each entry, in the order of the walk.
    entries: Vec<[u8; 32]>,
}

impl FolderDigest {
    pub fn add(&mut self, Entry { path, source, metadata }: &Entry) -> io::Result<()> {
        if path.iter().any(|part| part == ".git") {
            return Ok(());
        }
        let mut content = Vec::new();
        if metadata.is_symlink() {
            content.extend(fs::read_link(source)?.as_os_str().as_bytes());
        } else if metadata.is_file() && metadata.len() <= MAX_READ_BYTES {
            File::open(source)?.take(MAX_READ_BYTES).read_to_end(&mut content)?;
        } else if metadata.is_file() {
            content.extend(format!("{} {}.{}", metadata.len(), metadata.mtime(), metadata.mtime_nsec()).bytes());
        }
        let type_and_execute_bit = metadata.mode() & 0o170_100;
        let hasher = Sha256::new().chain_update(type_and_execute_bit.to_le_bytes());
        self.entries.push(
            hasher.chain_update(path.as_os_str().as_bytes()).chain_update([0]).chain_update(content).finalize().into(),
        );
        Ok(())
    }

    pub fn finish(mut self) -> String {
        self.entries.sort_unstable();
        hex::encode(Sha256::digest(self.entries.as_flattened()))
    }
}
