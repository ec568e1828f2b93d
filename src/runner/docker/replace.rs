//! Replaces the job's container with one that has other cards and the same files.
//!
//! A running container cannot be given a device or lose one. Its own files become a passing image,
//! its volumes are taken over, and what it kept in memory-backed folders is copied across.

use std::sync::Arc;

use bollard::{
    models::{ContainerConfig, Mount},
    query_parameters::CommitContainerOptions,
};
use futures::StreamExt;
use tokio::io::AsyncWriteExt;

use super::{DockerRunner, Started, container::CONTROL, tether::Tether, workspace};
use crate::{
    devices::Card,
    outcome::Fault,
    runner::{Chunk, Process, Runner},
    shell::{self, Fence, Piece, Program},
};

/// A container's files, ready for its successor.
pub struct Saved {
    image: String,
    volumes: Vec<Mount>,
    /// Sends what is in memory. Absent if nothing has run yet.
    memory: Option<(Process, Fence)>,
}

impl DockerRunner {
    pub(super) async fn volumes_of(&self, tether: &Tether) -> Result<Vec<Mount>, Fault> {
        let engine = &self.workshop.engine;
        let found = engine.api.inspect_container(&tether.id, None).await;
        let mounts = found.map_err(|error| engine.fault("inspect the container", &error))?.mounts.unwrap_or_default();
        let volume = |mount: bollard::models::MountPoint| {
            let named = workspace::named(&mount.name.filter(|name| !name.is_empty())?, &mount.destination?);
            Some(Mount { read_only: mount.rw.map(|writable| !writable), ..named })
        };
        Ok(mounts.into_iter().filter_map(volume).collect())
    }

    /// Ends the job's processes, so that the files stand still.
    pub(super) async fn save(&self, started: &Started) -> Result<Saved, Fault> {
        let (site, mut volumes) = (&started.site, self.volumes_of(&started.tether).await?);
        // Those that the job names are mounted by name again anyway.
        let named = site.container.options.host.binds.iter().filter_map(|bind| bind.split(':').nth(1));
        let named: Vec<&str> = named.chain(site.caches.iter().map(|cache| cache.path.as_str())).collect();
        volumes
            .retain(|volume| !named.iter().any(|point| Some(point.trim_end_matches('/')) == volume.target.as_deref()));
        if self.users.lock().await.seated().is_empty() {
            return Ok(Saved { image: started.image.clone(), volumes, memory: None });
        }
        // Whatever cannot be ended now goes with the container.
        self.end_all_phases().await.ok();
        self.remove_stray_nodes(started).await?;
        let folders = site.container.options.memory_mount_points().chain([CONTROL]);
        let fence = Fence::random();
        let program = Program::new().list("folders", folders).set("control", CONTROL);
        let program = program.set("fence", fence.word()).then(shell::PACK_MEMORY);
        let (image, memory) =
            tokio::try_join!(self.commit(started), started.tether.spawn(caretaker(started), &program))?;
        Ok(Saved { image, volumes, memory: Some((memory, fence)) })
    }

    /// A card's node outside `/dev` is one of the container's own files, and would be saved with them.
    async fn remove_stray_nodes(&self, started: &Started) -> Result<(), Fault> {
        let pool = self.cards.get().map(|cards| &cards.pool);
        let nodes = pool.iter().flat_map(|pool| pool.cards.iter().filter_map(|card| pool.kind.node(card.minor)));
        let strays: Vec<String> = nodes.filter(|node| !node.starts_with("/dev/") && !self.is_host_path(node)).collect();
        if !strays.is_empty() {
            let program = Program::new().list("nodes", strays).then(r#"eval "rm -f -- $jr_nodes""#);
            started.tether.spawn(Some("0"), &program).await?.finish().await;
        }
        Ok(())
    }

    async fn commit(&self, started: &Started) -> Result<String, Fault> {
        if started.site.container.options.host.readonly_rootfs {
            return Ok(started.image.clone());
        }
        let engine = &self.workshop.engine;
        let options = CommitContainerOptions {
            container: Some(started.tether.id.clone()),
            repo: Some(self.workshop.prefix.clone()),
            tag: Some(format!("{:06}", self.workshop.next_serial())),
            pause: false,
            ..Default::default()
        };
        // The job's own deadline is the only one that suits files of any size.
        let api = engine.api.clone().with_timeout(std::time::Duration::from_secs(7 * 24 * 3600));
        let committed =
            self.workshop.make(async move { api.commit_container(options, ContainerConfig::default()).await });
        committed.await.map(|image| image.id).map_err(|error| engine.fault("save the container's files", &error))
    }

    /// The new container starts before the old one ends, which keeps the workspace mounted.
    pub(super) async fn replace(&self, old: &Arc<Started>, saved: Saved, cards: &[Card]) -> Result<(), Fault> {
        let (site, Saved { image, volumes, memory }) = (&old.site, saved);
        let started =
            self.start_equipped(site, cards, |options| self.body(site, options, &image, volumes.clone())).await;
        let tether = started.map_err(|error| self.workshop.explain(&site.container.image, error))?;
        if let Some(memory) = memory
            && !carry(memory, &tether, caretaker(old)).await?
        {
            self.context
                .events
                .warn("files in /dev/shm or a tmpfs were lost with the replaced container; keeping them takes `tar`");
        }
        self.adopt(site, &image, tether)?;
        if cards.is_empty() {
            old.tether.release().await;
        } else {
            // It has no cards, so nobody needs to wait for it.
            let old = old.clone();
            tokio::spawn(async move { old.tether.release().await });
        }
        Ok(())
    }
}

fn caretaker(started: &Started) -> Option<&'static str> {
    started.identity.root_is_almighty().then_some("0")
}

/// Pipes the tar that `from` writes into the container `to`. Returns whether nothing was lost.
async fn carry((mut from, mut fence): (Process, Fence), to: &Tether, user: Option<&str>) -> Result<bool, Fault> {
    let (mut receiver, mut markers, mut code) = (None::<Process>, 0, Vec::new());
    while markers < 2 {
        let mut archive = Vec::new();
        match from.output.next().await {
            Some(Chunk::Stdout(bytes)) => fence.push(&bytes, |piece| match piece {
                Piece::Marker => markers += 1,
                Piece::Bytes(bytes) if markers == 0 => archive.extend_from_slice(bytes),
                Piece::Bytes(bytes) => code.extend_from_slice(bytes),
            }),
            Some(Chunk::Stderr(_)) => {}
            None => return Ok(false),
        }
        if !archive.is_empty() && receiver.is_none() {
            // The shell must have read its program before the tar may follow.
            receiver.insert(to.spawn(user, &Program::new().then(shell::UNPACK_MEMORY)).await?).output.next().await;
        }
        if let Some(receiver) = &mut receiver {
            receiver.stdin.write_all(&archive).await.ok();
        }
    }
    let Some(mut receiver) = receiver else { return Ok(code == b"0") };
    receiver.stdin.shutdown().await.ok();
    Ok(receiver.finish().await.0.ends_with("done") && code == b"0")
}
