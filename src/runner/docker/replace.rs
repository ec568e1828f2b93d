//! Replaces the job's container with one that has other cards and the same files.
//!
//! A running container cannot be given a device or lose one. Its own files are saved, its volumes are
//! taken over, and what it kept in memory-backed folders is copied across.

use std::sync::Arc;

use bollard::models::ContainerCreateBody;
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::{
    executor::DockerExecutor,
    job_container::JobContainer,
    route::give_up_route,
    save::{Saved, Saver},
    template::ContainerTemplate,
};
use crate::{
    cards::Card,
    engine::{AttachedContainer, StartError, status},
    model::{listener::Events, outcome::Fault},
    shell::{
        Chunk, Delimiter, Piece, Process, Program,
        scripts::{self, CONTROL},
    },
};

pub struct Replacer {
    template: ContainerTemplate,
    executor: Arc<DockerExecutor>,
    saver: Saver,
    /// That of the job's first container, which the later ones get too.
    hostname: String,
    events: Events,
}

impl Replacer {
    pub fn new(template: ContainerTemplate, executor: Arc<DockerExecutor>, saver: Saver, events: Events) -> Self {
        Self { hostname: executor.container().tether.short_id().into(), template, executor, saver, events }
    }

    /// Makes a new container the job's. The caller ends the old one only afterwards, which keeps the workspace mounted.
    pub async fn take_over(&self, old: &JobContainer, mut saved: Saved, cards: &[Card]) -> Result<(), Fault> {
        let new = self.start_successor(&mut saved, cards).await?;
        if let Some(changes) = &saved.changes {
            changes.repeat_deletions(&new).await?;
        }
        tokio::try_join!(self.copy_memory(old, &new), remove_mount_stubs(&new, &saved))?;
        self.executor.switch_to(JobContainer::new(old.site.clone(), saved.image, new)?);
        Ok(())
    }

    async fn start_successor(&self, saved: &mut Saved, cards: &[Card]) -> Result<Arc<AttachedContainer>, Fault> {
        let ContainerTemplate { site, factory, card_access, .. } = &self.template;
        let mut has_saved_again = false;
        loop {
            let files = saved.changes.as_ref().map(|changes| &*changes.archive);
            let error = match self.template.start(&self.successor_body(saved, cards), files).await {
                Ok(tether) => return Ok(tether),
                Err(error) => error,
            };
            if saved.changes.take().is_some() {
                // The engine may have refused the copied files, and not the cards.
                saved.image = self.saver.commit(&saved.source).await?;
            } else if is_missing_image(&error) && !std::mem::replace(&mut has_saved_again, true) {
                // No container uses it while the job waits for cards, so `docker image prune -a` may take it.
                saved.image = self.saver.commit(&saved.source).await?;
            } else if let Some(route) = card_access.as_ref().and_then(|access| access.give_up_route()) {
                give_up_route(&route, error, factory, &site.container.image, &self.events)?;
            } else {
                return Err(self.template.explain(error));
            }
        }
    }

    fn successor_body(&self, saved: &Saved, cards: &[Card]) -> ContainerCreateBody {
        let site = &self.template.site;
        let mut body = self.template.body(cards, &saved.image, saved.volumes.clone());
        let host = &site.container.options.host;
        if host.uts_mode.is_empty() && host.network_mode != "host" && !host.network_mode.starts_with("container:") {
            body.hostname.get_or_insert(self.hostname.clone());
        }
        if !cards.is_empty() && site.must_stop_to_release() {
            // Its files will be saved after it has stopped.
            body.host_config.get_or_insert_default().auto_remove = Some(false);
        }
        body
    }

    async fn copy_memory(&self, old: &JobContainer, new: &AttachedContainer) -> Result<(), Fault> {
        if self.executor.has_run_anything().await && !copy(old, new).await? {
            self.events
                .warn("files in /dev/shm or a tmpfs were lost with the replaced container; keeping them takes `tar`");
        }
        Ok(())
    }
}

fn is_missing_image(error: &StartError) -> bool {
    matches!(error, StartError::Refused(error) if status(error) == Some(404))
}

/// An empty `libcuda.so` stops programs, and an empty `nvidia-smi` even exits with 0.
async fn remove_mount_stubs(container: &AttachedContainer, saved: &Saved) -> Result<(), Fault> {
    if !saved.mount_stubs.is_empty() {
        let program = Program::new().list("paths", &saved.mount_stubs).then(scripts::REMOVE_EMPTY);
        container.spawn(Some("0"), &program).await?.finish().await;
    }
    Ok(())
}

/// Returns whether nothing was lost.
pub async fn copy(from: &JobContainer, to: &AttachedContainer) -> Result<bool, Fault> {
    let folders: Vec<&str> = from.site.memory_folders().collect();
    let fence = Delimiter::random();
    let program = Program::new().list("folders", &folders).set("control", CONTROL).set("fence", fence.word());
    let packing = from.tether.spawn(from.privileged_user(), &program.then(scripts::PACK_MEMORY)).await?;
    carry((packing, fence), folders, to, from.privileged_user()).await
}

/// Pipes what `from` writes of `folders` into the container `to`. Returns whether nothing was lost.
async fn carry(
    (mut from, mut fence): (Process, Delimiter),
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
