//! What a run has begun to do for its exports. With it, even a killed run's exports can be withdrawn.
//!
//! A journal is deleted only when all that it lists is settled. Each step of settling may be repeated.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::entries::{Earlier, Entry, FileEntry, ObjectEntry};
use crate::{
    base::{
        Environment, blocking,
        files::{self, Renamed},
    },
    store::home::{Home, is_run_id},
};

/// In the run's work directory. The number is the format's version.
const FILE: &str = "exports-2.json";
const FIRST_VERSION_FILE: &str = "exports-1.json";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Content {
    /// All exports are published, and they stay.
    is_final: bool,
    /// In the order in which they are published.
    exports: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FirstVersionEntry {
    Object { location: String, upload_id: String, run: String },
    StagedFile { path: PathBuf },
    File {},
}

impl FirstVersionEntry {
    /// It does not say what an export has replaced, so whatever was published stays.
    fn upgrade(self) -> Option<Entry> {
        match self {
            Self::Object { location, upload_id, run } => {
                let earlier = Earlier::NotKept;
                Some(Entry::Object(ObjectEntry {
                    location,
                    url: None,
                    settings: Default::default(),
                    run,
                    upload_id,
                    is_completed: false,
                    earlier,
                }))
            }
            Self::StagedFile { path } => Some(Entry::File(FileEntry::staged_at(path.clone(), path))),
            Self::File {} => None,
        }
    }
}

#[derive(Clone)]
pub struct ExportJournal {
    path: PathBuf,
}

impl ExportJournal {
    pub fn in_directory(work: &Path) -> Self {
        Self { path: work.join(FILE) }
    }

    /// Moves a dead run's journal out of its work directory, to `work/ID.exports-N.json`. A full disk allows that.
    pub fn move_out_of(work: &Path) -> io::Result<()> {
        for name in [FILE, FIRST_VERSION_FILE] {
            match fs::rename(work.join(name), work.with_extension(name)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// The journals that have been moved out, each with its run.
    pub fn of_dead_runs(home: &Home) -> Vec<(String, Self)> {
        let mut journals = Vec::new();
        for entry in fs::read_dir(home.all_work()).into_iter().flatten().flatten() {
            if let Some((run, name)) = entry.file_name().to_string_lossy().split_once('.')
                && is_run_id(run)
                && [FILE, FIRST_VERSION_FILE].contains(&name)
            {
                journals.push((run.to_owned(), Self { path: entry.path() }));
            }
        }
        journals
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub async fn is_empty(&self) -> bool {
        !tokio::fs::try_exists(&self.path).await.unwrap_or(false)
    }

    /// After a power cut the file may be empty, and then it lists nothing.
    fn read(&self) -> io::Result<Content> {
        let json = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        if self.path.to_string_lossy().ends_with(FIRST_VERSION_FILE) {
            let entries: Vec<FirstVersionEntry> = serde_json::from_slice(&json).unwrap_or_default();
            let exports = entries.into_iter().filter_map(FirstVersionEntry::upgrade).collect();
            return Ok(Content { is_final: true, exports });
        }
        Ok(serde_json::from_slice(&json).unwrap_or_default())
    }

    async fn change(&self, change: impl FnOnce(&mut Content) + Send + 'static) -> io::Result<()> {
        let own = self.clone();
        blocking(move || {
            let mut content = own.read()?;
            change(&mut content);
            if content.exports.is_empty() {
                return files::remove(&own.path);
            }
            files::write_atomically(&own.path, &serde_json::to_vec(&content)?)
        })
        .await
    }

    /// Adds an export, or updates it.
    pub(super) async fn record(&self, entry: Entry) -> io::Result<()> {
        self.change(|content| match content.exports.iter_mut().find(|known| known.is_same_export(&entry)) {
            Some(known) => *known = entry,
            None => content.exports.push(entry),
        })
        .await
    }

    pub(super) async fn forget(&self, entry: Entry) -> io::Result<()> {
        self.change(move |content| content.exports.retain(|known| !known.is_same_export(&entry))).await
    }

    /// From now on the exports stay.
    pub async fn make_final(&self) -> io::Result<()> {
        self.change(|content| content.is_final = true).await
    }

    /// Withdraws the exports, unless they are final, and removes all that was staged or kept for them.
    ///
    /// It gives the user's files that had to make room. `environment` must have the keys for the store.
    pub async fn settle(&self, environment: &Environment, idle: Duration) -> Result<Vec<Renamed>, String> {
        let unusable = |error: io::Error| format!("{}: {error}", self.path.display());
        let Some(_lock) = self.lock().await.map_err(unusable)? else { return Ok(Vec::new()) };
        let own = self.clone();
        let Content { mut is_final, mut exports } = blocking(move || own.read()).await.map_err(unusable)?;
        // If the last one must stay, the others stay with it, so that the set is whole.
        if !is_final && let Some(last) = exports.last() {
            is_final = last.is_irreversible(environment, idle).await;
        }
        exports.reverse();
        // Files do not wait for a store that is down.
        exports.sort_by_key(|entry| matches!(entry, Entry::Object(_)));
        let mut results = Vec::new();
        for entry in exports {
            results.push(entry.settle(is_final, environment, idle).await);
        }
        let renamed: Vec<Option<Renamed>> = results.into_iter().collect::<Result<_, _>>()?;
        let path = self.path.clone();
        blocking(move || files::remove(&path)).await.map_err(unusable)?;
        Ok(renamed.into_iter().flatten().collect())
    }

    /// Waits while another process settles it. None if there is no journal.
    async fn lock(&self) -> io::Result<Option<File>> {
        let file = match tokio::fs::File::options().append(true).open(&self.path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?.into_std().await,
        };
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }
}
