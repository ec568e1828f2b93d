//! Replaces the job's container with one that has other cards and the same files.
//!
//! A running container cannot be given a device or lose one. Its own files are saved, its volumes are
//! taken over, and what it kept in memory-backed directories is copied across.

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
    engine::{AttachedContainer, StartError, transport::status},
    model::{Events, Fault},
    shell::{
        Program, Reply,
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
        self.executor.switch_to(JobContainer::new(old.runner_plan.clone(), saved.image, new)?);
        Ok(())
    }

    async fn start_successor(&self, saved: &mut Saved, cards: &[Card]) -> Result<Arc<AttachedContainer>, Fault> {
        let ContainerTemplate { runner_plan, factory, card_access, .. } = &self.template;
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
                give_up_route(&route, error, factory, &runner_plan.container.image, &self.events)?;
            } else {
                return Err(self.template.explain(error));
            }
        }
    }

    fn successor_body(&self, saved: &Saved, cards: &[Card]) -> ContainerCreateBody {
        let runner_plan = &self.template.runner_plan;
        let mut body = self.template.body(cards, &saved.image, saved.volumes.clone());
        let host = &runner_plan.container.options.host;
        if host.uts_mode.is_empty() && host.network_mode != "host" && !host.network_mode.starts_with("container:") {
            body.hostname.get_or_insert(self.hostname.clone());
        }
        if !cards.is_empty() && runner_plan.must_stop_to_release() {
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
    let directories: Vec<&str> = from.runner_plan.memory_directories().collect();
    let user = from.privileged_user();
    let program = Program::new().list("directories", &directories).set("control", CONTROL).then(scripts::PACK_MEMORY);
    let mut packed = Reply::to(program, from.tether.shell(user).await?).await;
    let (Ok(modes), Ok(first_bytes)) = (packed.text().await, packed.bytes().await) else { return Ok(false) };
    let receive = async |user, has_tar: bool| {
        let program = Program::new().list("directories", &directories).set("modes", &modes);
        let mut receiver = to.spawn(user, &program.set("has_tar", has_tar).then(scripts::UNPACK_MEMORY)).await?;
        // The shell must have read its program before the tar may follow.
        receiver.output.next().await;
        Ok::<_, Fault>(receiver)
    };
    // Only root can set the modes, and a root without its powers cannot unpack for others.
    if user.is_none() || first_bytes.is_none() {
        receive(Some("0"), false).await?;
    }
    if let Some(first_bytes) = first_bytes {
        let mut receiver = receive(user, true).await?;
        let mut next = Ok(Some(first_bytes));
        while let Ok(Some(bytes)) = next {
            receiver.stdin.write_all(&bytes).await.ok();
            next = packed.bytes().await;
        }
        receiver.stdin.shutdown().await.ok();
        if !receiver.finish().await.0.ends_with("done") {
            return Ok(false);
        }
    }
    Ok(packed.text().await.is_ok_and(|exit_code| exit_code == "0"))
}
