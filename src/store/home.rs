//! Where jobrun keeps its state, and how a live run is told from a dead one.
//!
//! `runs/ID` is a run's record. `work/ID` holds what a run needs only while it lives, and the run
//! holds a lock there: the kernel lets go of it however the process ends, and no reused process id
//! can seem to hold it.
//!
//! Machines that share a home share only its records and its digest key. All else is in each machine's own [part](Parts).

use std::{
    fmt::Debug,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use super::parts::Parts;
use crate::{
    base::{
        Environment, Invalid,
        files::{self, real_path},
        raw, show_size,
    },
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
    /// The directory that the config publishes runs to.
    #[serde(default)]
    pub published: Option<PathBuf>,
    pub parts: OwnParts,
}

/// The numbers of this machine's parts. The three may be on different disks.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
pub struct OwnParts {
    pub state: u32,
    cache: u32,
    history: u32,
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
    /// Finds the home, and claims this machine's parts of it.
    pub fn open(history: Option<PathBuf>, environment: &Environment) -> Result<Self, Invalid> {
        let (state, cache) = Self::locate(environment)?;
        if let Some(path) = [&state, &cache].into_iter().chain(&history).find(|path| path.to_str().is_none()) {
            let error = Invalid::new(format!(
                "jobrun cannot keep its files in {}, since that is not UTF-8",
                raw::os_to_text(path)
            ));
            return Err(error.help("set JOBRUN_HOME to another directory"));
        }
        let claim = |parts: Parts| parts.claim(&environment.account.hostname);
        let parts = OwnParts {
            state: claim(Parts::of_directory(&state)),
            cache: claim(Parts::of_directory(&cache)),
            history: history.as_ref().map_or(0, |file| claim(Parts::of_file(&real_path(file)))),
        };
        Ok(Self { state, cache, history, published: None, parts })
    }

    /// The directories for the state and for the cache.
    fn locate(environment: &Environment) -> Result<(PathBuf, PathBuf), Invalid> {
        if let Some(home) = environment.get("JOBRUN_HOME") {
            let state = environment.absolute(home);
            return Ok((state.clone(), state.join("cache")));
        }
        let usual = |variable, below_home| {
            let in_home = environment.home_directory.as_ref().map(|home| home.join(below_home));
            let base = environment.get(variable).map(PathBuf::from).or(in_home);
            let base = base.ok_or_else(|| Invalid::new("there is no home directory; set JOBRUN_HOME"))?;
            Ok(environment.absolute(base).join("jobrun"))
        };
        Ok((usual("XDG_STATE_HOME", ".local/state")?, usual("XDG_CACHE_HOME", ".cache")?))
    }

    pub(super) fn own_state(&self) -> PathBuf {
        Parts::of_directory(&self.state).directory(self.parts.state)
    }

    pub(super) fn own_cache(&self) -> PathBuf {
        Parts::of_directory(&self.cache).directory(self.parts.cache)
    }

    pub fn history_file(&self) -> PathBuf {
        let Some(file) = self.history.as_deref().map(real_path) else { return self.own_state().join("history.db") };
        Parts::of_file(&file).directory(self.parts.history).join(file.file_name().unwrap_or_default())
    }

    pub fn record(&self, run: &str) -> PathBuf {
        self.state.join("runs").join(run)
    }

    /// It has the work directories of this machine's runs.
    pub fn all_work(&self) -> PathBuf {
        self.own_state().join("work")
    }

    pub fn work(&self, run: &str) -> PathBuf {
        self.all_work().join(run)
    }

    /// This machine's runs that have a work directory, alive or not.
    pub fn working(&self) -> Vec<String> {
        runs_in(self.all_work()).collect()
    }

    /// Makes and locks the work directory of a new run.
    pub fn claim_new(&self, run: &str) -> io::Result<WorkLock> {
        // A sweep may take the directory for a dead run's in the moment before it is locked.
        loop {
            DirBuilder::new().recursive(true).mode(0o700).create(self.all_work())?;
            check_locks(&self.all_work())?;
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
}

/// The names in a directory that are runs' ids.
pub(super) fn runs_in(directory: PathBuf) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| is_run_id(name))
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

/// Fails if files there cannot be locked. Any other trouble is left to whoever writes there.
pub fn check_locks(directory: &Path) -> io::Result<()> {
    match tempfile::tempfile_in(directory).map(|file| file.try_lock()) {
        Ok(Err(TryLockError::Error(error))) => Err(io::Error::other(format!(
            "its file system has no locks (flock: {error}); set JOBRUN_HOME to a directory on a local disk"
        ))),
        _ => Ok(()),
    }
}

/// Fails if the programs in a `host` job's workspace or caches could not be run.
pub fn check_programs_can_run(home: &Home) -> Result<(), String> {
    match [&home.state, &home.cache].into_iter().find(|directory| is_mounted_noexec(directory)) {
        Some(directory) => Err(format!(
            "{} is mounted `noexec`, so a `host` job cannot run its own programs; set JOBRUN_HOME to another disk",
            directory.display()
        )),
        None => Ok(()),
    }
}

#[cfg(target_os = "linux")]
fn is_mounted_noexec(path: &Path) -> bool {
    nix::sys::statvfs::statvfs(path).is_ok_and(|disk| disk.flags().contains(nix::sys::statvfs::FsFlags::ST_NOEXEC))
}

#[cfg(not(target_os = "linux"))]
fn is_mounted_noexec(_: &Path) -> bool {
    false
}

/// It is made at its first use, and only the home's user can read it.
pub fn digest_key(home: &Home) -> io::Result<String> {
    let path = home.state.join("digest-key-v1");
    if !path.exists() {
        let mut key = [0; 32];
        fs::File::open("/dev/urandom")?.read_exact(&mut key)?;
        let mut file = tempfile::NamedTempFile::new_in(&home.state)?;
        file.write_all(hex::encode(key).as_bytes())?;
        // Another machine must not find it empty.
        file.as_file().sync_all()?;
        // Another run may have been quicker.
        file.persist_noclobber(&path).ok();
    }
    fs::read_to_string(path)
}

/// A directory beside the cache and one beside the state, which may be on different disks.
/// Where trees wait to be deleted, which can take longer than the job that made them.
pub struct Trash([Bin; 2]);

struct Bin {
    /// It takes the trees below this directory.
    top: PathBuf,
    directory: PathBuf,
}

impl Trash {
    pub fn of(home: &Home) -> Self {
        let bin = |top: &Path, own: PathBuf| Bin { top: top.to_owned(), directory: own.join("trash") };
        Self([bin(&home.cache, home.own_cache()), bin(&home.state, home.own_state())])
    }

    /// Moves a tree out of the way. On a disk too full even for that, it is deleted at once.
    pub fn discard(&self, path: &Path) -> io::Result<()> {
        if !path.is_dir() {
            return remove(path);
        }
        let bin = self.0.iter().find(|bin| path.starts_with(&bin.top));
        let moved = bin.map(|Bin { directory: bin, .. }| {
            DirBuilder::new().recursive(true).mode(0o700).create(bin)?;
            fs::rename(path, bin.join(format!("{:016x}", fastrand::u64(..))))
        });
        if matches!(moved, Some(Ok(()))) { Ok(()) } else { remove(path) }
    }

    /// The home may be a directory that had a `trash` of its user's.
    fn contents(&self) -> impl Iterator<Item = PathBuf> {
        let is_ours = |name: &str| name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let entries = self.0.iter().flat_map(|bin| fs::read_dir(&bin.directory)).flatten().flatten();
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
