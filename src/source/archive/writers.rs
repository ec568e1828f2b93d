//! Threads that write small files, which is where most of unpacking's time goes.

use std::{
    collections::HashSet,
    fs::{self, File, FileTimes, Permissions},
    hash::BuildHasher,
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, mpsc},
    thread::Scope,
    time::SystemTime,
};

use super::error::ArchiveError;

const THREADS: usize = 4;
const BATCH_FILES: usize = 64;
const BATCH_BYTES: usize = 1 << 20;
/// After this many files the queue is emptied, so that its names can be forgotten.
const MAX_REMEMBERED: usize = 32_768;

#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    pub mode: u32,
    pub modified: SystemTime,
}

impl Stamp {
    /// `given_mode` are the bits that creating the file has taken care of.
    pub fn put_on(self, file: &File, given_mode: u32) -> io::Result<()> {
        if self.mode & !given_mode != 0 || given_mode == 0 {
            file.set_permissions(Permissions::from_mode(self.mode))?;
        }
        // Some FUSE file systems ignore a change of only one of the two.
        file.set_times(FileTimes::new().set_modified(self.modified).set_accessed(SystemTime::now()))
    }
}

pub struct NewFile {
    /// Below the root.
    pub path: PathBuf,
    pub stamp: Stamp,
    pub bytes: Vec<u8>,
}

/// Runs `make`, first removing a file or link that is in its way.
pub fn replacing<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match make() {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => fs::remove_file(path).and_then(|()| make()),
        made => made,
    }
}

/// Creates a new file. It never opens an old one, and so never follows a link.
pub fn create(path: &Path, stamp: Stamp) -> io::Result<File> {
    replacing(path, || File::options().write(true).create_new(true).mode(stamp.mode & 0o777).open(path))
}

pub struct Writers {
    batches: mpsc::SyncSender<Vec<NewFile>>,
    results: mpsc::Receiver<Result<(), ArchiveError>>,
    batch: Vec<NewFile>,
    batch_bytes: usize,
    in_flight: usize,
    /// Hashes of the paths that may not have been written yet. A collision only costs a wait.
    pending: HashSet<u64>,
}

impl Writers {
    pub fn start<'scope>(scope: &'scope Scope<'scope, '_>, root: &Path, allowed_mode: u32) -> Self {
        let (batches, queue) = mpsc::sync_channel::<Vec<NewFile>>(THREADS * 2);
        let (report, results) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..THREADS {
            let queue = queue.clone();
            let report = report.clone();
            let root = root.to_owned();
            let next = move || queue.lock().unwrap().recv().ok();
            scope.spawn(move || {
                while let Some(batch) = next() {
                    let written = batch.iter().try_for_each(|new| write(&root, new, allowed_mode));
                    if report.send(written).is_err() {
                        break;
                    }
                }
            });
        }
        Self { batches, results, batch: Vec::new(), batch_bytes: 0, in_flight: 0, pending: HashSet::new() }
    }

    pub fn queue(&mut self, file: NewFile) -> Result<(), ArchiveError> {
        self.pending.insert(self.pending.hasher().hash_one(&file.path));
        self.batch_bytes += file.bytes.len();
        self.batch.push(file);
        if self.pending.len() >= MAX_REMEMBERED {
            return self.wait();
        }
        if self.batch.len() >= BATCH_FILES || self.batch_bytes >= BATCH_BYTES {
            self.send();
            while let Ok(result) = self.results.try_recv() {
                self.in_flight -= 1;
                result?;
            }
        }
        Ok(())
    }

    /// Returns once no file by this name is still to be written, so that entries take effect in order.
    pub fn wait_for(&mut self, path: &Path) -> Result<(), ArchiveError> {
        if self.pending.contains(&self.pending.hasher().hash_one(path)) { self.wait() } else { Ok(()) }
    }

    pub fn wait(&mut self) -> Result<(), ArchiveError> {
        self.send();
        self.pending.clear();
        self.results.iter().take(std::mem::take(&mut self.in_flight)).collect()
    }

    fn send(&mut self) {
        self.batch_bytes = 0;
        self.in_flight += 1;
        self.batches.send(std::mem::take(&mut self.batch)).expect("the writers outlive their queue");
    }
}

fn write(root: &Path, new: &NewFile, allowed_mode: u32) -> Result<(), ArchiveError> {
    let written = create(&root.join(&new.path), new.stamp).and_then(|mut file| {
        file.write_all(&new.bytes)?;
        new.stamp.put_on(&file, allowed_mode)
    });
    written.map_err(|error| ArchiveError::Write { name: new.path.display().to_string(), error })
}
