//! The board: where the runs of all users of a machine see each other: a folder that anyone may write.
//!
//! A run has one file there, under as many names as it needs. The file is locked for as long as the
//! run or its keeper lives, and anyone removes one that is not.

mod ledger;

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use ledger::has_lapsed;
pub use ledger::{BoardLedger, tickets};

use crate::{
    base::{
        blocking::blocking,
        files::{self, is_still_at},
    },
    cards::queue::TicketInfo,
    model::outcome::{Fault, FaultKind},
};

/// Not `$TMPDIR`, which differs from user to user.
const FOLDER: &str = "/tmp/jobrun-host-v1";

#[derive(Clone)]
pub struct BoardEntry {
    /// The name that it always has.
    own: PathBuf,
    pub lock: Arc<File>,
    /// The same file, open for writing.
    content: Arc<File>,
}

/// Others can write here, so nothing is followed and nothing is waited for.
pub fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

pub fn create_shared_folder(path: &str) -> io::Result<()> {
    if DirBuilder::new().mode(0o777).create(path).is_ok() {
        fs::set_permissions(path, Permissions::from_mode(0o777))?;
    }
    Ok(())
}

/// Runs `work` on the live names and their claimants, with the whole board locked.
async fn with_board<T: Send + 'static>(
    work: impl FnOnce(Vec<(String, TicketInfo)>) -> io::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    let done = blocking(move || {
        create_shared_folder(FOLDER)?;
        let board = open(Path::new(FOLDER))?;
        board.lock()?;
        work(live()?)
    });
    done.await
        .map_err(|error| FaultKind::Engine.io(format!("cannot use {FOLDER}, where this machine's runs meet"), &error))
}

fn live() -> io::Result<Vec<(String, TicketInfo)>> {
    let mut live = Vec::new();
    for entry in fs::read_dir(FOLDER)? {
        let entry = entry?;
        match open(&entry.path()) {
            Ok(file) if file.try_lock_shared().is_err() => {
                let claimant = serde_json::from_reader(io::BufReader::new(file.take(1 << 20))).unwrap_or_default();
                live.push((entry.file_name().to_string_lossy().into_owned(), claimant));
            }
            // These say nothing about the file.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
                return Err(error);
            }
            _ => drop(fs::remove_file(entry.path())),
        }
    }
    Ok(live)
}

pub async fn names() -> Result<Vec<(String, TicketInfo)>, Fault> {
    with_board(Ok).await
}

/// Takes down what dead runs left, if this run was among them.
pub async fn forget(run: &str) {
    let prefix = format!("run.{run}");
    let is_listed = blocking(move || {
        let mut entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
    });
    if is_listed.await {
        names().await.ok();
    }
}

impl BoardEntry {
    pub async fn post(run: &str, claim: String) -> Result<Self, Fault> {
        let own = Path::new(FOLDER).join(format!("run.{run}"));
        with_board(move |_| {
            let mut file = File::create_new(&own)?;
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all(claim.as_bytes())?;
            let lock = open(&own)?;
            lock.lock()?;
            Ok(Self { own, lock: lock.into(), content: file.into() })
        })
        .await
    }

    pub async fn rewrite(&self, claim: String) -> Result<(), Fault> {
        let file = self.content.clone();
        with_board(move |_| file.write_all_at(claim.as_bytes(), 0).and_then(|()| file.set_len(claim.len() as u64)))
            .await
    }

    /// Takes the name `new` in place of `old`. Returns false, and keeps `old`, if another run has it.
    ///
    /// A name that has lapsed is taken from its run, which can then only wait again or leave.
    pub async fn rename(&self, old: Option<String>, new: Option<String>) -> Result<bool, Fault> {
        let Self { own, lock, .. } = self.clone();
        let path = |name: &str| Path::new(FOLDER).join(name);
        with_board(move |live| {
            let had_name = old.is_some();
            let old = old.filter(|old| is_still_at(&lock, &path(old)));
            if old == new {
                return Ok(true);
            }
            if let Some(new) = new {
                let other = live.iter().find(|(name, _)| *name == new);
                let has_lost_place = had_name && old.is_none() && !new.starts_with("jobrun-wait.");
                if has_lost_place || other.is_some_and(|(name, claimant)| !has_lapsed(name, claimant)) {
                    return Ok(false);
                }
                files::remove(&path(&new))?;
                fs::hard_link(own, path(&new))?;
            }
            old.map_or(Ok(()), |old| fs::remove_file(path(&old))).map(|()| true)
        })
        .await
    }

    /// Takes down all its names.
    pub async fn withdraw(&self) {
        self.lock.unlock().ok();
        names().await.ok();
    }
}
