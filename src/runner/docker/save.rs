//! Saves the files of the job's container for the one that will replace it.

use std::{sync::Arc, time::Duration};

use bollard::{
    errors::Error,
    models::{ContainerConfig, Mount},
    query_parameters::CommitContainerOptions,
};

use super::{
    changes::{Changes, MountTable, UpperDirectory, commits_slowly},
    executor::DockerExecutor,
    job_container::JobContainer,
};
use crate::{
    base::retrying,
    engine::{ResourceFactory, transport::status},
    model::{Fault, FaultKind},
    plan::RunnerPlan,
    run::Made,
    runner::context::Context,
};

/// How long an exclusive card may be kept to find a quick way of saving the container's files.
pub const QUICK_SAVE_SEARCH: Duration = Duration::from_millis(1000);

#[derive(Clone)]
pub struct Saver {
    pub factory: Arc<ResourceFactory>,
    pub executor: Arc<DockerExecutor>,
    pub context: Context,
}

/// What a container's successor starts from.
pub struct Saved {
    /// The container whose files these are.
    pub source: Arc<JobContainer>,
    pub image: String,
    /// What the container changed, unless `image` has that in it.
    pub changes: Option<Changes>,
    pub volumes: Vec<Mount>,
    /// Where the engine mounted a driver's files. Each leaves an empty file among the container's own.
    pub mount_stubs: Vec<String>,
}

/// A save that has all it needs from the running container, so that the container may stop.
pub struct Saving {
    saved: Saved,
    has_own_files: bool,
    upper: Option<UpperDirectory>,
}

/// The mount points that the job did not ask for, and that are among the container's own files.
fn mount_stubs(runner_plan: &RunnerPlan, mounts: &MountTable) -> Vec<String> {
    const ENGINES_OWN: [&str; 7] =
        ["/proc", "/sys", "/dev", "/jobrun", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"];
    let asked = runner_plan.container.options.mount_points().chain(runner_plan.own_mount_points());
    let known: Vec<&str> = asked.chain(ENGINES_OWN).collect();
    let is_known = |point: &str| known.iter().any(|known| std::path::Path::new(point).starts_with(known));
    mounts.points.iter().filter(|point| !is_known(point) && !runner_plan.is_host_path(point)).cloned().collect()
}

impl Saver {
    /// The container's volumes and none of its own files. That is all there is before the first phase.
    pub async fn save_volumes(&self, container: &Arc<JobContainer>) -> Result<Saved, Fault> {
        let runner_plan = &container.runner_plan;
        let mut volumes = container.volumes(&self.factory.engine).await?;
        // Those that the job names are mounted by name again anyway.
        let named = runner_plan.container.options.host.binds.iter().filter_map(|bind| bind.split(':').nth(1));
        let named: Vec<&str> = named.chain(runner_plan.caches.iter().map(|cache| cache.path.as_str())).collect();
        volumes
            .retain(|volume| !named.iter().any(|point| Some(point.trim_end_matches('/')) == volume.target.as_deref()));
        Ok(Saved {
            source: container.clone(),
            image: container.image.clone(),
            changes: None,
            volumes,
            mount_stubs: Vec::new(),
        })
    }

    /// The job's processes should have been ended, so that the files stand still.
    pub async fn save(&self, container: &Arc<JobContainer>) -> Result<Saved, Fault> {
        self.finish(self.begin(container, Duration::MAX).await?).await
    }

    /// If a way to save quickly is not found within `timeout`, the engine will commit the container.
    pub async fn begin(&self, container: &Arc<JobContainer>, timeout: Duration) -> Result<Saving, Fault> {
        let mut saved = self.save_volumes(container).await?;
        if !self.executor.has_run_anything().await || container.runner_plan.container.options.host.readonly_rootfs {
            return Ok(Saving { saved, has_own_files: false, upper: None });
        }
        let mounts = MountTable::read(&container.tether).await?;
        saved.mount_stubs = mount_stubs(&container.runner_plan, &mounts);
        let mut upper = None;
        if commits_slowly(&self.factory.engine) {
            let opening = UpperDirectory::open(&self.factory, container, &mounts);
            upper = tokio::time::timeout(timeout, opening).await.ok().flatten();
        }
        Ok(Saving { saved, has_own_files: true, upper })
    }

    pub async fn finish(&self, saving: Saving) -> Result<Saved, Fault> {
        let Saving { mut saved, has_own_files, upper } = saving;
        if let Some(upper) = upper {
            saved.changes = upper.copy(&self.factory.engine, &self.context.scratch).await;
        }
        if has_own_files && saved.changes.is_none() {
            saved.image = self.commit(&saved.source).await?;
        }
        Ok(saved)
    }

    pub async fn commit(&self, container: &JobContainer) -> Result<String, Fault> {
        let engine = &self.factory.engine;
        if commits_slowly(engine) {
            self.context.events.note("container: the engine saves its files, which takes long with a large image");
        }
        // Each try has a tag of its own, since one whose reply was lost may still make its image.
        let commit = || async {
            let tag = format!("{:06}", self.factory.next_serial());
            let unfinished = Made::UnfinishedImage(format!("{}:{tag}", self.factory.prefix));
            // Without this entry, a kill leaves the image for the next sweep.
            self.context.journal.add(unfinished.clone()).await.ok();
            let options = CommitContainerOptions {
                container: Some(container.tether.id.clone()),
                repo: Some(self.factory.prefix.clone()),
                tag: Some(tag),
                pause: false,
                ..Default::default()
            };
            let api = engine.without_timeout();
            let journal = self.context.journal.clone();
            let committing = async move {
                let committed = api.commit_container(options, ContainerConfig::default()).await;
                journal.remove(vec![unfinished]).await;
                committed
            };
            self.factory.make(committing).await
        };
        let fault = |error: &Error| engine.fault("save the container's files", error);
        // With containerd's store, anyone's `docker image prune` breaks a commit that is going on.
        let is_broken =
            |error: &Error| matches!(status(error), Some(404 | 500)) && fault(error).kind == FaultKind::Engine;
        let committed = retrying(Duration::ZERO, is_broken, || engine.repeat_through_trouble(commit)).await;
        committed.map(|image| image.id).map_err(|error| fault(&error))
    }
}
