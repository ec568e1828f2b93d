//! Knows which files in an `--artifacts` directory jobrun has put there. No other file is ever deleted or replaced.
//!
//! The list is a hidden file in the directory itself, with one line of JSON for each artifact.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::base::{
    FromText, Subpath,
    files::{self, Renamed},
    raw,
};

pub const LIST_FILE: &str = ".jobrun-artifacts";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    run: String,
    name: String,
    stamp: Stamp,
}

/// Tells a file from one that was changed, or put in its place.
#[derive(Serialize, Deserialize, PartialEq, Eq, Hash)]
struct Stamp {
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> io::Result<Self> {
        let found = path.symlink_metadata()?;
        Ok(Self { inode: found.ino(), bytes: found.len(), modified: (found.mtime(), found.mtime_nsec()) })
    }
}

pub struct SavedArtifacts {
    directory: PathBuf,
    run: String,
    /// Of the files that jobrun has put there.
    own: HashSet<Stamp>,
}

impl SavedArtifacts {
    /// Deletes the artifacts of runs that have ended, unless someone has changed them.
    pub fn open(directory: &Path, run: &str, is_alive: impl Fn(&str) -> bool) -> io::Result<Self> {
        let mut saved = Self { directory: directory.to_owned(), run: run.to_owned(), own: HashSet::new() };
        if !directory.join(LIST_FILE).exists() {
            return Ok(saved);
        }
        let mut list = saved.lock_list()?;
        let mut kept = String::new();
        for text in BufReader::new(&list).lines() {
            let text = text?;
            match serde_json::from_str::<Line>(&text) {
                Ok(line) if line.version == VERSION && line.run != run && !is_alive(&line.run) => {
                    saved.delete_if_unchanged(&line)?;
                    continue;
                }
                Ok(line) => _ = saved.own.insert(line.stamp),
                Err(_) => {}
            }
            kept += &format!("{text}\n");
        }
        list.set_len(0)?;
        list.write_all(kept.as_bytes())?;
        Ok(saved)
    }

    /// Renames someone else's file that has this name.
    pub fn make_room(&self, name: &Path) -> io::Result<Option<Renamed>> {
        let path = self.directory.join(name);
        if Stamp::of(&path).ok().is_none_or(|stamp| self.own.contains(&stamp)) {
            return Ok(None);
        }
        files::rename_aside(&path, &path).map(Some)
    }

    pub fn add(&mut self, name: &Path) -> io::Result<()> {
        let stamp = Stamp::of(&self.directory.join(name))?;
        let line = Line { version: VERSION, run: self.run.clone(), name: raw::os_to_text(name), stamp };
        self.lock_list()?.write_all(format!("{}\n", serde_json::to_string(&line)?).as_bytes())?;
        self.own.insert(line.stamp);
        Ok(())
    }

    fn lock_list(&self) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).append(true).create(true).custom_flags(libc::O_NOFOLLOW);
        let list = options.open(self.directory.join(LIST_FILE))?;
        list.lock().map(|()| list)
    }

    fn delete_if_unchanged(&self, line: &Line) -> io::Result<()> {
        let Ok(name) = Subpath::from_text(&line.name) else { return Ok(()) };
        let path = self.directory.join(raw::on_disk(name.as_path()));
        if Stamp::of(&path).is_ok_and(|stamp| stamp == line.stamp) {
            fs::remove_file(&path)?;
            // Only an empty directory goes.
            let mut directories = path.ancestors().skip(1).take_while(|directory| *directory != self.directory);
            directories.try_for_each(fs::remove_dir).ok();
        }
        Ok(())
    }
}
