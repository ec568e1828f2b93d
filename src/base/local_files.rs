//! The questions that planning asks about local files, so that it needs no disk of its own.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

/// Paths are absolute.
pub trait LocalFiles: Send + Sync {
    /// Fails if there is nothing at `path`.
    fn is_folder(&self, path: &Path) -> io::Result<bool>;

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read>>;

    /// The path with no links and no `..` in it, if it exists.
    fn real_path(&self, path: &Path) -> Option<PathBuf>;
}

pub struct DiskFiles;

impl LocalFiles for DiskFiles {
    fn is_folder(&self, path: &Path) -> io::Result<bool> {
        Ok(path.metadata()?.is_dir())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::open(path)?))
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }
}

/// The text of each file. A folder exists if a file is in it.
#[derive(Default)]
pub struct MemoryFiles(pub BTreeMap<PathBuf, String>);

impl LocalFiles for MemoryFiles {
    fn is_folder(&self, path: &Path) -> io::Result<bool> {
        let file = self.0.keys().find(|file| file.starts_with(path)).ok_or(io::ErrorKind::NotFound)?;
        Ok(file != path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        let text = self.0.get(path).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(io::Cursor::new(text.clone())))
    }

    fn real_path(&self, _: &Path) -> Option<PathBuf> {
        None
    }
}
