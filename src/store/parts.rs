//! Gives each machine its own part of a directory that several machines may have mounted.
//!
//! A lock, a named pipe and SQLite's shared memory work only within one mount on one machine. So all that needs them is
//! kept in a part that one mount owns. Part 0 is the directory itself, and part N is `machines-v1/N` in it.
//!
//! The empty file `machines-v1/N/MACHINE.MOUNT.owner` says whose part N is. A part changes hands by a rename of that file,
//! which only one machine can win. While jobrun runs, it keeps the file's time fresh.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, SystemTime},
};

use nix::sys::{
    stat::{UtimensatFlags, utimensat},
    time::TimeSpec,
};
use sha2::{Digest, Sha256};

const LIST: &str = "machines-v1";
/// Only one machine can have a directory on a local disk. So that one needs no name, and its name may change.
const LOCAL: &str = "local";
/// How often an owner shows that it is there.
const HEARTBEAT: Duration = Duration::from_secs(1);
const LOCAL_HEARTBEAT: Duration = Duration::from_secs(60);
/// How long to listen for the heartbeat of a machine that has our name.
const LISTENING: Duration = Duration::from_secs(4);
/// After this long without a heartbeat, no jobrun runs on a machine. It allows for clocks that disagree.
const IDLE: Duration = Duration::from_mins(5);
/// After this long, a machine is taken to be gone.
const ABANDONED: Duration = Duration::from_hours(14 * 24);

pub struct Parts {
    top: PathBuf,
    list: PathBuf,
    /// Whether several users may use it.
    is_public: bool,
}

pub struct Owner {
    pub part: u32,
    /// The same after a reboot. It is the host name and a digest of the machine id, which clones may both share.
    machine: String,
    /// The same for all processes that see each other's locks, whatever their containers are called.
    mount: String,
    file: PathBuf,
}

impl Parts {
    pub fn of_directory(top: &Path) -> Self {
        Self { top: top.to_owned(), list: top.join(LIST), is_public: false }
    }

    /// For one file that several users share. Its directory is not jobrun's.
    pub fn of_file(file: &Path) -> Self {
        Self { top: file.parent().unwrap_or(file).to_owned(), list: file.with_added_extension(LIST), is_public: true }
    }

    pub fn list(&self) -> &Path {
        &self.list
    }

    pub fn directory(&self, part: u32) -> PathBuf {
        if part == 0 { self.top.clone() } else { self.list.join(part.to_string()) }
    }

    /// Those that some machine has, in order.
    pub fn numbers(&self) -> Vec<u32> {
        let entries = fs::read_dir(&self.list).into_iter().flatten().flatten();
        let mut numbers = Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        numbers.sort_unstable();
        numbers
    }

    pub fn owner(&self, part: u32) -> Option<Owner> {
        fs::read_dir(self.list.join(part.to_string())).ok()?.flatten().find_map(|entry| {
            let name = entry.file_name();
            let (machine, mount) = name.to_str()?.strip_suffix(".owner")?.rsplit_once('.')?;
            Some(Owner { part, machine: machine.into(), mount: mount.into(), file: entry.path() })
        })
    }

    pub fn owners(&self) -> Vec<Owner> {
        self.numbers().into_iter().filter_map(|part| self.owner(part)).collect()
    }

    /// The number of this machine's part, which it keeps for as long as this process lives.
    pub fn claim(&self, hostname: &str) -> u32 {
        let existing = self.top.ancestors().find(|directory| directory.exists()).unwrap_or(&self.top);
        let is_local = is_on_local_disk(existing);
        let (machine, mount) =
            if is_local { (LOCAL.into(), LOCAL.into()) } else { (machine_name(hostname), mount_name(existing)) };
        match self.find_or_add(&machine, &mount) {
            Ok(owner) => {
                owner.keep_fresh(if is_local { LOCAL_HEARTBEAT } else { HEARTBEAT });
                owner.part
            }
            // A directory that is full or read-only can still be read. Whoever must write there says what is wrong.
            Err(_) if is_local && self.owner(0).is_none() => 0,
            Err(_) => fastrand::u32(1 << 16..),
        }
    }

    fn find_or_add(&self, machine: &str, mount: &str) -> io::Result<Owner> {
        let name = format!("{machine}.{mount}.owner");
        loop {
            let numbers = self.numbers();
            let mut owners = Vec::from_iter(numbers.iter().filter_map(|part| self.owner(*part)));
            if let Some(own) = owners.iter().position(|owner| owner.mount == mount) {
                return Ok(owners.swap_remove(own));
            }
            let taken = match to_take_over(&owners, machine) {
                Some(earlier) => fs::rename(&earlier.file, earlier.file.with_file_name(&name)),
                None => self.add((0..).find(|part| !numbers.contains(part)).expect("the numbers do not end"), &name),
            };
            // With these errors, another process was quicker.
            use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotFound};
            match taken {
                Err(error) if !matches!(error.kind(), AlreadyExists | DirectoryNotEmpty | NotFound) => {
                    return Err(error);
                }
                Err(error) if !self.list.is_dir() => return Err(error),
                _ => {}
            }
        }
    }

    /// The part appears together with its owner.
    fn add(&self, part: u32, owner: &str) -> io::Result<()> {
        let (directory_mode, file_mode) = if self.is_public { (0o777, 0o666) } else { (0o700, 0o600) };
        DirBuilder::new().recursive(true).mode(directory_mode).create(&self.list)?;
        // Only its maker may do this.
        fs::set_permissions(&self.list, Permissions::from_mode(directory_mode)).ok();
        let new = tempfile::tempdir_in(&self.list)?;
        File::create(new.path().join(owner))?.set_permissions(Permissions::from_mode(file_mode))?;
        fs::set_permissions(&new, Permissions::from_mode(directory_mode))?;
        fs::rename(&new, self.list.join(part.to_string()))
    }
}

/// The part that this machine had before a reboot, or else one of a machine that is gone.
fn to_take_over<'a>(owners: &'a [Owner], machine: &str) -> Option<&'a Owner> {
    // An owner with our name may also be a clone that is running.
    let with_our_name = owners.iter().filter(|owner| owner.machine == machine);
    let heartbeats = Vec::from_iter(with_our_name.map(|owner| (owner, owner.heartbeat())));
    if heartbeats.iter().any(|(owner, _)| owner.is_active()) {
        thread::sleep(LISTENING);
    }
    let silent =
        heartbeats.into_iter().find(|(owner, before)| owner.heartbeat().is_none_or(|now| Some(now) == *before));
    silent.map(|(owner, _)| owner).or_else(|| owners.iter().find(|owner| owner.is_abandoned()))
}

impl Owner {
    /// That of the machine that has the disk is not known.
    pub fn hostname(&self) -> &str {
        self.machine.rsplit_once('.').map_or("file-server", |(hostname, _)| hostname)
    }

    /// Whether jobrun may be running there.
    pub fn is_active(&self) -> bool {
        self.silence() < IDLE
    }

    pub fn is_abandoned(&self) -> bool {
        self.silence() > ABANDONED
    }

    fn silence(&self) -> Duration {
        self.heartbeat().and_then(|time| time.elapsed().ok()).unwrap_or_default()
    }

    /// NFS asks its server for a file's time only when the file is opened.
    fn heartbeat(&self) -> Option<SystemTime> {
        File::open(&self.file).ok()?.metadata().ok()?.modified().ok()
    }

    fn keep_fresh(&self, pause: Duration) {
        let file = self.file.clone();
        // Any user who may write a file may set its time to now, but to no other time.
        let now = TimeSpec::UTIME_NOW;
        let beat = move || utimensat(nix::fcntl::AT_FDCWD, &file, &now, &now, UtimensatFlags::NoFollowSymlink).ok();
        beat();
        thread::spawn(move || {
            loop {
                thread::sleep(pause);
                beat();
            }
        });
    }
}

/// It changes when the machine is started again.
pub(super) fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

fn machine_name(hostname: &str) -> String {
    let id = Sha256::digest(fs::read("/etc/machine-id").unwrap_or_default());
    format!("{}.{}", hostname.replace('/', "_"), hex::encode(&id[..4]))
}

fn mount_name(directory: &Path) -> String {
    format!("{}-{}", boot_id(), directory.metadata().map_or(0, |found| found.dev()))
}

/// Any other file system may be shared.
#[cfg(target_os = "linux")]
fn is_on_local_disk(directory: &Path) -> bool {
    const KINDS: [u32; 10] = [
        0x0000_ef53, // ext2, ext3 and ext4
        0x5846_5342, // XFS
        0x9123_683e, // Btrfs
        0x2fc1_2fc1, // ZFS
        0xf2f5_2010, // F2FS
        0xca45_1a4e, // bcachefs
        0x0000_f15f, // eCryptfs
        0x794c_7630, // overlay
        0x0102_1994, // tmpfs
        0x8584_58f6, // ramfs
    ];
    nix::sys::statfs::statfs(directory).is_ok_and(|disk| KINDS.contains(&(disk.filesystem_type().0 as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_on_local_disk(_: &Path) -> bool {
    true
}
