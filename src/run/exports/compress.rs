//! Compresses a stream with zstd, and cuts it into the parts of an upload.

use std::io::{self, Write};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use crate::store::s3::PART_BYTES;

/// The fastest of the usual levels. An export is read a few times, and a card machine may be waiting for it.
const LEVEL: i32 = 1;
/// Each thread takes some megabytes, and more than these outrun the engine anyway.
const MAX_THREADS: usize = 4;

pub struct Compressed {
    pub size: u64,
    pub sha256: String,
}

/// Blocks until `input` ends. It fails if nobody takes the parts any more.
pub fn compress(
    mut input: mpsc::Receiver<Vec<u8>>,
    trailer: &[u8],
    parts: mpsc::Sender<Bytes>,
) -> io::Result<Compressed> {
    let mut encoder =
        zstd::Encoder::new(PartWriter { parts, open: Vec::new(), hasher: Sha256::new(), size: 0 }, LEVEL)?;
    encoder.include_checksum(true)?;
    encoder.multithread(std::thread::available_parallelism()?.get().min(MAX_THREADS) as u32)?;
    while let Some(batch) = input.blocking_recv() {
        encoder.write_all(&batch)?;
    }
    let mut writer = encoder.finish()?;
    writer.write_all(trailer)?;
    writer.send_part()?;
    Ok(Compressed { size: writer.size, sha256: hex::encode(writer.hasher.finalize()) })
}

struct PartWriter {
    parts: mpsc::Sender<Bytes>,
    open: Vec<u8>,
    hasher: Sha256,
    size: u64,
}

impl PartWriter {
    fn send_part(&mut self) -> io::Result<()> {
        let part = std::mem::replace(&mut self.open, Vec::with_capacity(PART_BYTES));
        self.parts.blocking_send(part.into()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for PartWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.open.len() == PART_BYTES {
            self.send_part()?;
        }
        let taken = &bytes[..bytes.len().min(PART_BYTES - self.open.len())];
        self.open.extend_from_slice(taken);
        self.hasher.update(taken);
        self.size += taken.len() as u64;
        Ok(taken.len())
    }

    /// Only the last part may be short, so there is nothing to do before the end.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
