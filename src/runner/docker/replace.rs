//! Replaces the job's container with one that has other cards and the same files.
//!
//! A running container cannot be given a device or lose one. Its own files are saved, its volumes are
//! taken over, and what it kept in memory-backed folders is copied across.

use std::sync::Arc;

use bollard::models::ContainerCreateBody;

use super::{DockerRunner, Route, Started, memory, save::Saved, tether::AttachedContainer, trial::give_up_route};
use crate::{
    devices::Card,
    model::outcome::Fault,
    scripts::{self, Program},
};

impl DockerRunner {
    /// Makes a new container the job's. The caller ends the old one only afterwards, which keeps the workspace mounted.
    pub(super) async fn take_over(&self, old: &Started, mut saved: Saved, cards: &[Card]) -> Result<(), Fault> {
        let new = self.start_successor(old, &mut saved, cards).await?;
        if let Some(changes) = &saved.changes {
            changes.repeat_deletions(&new).await?;
        }
        tokio::try_join!(self.copy_memory(old, &new, &saved), remove_mount_stubs(&new, &saved))?;
        self.adopt(&old.site, &saved.image, new)
    }

    async fn start_successor(
        &self,
        old: &Started,
        saved: &mut Saved,
        cards: &[Card],
    ) -> Result<Arc<AttachedContainer>, Fault> {
        let card_access = self.card_access.get().expect("the job wants cards");
        let image_name = &old.site.container.image;
        loop {
            let body = self.successor_body(old, saved, cards);
            let route = card_access.route();
            let files = saved.changes.as_ref().map(|changes| &*changes.archive);
            match self.factory.start_with_files("job", &body, &self.keeper(&old.site), files).await {
                Ok(tether) => return Ok(tether),
                // The engine may have refused the copied files, and not the cards.
                Err(_) if saved.changes.is_some() => {
                    saved.changes = None;
                    saved.image = self.commit(&saved.source).await?;
                    continue;
                }
                Err(error) if route == Route::Nodes => return Err(self.factory.explain(image_name, error)),
                Err(error) => give_up_route(&route, error, &self.factory, image_name, &self.context.events)?,
            }
            card_access.fall_back();
        }
    }

    fn successor_body(&self, old: &Started, saved: &Saved, cards: &[Card]) -> ContainerCreateBody {
        let mut body = self.body(&old.site, cards, &saved.image, saved.volumes.clone());
        let host = &old.site.container.options.host;
        if host.uts_mode.is_empty() && host.network_mode != "host" && !host.network_mode.starts_with("container:") {
            body.hostname.get_or_insert(self.first_hostname.get_or_init(|| old.tether.id[..12].into()).clone());
        }
        if !cards.is_empty() && self.must_stop_to_release() {
            // Its files will be saved after it has stopped.
            body.host_config.get_or_insert_default().auto_remove = Some(false);
        }
        body
    }

    async fn copy_memory(&self, old: &Started, new: &AttachedContainer, saved: &Saved) -> Result<(), Fault> {
        if saved.needs_memory && self.has_run_anything().await && !memory::copy(old, new).await? {
            self.context
                .events
                .warn("files in /dev/shm or a tmpfs were lost with the replaced container; keeping them takes `tar`");
        }
        Ok(())
    }
}

/// An empty `libcuda.so` stops programs, and an empty `nvidia-smi` even exits with 0.
async fn remove_mount_stubs(container: &AttachedContainer, saved: &Saved) -> Result<(), Fault> {
    if !saved.mount_stubs.is_empty() {
        let program = Program::new().list("paths", &saved.mount_stubs).then(scripts::REMOVE_EMPTY);
        container.spawn(Some("0"), &program).await?.finish().await;
    }
    Ok(())
}
