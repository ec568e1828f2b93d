//! The mounts that hide jobrun's own files from a job on an engine.

use std::path::{Path, PathBuf};

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType};

use crate::{
    base::{blocking, files::real_path},
    engine::{Engine, NAME_PREFIX, ResourceFactory, helper, host_config},
    lang::docker_flags::Bind,
    model::{Fault, FaultKind},
    plan::RunnerPlan,
    runner::covers::{COVER_BYTES, Cover, EMPTY_FILE, OwnFiles, covers_for, look_at},
    store::home::Home,
};

#[derive(Default)]
pub struct Covers {
    covers: Vec<Cover>,
    _own_files: Option<OwnFiles>,
}

impl Covers {
    pub async fn find(
        runner_plan: &RunnerPlan,
        image: &str,
        factory: &ResourceFactory,
        home: &Home,
    ) -> Result<Self, Fault> {
        let mut binds = runner_plan.container.options.binds();
        if binds.is_empty() {
            return Ok(Self::default());
        }
        for bind in binds.iter_mut().filter(|bind| bind.source.is_relative()) {
            resolve_volume(bind, &factory.engine).await?;
        }
        let own_files = OwnFiles::of(home).await;
        let exposed = own_files.exposed_by(runner_plan, binds, volume_directories(&factory.engine).await).await?;
        if exposed.is_empty() {
            return Ok(Self::default());
        }
        let looked = factory.start("look", &with_same_mounts(runner_plan, image), &look_at(&exposed)).await;
        let looked = looked.map_err(|error| factory.explain(&runner_plan.container.image, error))?;
        Ok(Self { covers: covers_for(&exposed, &looked.greeting)?, _own_files: Some(own_files) })
    }

    pub fn add_to(&self, host: &mut HostConfig, engine: &Engine) {
        // Podman would fill the new directory with the files that it covers.
        let options = format!("size={COVER_BYTES}{}", if engine.is_podman { ",notmpcopyup" } else { "" });
        for Cover { path, is_directory } in &self.covers {
            if *is_directory {
                host.tmpfs.get_or_insert_default().insert(path.clone(), options.clone());
            } else {
                host.mounts.get_or_insert_default().push(Mount {
                    typ: Some(MountType::BIND),
                    source: Some(EMPTY_FILE.into()),
                    target: Some(path.clone()),
                    read_only: Some(true),
                    ..Default::default()
                });
            }
        }
    }
}

/// A named volume may stand for a directory of the host.
async fn resolve_volume(bind: &mut Bind, engine: &Engine) -> Result<(), Fault> {
    let name = bind.source.display().to_string();
    if name.starts_with(NAME_PREFIX) {
        return Err(FaultKind::Request.because(format!("a job may not mount jobrun's own volume {name}; use `caches`")));
    }
    if let Ok(mut volume) = engine.api.inspect_volume(&name).await
        && let Some(device) = volume.options.remove("device")
    {
        bind.source = device.into();
    }
    Ok(())
}

/// Where the engine keeps all jobs' caches and workspaces.
async fn volume_directories(engine: &Engine) -> Vec<PathBuf> {
    let Some(root) = &engine.info.docker_root_dir else { return Vec::new() };
    let directory = Path::new(root).join("volumes");
    blocking(move || vec![real_path(&directory), directory]).await
}

/// A helper with all of the job's mounts, since its shell may come from one.
fn with_same_mounts(runner_plan: &RunnerPlan, image: &str) -> ContainerCreateBody {
    let HostConfig { binds, mounts, userns_mode, .. } = host_config(&runner_plan.container.options);
    let body = helper(image);
    // SELinux must not hide from the helper what a privileged job can see.
    let security_opt = Some(vec!["label=disable".into()]);
    let host = HostConfig { binds, mounts, userns_mode, security_opt, ..body.host_config.clone().unwrap_or_default() };
    ContainerCreateBody { host_config: Some(host), ..body }
}
