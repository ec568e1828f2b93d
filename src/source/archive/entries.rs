//! Reads a plain tar's entries, and decides what each one's name means.

use std::{
    cell::Cell,
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use jdx_tar::{Archive, Entry, EntryType};

use super::{
    decode::{BLOCK, Plain},
    error::ArchiveError,
    tree::Tree,
    writers::Stamp,
};
use crate::base::show_size;

/// Names and attributes are kept in memory, so their size needs a bound. Each entry raises it a little.
const MAX_METADATA: u64 = 64 << 20;
const METADATA_PER_ENTRY: u64 = 16 << 10;
/// What may follow the end marker, besides what `limits.unpacked` has left.
const MAX_PADDING: u64 = 4 << 20;
/// Two blocks of zeros. GNU tar is content with the first.
const END_MARKER: u64 = 2 * BLOCK;

/// A reader that fails when its allowance is used up.
struct Metered<'a, R> {
    input: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.input.read(buffer)?;
        let left = self.allowance.get().checked_sub(read as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("it has megabytes of names and attributes"))?);
        Ok(read)
    }
}

pub fn unpack(mut plain: Plain, tree: &mut Tree, how: Unpacking) -> Result<Unpacked, ArchiveError> {
    // The parser does not say why it has stopped. So zeros follow the input, and it takes as many as were missing.
    let mut zeros = io::repeat(0).take(2 * END_MARKER);
    let placed = place_all(plain.by_ref().chain(&mut zeros), tree, how);
    let missing = 2 * END_MARKER - zeros.limit();
    let mut total = match placed {
        Err(_) if missing > 0 => return Err(ArchiveError::Cut),
        placed => placed?,
    };
    total.lacks_end_marker = missing > BLOCK;
    if missing > END_MARKER || total.lacks_end_marker && !how.has_checksum && !plain.is_known_whole() {
        return Err(ArchiveError::Cut);
    }
    // Checksums come after tar's end marker, so the rest must be decoded too.
    let allowed = (how.max_bytes - total.bytes).saturating_add(MAX_PADDING);
    if io::copy(&mut plain.take(allowed), &mut io::sink()).map_err(ArchiveError::reading)? == allowed {
        return Err(too_many_bytes(how));
    }
    if tree.is_untouched() && total.bytes > 0 && how.strip > 0 {
        return Err(ArchiveError::StrippedAway(how.strip));
    }
    Ok(total)
}

fn too_many_bytes(how: Unpacking) -> ArchiveError {
    ArchiveError::TooLarge(format!("{} (limits.unpacked)", show_size(how.max_bytes)))
}

fn place_all(input: impl Read, tree: &mut Tree, how: Unpacking) -> Result<Unpacked, ArchiveError> {
    let allowance = Cell::new(MAX_METADATA);
    let mut archive = Archive::new(Metered { input, allowance: &allowance });
    let mut total = Unpacked::default();
    for entry in archive.entries().map_err(ArchiveError::reading)? {
        let mut entry = entry.map_err(ArchiveError::reading)?;
        total.bytes = total.bytes.saturating_add(entry.size());
        total.entries += 1;
        if total.bytes > how.max_bytes {
            return Err(too_many_bytes(how));
        }
        if total.entries > how.max_entries {
            return Err(ArchiveError::TooLarge(format!("{} entries (limits.entries)", how.max_entries)));
        }
        allowance.update(|left| left.saturating_add(entry.header().stored_size()).saturating_add(METADATA_PER_ENTRY));
        place(&mut entry, tree, how.strip)?;
    }
    Ok(total)
}

/// GNU tar's own types of entry.
const VOLUME_LABEL: EntryType = EntryType::Other(b'V');
const CONTINUED_FILE: EntryType = EntryType::Other(b'M');
/// A directory from `tar -g`. Its content is a list of names, which a plain `tar -x` ignores too.
const DUMPED_DIRECTORY: EntryType = EntryType::Other(b'D');

/// Puts one entry into the tree, if `strip` leaves anything of its name.
fn place(entry: &mut Entry<impl Read>, tree: &mut Tree, strip: u32) -> Result<(), ArchiveError> {
    if entry.entry_type() == VOLUME_LABEL {
        return Ok(());
    }
    let name = entry.path().map_err(ArchiveError::reading)?.into_owned();
    let Some(path) = stripped(&name, strip)? else { return Ok(()) };
    let unsupported = |what: &str| ArchiveError::Unsupported { name: shown(&name), what: what.into() };
    let target = entry.header().link_name().unwrap_or_default().into_owned();
    let stamp = stamp(entry);
    match entry.entry_type() {
        EntryType::Directory | DUMPED_DIRECTORY => tree.directory(path, stamp),
        // The oldest format marks a directory only by its name.
        EntryType::File if name.as_os_str().as_bytes().ends_with(b"/") => tree.directory(path, stamp),
        EntryType::File => tree.file(path, stamp, entry.size(), entry.sparse_map().is_some(), entry),
        EntryType::Symlink => tree.symlink(&path, target.as_os_str(), stamp),
        EntryType::Hardlink => {
            let missing = || ArchiveError::Corrupt(format!("`{}` is a hard link to a stripped name", shown(&name)));
            tree.hard_link(&path, &stripped(&target, strip)?.ok_or_else(missing)?)
        }
        EntryType::Fifo => tree.fifo(&path, stamp),
        EntryType::CharDevice | EntryType::BlockDevice => tree.leave_out_device(&path),
        CONTINUED_FILE => Err(unsupported("the rest of a file from another volume")),
        _ => Err(unsupported(&format!("of the tar type `{}`", entry.header().type_flag().escape_ascii()))),
    }
}

fn stamp(entry: &Entry<impl Read>) -> Stamp {
    let header = entry.header();
    let seconds = Duration::from_secs(header.mtime().unsigned_abs());
    let whole = match header.mtime() {
        0.. => SystemTime::UNIX_EPOCH.checked_add(seconds),
        _ => SystemTime::UNIX_EPOCH.checked_sub(seconds),
    };
    let exact = entry.pax_extensions().filter(|(key, _)| *key == "mtime").last();
    let fraction = exact.and_then(|(_, time)| fraction_of(time)).unwrap_or_default();
    let modified = whole.and_then(|whole| whole.checked_add(fraction)).unwrap_or(SystemTime::UNIX_EPOCH);
    // No set-id bits: the files belong to whoever runs jobrun, which may be root.
    Stamp { mode: header.mode() & 0o1777, modified }
}

/// How long after a whole second a pax time is. For `-1.25`, that is 0.75 seconds.
fn fraction_of(time: &[u8]) -> Option<Duration> {
    let (seconds, digits) = str::from_utf8(time).ok()?.split_once('.')?;
    let fraction = Duration::from_nanos(format!("{digits:0<9.9}").parse().ok()?);
    Some(if seconds.starts_with('-') && !fraction.is_zero() { Duration::from_secs(1) - fraction } else { fraction })
}

/// The name below the root, if `strip` leaves one. As in GNU tar, a leading `/` is dropped and a
/// leading `.` counts as a part.
fn stripped(name: &Path, strip: u32) -> Result<Option<PathBuf>, ArchiveError> {
    let parts: Vec<&[u8]> =
        name.as_os_str().as_bytes().split(|&byte| byte == b'/').filter(|part| !part.is_empty()).collect();
    if parts.contains(&&b".."[..]) {
        return Err(ArchiveError::Escape { name: shown(name), how: "has `..` in it".into() });
    }
    let kept = parts.get(strip as usize..).filter(|kept| !kept.is_empty());
    Ok(kept.map(|kept| kept.iter().filter(|part| **part != b".").map(|part| OsStr::from_bytes(part)).collect()))
}

/// A name is never cut, since a part of a secret cannot be masked.
fn shown(name: &Path) -> String {
    match name.as_os_str().len() {
        length if length > libc::PATH_MAX as usize => format!("a name of {length} bytes"),
        _ => name.display().to_string(),
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Unpacking {
    /// How many leading parts of each name to drop.
    pub strip: u32,
    pub max_bytes: u64,
    pub max_entries: u64,
    /// Whether the caller compares the input with a checksum, which would show a cut.
    pub has_checksum: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Unpacked {
    pub bytes: u64,
    pub entries: u64,
    /// They were left out.
    pub devices: Vec<PathBuf>,
    pub lacks_end_marker: bool,
}
