//! Gets a plain tar of the job's files from the place where it runs.

use std::io::{self, Write};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use crate::{
    model::outcome::{FaultKind, Outcome},
    runner::Executor,
    shell::{Program, scripts},
    store::s3::PART_BYTES,
};

const BATCH_BYTES: usize = 1 << 20;

/// Sends the tar in batches. It stops early, and without an error, if nobody takes them any more.
pub async fn pack(
    executor: &(dyn Executor + 'static),
    patterns: &[String],
    batches: mpsc::Sender<Vec<u8>>,
) -> Result<(), Outcome> {
    let program = Program::new().set("directory", executor.workspace()).list("patterns", patterns);
    let mut reply = executor.ask(program.then(scripts::PACK_EXPORT)).await?;
    let broke_off = |_| FaultKind::Engine.because("the transfer broke off");
    let mut batch = Vec::new();
    while let Some(bytes) = reply.bytes().await.map_err(broke_off)? {
        batch.extend(bytes);
        if batch.len() >= BATCH_BYTES && batches.send(std::mem::take(&mut batch)).await.is_err() {
            return Ok(());
        }
    }
    batches.send(batch).await.ok();
    check_ending(&reply.text().await.map_err(broke_off)?)
}

/// Reads what `pack_export.sh` says after the tar.
fn check_ending(ending: &str) -> Result<(), Outcome> {
    let (how, detail) = ending.split_once(' ').unwrap_or_default();
    Err(match how {
        "0" => return Ok(()),
        "no-tar" => FaultKind::Image.because("an export needs `tar` where the job runs, and there is none").into(),
        "missing" => Outcome::failed(format!("nothing matches {detail}")),
        "outside" => Outcome::failed(format!("{detail} is behind a link that leads out of the workspace")),
        code => Outcome::failed(format!("tar exited with {code}: {}", detail.lines().next().unwrap_or_default())),
    })
}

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
