//! Writes at paths that the user has named, where another file of theirs may be. Such a file is renamed, and never lost.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::files;

/// Enough to tell what kind of file it is.
const HEAD_BYTES: u64 = 1024;
const MAX_LINKS: usize = 40;

/// A file of the user's that had to make room.
pub struct Renamed {
    from: PathBuf,
    to: PathBuf,
}

impl std::fmt::Display for Renamed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "another file was at {}, and is now {}", self.from.display(), self.to.display())
    }
}

/// `NAME.~1~`, `NAME.~2~` and so on.
pub fn numbered_names(path: &Path) -> impl Iterator<Item = PathBuf> {
    (1..).map(|number| path.with_added_extension(format!("~{number}~")))
}

/// Gives `file`, which is or was at `place`, the first numbered name there that is free.
pub fn rename_aside(file: &Path, place: &Path) -> io::Result<Renamed> {
    let free = numbered_names(place).find(|name| name.symlink_metadata().is_err()).expect("the numbers do not end");
    fs::rename(file, &free)?;
    Ok(Renamed { from: place.to_owned(), to: free })
}

/// Whether there is a file with content, whose first bytes `is_ours` does not know.
pub fn is_other_file(path: &Path, is_ours: impl Fn(&[u8]) -> bool) -> bool {
    if !path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() > 0) {
        return false;
    }
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.is_err() || !is_ours(&head)
}

/// Writes a file, which replaces only an earlier one of its kind. `is_ours` knows those by their first bytes.
pub fn write(path: &Path, content: &[u8], mode: u32, is_ours: impl Fn(&[u8]) -> bool) -> io::Result<Option<Renamed>> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let target = follow_links(path);
    if !is_other_file(&target, is_ours) {
        return files::write_atomically_with_mode(&target, content, mode).map(|()| None);
    }
    // If `path` is a link, only the link is renamed.
    let renamed = rename_aside(path, path)?;
    files::write_atomically_with_mode(path, content, mode)?;
    Ok(Some(renamed))
}

/// Stops at a link that stands for an open stream, as `/dev/stdout` does.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let is_stream = path.starts_with("/proc") || path.starts_with("/dev/fd");
        // `exists` also fails for a link that the kernel forbids us to follow.
        match fs::read_link(&path) {
            Ok(target) if !is_stream && path.exists() => path = path.parent().unwrap_or(&path).join(target),
            _ => break,
        }
    }
    path
}
