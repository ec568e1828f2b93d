//! Where a run's artifacts go: a folder in its record, or the one that `--artifacts` names.

use std::path::PathBuf;

use crate::{
    base::blocking::blocking,
    model::outcome::{Fault, FaultKind},
    store::{home::Home, saved_artifacts::SavedArtifacts},
};

#[derive(Clone)]
pub struct ArtifactFolder {
    pub path: PathBuf,
    /// Whether it may hold other files than this run's.
    pub is_shared: bool,
    pub home: Home,
    pub run: String,
}

impl ArtifactFolder {
    /// Clears a shared folder of earlier runs' artifacts, and gives its list.
    pub async fn clear(&self) -> Result<Option<SavedArtifacts>, Fault> {
        if !self.is_shared {
            return Ok(None);
        }
        let Self { path, home, run, .. } = self.clone();
        let opened = blocking(move || SavedArtifacts::open(&path, &run, |run| home.is_alive(run) == Some(true))).await;
        let doing = format!("cannot remove an earlier run's artifacts from {}", self.path.display());
        opened.map(Some).map_err(|error| FaultKind::Disk.io(doing, &error))
    }
}
