//! Where the `host` runs of all users of a machine see each other: a folder that anyone may write.
//!
//! A run has one file there, under as many names as it needs. The file is locked for as long as the
//! run or its keeper lives, and anyone removes one that is not.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    base::blocking::blocking,
    devices::{
        Kind,
        queue::{Claimant, Place, Ticket},
    },
    model::outcome::{Fault, FaultKind},
};

/// Not `$TMPDIR`, which differs from user to user.
const FOLDER: &str = "/tmp/jobrun-host-v1";

#[derive(Clone)]
pub struct BoardEntry {
    /// The name that it always has.
    own: PathBuf,
    pub lock: Arc<File>,
}

/// Others can write here, so nothing is followed and nothing is waited for.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// Runs `work` on the live names and their claimants, with the whole board locked.
async fn with_board<T: Send + 'static>(
    work: impl FnOnce(Vec<(String, Claimant)>) -> io::Result<T> + Send + 'static,
) -> Result<T, Fault> {
    let done = blocking(move || {
        if DirBuilder::new().mode(0o777).create(FOLDER).is_ok() {
            fs::set_permissions(FOLDER, Permissions::from_mode(0o777))?;
        }
        let board = open(Path::new(FOLDER))?;
        board.lock()?;
        work(live()?)
    });
    done.await.map_err(|error| FaultKind::Engine.io(format!("cannot use {FOLDER}, where host runs meet"), &error))
}

fn live() -> io::Result<Vec<(String, Claimant)>> {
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

pub async fn names() -> Result<Vec<(String, Claimant)>, Fault> {
    with_board(Ok).await
}

pub async fn tickets(kind: &Kind) -> Result<Vec<Ticket>, Fault> {
    let kind = kind.to_owned();
    // A waiter's time of modification is when it lapses.
    let lapse = |name: &str| Path::new(FOLDER).join(name).symlink_metadata().and_then(|found| found.modified());
    let ticket = move |(name, claimant): (String, Claimant)| {
        let place = Place::of(&name, &kind)?;
        let has_lapsed = matches!(place, Place::Waiting(_)) && lapse(&name).is_ok_and(|at| at.elapsed().is_ok());
        Some(Ticket { place, claimant, alive: !has_lapsed })
    };
    with_board(|live| Ok(live.into_iter().filter_map(ticket).collect())).await
}

/// Takes down what dead runs left, if this run was among them.
pub async fn forget(run: &str) {
    if Path::new(FOLDER).join(format!("run.{run}")).exists() {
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
            Ok(Self { own, lock: lock.into() })
        })
        .await
    }

    /// Takes the name `new` in place of `old`. Returns false, and keeps `old`, if another run has it.
    pub async fn rename(&self, old: Option<String>, new: Option<String>) -> Result<bool, Fault> {
        let own = self.own.clone();
        with_board(move |live| {
            if let Some(new) = new {
                if live.iter().any(|(name, _)| *name == new) {
                    return Ok(false);
                }
                fs::hard_link(own, Path::new(FOLDER).join(new))?;
            }
            old.map_or(Ok(()), |old| fs::remove_file(Path::new(FOLDER).join(old))).map(|()| true)
        })
        .await
    }

    /// Takes down all its names.
    pub async fn withdraw(&self) {
        self.lock.unlock().ok();
        names().await.ok();
    }
}
