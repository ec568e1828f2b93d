//! The board: a directory in which the runs of all users of a machine see each other.
//!
//! A run has a *notice* there for each of its tickets and turns, and for its concurrency group. That is a file which only the run
//! writes, and keeps locked. Its first line says what it is for. Each later line is a new name of the ticket.
//! Nobody ever waits for a lock here, so no run and no other program can stop the machine by holding one.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use nix::{
    sys::{
        stat::{UtimensatFlags, utimensat},
        time::TimeSpec,
    },
    unistd::Uid,
};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::journal::{Journal, Made};
use crate::{
    base::{blocking, files},
    cards::queue::{TicketInfo, WAITER_LIFE},
    engine::Endpoint,
    model::{Fault, FaultKind, Inbox, Message},
    shell::Mark,
    store::home::is_run_id,
};

/// Not below `/tmp`, which CI scripts often empty.
pub const DIRECTORY: &str = "/var/tmp/jobrun-queue-v2";
/// This file is as old as the board.
const AGE_FILE: &str = "since";
/// After someone has emptied the board, the holders of cards need this long to put their notices up again.
const MIN_AGE: Duration = Duration::from_secs(2);
const MESSAGE_POLL: Duration = Duration::from_millis(250);
const MAX_NOTICE_BYTES: u64 = 1 << 20;

/// Fields may be added to a version.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Notice {
    pub run: String,
    /// That of the run's processes.
    pub mark: Option<Mark>,
    /// Where a wrapped command has its containers.
    pub engine: Option<Endpoint>,
    pub ticket: Option<TicketInfo>,
    /// The group's key, and when the run began, in milliseconds.
    pub group: Option<(String, i64)>,
    pub turn: Option<TurnInfo>,
}

/// What a run has, uses or waits for, apart from cards.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TurnInfo {
    /// Each as a person would call it, such as `port 8000/tcp`. One that ends in `*` stands for all that begin so.
    pub things: Vec<String>,
    /// The job, and who started it.
    pub about: String,
    /// When the run asked.
    pub since: Timestamp,
}

/// Anyone's notice, as it was read.
pub struct SeenNotice {
    pub notice: Notice,
    pub path: PathBuf,
    pub user: Uid,
    pub posted: SystemTime,
    /// The ticket's last name.
    pub name: String,
    /// False if its run is dead, or has let it lapse. The run's processes may still be there.
    pub is_alive: bool,
}

/// Dropping it takes it down.
pub struct OwnNotice {
    pub path: PathBuf,
    file: File,
    is_abandoned: AtomicBool,
    _listening: AbortOnDropHandle<()>,
}

pub fn fault(error: io::Error) -> Fault {
    FaultKind::Disk.io(format!("cannot use {DIRECTORY}, where this machine's runs meet"), &error)
}

pub async fn notices() -> Result<Vec<SeenNotice>, Fault> {
    blocking(read_all).await.map_err(fault)
}

/// The same, but on a new board this waits until every holder can have its notice there.
pub async fn complete_notices() -> Result<Vec<SeenNotice>, Fault> {
    loop {
        // In this order, since the board may be emptied while it is read.
        let (notices, age) = blocking(|| Ok((read_all()?, age()?))).await.map_err(fault)?;
        if age >= MIN_AGE {
            return Ok(notices);
        }
        tokio::time::sleep(MIN_AGE - age).await;
    }
}

/// It moves when a notice comes or goes, and when a holder's cards change.
pub fn last_change() -> Option<SystemTime> {
    fs::metadata(DIRECTORY).and_then(|found| found.modified()).ok()
}

/// Returns false if the run has no notice.
pub async fn tell(run: &str, message: Message) -> Result<bool, Fault> {
    let is_here = notices().await?.iter().any(|seen| seen.is_alive && seen.notice.run == run);
    if is_here && is_run_id(run) {
        create_if_missing(&message_file(run, message)).map_err(fault)?;
    }
    Ok(is_here)
}

fn message_file(run: &str, message: Message) -> PathBuf {
    Path::new(DIRECTORY).join(format!("message.{run}.{}", message.word()))
}

fn create_if_missing(path: &Path) -> io::Result<()> {
    match File::create_new(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

/// Also makes the board, if it is not there.
fn age() -> io::Result<Duration> {
    let file = Path::new(DIRECTORY).join(AGE_FILE);
    if file.symlink_metadata().is_err() {
        files::create_shared_directory(DIRECTORY)?;
        create_if_missing(&file)?;
    }
    let made = file.symlink_metadata().and_then(|found| found.modified()).unwrap_or_else(|_| SystemTime::now());
    // The clock may have been set back.
    Ok(made.elapsed().unwrap_or_else(|future| future.duration()))
}

fn read_all() -> io::Result<Vec<SeenNotice>> {
    let entries = match fs::read_dir(DIRECTORY) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut notices = Vec::new();
    for entry in entries {
        let entry = entry?;
        match entry.file_name().as_encoded_bytes().starts_with(b"run.").then(|| read(entry.path())) {
            Some(Ok(notice)) => notices.push(notice),
            // These say nothing about the file.
            Some(Err(error)) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(notices)
}

fn read(path: PathBuf) -> io::Result<SeenNotice> {
    let file = files::open_foreign(&path)?;
    let is_locked = file.try_lock_shared().is_err();
    let text = io::read_to_string((&file).take(MAX_NOTICE_BYTES))?;
    let found = file.metadata()?;
    // Its run has taken it down in order, while it was read.
    if found.nlink() == 0 {
        return Err(io::ErrorKind::NotFound.into());
    }
    let mut whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    Ok(SeenNotice {
        notice: serde_json::from_str(whole_lines.next().unwrap_or_default())?,
        name: whole_lines.next_back().unwrap_or_default().to_owned(),
        is_alive: is_locked && !has_lapsed(&found),
        user: Uid::from_raw(found.uid()),
        posted: found.created().unwrap_or_else(|_| SystemTime::now()),
        path,
    })
}

/// A notice lasts for a waiter's life from its time of modification, which its run may set into the future.
fn has_lapsed(found: &fs::Metadata) -> bool {
    found.modified().is_ok_and(|time| time + WAITER_LIFE <= SystemTime::now())
}

impl OwnNotice {
    /// From now on, the run gets the messages that are left for it on the board.
    pub async fn post(notice: Notice, journal: &Journal, inbox: Inbox) -> Result<Self, Fault> {
        let path = Path::new(DIRECTORY).join(format!("run.{}.{:08x}", notice.run, fastrand::u32(..)));
        journal.add(Made::Notice(path.clone())).await?;
        let create = || {
            age()?;
            // Nobody else can open it before it is locked, and nobody reads it before it is whole.
            let mut file = tempfile::NamedTempFile::new_in(DIRECTORY)?;
            file.as_file().try_lock()?;
            file.write_all(format!("{}\n", serde_json::to_string(&notice)?).as_bytes())?;
            file.as_file().set_permissions(Permissions::from_mode(0o644))?;
            Ok(file.persist(&path)?)
        };
        let file = create().map_err(fault)?;
        let listening = AbortOnDropHandle::new(tokio::spawn(listen(notice.run, inbox)));
        Ok(Self { path, file, is_abandoned: false.into(), _listening: listening })
    }

    /// It lapses when it would have.
    pub fn rename(&self, name: &str) -> Result<(), Fault> {
        let renaming = || {
            let time = self.file.metadata()?.modified()?;
            (&self.file).write_all(format!("{name}\n").as_bytes())?;
            self.file.set_modified(time)
        };
        renaming().map_err(fault)
    }

    pub fn wake_waiters(&self) {
        let now = TimeSpec::UTIME_NOW;
        utimensat(nix::fcntl::AT_FDCWD, DIRECTORY, &now, &now, UtimensatFlags::FollowSymlink).ok();
    }

    /// One that has lapsed stays so, since another run may be clearing up after it.
    pub fn renew(&self, life: Duration) {
        if self.is_intact() {
            self.file.set_modified(SystemTime::now() + life - WAITER_LIFE).ok();
        }
    }

    pub fn is_intact(&self) -> bool {
        files::is_still_at(&self.file, &self.path) && self.file.metadata().is_ok_and(|found| !has_lapsed(&found))
    }

    /// It then stays when it is dropped, as if its run had died.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }
}

impl Drop for OwnNotice {
    fn drop(&mut self) {
        if !*self.is_abandoned.get_mut() {
            fs::remove_file(&self.path).ok();
        }
    }
}

async fn listen(run: String, inbox: Inbox) {
    loop {
        tokio::time::sleep(MESSAGE_POLL).await;
        for message in Message::ALL.into_iter().filter(|message| fs::remove_file(message_file(&run, *message)).is_ok())
        {
            inbox.receive(message.word(), "the machine's queue");
        }
    }
}
