//! Writes artifacts to disk as they arrive.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use super::matching::Match;
use crate::{
    base::{SecretOverwriter, files::numbered_names, raw},
    model::{Event, Events},
    store::{LIST_FILE, SavedArtifacts},
};

/// It gets two fields for each file: its content, and then the exit code of reading it.
pub struct ArtifactWriter {
    /// The one that is arriving first.
    files: VecDeque<Match>,
    directory: PathBuf,
    /// Present if the directory may hold other people's files.
    list: Option<SavedArtifacts>,
    events: Events,
    content: Option<SecretOverwriter<NamedTempFile>>,
    /// The names from which a secret was removed. Two of them may have become the same.
    masked_names: HashSet<PathBuf>,
    /// Present once the content has ended.
    exit_code: Option<Vec<u8>>,
    /// The first. Nothing is written after it.
    error: Option<io::Error>,
}

impl ArtifactWriter {
    pub fn new(files: Vec<Match>, directory: PathBuf, list: Option<SavedArtifacts>, events: Events) -> Self {
        Self {
            files: files.into(),
            directory,
            list,
            events,
            content: None,
            masked_names: HashSet::new(),
            exit_code: None,
            error: None,
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        if let Some(exit_code) = &mut self.exit_code {
            exit_code.extend_from_slice(bytes);
        } else if self.error.is_none() && !bytes.is_empty() {
            self.error = self.write_content(bytes).err();
        }
    }

    pub fn end_field(&mut self) {
        match self.exit_code.take() {
            None => self.exit_code = Some(Vec::new()),
            Some(exit_code) if self.error.is_none() => self.error = self.end_file(&exit_code).err(),
            Some(_) => {}
        }
    }

    /// Fails if anything could not be written.
    pub fn check(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn take_content(&mut self) -> io::Result<SecretOverwriter<NamedTempFile>> {
        if let Some(content) = self.content.take() {
            return Ok(content);
        }
        fs::create_dir_all(&self.directory)?;
        Ok(SecretOverwriter::new(NamedTempFile::new_in(&self.directory)?, self.events.secrets.clone()))
    }

    fn write_content(&mut self, bytes: &[u8]) -> io::Result<()> {
        let content = self.take_content()?;
        self.content.insert(content).push(bytes)
    }

    fn without_secrets(&mut self, name: PathBuf) -> PathBuf {
        let masked = PathBuf::from(self.events.secrets.mask(&name.to_string_lossy()));
        if masked == name {
            return name;
        }
        let mut names = std::iter::once(masked.clone()).chain(numbered_names(&masked));
        names.find(|name| self.masked_names.insert(name.clone())).expect("the numbers do not end")
    }

    fn end_file(&mut self, exit_code: &[u8]) -> io::Result<()> {
        let content = self.take_content()?;
        let Some(Match { name, executable, .. }) = self.files.pop_front() else { return Ok(()) };
        if exit_code != b"0" {
            let why = if exit_code == b"127" { "the image has no `cat`" } else { "it cannot be read" };
            self.events.warn(format!("the artifact {} is left out: {why}", name.display()));
            return Ok(());
        }
        let (content, had_secret) = content.finish()?;
        let name = self.without_secrets(name);
        let on_disk = raw::on_disk(&name);
        if let Some(list) = &self.list {
            if name == Path::new(LIST_FILE) {
                self.events.warn(format!("the artifact {LIST_FILE} is left out: jobrun uses that name"));
                return Ok(());
            }
            if let Some(renamed) = list.make_room(&on_disk)? {
                self.events.warn(renamed.to_string());
            }
        }
        let target = self.directory.join(&on_disk);
        fs::create_dir_all(target.parent().unwrap_or(&target))?;
        content.as_file().set_permissions(Permissions::from_mode(if executable { 0o755 } else { 0o644 }))?;
        content.persist(target)?;
        self.list.iter_mut().try_for_each(|list| list.add(&on_disk))?;
        if had_secret {
            self.events.warn(format!("the artifact {} had a secret, which is overwritten with `*`", name.display()));
        }
        self.events.send(Event::ArtifactSaved { name: name.display().to_string() });
        Ok(())
    }
}
