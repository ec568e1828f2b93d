//! What the journal notes of one unfinished export, and how that is taken back.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::mark::is_export;
use crate::{
    base::{
        Environment, blocking,
        files::{self, Renamed},
    },
    store::s3::{self, Access, Client, Condition, Upload},
};

/// One export's files, as the journal has them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FileEntry {
    pub path: PathBuf,
    pub staged: PathBuf,
    /// Of the staged file, once that is complete.
    pub identity: Option<String>,
    pub earlier: Earlier<PathBuf>,
}

impl FileEntry {
    pub fn staged_at(staged: PathBuf, path: PathBuf) -> Self {
        Self { path, staged, identity: None, earlier: Earlier::Nothing }
    }

    /// False if the file is another by now.
    fn is_published(&self) -> bool {
        self.path.symlink_metadata().is_ok_and(|found| Some(identity_of(&found)) == self.identity)
    }

    pub fn is_irreversible(&self) -> bool {
        matches!(self.earlier, Earlier::NotKept) && self.is_published()
    }

    /// Unless the export `stays`, this puts back what was there before it.
    pub fn settle(&self, stays: bool) -> io::Result<Option<Renamed>> {
        // First, so that it cannot be published after all.
        if self.staged.exists() {
            fs::remove_file(&self.staged)?;
        }
        match &self.earlier {
            Earlier::Nothing if !stays && self.is_published() => fs::remove_file(&self.path)?,
            Earlier::Kept(backup) if backup.symlink_metadata().is_ok() => {
                if !stays && self.is_published() {
                    fs::rename(backup, &self.path)?;
                } else if is_users_file(backup) && !is_same_content(backup, &self.path) {
                    return files::rename_aside(backup, &self.path).map(Some);
                } else {
                    fs::remove_file(backup)?;
                }
            }
            _ => {}
        }
        Ok(None)
    }
}

/// It stays the same through a rename. The inode alone would not do, since a later file may get it.
pub fn identity_of(found: &fs::Metadata) -> String {
    format!("{}-{}-{}.{}", found.ino(), found.len(), found.mtime(), found.mtime_nsec())
}

pub const RUN_METADATA: &str = "jobrun-run";

/// One export's uploads, as the journal has them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ObjectEntry {
    pub location: String,
    /// It names the store too. The journal's first version does not have it.
    pub url: Option<String>,
    /// Those of the run's config.
    #[serde(default)]
    pub settings: s3::Settings,
    pub run: String,
    pub upload_id: String,
    pub is_completed: bool,
    pub earlier: Earlier<Backup>,
}

/// A copy of the earlier object, in an upload to the same key. Completing that upload puts the object back.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Backup {
    pub upload_id: String,
    pub etags: Vec<String>,
}

impl ObjectEntry {
    /// Another store would say that there is no such upload, which looks like success.
    async fn client(&self, environment: &Environment, idle: Duration) -> Result<Client, s3::Error> {
        let client = Client::for_writing(&self.location, Access { environment, settings: self.settings, idle }).await?;
        match &self.url {
            Some(url) if *url != client.identity => {
                Err(s3::Error::Other(format!("it is at {url}; set AWS_ENDPOINT_URL and the keys for that store")))
            }
            None if !client.has_keys().await => {
                Err(s3::Error::Other("set AWS_ENDPOINT_URL and the store's keys".into()))
            }
            _ => Ok(client),
        }
    }

    /// False if the object is another by now.
    pub async fn is_published(&self, client: &Client) -> Result<bool, s3::Error> {
        let found = client.look().await?;
        let run = found.object().and_then(|found| s3::metadata_value(&found.headers, RUN_METADATA));
        Ok(run.is_some_and(|run| *run == self.run))
    }

    pub async fn is_irreversible(&self, environment: &Environment, idle: Duration) -> Result<bool, s3::Error> {
        Ok(matches!(self.earlier, Earlier::NotKept)
            && self.is_published(&self.client(environment, idle).await?).await?)
    }

    /// Unless the export `stays`, this puts back what was there before it.
    pub async fn settle(&self, stays: bool, environment: &Environment, idle: Duration) -> Result<(), s3::Error> {
        let client = &self.client(environment, idle).await?;
        // First, so that it cannot be published after all.
        if !self.is_completed {
            Upload { client, id: &self.upload_id }.abort().await?;
        }
        let must_withdraw = !stays && self.is_published(client).await?;
        match &self.earlier {
            Earlier::Nothing if must_withdraw => client.delete().await,
            Earlier::Kept(Backup { upload_id, etags }) if must_withdraw => {
                match (Upload { client, id: upload_id }).complete(etags, Condition::Anything).await {
                    // It is back already, or a lifecycle rule has removed the backup.
                    Err(s3::Error::Refused(refusal)) if refusal.code == "NoSuchUpload" => Ok(()),
                    completed => completed,
                }
            }
            Earlier::Kept(backup) => Upload { client, id: &backup.upload_id }.abort().await,
            Earlier::Nothing | Earlier::NotKept => Ok(()),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    File(FileEntry),
    Object(ObjectEntry),
}

/// What was at an export's place before it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Earlier<Backup> {
    Nothing,
    Kept(Backup),
    /// It cannot be put back. So the export is never withdrawn, or nothing would be left.
    NotKept,
}

impl Entry {
    pub fn is_same_export(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => a.staged == b.staged,
            (Self::Object(a), Self::Object(b)) => a.upload_id == b.upload_id,
            _ => false,
        }
    }

    /// Whether it has been published over something that cannot be put back.
    pub async fn is_irreversible(&self, environment: &Environment, idle: Duration) -> bool {
        match self.clone() {
            Self::File(file) => blocking(move || file.is_irreversible()).await,
            Self::Object(object) => object.is_irreversible(environment, idle).await.unwrap_or(false),
        }
    }

    pub async fn settle(
        self,
        stays: bool,
        environment: &Environment,
        idle: Duration,
    ) -> Result<Option<Renamed>, String> {
        match self {
            Self::File(file) => {
                blocking(move || file.settle(stays).map_err(|error| format!("{}: {error}", file.path.display()))).await
            }
            Self::Object(object) => match object.settle(stays, environment, idle).await {
                Ok(()) => Ok(None),
                Err(error) => Err(format!("{}: {error}", object.location)),
            },
        }
    }
}

/// Whether it is not known to be an earlier export.
pub fn is_users_file(path: &Path) -> bool {
    files::is_other_file(path, |_| is_export(path))
}

/// A backup has the size and the time of its original.
pub fn is_same_content(backup: &Path, original: &Path) -> bool {
    let size_and_time = |path: &Path| path.metadata().ok().map(|found| (found.len(), found.modified().ok()));
    size_and_time(backup) == size_and_time(original)
}
