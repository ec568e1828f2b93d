//! The list of a run's exports that are not all published yet, so that even a killed run leaves none of them.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{file, object};
use crate::base::{blocking::blocking, environment::Environment, files, s3};

/// In the run's work folder. The number is the format's version.
const FILE: &str = "exports-1.json";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Object { location: String, upload_id: String, run: String },
    StagedFile { path: PathBuf },
    File { path: PathBuf, identity: String },
}

#[derive(Clone)]
pub struct Journal {
    path: PathBuf,
}

impl Journal {
    pub fn in_folder(work: &Path) -> Self {
        Self { path: work.join(FILE) }
    }

    pub async fn is_empty(&self) -> bool {
        !tokio::fs::try_exists(&self.path).await.unwrap_or(false)
    }

    fn entries(&self) -> Vec<Entry> {
        serde_json::from_slice(&fs::read(&self.path).unwrap_or_default()).unwrap_or_default()
    }

    pub(super) async fn add(&self, entry: Entry) -> io::Result<()> {
        let own = self.clone();
        blocking(move || {
            let mut entries = own.entries();
            entries.push(entry);
            files::write_atomically(&own.path, &serde_json::to_vec(&entries)?)
        })
        .await
    }

    /// From now on the exports stay.
    pub async fn clear(&self) -> io::Result<()> {
        let path = self.path.clone();
        blocking(move || files::remove(&path)).await
    }

    pub async fn read(&self) -> Unfinished {
        let own = self.clone();
        Unfinished(blocking(move || own.entries()).await)
    }
}

/// What a journal lists.
#[derive(Clone)]
pub struct Unfinished(Vec<Entry>);

impl Unfinished {
    /// Removes all of it. `environment` must have the run's own keys for the store.
    pub async fn withdraw(&self, environment: &Environment, idle: Duration) -> Result<(), String> {
        let own = self.clone();
        let mut result = blocking(move || own.withdraw_files()).await;
        for entry in &self.0 {
            let Entry::Object { location, upload_id, run } = entry else { continue };
            let withdrawing =
                async { object::withdraw(&s3::Client::new(location, environment, idle)?, upload_id, run).await };
            result = result.and(withdrawing.await.map_err(|error| format!("{location}: {error}")));
        }
        result
    }

    /// The part that needs no keys.
    pub fn withdraw_files(&self) -> Result<(), String> {
        let mut result = Ok(());
        for entry in &self.0 {
            let (path, removed) = match entry {
                Entry::Object { .. } => continue,
                Entry::StagedFile { path } if !path.exists() => continue,
                Entry::StagedFile { path } => (path, fs::remove_file(path)),
                Entry::File { path, identity } => (path, file::withdraw(path, identity)),
            };
            result = result.and(removed.map_err(|error| format!("{}: {error}", path.display())));
        }
        result
    }
}
