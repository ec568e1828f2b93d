//! A workspace as a tar stream, for a place that cannot see jobrun's files.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use tokio::io::DuplexStream;
use tokio_util::io::SyncIoBridge;

use super::layers::{HardLinks, Layer, merged};
use crate::{
    base::blocking::blocking,
    model::outcome::{Fault, FaultKind},
};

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

/// The crate's own pax header has no name, which busybox takes for the end of the archive.
fn append_exact_time(archive: &mut tar::Builder<impl Write>, metadata: &fs::Metadata) -> io::Result<()> {
    // The record begins with its own length.
    let record = format!("39 mtime={:019}.{:09}\n", metadata.mtime(), metadata.mtime_nsec());
    let mut header = tar::Header::new_ustar();
    header.set_entry_type(tar::EntryType::XHeader);
    header.set_size(record.len() as u64);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, "PaxHeader", record.as_bytes())
}

fn pack(layers: &[Layer], left_out: &[PathBuf], owner: Owner, output: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(output);
    let mut links = HardLinks::default();
    for entry in merged(layers, left_out) {
        let entry = entry?;
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&entry.metadata);
        if owner == Owner::Root {
            header.set_uid(0);
            header.set_gid(0);
        }
        // A header holds only whole seconds, and make compares the fractions too.
        if entry.metadata.mtime_nsec() != 0 && entry.metadata.mtime() >= 0 {
            append_exact_time(&mut archive, &entry.metadata)?;
        }
        if let Some(first) = links.earlier_name(&entry) {
            header.set_entry_type(tar::EntryType::Link);
            header.set_size(0);
            archive.append_link(&mut header, &entry.path, first)?;
        } else if entry.metadata.is_symlink() {
            // The crate would tidy a short target, and `a//b` must stay as it is.
            let target = fs::read_link(&entry.source)?;
            match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
                Ok(()) => archive.append_data(&mut header, &entry.path, io::empty())?,
                Err(_) => archive.append_link(&mut header, &entry.path, target)?,
            }
        } else if entry.metadata.is_file() {
            archive.append_data(&mut header, &entry.path, File::open(&entry.source)?.take(entry.metadata.len()))?;
        } else {
            archive.append_data(&mut header, &entry.path, io::empty())?;
        }
    }
    archive.into_inner()?.flush()
}
