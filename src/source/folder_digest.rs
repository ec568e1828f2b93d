//! Tells one state of a `path` source from another.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
};

use sha2::{Digest, Sha256};

use super::layers::Entry;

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
        let type_and_execute_bit = metadata.mode() & 0o170_100;
        let hasher = Sha256::new().chain_update(type_and_execute_bit.to_le_bytes());
        let mut hasher = hasher.chain_update(path.as_os_str().as_bytes()).chain_update([0]);
        if metadata.is_symlink() {
            hasher.update(fs::read_link(source)?.as_os_str().as_bytes());
        } else if metadata.is_file() {
            let mut file = BufReader::with_capacity(1 << 16, File::open(source)?);
            while let length @ 1.. = file.fill_buf()?.len() {
                hasher.update(file.buffer());
                file.consume(length);
            }
        }
        self.entries.push(hasher.finalize().into());
        Ok(())
    }

    pub fn finish(mut self) -> String {
        self.entries.sort_unstable();
        hex::encode(Sha256::digest(self.entries.as_flattened()))
    }
}
