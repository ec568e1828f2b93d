//! A workspace as a tar stream, for a place that cannot see jobrun's files.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    path::PathBuf,
};

use tokio::io::DuplexStream;
use tokio_util::io::SyncIoBridge;

use super::{Layer, merged};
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

fn pack(layers: &[Layer], left_out: &[PathBuf], owner: Owner, output: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(output);
    for entry in merged(layers, left_out) {
        let entry = entry?;
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&entry.metadata);
        if owner == Owner::Root {
            header.set_uid(0);
            header.set_gid(0);
        }
        if entry.metadata.is_symlink() {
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
