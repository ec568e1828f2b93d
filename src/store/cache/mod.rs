//! The source cache: `sources-v1` in this machine's part of jobrun's cache directory.
//!
//! `KEY.STAMP/` is one version of one source, with its files in `tree/`. It is an entry once it has
//! `entry.json`, which is written last and atomically; without that, and with no lock on it, it is
//! what a killed run left. Whoever uses a directory holds a shared lock on it, and eviction needs the
//! exclusive one. `KEY.turn` is locked by the run that is fetching that source.
//!
//! `seal-1.json` has the [`Seal`] of the tree. An entry of 0.1 has none. It gets one when it is next
//! used, unless something in it was written or deleted after it was stored.

mod evict;
mod seal;

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
pub use seal::Seal;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use walkdir::WalkDir;

use super::{home::Home, parts::boot_id};
use crate::base::{
    blocking,
    files::{self, is_still_at},
};

const METADATA_FILE: &str = "entry.json";
const SEAL_FILE: &str = "seal-1.json";
/// Marks an entry that the kernel has had time to write to disk. Any other is trusted only until a reboot.
const SETTLED: &str = "settled";

#[derive(Clone)]
pub struct Cache {
    directory: PathBuf,
    home: Home,
}

/// Stands for all that decides what a tree holds, apart from the source's own version.
#[derive(Clone)]
pub struct Key(String);

impl Key {
    pub fn of(parts: impl Serialize) -> Self {
        Self(hex::encode(&Sha256::digest(serde_json::json!(parts).to_string())[..16]))
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Content {
    /// In words, for the log.
    pub what: String,
    /// Equal digests mean equal files. It is empty if nobody has worked it out.
    #[serde(default)]
    pub digest: String,
}

impl Content {
    pub fn described(what: String) -> Self {
        Self { what, digest: String::new() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EntryMetadata {
    #[serde(flatten)]
    pub content: Content,
    /// What tells this version of the source from others, if anything does.
    pub version: Option<String>,
    /// About how much of the disk it takes.
    pub bytes: u64,
    pub stored: Timestamp,
    boot: String,
    /// False if 0.1.0 stored it, under the caller's umask.
    #[serde(default)]
    has_usual_modes: bool,
}

/// One version of one source in the cache, which may not be complete yet. It is not evicted while a clone of this lives.
#[derive(Debug, Clone)]
pub struct CacheEntry {
    directory: PathBuf,
    _lock: Arc<File>,
}

/// Makes other runs wait while this one fetches a source.
pub struct FetchLock {
    _held: Option<AbortOnDropHandle<()>>,
}

fn metadata_in(directory: &Path) -> Option<EntryMetadata> {
    let file = directory.join(METADATA_FILE);
    let metadata: EntryMetadata = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
    // Its files were made under the same umask as this one, so only their owner can read them.
    if !metadata.has_usual_modes && file.metadata().ok()?.mode() & 0o004 == 0 {
        return None;
    }
    ((metadata.boot == boot_id() || directory.join(SETTLED).exists()) && directory.join("tree").is_dir())
        .then_some(metadata)
}

impl Cache {
    pub fn of(home: &Home) -> Self {
        Self { directory: home.own_cache().join("sources-v1"), home: home.clone() }
    }

    /// Newest first, for each key.
    fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = fs::read_dir(&self.directory)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names.sort_by(|a, b| b.cmp(a));
        names
    }

    /// Its files may have been deleted or changed. [`CacheEntry::is_unchanged`] tells.
    pub async fn newest_unchecked(&self, key: &Key) -> Option<(CacheEntry, EntryMetadata)> {
        let cache = self.clone();
        let key = key.clone();
        blocking(move || {
            cache.names().iter().filter(|name| name.starts_with(&key.0)).find_map(|name| {
                let entry = CacheEntry::hold(cache.directory.join(name)).ok()??;
                let metadata = metadata_in(&entry.directory)?;
                // This is what "least recently used" goes by.
                files::set_modified(&entry.directory.join(METADATA_FILE), SystemTime::now()).ok();
                Some((entry, metadata))
            })
        })
        .await
    }

    /// A new directory, which is no entry yet.
    pub async fn begin(&self, key: &Key) -> io::Result<CacheEntry> {
        loop {
            let name = format!("{key}.{:020}-{:08x}", Timestamp::now().as_microsecond(), fastrand::u32(..));
            let directory = self.directory.join(name);
            let creating = blocking(|| create_private_directory(&directory).and_then(|()| CacheEntry::hold(directory)));
            if let Some(entry) = creating.await? {
                return Ok(entry);
            }
        }
    }

    /// Waits until no other run is fetching this source, unless that one shows no life for `idle_timeout`.
    pub async fn lock_for_fetch(
        &self,
        key: &Key,
        idle_timeout: Duration,
        on_wait: impl FnOnce(),
    ) -> io::Result<FetchLock> {
        let mut on_wait = Some(on_wait);
        let began = Instant::now();
        loop {
            let path = self.directory.join(format!("{key}.turn"));
            match blocking(move || try_to_lock(&path)).await? {
                Locking::Taken(file) => {
                    return Ok(FetchLock { _held: Some(AbortOnDropHandle::new(tokio::spawn(show_life(file)))) });
                }
                Locking::Held { silent_for } if silent_for.min(began.elapsed()) > idle_timeout => {
                    return Ok(FetchLock { _held: None });
                }
                Locking::Held { .. } => {}
            }
            if began.elapsed() > Duration::from_millis(300)
                && let Some(on_wait) = on_wait.take()
            {
                on_wait();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

fn create_private_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

enum Locking {
    Taken(Arc<File>),
    /// Another run has the lock.
    Held {
        silent_for: Duration,
    },
}

fn try_to_lock(path: &Path) -> io::Result<Locking> {
    create_private_directory(path.parent().unwrap_or(path))?;
    let file = File::options().append(true).create(true).open(path)?;
    if file.try_lock().is_ok() && is_still_at(&file, path) {
        return Ok(Locking::Taken(file.into()));
    }
    Ok(Locking::Held { silent_for: file.metadata()?.modified()?.elapsed().unwrap_or_default() })
}

/// Keeps a lock's time of modification fresh, so that others can tell that its holder is not suspended.
async fn show_life(lock: Arc<File>) {
    loop {
        let lock = lock.clone();
        blocking(move || lock.set_modified(SystemTime::now())).await.ok();
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

impl CacheEntry {
    fn hold(directory: PathBuf) -> io::Result<Option<Self>> {
        let lock = match File::open(&directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let is_held = lock.metadata()?.is_dir() && lock.try_lock_shared().is_ok() && is_still_at(&lock, &directory);
        Ok(is_held.then_some(Self { directory, _lock: lock.into() }))
    }

    pub fn tree(&self) -> PathBuf {
        self.directory.join("tree")
    }

    /// What the tree was when it was published.
    pub fn stored_seal(&self) -> Option<Seal> {
        serde_json::from_slice(&fs::read(self.directory.join(SEAL_FILE)).ok()?).ok()
    }

    pub async fn is_unchanged(&self) -> bool {
        let entry = self.clone();
        blocking(move || match entry.stored_seal() {
            Some(seal) => seal == Seal::of(&entry.tree()),
            None => entry.seal_if_untouched().is_some(),
        })
        .await
    }

    fn seal_if_untouched(&self) -> Option<()> {
        let stored = SystemTime::try_from(metadata_in(&self.directory)?.stored).ok()?;
        let seal = Seal::of(&self.tree());
        let mut times = WalkDir::new(self.tree()).into_iter().map(|found| found.ok()?.metadata().ok()?.modified().ok());
        times.all(|time| time.is_some_and(|time| time <= stored)).then(|| self.write_seal(seal).ok())?
    }

    fn write_seal(&self, seal: Seal) -> io::Result<()> {
        files::write_atomically(&self.directory.join(SEAL_FILE), &serde_json::to_vec(&seal)?)
    }

    pub async fn publish(&self, content: Content, version: Option<String>, bytes: u64) -> io::Result<()> {
        let entry = self.clone();

        blocking(move || {
            let metadata = EntryMetadata {
                content,
                version,
                bytes,
                stored: Timestamp::now(),
                boot: boot_id(),
                has_usual_modes: true,
            };
            files::remove(&entry.directory.join(SETTLED))?;
            entry.write_seal(Seal::of(&entry.tree()))?;
            files::write_atomically(&entry.directory.join(METADATA_FILE), &serde_json::to_vec(&metadata)?)
        })
        .await
    }

    /// Makes it no entry, so that it goes with the next eviction.
    pub async fn withdraw(&self) -> io::Result<()> {
        let entry = self.clone();
        blocking(move || {
            [METADATA_FILE, SETTLED].iter().try_for_each(|name| files::remove(&entry.directory.join(name)))
        })
        .await
    }
}
