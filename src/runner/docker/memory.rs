//! Copies the folders that a container keeps in memory, such as `/dev/shm`, into its successor.

use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::{job_container::JobContainer, tether::AttachedContainer};
use crate::{
    model::outcome::Fault,
    runner::process::{Chunk, Process},
    scripts::{self, CONTROL, Fence, Piece, Program},
};

/// Returns whether nothing was lost.
pub async fn copy(from: &JobContainer, to: &AttachedContainer) -> Result<bool, Fault> {
    let folders: Vec<&str> = from.site.memory_folders().collect();
    let fence = Fence::random();
    let program = Program::new().list("folders", &folders).set("control", CONTROL).set("fence", fence.word());
    let packing = from.tether.spawn(from.privileged_user(), &program.then(scripts::PACK_MEMORY)).await?;
    carry((packing, fence), folders, to, from.privileged_user()).await
}

/// Pipes what `from` writes of `folders` into the container `to`. Returns whether nothing was lost.
async fn carry(
    (mut from, mut fence): (Process, Fence),
    folders: Vec<&str>,
    to: &AttachedContainer,
    user: Option<&str>,
) -> Result<bool, Fault> {
    let receive = async |user, modes: &[u8], has_tar: bool| {
        let program = Program::new().list("folders", &folders).set("modes", String::from_utf8_lossy(modes));
        let mut receiver = to.spawn(user, &program.set("has_tar", has_tar).then(scripts::UNPACK_MEMORY)).await?;
        // The shell must have read its program before the tar may follow.
        receiver.output.next().await;
        Ok::<_, Fault>(receiver)
    };
    let mut receiver = None;
    let mut field = 0;
    let mut fields = [const { Vec::new() }; 3];
    while field < fields.len() {
        match from.output.next().await {
            Some(Chunk::Stdout(bytes)) => fence.push(&bytes, |piece| match piece {
                Piece::Marker => field += 1,
                Piece::Bytes(bytes) => fields[field.min(2)].extend_from_slice(bytes),
            }),
            Some(Chunk::Stderr(_)) => {}
            None => return Ok(false),
        }
        let [modes, archive, _] = &mut fields;
        // Only root can set the modes, and a root without its powers cannot unpack for others.
        if field > 0 && receiver.is_none() && (!archive.is_empty() || field > 1) {
            if user.is_none() || archive.is_empty() {
                receive(Some("0"), modes, false).await?;
            }
            if !archive.is_empty() {
                receiver = Some(receive(user, modes, true).await?);
            }
        }
        if let Some(receiver) = &mut receiver {
            receiver.stdin.write_all(&std::mem::take(archive)).await.ok();
        }
    }
    let is_whole = fields[2] == b"0";
    let Some(mut receiver) = receiver else { return Ok(is_whole) };
    receiver.stdin.shutdown().await.ok();
    Ok(receiver.finish().await.0.ends_with("done") && is_whole)
}
