//! File operations that the standard library lacks.

use std::os::unix::fs::OpenOptionsExt;
use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use nix::sys::{
    stat::{Mode, UtimensatFlags, utimensat},
    time::TimeSpec,
};

/// Sets the time of the thing itself, even if it is a link.
pub fn set_modified(path: &Path, time: SystemTime) -> io::Result<()> {
    let time = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .map_or_else(|before| -TimeSpec::from(before.duration()), TimeSpec::from);
    Ok(utimensat(nix::fcntl::AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink)?)
}

/// A network file system may answer with an old size and old times for a while. This makes it ask its server.
pub fn forget_cached_metadata(path: &Path) {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
        statx(CWD, path, AtFlags::STATX_FORCE_SYNC | AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS).ok();
    }
}

/// Whether the path still leads to this open file, which may have been removed before we locked it.
pub fn is_still_at(file: &fs::File, path: &Path) -> bool {
    file.metadata().is_ok_and(|open| path.metadata().is_ok_and(|there| there.ino() == open.ino()))
}

/// The path without links. Its last parts need not exist.
pub fn real_path(path: &Path) -> PathBuf {
    let resolve = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolve).unwrap_or(path.to_owned()).components().collect()
}

/// How many bytes of the disk the things in a directory take.
pub fn disk_usage(directory: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(directory).min_depth(1).same_file_system(true).into_iter().flatten();
    entries.flat_map(|entry| entry.path().symlink_metadata()).map(|found| found.blocks() * 512).sum()
}

pub fn make_fifo(path: &Path) -> io::Result<()> {
    Ok(nix::unistd::mkfifo(path, Mode::S_IRUSR | Mode::S_IWUSR)?)
}

/// A reader sees the old content or the new, never a part.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    write_atomically_with_mode(path, content, 0o666)
}

/// The umask still applies to `mode`.
pub fn write_atomically_with_mode(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    // `--result /dev/stdout` and the like must not be replaced.
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return fs::File::options().append(true).open(path)?.write_all(content);
    }
    let directory = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(directory)?;
    file.write_all(content)?;
    // It is closed first, since only then does NFS send it to the server.
    file.into_temp_path().persist(path).map_err(|failed| failed.error)
}

/// Removes a file or a whole tree, read-only directories too. It follows no link.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|error| {
            if error.kind() != io::ErrorKind::PermissionDenied {
                return Err(error);
            }
            open_up(path)?;
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    };
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn open_up(top: &Path) -> io::Result<()> {
    let mut directories = vec![top.to_owned()];
    while let Some(directory) = directories.pop() {
        fs::set_permissions(&directory, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(&directory)? {
            let entry = entry?;
            directories.extend(entry.file_type()?.is_dir().then(|| entry.path()));
        }
    }
    Ok(())
}

/// Copies a file or a link with its mode and time, or makes a directory. What is at `to` is replaced
/// and never written through. Sockets, pipes and devices are left out.
pub fn copy_entry(from: &Path, found: &Metadata, to: &Path) -> io::Result<()> {
    match to.symlink_metadata() {
        Ok(old) if old.is_dir() && found.is_dir() => return Ok(()),
        Ok(_) => remove(to)?,
        Err(_) => {}
    }
    if found.is_dir() {
        fs::create_dir(to)?;
        return fs::set_permissions(to, Permissions::from_mode(found.permissions().mode() & 0o1777 | 0o700));
    } else if found.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if found.is_file() {
        fs::copy(from, to)?;
    } else {
        return Ok(());
    }
    set_modified(to, found.modified()?)
}

/// Makes `top/path` a link to `target`, with real directories above it. What is in the way is replaced.
pub fn link_below(top: &Path, path: &Path, target: &Path) -> io::Result<()> {
    let mut place = top.to_owned();
    for part in path.components().filter(|part| matches!(part, Component::Normal(_))) {
        if !place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            remove(&place).and_then(|()| fs::create_dir(&place))?;
        }
        place.push(part);
    }
    remove(&place).and_then(|()| symlink(target, &place))
}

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
        return write_atomically_with_mode(&target, content, mode).map(|()| None);
    }
    // If `path` is a link, only the link is renamed.
    let renamed = rename_aside(path, path)?;
    write_atomically_with_mode(path, content, mode)?;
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

/// Makes a directory that all users of the machine may write in, unless it is there.
pub fn create_shared_directory(path: &str) -> io::Result<()> {
    if fs::create_dir(path).is_ok() {
        fs::set_permissions(path, Permissions::from_mode(0o777))?;
    }
    Ok(())
}

/// For a file that another user may have made, so nothing is followed and nothing is waited for.
pub fn open_foreign(path: &Path) -> io::Result<fs::File> {
    fs::File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Locks a directory that nobody has a lock on. None if it is in use, or gone.
pub fn lock_if_unused(directory: &Path) -> Option<fs::File> {
    fs::File::open(directory).ok().filter(|lock| lock.try_lock().is_ok() && is_still_at(lock, directory))
}
