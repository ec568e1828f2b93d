//! Saves the files of the job's container for the one that will replace it.

use std::{sync::Arc, time::Duration};

use bollard::{
    models::{ContainerConfig, Mount},
    query_parameters::CommitContainerOptions,
};

use super::{
    COMMIT_FILE, DockerRunner, Started,
    changes::{Changes, UpperFolder},
    mount_table::MountTable,
    tether::AttachedContainer,
    workspace,
};
use crate::{model::outcome::Fault, plan::Site, runner::Runner, scripts::Program};

/// What a container's successor starts from.
pub(super) struct Saved {
    /// The container whose files these are.
    pub source: Arc<Started>,
    pub image: String,
    /// What the container changed, unless `image` has that in it.
    pub changes: Option<Changes>,
    pub volumes: Vec<Mount>,
    /// Where the engine mounted a driver's files. Each leaves an empty file among the container's own.
    pub mount_stubs: Vec<String>,
    /// Whether the successor needs the files in `/dev/shm` and on tmpfs mounts.
    pub needs_memory: bool,
}

/// A save that has all it needs from the running container, so that the container may stop.
pub(super) struct Saving {
    saved: Saved,
    has_own_files: bool,
    upper: Option<UpperFolder>,
}

/// The mount points that the job did not ask for, and that are among the container's own files.
fn mount_stubs(site: &Site, mounts: &MountTable) -> Vec<String> {
    const ENGINES_OWN: [&str; 7] =
        ["/proc", "/sys", "/dev", "/jobrun", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];
    let asked = site.container.options.mount_points().chain(site.own_mount_points());
    let known: Vec<&str> = asked.chain(ENGINES_OWN).collect();
    let is_known = |point: &str| known.iter().any(|known| std::path::Path::new(point).starts_with(known));
    mounts.points.iter().filter(|point| !is_known(point) && !site.is_host_path(point)).cloned().collect()
}

impl DockerRunner {
    pub(super) async fn volumes_of(&self, tether: &AttachedContainer) -> Result<Vec<Mount>, Fault> {
        let engine = &self.factory.engine;
        let found = engine.api.inspect_container(&tether.id, None).await;
        let mounts = found.map_err(|error| engine.fault("inspect the container", &error))?.mounts.unwrap_or_default();
        let volume = |mount: bollard::models::MountPoint| {
            let named = workspace::named(&mount.name.filter(|name| !name.is_empty())?, &mount.destination?);
            Some(Mount { read_only: mount.rw.map(|writable| !writable), ..named })
        };
        Ok(mounts.into_iter().filter_map(volume).collect())
    }

    /// The container's volumes and none of its own files. That is all there is before the first phase.
    pub(super) async fn save_volumes(&self, started: &Arc<Started>) -> Result<Saved, Fault> {
        let (site, mut volumes) = (&started.site, self.volumes_of(&started.tether).await?);
        // Those that the job names are mounted by name again anyway.
        let named = site.container.options.host.binds.iter().filter_map(|bind| bind.split(':').nth(1));
        let named: Vec<&str> = named.chain(site.caches.iter().map(|cache| cache.path.as_str())).collect();
        volumes
            .retain(|volume| !named.iter().any(|point| Some(point.trim_end_matches('/')) == volume.target.as_deref()));
        Ok(Saved {
            source: started.clone(),
            image: started.image.clone(),
            changes: None,
            volumes,
            mount_stubs: Vec::new(),
            needs_memory: true,
        })
    }

    /// The job's processes should have been ended, so that the files stand still.
    pub(super) async fn save(&self, started: &Arc<Started>) -> Result<Saved, Fault> {
        self.finish_saving(self.begin_saving(started, Duration::MAX).await?).await
    }

    /// If a way to save quickly is not found within `timeout`, the engine will commit the container.
    pub(super) async fn begin_saving(&self, started: &Arc<Started>, timeout: Duration) -> Result<Saving, Fault> {
        let mut saved = self.save_volumes(started).await?;
        if !self.has_run_anything().await || started.site.container.options.host.readonly_rootfs {
            return Ok(Saving { saved, has_own_files: false, upper: None });
        }
        let (mounts, ()) = tokio::try_join!(MountTable::read(&started.tether), self.remove_stray_nodes(started))?;
        saved.mount_stubs = mount_stubs(&started.site, &mounts);
        let mut upper = None;
        if self.factory.engine.commits_slowly() {
            let opening = UpperFolder::open(&self.factory, started, &mounts);
            upper = tokio::time::timeout(timeout, opening).await.ok().flatten();
        }
        Ok(Saving { saved, has_own_files: true, upper })
    }

    pub(super) async fn finish_saving(&self, saving: Saving) -> Result<Saved, Fault> {
        let Saving { mut saved, has_own_files, upper } = saving;
        if let Some(upper) = upper {
            saved.changes = upper.copy(&self.factory.engine, &self.context.scratch).await;
        }
        if has_own_files && saved.changes.is_none() {
            saved.image = self.commit(&saved.source).await?;
        }
        Ok(saved)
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

    pub(super) async fn commit(&self, started: &Started) -> Result<String, Fault> {
        let (engine, tag) = (&self.factory.engine, format!("{:06}", self.factory.next_serial()));
        if engine.commits_slowly() {
            self.context.events.note("container: the engine saves its files, which takes long with a large image");
        }
        let note = self.context.scratch.join(COMMIT_FILE);
        // Without this note, a kill leaves the image for the next sweep.
        std::fs::write(&note, format!("{}:{tag}", self.factory.prefix)).ok();
        let options = CommitContainerOptions {
            container: Some(started.tether.id.clone()),
            repo: Some(self.factory.prefix.clone()),
            tag: Some(tag),
            pause: false,
            ..Default::default()
        };
        let api = engine.without_timeout();
        let committed =
            self.factory.make(async move { api.commit_container(options, ContainerConfig::default()).await });
        let committed = committed.await;
        std::fs::remove_file(note).ok();
        committed.map(|image| image.id).map_err(|error| engine.fault("save the container's files", &error))
    }
}
