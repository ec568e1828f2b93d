//! Replaces the job's container with one that has other cards and the same files.
//!
//! A running container cannot be given a device or lose one. Its own files are saved, its volumes are
//! taken over, and what it kept in memory-backed folders is copied across.

use std::sync::Arc;

use bollard::models::ContainerCreateBody;

use super::{
    engine::status,
    executor::DockerExecutor,
    job_container::JobContainer,
    memory,
    save::{Saved, Saver},
    template::ContainerTemplate,
    tether::{AttachedContainer, StartError},
    trial::give_up_route,
};
use crate::{
    devices::Card,
    model::{listener::Events, outcome::Fault},
    scripts::{self, Program},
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
        if self.executor.has_run_anything().await && !memory::copy(old, new).await? {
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
