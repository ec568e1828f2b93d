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

use super::{COMMIT_FILE, DockerRunner, Route, Started, tether::Tether, trial::give_up_route, workspace};
use crate::{
    devices::Card,
    outcome::Fault,
    plan::Site,
    runner::{Chunk, Process, Runner},
    shell::{self, CONTROL, Fence, Piece, Program},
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

    /// The job's processes should have been ended, so that the files stand still.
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
        self.remove_stray_nodes(started).await?;
        let folders = memory_folders(site);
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
        let (engine, tag) = (&self.workshop.engine, format!("{:06}", self.workshop.next_serial()));
        let note = self.context.scratch.join(COMMIT_FILE);
        // Without this note, a kill leaves the image for the next sweep.
        std::fs::write(&note, format!("{}:{tag}", self.workshop.prefix)).ok();
        let options = CommitContainerOptions {
            container: Some(started.tether.id.clone()),
            repo: Some(self.workshop.prefix.clone()),
            tag: Some(tag),
            pause: false,
            ..Default::default()
        };
        // The job's own deadline is the only one that suits files of any size.
        let api = engine.api.clone().with_timeout(std::time::Duration::from_secs(7 * 24 * 3600));
        let committed =
            self.workshop.make(async move { api.commit_container(options, ContainerConfig::default()).await });
        let committed = committed.await;
        std::fs::remove_file(note).ok();
        committed.map(|image| image.id).map_err(|error| engine.fault("save the container's files", &error))
    }

    /// The new container starts before the old one ends, which keeps the workspace mounted.
    pub(super) async fn replace(&self, old: &Arc<Started>, saved: Saved, cards: &[Card]) -> Result<(), Fault> {
        let (site, Saved { image, volumes, memory }) = (&old.site, saved);
        let equipment = self.equipment.get().expect("the job wants cards");
        let tether = loop {
            let mut body = self.body(site, cards, &image, volumes.clone());
            let host = &site.container.options.host;
            if host.uts_mode.is_empty() && host.network_mode != "host" && !host.network_mode.starts_with("container:") {
                body.hostname.get_or_insert(self.first_hostname.get_or_init(|| old.tether.id[..12].into()).clone());
            }
            let (workshop, image_name, route) = (&self.workshop, &site.container.image, equipment.route());
            match workshop.start("job", &body, &self.keeper(site)).await {
                Ok(tether) => break tether,
                Err(error) if route == Route::Nodes => return Err(workshop.explain(image_name, error)),
                Err(error) => give_up_route(&route, error, workshop, image_name, &self.context.events)?,
            }
            equipment.fall_back();
        };
        if let Some(memory) = memory
            && !carry(memory, memory_folders(site), &tether, caretaker(old)).await?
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

fn memory_folders(site: &Site) -> Vec<&str> {
    site.container.options.memory_mount_points().chain([CONTROL]).collect()
}

/// Pipes what `from` writes of `folders` into the container `to`. Returns whether nothing was lost.
async fn carry(
    (mut from, mut fence): (Process, Fence),
    folders: Vec<&str>,
    to: &Tether,
    user: Option<&str>,
) -> Result<bool, Fault> {
    let receive = async |user, modes: &[u8], has_tar: bool| {
        let program = Program::new().list("folders", &folders).set("modes", String::from_utf8_lossy(modes));
        let mut receiver = to.spawn(user, &program.set("has_tar", has_tar).then(shell::UNPACK_MEMORY)).await?;
        // The shell must have read its program before the tar may follow.
        receiver.output.next().await;
        Ok::<_, Fault>(receiver)
    };
    let (mut receiver, mut field, mut fields) = (None, 0, [const { Vec::new() }; 3]);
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
