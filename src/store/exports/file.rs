//! An export into a file on this machine. It is written beside its place, and then renamed.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;

use super::{
    destination::{Author, Destination, StoreError},
    entries::{Earlier, Entry, FileEntry, identity_of, is_users_file},
    journal::ExportJournal,
    mark::Mark,
};
use crate::base::{blocking, files};

#[derive(Clone)]
pub struct FileDestination {
    entry: FileEntry,
    is_marked: bool,
}

impl FileDestination {
    pub fn new(path: PathBuf, author: Author) -> Self {
        let staged = path.with_file_name(format!(".jobrun-{}-{:08x}.part", author.run, fastrand::u32(..)));
        Self { entry: FileEntry::staged_at(staged, path), is_marked: author.pull_request.is_some() }
    }

    /// Whether there is a file that this export may replace. Fails if there is one that it may not.
    fn check_place(&self) -> Result<bool, StoreError> {
        let path = &self.entry.path;
        match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error.into()),
            Ok(found) if !found.is_file() => Err(io::Error::other("something that is not a file is there").into()),
            Ok(_) if self.is_marked && !Mark::of_file(&File::open(path)?)?.is_of_pull_request() => {
                Err(StoreError::Protected)
            }
            Ok(_) => Ok(true),
        }
    }

    fn create(&self) -> io::Result<File> {
        fs::create_dir_all(self.entry.path.parent().unwrap_or(&self.entry.path))?;
        File::create_new(&self.entry.staged)
    }

    fn look_at_earlier(&self, more_follow: bool) -> Earlier<PathBuf> {
        let FileEntry { path, staged, .. } = &self.entry;
        if path.symlink_metadata().is_err() {
            Earlier::Nothing
        } else if more_follow || is_users_file(path) {
            Earlier::Kept(staged.with_extension("earlier"))
        } else {
            Earlier::NotKept
        }
    }

    /// Returns false if another run has published there since the place was seen empty.
    fn rename(&self) -> Result<bool, StoreError> {
        let FileEntry { path, staged, earlier, .. } = &self.entry;
        self.check_place()?;
        match earlier {
            Earlier::Nothing => return Ok(rename_if_free(staged, path)?),
            // Not every file system has hard links, and another user's file may not be linked.
            Earlier::Kept(backup) => {
                fs::hard_link(path, backup).or_else(|_| files::copy_entry(path, &path.symlink_metadata()?, backup))?
            }
            Earlier::NotKept => {}
        }
        fs::rename(staged, path)?;
        Ok(true)
    }
}

fn rename_if_free(from: &Path, to: &Path) -> io::Result<bool> {
    let mut from = TempPath::try_from_path(from)?;
    from.disable_cleanup(true);
    match from.persist_noclobber(to) {
        Ok(()) => Ok(true),
        Err(_) if to.symlink_metadata().is_ok() => Ok(false),
        // Some file systems have only the plain rename.
        Err(failed) => fs::rename(&failed.path, to).map(|()| true),
    }
}

#[async_trait]
impl Destination for FileDestination {
    async fn stage(&mut self, mut parts: BoxStream<'_, Bytes>, journal: &ExportJournal) -> Result<(), StoreError> {
        let own = self.clone();
        blocking(move || own.check_place()).await?;
        journal.record(Entry::File(self.entry.clone())).await?;
        let own = self.clone();
        let mut file = tokio::fs::File::from_std(blocking(move || own.create()).await?);
        while let Some(part) = parts.next().await {
            file.write_all(&part).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        self.entry.identity = Some(identity_of(&file.metadata().await?));
        Ok(())
    }

    async fn publish(&mut self, more_follow: bool, journal: &ExportJournal) -> Result<(), StoreError> {
        loop {
            let own = self.clone();
            self.entry.earlier = blocking(move || own.look_at_earlier(more_follow)).await;
            journal.record(Entry::File(self.entry.clone())).await?;
            let own = self.clone();
            if blocking(move || own.rename()).await? {
                return Ok(());
            }
        }
    }
}
