//! Where jobrun keeps its state, and how a live run is told from a dead one.
//!
//! `runs/ID` is a run's record. `work/ID` holds what a run needs only while it lives, and the run
//! holds a lock there: the kernel lets go of it however the process ends, and no reused process id
//! can seem to hold it.

use std::{
    fmt::Debug,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    base::{Environment, Invalid, files, show_size},
    model::{Fault, FaultKind},
};

const MIN_FREE_INODES: u64 = 1000;

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Home {
    pub state: PathBuf,
    /// What can be made again.
    pub cache: PathBuf,
    /// A history that the config names, which several users may share.
    #[serde(default)]
    pub history: Option<PathBuf>,
}

/// The lock on a run's work directory.
#[derive(Debug)]
pub struct WorkLock {
    pub directory: PathBuf,
    _lock: File,
}

pub fn new_run_id() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}

pub fn is_run_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The scratch directory of a run's attempt, counted from 1.
pub fn attempt_directory(work: &Path, number: usize) -> PathBuf {
    work.join(format!("attempt-{number}"))
}

impl Home {
    pub fn locate(environment: &Environment) -> Result<Self, Invalid> {
        if let Some(home) = environment.get("JOBRUN_HOME") {
            let state = environment.absolute(home);
            return Ok(Self { cache: state.join("cache"), state, history: None });
        }
        let usual = |variable, below_home| {
            let in_home = environment.home_directory.as_ref().map(|home| home.join(below_home));
            let base = environment.get(variable).map(PathBuf::from).or(in_home);
            let base = base.ok_or_else(|| Invalid::new("there is no home directory; set JOBRUN_HOME"))?;
            Ok(environment.absolute(base).join("jobrun"))
        };
        Ok(Self {
            state: usual("XDG_STATE_HOME", ".local/state")?,
            cache: usual("XDG_CACHE_HOME", ".cache")?,
            history: None,
        })
    }

    pub fn history_file(&self) -> PathBuf {
        self.history.clone().unwrap_or(self.state.join("history.db"))
    }

    pub fn record(&self, run: &str) -> PathBuf {
        self.state.join("runs").join(run)
    }

    pub fn work(&self, run: &str) -> PathBuf {
        self.state.join("work").join(run)
    }

    /// The runs that have a work directory, alive or not.
    pub fn working(&self) -> Vec<String> {
        let entries = fs::read_dir(self.state.join("work")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| is_run_id(name)).collect()
    }

    /// Makes and locks the work directory of a new run.
    pub fn claim_new(&self, run: &str) -> io::Result<WorkLock> {
        // A sweep may take the directory for a dead run's in the moment before it is locked.
        loop {
            DirBuilder::new().recursive(true).mode(0o700).create(self.state.join("work"))?;
            match DirBuilder::new().mode(0o700).create(self.work(run)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            if let Some(claim) = self.claim(run)? {
                return Ok(claim);
            }
        }
    }

    /// Locks a work directory, unless it is gone or someone holds it.
    pub fn claim(&self, run: &str) -> io::Result<Option<WorkLock>> {
        let directory = self.work(run);
        let path = directory.join("lock");
        let lock = match File::options().append(true).create(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let inode = lock.metadata()?.ino();
        Ok(path.metadata().is_ok_and(|now| now.ino() == inode).then_some(WorkLock { directory, _lock: lock }))
    }

    /// Whether the run is alive. None if it is not one of this home's, or its lock cannot be opened.
    pub fn is_alive(&self, run: &str) -> Option<bool> {
        if !is_run_id(run) || !self.record(run).exists() {
            return None;
        }
        match File::open(self.work(run).join("lock")) {
            Ok(lock) => Some(lock.try_lock_shared().is_err()),
            Err(error) => (error.kind() == io::ErrorKind::NotFound).then_some(false),
        }
    }
}

#[allow(clippy::useless_conversion, reason = "the fields are narrower on other systems")]
pub fn free_bytes(path: &Path) -> Option<u64> {
    let disk = nix::sys::statvfs::statvfs(path).ok()?;
    Some(u64::from(disk.blocks_available()).saturating_mul(u64::from(disk.fragment_size())))
}

/// Refuses to start on a disk that is nearly full.
#[allow(clippy::useless_conversion, reason = "the fields are narrower on other systems")]
pub fn check_room(path: &Path, least: u64) -> Result<(), Fault> {
    let (Ok(disk), Some(free)) = (nix::sys::statvfs::statvfs(path), free_bytes(path)) else { return Ok(()) };
    let inodes = u64::from(disk.files_available());
    let lack = if free < least {
        format!("{} free, and limits.min_free asks for {}", show_size(free), show_size(least))
    } else if disk.files() > 0 && inodes < MIN_FREE_INODES {
        format!("room for only {inodes} more files")
    } else {
        return Ok(());
    };
    Err(FaultKind::Disk.because(format!("the disk of {} has {lack}", path.display())))
}

/// It is made at its first use, and only the home's user can read it.
pub fn digest_key(home: &Home) -> io::Result<String> {
    let path = home.state.join("digest-key-v1");
    if !path.exists() {
        let mut key = [0; 32];
        fs::File::open("/dev/urandom")?.read_exact(&mut key)?;
        let mut file = tempfile::NamedTempFile::new_in(&home.state)?;
        file.write_all(hex::encode(key).as_bytes())?;
        // Another run may have been quicker.
        file.persist_noclobber(&path).ok();
    }
    fs::read_to_string(path)
}

/// A directory beside the cache and one beside the state, which may be on different disks.
/// Where trees wait to be deleted, which can take longer than the job that made them.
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
