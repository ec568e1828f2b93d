//! An export into a file on this machine. It is written beside its place, and then renamed.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;

use super::{
    Author, Destination, StoreError,
    journal::{Entry, Journal},
};
use crate::base::{blocking::blocking, files};

/// The last bytes of a pull request's export: a zstd frame that every decoder skips.
const PULL_REQUEST_MARK: &[u8] = b"\x5a\x2a\x4d\x18\x13\x00\x00\x00jobrun-pull-request";

pub fn has_pull_request_mark(file: &File) -> io::Result<bool> {
    let mut end = [0; PULL_REQUEST_MARK.len()];
    let Some(offset) = file.metadata()?.len().checked_sub(end.len() as u64) else { return Ok(false) };
    file.read_exact_at(&mut end, offset)?;
    Ok(end == PULL_REQUEST_MARK)
}

#[derive(Clone)]
pub struct FileDestination {
    path: PathBuf,
    staged: PathBuf,
    is_marked: bool,
}

impl FileDestination {
    pub fn new(path: PathBuf, author: Author) -> Self {
        let staged = path.with_file_name(format!(".jobrun-{}-{:08x}.part", author.run, fastrand::u32(..)));
        Self { path, staged, is_marked: author.pull_request.is_some() }
    }

    /// Whether there is a file that this export may replace. Fails if there is one that it may not.
    fn check_place(&self) -> Result<bool, StoreError> {
        match self.path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error.into()),
            Ok(found) if !found.is_file() => Err(io::Error::other("something that is not a file is there").into()),
            Ok(_) if self.is_marked && !has_pull_request_mark(&File::open(&self.path)?)? => Err(StoreError::Protected),
            Ok(_) => Ok(true),
        }
    }

    fn create(&self) -> Result<File, StoreError> {
        self.check_place()?;
        fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
        Ok(File::create_new(&self.staged)?)
    }

    fn rename(&self) -> Result<(), StoreError> {
        if self.check_place()? || !self.is_marked {
            return Ok(fs::rename(&self.staged, &self.path)?);
        }
        match TempPath::try_from_path(&self.staged)?.persist_noclobber(&self.path) {
            // Another run has published there at the same moment.
            Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => {
                self.check_place()?;
                refused.path.persist(&self.path).map_err(|failed| failed.error.into())
            }
            renamed => renamed.map_err(|failed| failed.error.into()),
        }
    }
}

#[async_trait]
impl Destination for FileDestination {
    fn trailer(&self) -> &'static [u8] {
        if self.is_marked { PULL_REQUEST_MARK } else { &[] }
    }

    async fn stage(&mut self, mut parts: BoxStream<'_, Bytes>, journal: &Journal) -> Result<(), StoreError> {
        journal.add(Entry::StagedFile { path: self.staged.clone() }).await?;
        let own = self.clone();
        let mut file = tokio::fs::File::from_std(blocking(move || own.create()).await?);
        while let Some(part) = parts.next().await {
            file.write_all(&part).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        let identity = identity_of(&file.metadata().await?);
        Ok(journal.add(Entry::File { path: self.path.clone(), identity }).await?)
    }

    async fn publish(&self) -> Result<(), StoreError> {
        let own = self.clone();
        blocking(move || own.rename()).await
    }
}

/// It stays the same through a rename. The inode alone would not do, since a later file may get it.
fn identity_of(found: &fs::Metadata) -> String {
    format!("{}-{}-{}.{}", found.ino(), found.len(), found.mtime(), found.mtime_nsec())
}

/// Removes a published export, unless the file is another by now.
pub fn withdraw(path: &Path, identity: &str) -> io::Result<()> {
    let is_ours = path.symlink_metadata().is_ok_and(|found| identity_of(&found) == identity);
    if is_ours { files::remove(path) } else { Ok(()) }
}
