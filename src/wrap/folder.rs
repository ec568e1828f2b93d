//! The private folder that has a wrapped command's socket.
//!
//! It is locked until the command's processes have ended, even if jobrun was killed.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::net::UnixListener;

use super::command::kill_marked;
use crate::{
    base::{blocking::blocking, files},
    shell::Mark,
};

/// A socket's path may have only 107 bytes, and jobrun's home or `$TMPDIR` may be longer.
const PARENT: &str = "/tmp";
const PREFIX: &str = "jobrun-wrap.";
/// It has the mark of the command's processes.
const MARK_FILE: &str = "mark";
/// In a run's work folder while its processes may be alive. It has this folder's path.
const MARKER_FILE: &str = "socket-folder";
/// A process can take long to let go of a card's memory.
const MAX_END: Duration = Duration::from_secs(15);

pub struct SocketFolder {
    pub path: PathBuf,
    pub lock: File,
}

impl SocketFolder {
    pub fn create() -> io::Result<Self> {
        Self::remove_dead();
        // It gets its name only once it is locked, or it could be taken for a dead one.
        let new = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(PARENT)?;
        let lock = File::open(new.path())?;
        lock.lock()?;
        let path = Path::new(PARENT).join(format!("{PREFIX}{:016x}", fastrand::u64(..)));
        fs::rename(new.path(), &path)?;
        Ok(Self { path, lock })
    }

    /// The socket has its own mode too, since it may be mounted into a container without this folder.
    pub fn listen(&self, name: &str) -> io::Result<UnixListener> {
        let listener = UnixListener::bind(self.path.join(name))?;
        fs::set_permissions(self.path.join(name), Permissions::from_mode(0o600))?;
        Ok(listener)
    }

    pub fn write_mark(&self, mark: Mark) -> io::Result<()> {
        fs::write(self.path.join(MARK_FILE), mark.to_string())
    }

    /// Removes this user's folders that nothing holds, and kills what is left of their commands.
    pub fn remove_dead() {
        for entry in fs::read_dir(PARENT).into_iter().flatten().flatten() {
            let is_ours = |found: fs::Metadata| found.is_dir() && found.uid() == nix::unistd::geteuid().as_raw();
            if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
                && entry.metadata().is_ok_and(is_ours)
                && !is_locked(&entry.path())
            {
                if let Ok(Ok(mark)) = fs::read_to_string(entry.path().join(MARK_FILE)).map(|text| text.parse()) {
                    kill_marked(mark);
                }
                files::remove(&entry.path()).ok();
            }
        }
    }

    /// Tells the watchdog of the run in `work` to wait for the command's processes.
    pub fn write_marker(&self, work: &Path) -> io::Result<()> {
        fs::write(work.join(MARKER_FILE), self.path.as_os_str().as_bytes())
    }

    pub fn remove_marker(work: &Path) {
        files::remove(&work.join(MARKER_FILE)).ok();
    }

    /// For the watchdog. It returns at once for a run that wraps nothing.
    pub async fn wait_for_processes(work: &Path) {
        let Ok(path) = tokio::fs::read(work.join(MARKER_FILE)).await else { return };
        let path = PathBuf::from(std::ffi::OsString::from_vec(path));
        let began = std::time::Instant::now();
        blocking(move || {
            while is_locked(&path) && began.elapsed() < MAX_END {
                std::thread::sleep(Duration::from_millis(20));
            }
        })
        .await;
    }
}

fn is_locked(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|folder| folder.try_lock_shared().is_err())
}
