//! Tells whether a tree still is as it was, without reading its files.

use std::{
    fs::{self, DirEntry, Metadata},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A digest of the names, modes, sizes and times in a tree. No program can change a file and keep all of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    files: u64,
    /// A mirror and its checkouts share the object files of git and of Git LFS. So another run may set their times, and do no harm.
    git_object_times: u64,
}

impl Seal {
    pub fn of(tree: &Path) -> Self {
        let mut seal = Self::default();
        let Ok(top) = tree.metadata() else { return seal };
        seal.add(Path::new(""), &top, false);
        // Each with whether it is among git's objects.
        let mut directories = vec![(PathBuf::new(), false)];
        while let Some((directory, has_objects)) = directories.pop() {
            // An archive may have a directory that its owner cannot read. That directory's own mode and times count.
            for entry in fs::read_dir(tree.join(&directory)).into_iter().flatten().flatten() {
                let Ok(found) = entry.metadata() else { continue };
                let path = directory.join(entry.file_name());
                seal.add(&path, &found, has_objects);
                if found.is_dir() {
                    directories.push((path, has_objects || holds_git_objects(&entry)));
                }
            }
        }
        seal
    }

    /// Whether the two are equal, apart from what other runs may change.
    pub fn has_same_files(self, other: Self) -> bool {
        self.files == other.files
    }

    /// The digests are combined with XOR, so the order of the walk does not matter.
    fn add(&mut self, path: &Path, found: &Metadata, is_git_object: bool) {
        let mode_and_size = [found.mode().into(), found.len().cast_signed()];
        let modified = [found.mtime(), found.mtime_nsec()];
        if is_git_object {
            self.files ^= digest(path, &[mode_and_size]);
            self.git_object_times ^= digest(path, &[modified]);
        } else {
            self.files ^= digest(path, &[mode_and_size, modified, [found.ctime(), found.ctime_nsec()]]);
        }
    }
}

fn holds_git_objects(entry: &DirEntry) -> bool {
    let path = entry.path();
    entry.file_name() == "objects" && (path.with_file_name("HEAD").is_file() || path.ends_with("lfs/objects"))
}

fn digest(path: &Path, numbers: &[[i64; 2]]) -> u64 {
    let mut hasher = Sha256::new();
    for number in numbers.as_flattened() {
        hasher.update(number.to_le_bytes());
    }
    hasher.update(path.as_os_str().as_bytes());
    u64::from_le_bytes(hasher.finalize()[..8].try_into().expect("these are 8 bytes"))
}
