//! Looks at the cards of an engine that is on another machine, or outside the container that jobrun is in.
//!
//! The probe is a container with that machine's root directory mounted read-only. Its image holds only
//! links into that mount, so nothing but the machine's own programs runs with such permissions.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bollard::{
    models::{ContainerCreateBody, HostConfig},
    query_parameters::CreateImageOptions,
};
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::{
    client::Engine,
    container::AttachedContainer,
    factory::{ResourceFactory, StartError},
    requests::helper,
};
use crate::{
    model::{Fault, FaultKind},
    shell::{LocalShell, Program, Shell},
};

const IMAGE: (&str, &str) = ("jobrun-probe", "v1");

struct Probe {
    factory: Arc<ResourceFactory>,
    tether: OnceCell<Arc<AttachedContainer>>,
}

/// A shell on the engine's machine. `helpers` is the run's process group for helper programs, if there is a run.
pub fn shell_beside(factory: &Arc<ResourceFactory>, helpers: Option<i32>) -> Arc<dyn Shell> {
    let engine = &factory.engine;
    if engine.is_on_this_machine() {
        Arc::new(LocalShell { idle_timeout: engine.idle_timeout, helpers, environment: engine.environment.clone() })
    } else {
        Arc::new(Probe { factory: factory.clone(), tether: OnceCell::new() })
    }
}

fn links() -> std::io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for name in ["bin", "lib", "lib64", "usr"] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Symlink);
        header.set_size(0);
        header.set_mode(0o777);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_link(&mut header, name, format!("host/{name}"))?;
    }
    archive.into_inner()
}

pub async fn image_on(engine: &Engine) -> Result<String, Fault> {
    let image = format!("{}:{}", IMAGE.0, IMAGE.1);
    if engine.api.inspect_image(&image).await.is_err() {
        let repo = Some(IMAGE.0.into());
        let tag = Some(IMAGE.1.into());
        let options = CreateImageOptions { from_src: Some("-".into()), repo, tag, ..Default::default() };
        let body = bollard::body_full(links().expect("writing to memory cannot fail").into());
        let imported = engine.api.create_image(Some(options), Some(body), None).try_collect::<Vec<_>>().await;
        imported.map_err(|error| engine.fault("make the image that looks for cards", &error))?;
    }
    Ok(image)
}

/// A container of the probe's image, with no other permissions.
pub fn on_host_root(image: &str) -> ContainerCreateBody {
    let mut body = ContainerCreateBody { user: Some("65534".into()), ..helper(image) };
    body.host_config.get_or_insert_default().binds = Some(vec!["/:/host:ro".into()]);
    body
}

impl Probe {
    async fn start(&self) -> Result<Arc<AttachedContainer>, Fault> {
        let image = image_on(&self.factory.engine).await?;
        let body = |privileged: bool| ContainerCreateBody {
            host_config: Some(HostConfig {
                binds: Some(vec!["/:/host:ro".into()]),
                network_mode: Some("none".into()),
                // The tools list only the processes that they can see.
                pid_mode: Some("host".into()),
                // Ascend closes a card to an unprivileged container while another one has it.
                privileged: Some(privileged),
                device_cgroup_rules: Some(vec!["c *:* rw".into()]),
                ..Default::default()
            }),
            ..helper(&image)
        };
        let started = match self.factory.start_idle("probe", &body(true)).await {
            Err(StartError::Refused(_)) => self.factory.start_idle("probe", &body(false)).await,
            started => started,
        };
        let explain = |error| self.factory.explain(&image, error);
        started.map_err(|error| {
            FaultKind::Device.because(format!("cannot look at the engine's cards: {}", explain(error)))
        })
    }
}

#[async_trait]
impl Shell for Probe {
    async fn ask(&self, program: &Program) -> Result<String, Fault> {
        let tether = self.tether.get_or_try_init(|| self.start()).await?;
        let inside =
            Program::new().set("program", program.text()).then(r#"chroot /host /bin/sh -c "$jr_program" </dev/null"#);
        match tether.spawn(None, &inside).await?.finish().await {
            (stdout, stderr) if stdout.is_empty() && stderr.contains("chroot") => {
                Err(FaultKind::Device.because(format!("cannot look at the engine's cards: {stderr}")))
            }
            (stdout, _) => Ok(stdout),
        }
    }

    fn idle_timeout(&self) -> Duration {
        self.factory.engine.idle_timeout
    }
}
