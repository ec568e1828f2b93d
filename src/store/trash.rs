//! Where trees wait to be deleted, which can take longer than the job that made them.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::home::Home;
use crate::base::files;

/// A directory beside the cache and one beside the state, which may be on different disks.
pub struct Trash([PathBuf; 2]);

impl Trash {
    pub fn of(home: &Home) -> Self {
        Self([&home.cache, &home.state].map(|directory| directory.join("trash")))
    }

    /// Moves a tree out of the way. On a disk too full even for that, it is deleted at once.
    pub fn discard(&self, path: &Path) -> io::Result<()> {
        if !path.is_dir() {
            return remove(path);
        }
        let bin = self.0.iter().find(|bin| bin.parent().is_some_and(|home| path.starts_with(home)));
        let moved = bin.map(|bin| {
            DirBuilder::new().recursive(true).mode(0o700).create(bin)?;
            fs::rename(path, bin.join(format!("{:016x}", fastrand::u64(..))))
        });
        if matches!(moved, Some(Ok(()))) { Ok(()) } else { remove(path) }
    }

    /// The home may be a directory that had a `trash` of its user's.
    fn contents(&self) -> impl Iterator<Item = PathBuf> {
        let is_ours = |name: &str| name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let entries = self.0.iter().flat_map(fs::read_dir).flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_str().is_some_and(is_ours)).map(|entry| entry.path())
    }

    pub fn is_empty(&self) -> bool {
        self.contents().next().is_none()
    }

    /// Deletes what no other process is deleting, or with `wait`, everything.
    pub fn empty(&self, wait: bool) -> io::Result<()> {
        let mut removed = Ok(());
        for path in self.contents().collect::<Vec<_>>() {
            let Ok(lock) = File::open(&path) else { continue };
            if lock.try_lock().is_ok() || wait && lock.lock().is_ok() {
                removed = removed.and(remove(&path));
            }
        }
        removed
    }
}

/// A helper that was just told to end may write for a moment longer.
fn remove(path: &Path) -> io::Result<()> {
    let again = |_| {
        std::thread::sleep(Duration::from_millis(100));
        files::remove(path)
    };
    files::remove(path).or_else(again).or_else(again).or_else(again)
}
