//! The tree being unpacked, and the rule that keeps every write inside it.
//!
//! Something is only ever created in a directory that this module made itself, and by a call that
//! fails rather than follow a link. Nobody else writes here meanwhile.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    thread::Scope,
};

use super::{
    error::ArchiveError,
    writers::{NewFile, Stamp, Writers, create, replacing},
};
use crate::base::files;

/// Larger files are written as they are read, so that memory stays bounded.
const LARGEST_QUEUED: u64 = 1 << 20;

pub struct Tree {
    root: PathBuf,
    /// The real directories, by their path below the root. Each gets its stamp at the end, since
    /// writing in a directory changes its time, and its mode may forbid writing.
    directories: HashMap<PathBuf, Option<Stamp>>,
    /// All that is no directory.
    others: Vec<PathBuf>,
    /// The names that a device would have.
    devices: BTreeSet<PathBuf>,
    /// Each name of a file that has several.
    linked: Vec<PathBuf>,
    /// The permission bits that survive the umask.
    allowed_mode: u32,
    writers: Writers,
}

fn unwritable(path: &Path) -> impl Fn(io::Error) -> ArchiveError {
    |error| ArchiveError::Write { name: path.display().to_string(), error }
}

impl Tree {
    pub fn create<'scope>(scope: &'scope Scope<'scope, '_>, root: &Path) -> Result<Self, ArchiveError> {
        let made = fs::create_dir(root).and_then(|()| fs::metadata(root)).map_err(unwritable(root))?;
        let allowed_mode = made.permissions().mode() & 0o777;
        Ok(Self {
            root: root.to_owned(),
            directories: HashMap::from([(PathBuf::new(), None)]),
            others: Vec::new(),
            linked: Vec::new(),
            devices: BTreeSet::new(),
            allowed_mode,
            writers: Writers::start(scope, root, allowed_mode),
        })
    }

    pub fn directory(&mut self, path: PathBuf, stamp: Stamp) -> Result<(), ArchiveError> {
        self.make_directory(&path, &path)?;
        self.directories.insert(path, Some(stamp));
        Ok(())
    }

    pub fn file(
        &mut self,
        path: PathBuf,
        stamp: Stamp,
        size: u64,
        sparse: bool,
        content: &mut impl Read,
    ) -> Result<(), ArchiveError> {
        self.make_room(&path)?;
        if size <= LARGEST_QUEUED {
            let mut bytes = Vec::with_capacity(size as usize);
            if content.read_to_end(&mut bytes).map_err(ArchiveError::reading)? as u64 != size {
                return Err(ArchiveError::Cut);
            }
            return self.writers.queue(NewFile { path, stamp, bytes });
        }
        let mut file = create(&self.root.join(&path), stamp).map_err(unwritable(&path))?;
        let mut buffer = vec![0; 256 << 10];
        let mut left = size;
        while left > 0 {
            let piece = &mut buffer[..left.min(256 << 10) as usize];
            content.read_exact(piece).map_err(ArchiveError::reading)?;
            left -= piece.len() as u64;
            let is_hole = sparse && left > 0 && piece.iter().all(|&byte| byte == 0);
            let written = if is_hole { file.seek_relative(piece.len() as i64) } else { file.write_all(piece) };
            written.map_err(unwritable(&path))?;
        }
        stamp.put_on(&file, self.allowed_mode).map_err(unwritable(&path))
    }

    /// A link may point anywhere. Only writing through one would be an escape.
    pub fn symlink(&mut self, path: &Path, target: &OsStr, stamp: Stamp) -> Result<(), ArchiveError> {
        self.make_room(path)?;
        let link = self.root.join(path);
        replacing(&link, || symlink(target, &link)).map_err(unwritable(path))?;
        files::set_modified(&link, stamp.modified).map_err(unwritable(path))
    }

    pub fn fifo(&mut self, path: &Path, stamp: Stamp) -> Result<(), ArchiveError> {
        self.make_room(path)?;
        let fifo = self.root.join(path);
        replacing(&fifo, || files::make_fifo(&fifo))
            .and_then(|()| fs::set_permissions(&fifo, fs::Permissions::from_mode(stamp.mode)))
            .and_then(|()| files::set_modified(&fifo, stamp.modified))
            .map_err(unwritable(path))
    }

    /// A job could reach the machine's hardware through a device. It still replaces an earlier entry.
    pub fn leave_out_device(&mut self, path: &Path) -> Result<(), ArchiveError> {
        self.make_room(path)?;
        self.devices.insert(path.to_owned());
        files::remove(&self.root.join(path)).map_err(unwritable(path))
    }

    pub fn hard_link(&mut self, path: &Path, target: &Path) -> Result<(), ArchiveError> {
        if self.devices.contains(target) {
            return self.leave_out_device(path);
        }
        self.writers.wait_for(target)?;
        let link = self.root.join(path);
        let original = self.root.join(target);
        let is_ours = target.parent().is_some_and(|parent| self.directories.contains_key(parent));
        if !is_ours || original.symlink_metadata().is_err() {
            let how = format!("is a hard link to `{}`, which is not in it", target.display());
            return Err(ArchiveError::Escape { name: path.display().to_string(), how });
        }
        if path == target {
            return Ok(());
        }
        self.make_room(path)?;
        self.linked.extend([path, target].map(Path::to_owned));
        replacing(&link, || fs::hard_link(&original, &link)).map_err(unwritable(path))
    }

    /// Whether no entry has been put into it.
    pub fn is_untouched(&self) -> bool {
        self.others.is_empty() && self.directories.values().all(Option::is_none)
    }

    /// Gives the devices that were left out.
    pub fn finish(mut self) -> Result<Vec<PathBuf>, ArchiveError> {
        self.writers.wait()?;
        // A new name changes the file under its others too. If that showed only later, it would look like an edit.
        self.linked.iter().for_each(|path| files::forget_cached_metadata(&self.root.join(path)));
        // The files have the archive's times, so a cleaner of old files may delete them at once.
        let is_missing = |path: &&PathBuf| self.root.join(path).symlink_metadata().is_err();
        if let Some(missing) = self.others.iter().filter(is_missing).find(|path| !self.devices.contains(*path)) {
            return Err(ArchiveError::Deleted(missing.display().to_string()));
        }
        let mut stamped: Vec<_> =
            self.directories.into_iter().filter_map(|(path, stamp)| Some((path, stamp?))).collect();
        // Children first, while their parents can still be entered.
        stamped.sort_by_cached_key(|(path, _)| std::cmp::Reverse(path.as_os_str().len()));
        for (path, mut stamp) in stamped {
            if path.as_os_str().is_empty() {
                stamp.mode |= 0o700;
            }
            File::open(self.root.join(&path))
                .and_then(|directory| stamp.put_on(&directory, 0))
                .map_err(unwritable(&path))?;
        }
        Ok(self.devices.into_iter().collect())
    }

    /// Prepares `path` for something that is not a directory. A later entry replaces an earlier one.
    fn make_room(&mut self, path: &Path) -> Result<(), ArchiveError> {
        let parent = path.parent().ok_or_else(|| ArchiveError::Corrupt("a file has no name".into()))?;
        self.make_directory(parent, path)?;
        self.writers.wait_for(path)?;
        if self.directories.remove(path).is_some() {
            self.writers.wait()?;
            fs::remove_dir(self.root.join(path)).map_err(unwritable(path))?;
        }
        self.devices.remove(path);
        self.others.push(path.to_owned());
        Ok(())
    }

    /// Makes `directory` and what is missing above it, on behalf of the entry `entry`.
    fn make_directory(&mut self, directory: &Path, entry: &Path) -> Result<(), ArchiveError> {
        let missing: Vec<&Path> =
            directory.ancestors().take_while(|above| !self.directories.contains_key(*above)).collect();
        for path in missing.into_iter().rev() {
            self.writers.wait_for(path)?;
            let place = self.root.join(path);
            match fs::create_dir(&place) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    let found = place.symlink_metadata().map_err(unwritable(entry))?;
                    if found.is_symlink() {
                        let how = format!("would be written through the link `{}`", path.display());
                        return Err(ArchiveError::Escape { name: entry.display().to_string(), how });
                    }
                    // A real directory is one of ours under another letter case.
                    if !found.is_dir() {
                        if path != entry {
                            return Err(unwritable(entry)(io::ErrorKind::NotADirectory.into()));
                        }
                        replacing(&place, || fs::create_dir(&place)).map_err(unwritable(entry))?;
                    }
                }
                made => made.map_err(unwritable(entry))?,
            }
            self.directories.insert(path.to_owned(), None);
        }
        Ok(())
    }
}
