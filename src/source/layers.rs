//! Fetched trees, and the one tree that they make when laid over each other.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};
use tar::{EntryType, Header};
use tokio::io::DuplexStream;
use tokio_util::{io::SyncIoBridge, sync::CancellationToken};
use walkdir::WalkDir;

use super::fetcher::{FetchError, GitState, unreadable};
use crate::{
    base::{Label, Subpath, blocking, files, show_count},
    model::{Fault, FaultKind},
    plan::Version,
    store::{CacheEntry, Content, Seal, home::Home},
};

#[derive(Debug, Clone)]
pub struct Layer {
    pub name: Label,
    /// A workspace with only this source in it.
    pub tree: PathBuf,
    /// What earlier layers have at this path is hidden. Layers at the top merge instead.
    pub into: Subpath,
    /// Equal digests mean equal files.
    pub digest: String,
    pub version: Version,
    /// Whether it is a `path` source with a link to an absolute path.
    pub links_out: bool,
    pub git: Option<GitState>,
    pub(super) seal: Option<Seal>,
    /// Keeps a cached tree from being evicted.
    pub(super) _cache_entry: Option<CacheEntry>,
}

impl Layer {
    pub fn is_outdated(&self) -> bool {
        self.git.as_ref().is_some_and(|git| git.is_outdated)
    }
}

pub struct Entry {
    /// Below the workspace.
    pub path: PathBuf,
    pub source: PathBuf,
    pub metadata: Metadata,
}

/// Remembers the files that have several names, so that a copy can link them too.
#[derive(Default)]
pub struct HardLinks {
    /// By the tree that a file is in, and its inode. A later layer may replace a name of an earlier one.
    first_names: HashMap<(PathBuf, u64, u64), PathBuf>,
}

impl HardLinks {
    /// The path under which the same file came before, if it did.
    pub fn earlier_name(&mut self, Entry { path, source, metadata }: &Entry) -> Option<PathBuf> {
        if !metadata.is_file() || metadata.nlink() < 2 {
            return None;
        }
        let tree = source.ancestors().nth(path.components().count())?.to_owned();
        let first = self.first_names.entry((tree, metadata.dev(), metadata.ino())).or_insert(path.clone());
        (first != path).then(|| first.clone())
    }

    /// Copies an entry to its place below `top`.
    pub fn copy(&mut self, entry: &Entry, top: &Path) -> io::Result<()> {
        let to = top.join(&entry.path);
        match self.earlier_name(entry) {
            Some(first) => files::remove(&to).and_then(|()| std::fs::hard_link(top.join(first), to)),
            None => files::copy_entry(&entry.source, &entry.metadata, &to),
        }
    }
}

/// The entries of all layers, parents first. Writing them in order, each replacing whatever has its
/// name unless both are directories, gives the workspace. Nothing at or below `left_out` is given.
pub fn merged<'a>(layers: &'a [Layer], left_out: &'a [PathBuf]) -> impl Iterator<Item = io::Result<Entry>> + 'a {
    layers.iter().enumerate().flat_map(move |(index, layer)| {
        let replaced = layers[index + 1..].iter().map(|later| later.into.as_path());
        let hidden: Vec<_> =
            replaced.chain(left_out.iter().map(PathBuf::as_path)).map(|path| layer.tree.join(path)).collect();
        below(&layer.tree, hidden)
    })
}

fn below(top: &Path, hidden: Vec<PathBuf>) -> impl Iterator<Item = io::Result<Entry>> {
    let walk = WalkDir::new(top).min_depth(1).into_iter();
    walk.filter_entry(move |entry| !hidden.iter().any(|path| path == entry.path())).map(move |entry| {
        let entry = entry?;
        let path = entry.path().strip_prefix(top).unwrap_or(entry.path()).to_owned();
        Ok(Entry { path, metadata: entry.path().symlink_metadata()?, source: entry.into_path() })
    })
}

pub(super) struct Copied {
    pub content: Content,
    pub links_out: bool,
}

/// Copies a `path` source, so that the job sees it as it was when the run began.
pub(super) async fn copy_directory(from: PathBuf, to: PathBuf, home: Home) -> Result<Copied, FetchError> {
    let abandoned = CancellationToken::new();
    let _guard = abandoned.clone().drop_guard();
    blocking(move || {
        let from = from.canonicalize().map_err(unreadable)?;
        if !from.is_dir() {
            return Err(FetchError::Broken("this is not a directory; a single file is a `file` source".into()));
        }
        let failed = |path: &Path, error| {
            FetchError::from(FaultKind::Source.io(format!("cannot copy {}", path.display()), &error))
        };
        std::fs::create_dir(&to).map_err(|error| failed(&from, error))?;
        // jobrun's own files may lie inside, and the copy is among them.
        let own = home.own_paths();
        let mut count = 0;
        let mut links_out = false;
        let mut links = HardLinks::default();
        let mut digest = DirectoryDigest::default();
        for entry in below(&from, own).take_while(|_| !abandoned.is_cancelled()) {
            let entry = entry.map_err(|error| failed(&from, error))?;
            links.copy(&entry, &to).map_err(|error| failed(&entry.source, error))?;
            // The copy, since the original may change meanwhile.
            let copy = Entry { source: to.join(&entry.path), ..entry };
            digest.add(&copy).map_err(|error| failed(&copy.source, error))?;
            links_out |= copy.metadata.is_symlink() && copy.source.read_link().is_ok_and(|target| target.is_absolute());
            count += 1;
        }
        let what = format!("copied {}", show_count(count, "entry", "entries"));
        Ok(Copied { content: Content { what, digest: digest.finish() }, links_out })
    })
    .await
}

/// It leaves out times and `.git`, which differ between two checkouts of one commit.
#[derive(Default)]
pub struct DirectoryDigest {
    /// One for each entry, in the order of the walk.
    entries: Vec<[u8; 32]>,
}

impl DirectoryDigest {
    pub fn add(&mut self, Entry { path, source, metadata }: &Entry) -> io::Result<()> {
        if path.iter().any(|part| part == ".git") {
            return Ok(());
        }
        let type_and_execute_bit = metadata.mode() & 0o170_100;
        let hasher = Sha256::new().chain_update(type_and_execute_bit.to_le_bytes());
        let mut hasher = hasher.chain_update(path.as_os_str().as_bytes()).chain_update([0]);
        if metadata.is_symlink() {
            hasher.update(fs::read_link(source)?.as_os_str().as_bytes());
        } else if metadata.is_file() {
            let mut file = BufReader::with_capacity(1 << 16, File::open(source)?);
            while let length @ 1.. = file.fill_buf()?.len() {
                hasher.update(file.buffer());
                file.consume(length);
            }
        }
        self.entries.push(hasher.finalize().into());
        Ok(())
    }

    pub fn finish(mut self) -> String {
        self.entries.sort_unstable();
        hex::encode(Sha256::digest(self.entries.as_flattened()))
    }
}

/// Whom a tar names as the owner of its files.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Owner {
    Caller,
    Root,
}

/// The stream, and the work that fills it. A reader that stops early is no error of that work.
pub fn as_tar(
    layers: &[Layer],
    left_out: Vec<PathBuf>,
    owner: Owner,
) -> (DuplexStream, impl Future<Output = Result<(), Fault>> + use<>) {
    let (writer, reader) = tokio::io::duplex(1 << 20);
    let layers = layers.to_vec();
    let writer = SyncIoBridge::new(writer);
    let packing =
        blocking(move || match pack(&layers, &left_out, owner, BufWriter::with_capacity(256 << 10, writer)) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(FaultKind::Source.io("cannot read a source", &error))
            }
            _ => Ok(()),
        });
    (reader, packing)
}

/// Says more about the next entry. The crate's own pax header has no name, which busybox takes for the end of the archive.
fn append_extension(archive: &mut tar::Builder<impl Write>, kind: EntryType, content: &[u8]) -> io::Result<()> {
    let mut header = if kind == EntryType::XHeader { Header::new_ustar() } else { Header::new_gnu() };
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, "Extension", content)
}

/// Puts a name into a header's field, and into an extension of this `kind` if it is too long for that.
/// The crate would tidy `a//b`, and refuses some long names that are not UTF-8.
fn write_name(
    archive: &mut tar::Builder<impl Write>,
    name: &Path,
    field: &mut [u8],
    kind: EntryType,
) -> io::Result<()> {
    let name = name.as_os_str().as_bytes();
    let length = name.len().min(field.len());
    field[..length].copy_from_slice(&name[..length]);
    if length < name.len() { append_extension(archive, kind, &[name, b"\0"].concat()) } else { Ok(()) }
}

/// The pax record for a file's time. It begins with its own length.
fn time_record(metadata: &Metadata) -> String {
    const BILLION: u128 = 1_000_000_000;
    let nanoseconds = i128::from(metadata.mtime()) * BILLION as i128 + i128::from(metadata.mtime_nsec());
    let sign = if nanoseconds < 0 { '-' } else { '0' };
    let nanoseconds = nanoseconds.unsigned_abs();
    format!("40 mtime={sign}{:019}.{:09}\n", nanoseconds / BILLION, nanoseconds % BILLION)
}

pub(super) fn pack(layers: &[Layer], left_out: &[PathBuf], owner: Owner, output: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(output);
    let mut links = HardLinks::default();
    for entry in merged(layers, left_out) {
        let entry = entry?;
        let mut header = Header::new_gnu();
        header.set_metadata(&entry.metadata);
        if owner == Owner::Root {
            header.set_uid(0);
            header.set_gid(0);
        }
        // A header holds only whole seconds since 1970, and make compares the fractions too.
        if entry.metadata.mtime_nsec() != 0 || entry.metadata.mtime() < 0 {
            header.set_mtime(entry.metadata.mtime().max(0).unsigned_abs());
            append_extension(&mut archive, EntryType::XHeader, time_record(&entry.metadata).as_bytes())?;
        }
        let mut target = links.earlier_name(&entry);
        if target.is_some() {
            header.set_entry_type(EntryType::Link);
            header.set_size(0);
        } else if entry.metadata.is_symlink() {
            target = Some(fs::read_link(&entry.source)?);
        }
        if let Some(target) = &target {
            write_name(&mut archive, target, &mut header.as_old_mut().linkname, EntryType::GNULongLink)?;
        }
        write_name(&mut archive, &entry.path, &mut header.as_old_mut().name, EntryType::GNULongName)?;
        header.set_cksum();
        if entry.metadata.is_file() && target.is_none() {
            archive.append(&header, File::open(&entry.source)?.take(entry.metadata.len()))?;
        } else {
            archive.append(&header, io::empty())?;
        }
    }
    archive.into_inner()?.flush()
}
