//! Fills a pull request's new cache volumes from their bases. Only a helper container gets a base, and read-only.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bollard::models::{Mount, MountType};

use super::{
    cache_volumes::{mount_at, volume_name},
    template::ContainerTemplate,
};
use crate::{
    engine::{AttachedContainer, EngineCaches, NO_TIMEOUT, StartError, helper, probe},
    model::Fault,
    runner::{
        cache_copies::{CacheCopy, CopyResult},
        context::Context,
    },
    shell::{Program, Shell},
};

/// Where a machine has its programs. Not every machine has the last.
const PROGRAM_DIRECTORIES: [&str; 4] = ["/usr", "/bin", "/lib", "/lib64"];

/// While it runs, eviction leaves its volumes.
pub struct Copier(Arc<AttachedContainer>);

/// None if no cache has a base. The caller ends the helper once the job's own container has the volumes.
pub async fn fill(template: &ContainerTemplate, image: &str, context: &Context) -> Result<Option<Copier>, Fault> {
    let ContainerTemplate { factory, runner_plan, .. } = template;
    let engine = &factory.engine;
    let volumes = template.caches.volumes();
    let mut copies = Vec::new();
    let mut mounts = Vec::new();
    for (cache, volume) in &volumes {
        let Some(base) = cache.base.as_deref().map(volume_name) else { continue };
        let copy = CacheCopy { cache, own: format!("/{volume}"), base: format!("/{base}") };
        mounts.push(mount_at(cache, volume, &copy.own));
        if engine.api.inspect_volume(&base).await.is_ok() {
            mounts.push(Mount { read_only: Some(true), ..mount_at(cache, &base, &copy.base) });
        }
        copies.push(copy);
    }
    if copies.is_empty() {
        return Ok(None);
    }
    let started = match Copier::start(template, image, mounts.clone()).await {
        // The job's shell may come from one of its own mounts.
        Err(error) => Copier::with_machines_programs(template, &mounts).await.ok_or(error),
        started => started,
    };
    let copier = started.map_err(|error| factory.explain(&runner_plan.container.image, error))?;
    for copy in copies {
        let mut result = copy.make(&copier, &EngineCaches(engine.clone()), context).await?;
        if matches!(result, CopyResult::LacksProgram(_))
            && let Some(other) = Copier::with_machines_programs(template, &mounts).await
        {
            result = copy.make(&other, &EngineCaches(engine.clone()), context).await?;
            other.end().await;
        }
        result.tell(copy.cache, &context.events);
    }
    Ok(Some(copier))
}

impl Copier {
    async fn start(template: &ContainerTemplate, image: &str, mounts: Vec<Mount>) -> Result<Self, StartError> {
        let mut body = helper(image);
        let host = body.host_config.get_or_insert_default();
        host.mounts = Some(mounts);
        host.userns_mode = Some(template.runner_plan.container.options.host.userns_mode.clone());
        template.factory.start_idle("copy", &body).await.map(Self)
    }

    /// For an image that cannot make the copy. It gets nothing else of the engine's machine.
    async fn with_machines_programs(template: &ContainerTemplate, volumes: &[Mount]) -> Option<Self> {
        let image = probe::image_on(&template.factory.engine).await.ok()?;
        let programs = PROGRAM_DIRECTORIES.map(|directory| Mount {
            typ: Some(MountType::BIND),
            source: Some(directory.into()),
            target: Some(format!("/host{directory}")),
            read_only: Some(true),
            ..Default::default()
        });
        for programs in [&programs[..], &programs[..programs.len() - 1]] {
            if let Ok(copier) = Self::start(template, &image, [volumes, programs].concat()).await {
                return Some(copier);
            }
        }
        None
    }

    pub async fn end(self) {
        self.0.hang_up().await;
    }
}

#[async_trait]
impl Shell for Copier {
    async fn ask(&self, program: &Program) -> Result<String, Fault> {
        Ok(self.0.spawn(None, program).await?.finish().await.0)
    }

    fn idle_timeout(&self) -> Duration {
        NO_TIMEOUT
    }
}
