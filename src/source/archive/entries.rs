//! Reads a plain tar's entries, and decides what each one's name means.

use std::{
    cell::Cell,
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use tar::EntryType;

use super::{decode::ArchiveError, tree::Tree, writers::Stamp};
use crate::base::show_size;

/// The tar crate keeps long names and pax records in memory, so their size needs a bound.
const MAX_METADATA: u64 = 4 << 20;

/// What the tar crate is allowed to read, and whether it met the end of the input.
#[derive(Default)]
struct Meter {
    allowance: Cell<u64>,
    ended: Cell<bool>,
}

struct Metered<'a, R>(R, &'a Meter);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(input, meter) = self;
        let read = input.read(buffer)?;
        meter.ended.set(read == 0 && !buffer.is_empty());
        let left = meter.allowance.get().checked_sub(read as u64);
        meter.allowance.set(left.ok_or_else(|| io::Error::other("an entry has megabytes of names and attributes"))?);
        Ok(read)
    }
}

pub fn unpack(plain: impl Read, tree: &mut Tree, how: Unpacking) -> Result<Unpacked, ArchiveError> {
    let meter = Meter { allowance: MAX_METADATA.into(), ..Meter::default() };
    let mut archive = tar::Archive::new(Metered(plain, &meter));
    let mut total = Unpacked::default();
    let mut kept = 0;
    let too_large = || ArchiveError::TooLarge(format!("{} (limits.unpacked)", show_size(how.max_bytes)));
    for entry in archive.entries().map_err(ArchiveError::reading)? {
        let mut entry = entry.map_err(ArchiveError::reading)?;
        total = Unpacked { bytes: total.bytes.saturating_add(entry.size()), entries: total.entries + 1 };
        if total.bytes > how.max_bytes {
            return Err(too_large());
        }
        if total.entries > how.max_entries {
            return Err(ArchiveError::TooLarge(format!("{} entries (limits.entries)", how.max_entries)));
        }
        meter.allowance.set(entry.size().saturating_add(MAX_METADATA));
        // `git archive` starts with one of these. It is about the archive, and has no place in the tree.
        if !entry.header().entry_type().is_pax_global_extensions() {
            kept += u64::from(place(&mut entry, tree, how.strip)?);
        }
    }
    if meter.ended.get() {
        return Err(ArchiveError::Cut);
    }
    // Checksums come after tar's end marker, so the rest must be decoded too.
    let Metered(rest, _) = archive.into_inner();
    let allowed = (how.max_bytes - total.bytes).saturating_add(MAX_METADATA);
    if io::copy(&mut rest.take(allowed), &mut io::sink()).map_err(ArchiveError::reading)? == allowed {
        return Err(too_large());
    }
    if kept == 0 && total.bytes > 0 && how.strip > 0 {
        return Err(ArchiveError::StrippedAway(how.strip));
    }
    Ok(total)
}

/// Puts one entry into the tree. Returns whether `strip` left anything of its name.
fn place(entry: &mut tar::Entry<impl Read>, tree: &mut Tree, strip: u32) -> Result<bool, ArchiveError> {
    let name = entry.path_bytes().into_owned();
    let unsupported = |what: &str| ArchiveError::Unsupported { name: shown(&name), what: what.into() };
    let kind = entry.header().entry_type();
    if kind.is_gnu_longname() || kind.is_gnu_longlink() || kind.is_pax_local_extensions() {
        return Err(unsupported("a long name in a header of an unknown version"));
    }
    let stamp = stamp(entry, &name)?;
    let Some(path) = stripped(&name, strip)? else { return Ok(false) };
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    match kind {
        EntryType::Directory => tree.directory(path, stamp)?,
        // The oldest format marks a directory only by its name.
        EntryType::Regular if name.ends_with(b"/") => tree.directory(path, stamp)?,
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            tree.file(path, stamp, entry.size(), kind.is_gnu_sparse(), entry)?;
        }
        EntryType::Symlink => tree.symlink(&path, OsStr::from_bytes(&target), stamp)?,
        EntryType::Link => {
            let missing = || ArchiveError::Corrupt(format!("`{}` is a hard link to a stripped name", shown(&name)));
            tree.hard_link(&path, &stripped(&target, strip)?.ok_or_else(missing)?)?;
        }
        EntryType::Fifo => tree.fifo(&path, stamp)?,
        EntryType::Char | EntryType::Block => return Err(unsupported("a device")),
        // A volume label.
        _ if kind.as_byte() == b'V' => return Ok(false),
        _ => return Err(unsupported(&format!("of the tar type `{}`", kind.as_byte().escape_ascii()))),
    }
    Ok(true)
}

fn stamp(entry: &mut tar::Entry<impl Read>, name: &[u8]) -> Result<Stamp, ArchiveError> {
    let header = entry.header();
    // No set-id bits: the files belong to whoever runs jobrun, which may be root.
    let mode = header.mode().unwrap_or(0o644) & 0o1777;
    let mut since_epoch = Duration::from_secs(header.mtime().unwrap_or_default());
    for record in entry.pax_extensions().map_err(ArchiveError::reading)?.into_iter().flatten() {
        let unsupported = |what: &str| ArchiveError::Unsupported { name: shown(name), what: what.into() };
        let record = record.map_err(|_| unsupported("described by a pax record that is malformed or spans lines"))?;
        if record.key_bytes().starts_with(b"GNU.sparse.") {
            return Err(unsupported("a sparse file in pax form"));
        }
        if record.key_bytes() == b"mtime" {
            since_epoch = record.value().ok().and_then(pax_time).unwrap_or(since_epoch);
        }
    }
    Ok(Stamp { mode, modified: SystemTime::UNIX_EPOCH.checked_add(since_epoch).unwrap_or(SystemTime::UNIX_EPOCH) })
}

fn pax_time(text: &str) -> Option<Duration> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(Duration::new(seconds.parse().ok()?, format!("{fraction:0<9.9}").parse().ok()?))
}

/// The name below the root, if `strip` leaves one. As in GNU tar, a leading `/` is dropped and a
/// leading `.` counts as a part.
fn stripped(name: &[u8], strip: u32) -> Result<Option<PathBuf>, ArchiveError> {
    let parts: Vec<&[u8]> = name.split(|&byte| byte == b'/').filter(|part| !part.is_empty()).collect();
    if parts.contains(&&b".."[..]) {
        return Err(ArchiveError::Escape { name: shown(name), how: "has `..` in it".into() });
    }
    let kept = parts.get(strip as usize..).filter(|kept| !kept.is_empty());
    Ok(kept.map(|kept| kept.iter().filter(|part| **part != b".").map(|part| OsStr::from_bytes(part)).collect()))
}

/// A name is never cut, since a part of a secret cannot be masked.
fn shown(name: &[u8]) -> String {
    if name.len() > libc::PATH_MAX as usize {
        return format!("a name of {} bytes", name.len());
    }
    String::from_utf8_lossy(name).into_owned()
}

#[derive(Debug, Clone, Copy)]
pub struct Unpacking {
    /// How many leading parts of each name to drop.
    pub strip: u32,
    pub max_bytes: u64,
    pub max_entries: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Unpacked {
    pub bytes: u64,
    pub entries: u64,
}
