//! Gets a plain tar of the job's files from the place where it runs.

use tokio::sync::mpsc;

use crate::{
    model::outcome::{FaultKind, Outcome},
    runner::{Chunk, ExecUser, Executor},
    scripts::{self, Fence, Piece, Program},
};

const BATCH_BYTES: usize = 1 << 20;
const MAX_ENDING_BYTES: usize = 4096;

/// Sends the tar in batches. It stops early, and without an error, if nobody takes them any more.
pub async fn pack(
    executor: &(dyn Executor + 'static),
    patterns: &[String],
    batches: mpsc::Sender<Vec<u8>>,
) -> Result<(), Outcome> {
    let mut fence = Fence::random();
    let program = Program::new().set("fence", fence.word()).set("folder", executor.workspace());
    let program = program.list("patterns", patterns).then(scripts::PACK_EXPORT);
    let mut process = executor.spawn(&ExecUser::Privileged, &program).await?;
    let mut batch = Vec::new();
    let mut ending = Vec::new();
    let mut markers = 0;
    while markers < 2 {
        let chunk = process.next_chunk().await.ok_or_else(|| FaultKind::Engine.because("the transfer broke off"))?;
        let Chunk::Stdout(chunk) = chunk else { continue };
        fence.push(&chunk, |piece| match piece {
            Piece::Marker => markers += 1,
            Piece::Bytes(bytes) if markers == 0 => batch.extend_from_slice(bytes),
            Piece::Bytes(bytes) if ending.len() < MAX_ENDING_BYTES => ending.extend_from_slice(bytes),
            Piece::Bytes(_) => {}
        });
        if batch.len() >= BATCH_BYTES || markers == 2 {
            let full = std::mem::replace(&mut batch, Vec::with_capacity(2 * BATCH_BYTES));
            if batches.send(full).await.is_err() {
                return Ok(());
            }
        }
    }
    check_ending(&String::from_utf8_lossy(&ending))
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
