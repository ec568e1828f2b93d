//! Makes the job's container.

use std::{collections::HashMap, sync::Arc};

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountTmpfsOptions, MountType, MountVolumeOptions};

use super::{
    DockerRunner,
    engine::describe,
    tether::{AttachedContainer, StartError},
    workspace,
};
use crate::{
    devices::{Card, Kind},
    lang::docker_flags::RunOptions,
    model::outcome::{Fault, FaultKind},
    plan::{Cache, Site},
    scripts::{CONTROL, Program},
    source::Layer,
};

pub fn cache_volume(cache: &Cache) -> String {
    format!("jobrun-cache-{}", cache.key)
}

pub fn host_config(options: &RunOptions) -> HostConfig {
    let host = serde_json::to_value(&options.host).and_then(serde_json::from_value);
    host.expect("the options are spelled as in the API, and checked")
}

impl DockerRunner {
    /// Refuses options that this engine would ignore without a word.
    pub(super) fn check_support(&self, options: &RunOptions) -> Result<(), Fault> {
        let engine = &self.factory.engine;
        let needs = |request: &crate::lang::docker_flags::DeviceRequest| match request.driver.as_str() {
            "cdi" => ("a CDI --device", 44, "25"),
            _ => ("--gpus", 40, "19.03"),
        };
        match options.host.device_requests.iter().map(needs).find(|(_, minor, _)| *minor > engine.minor) {
            Some((flag, _, since)) => Err(FaultKind::Engine
                .because(format!("{flag} needs Engine {since} or later, and this is {}", engine.version))),
            None => Ok(()),
        }
    }

    /// Starts the container on the best kind of workspace that works here.
    pub(super) async fn start_container(
        &self,
        site: &Site,
        image: &str,
        layers: &[Layer],
    ) -> Result<Arc<AttachedContainer>, Fault> {
        let volumes = self.anonymous_volumes(site, image).await?;
        let (factory, plan, events) = (&self.factory, &site.container, &self.context.events);
        let start = async |workspace: Mount| {
            let volumes = [&volumes[..], &[workspace]].concat();
            factory.start("job", &self.body(site, &[], image, volumes), &self.keeper(site)).await
        };
        let explain = |error| factory.explain(&plan.image, error);
        if layers.is_empty() {
            return start(workspace::plain(factory, &plan.workdir)).await.map_err(explain);
        }
        let lowers = workspace::lowers(layers, &self.context.scratch);
        let lowers = lowers.map_err(|error| FaultKind::Disk.io("cannot lay out the workspace", &error))?;
        let mut obstacle = workspace::overlay_obstacle(factory, &lowers).map(str::to_owned);
        for options in workspace::OVERLAY_OPTIONS {
            if obstacle.as_ref().is_some_and(|why| !why.ends_with("invalid argument")) {
                break;
            }
            match start(workspace::overlay(factory, &lowers, options, &plan.workdir).await?).await {
                Err(StartError::Refused(error)) if describe(&error).contains("lowerdir=") => {
                    obstacle = Some(workspace::why_no_overlay(&describe(&error)));
                }
                started => {
                    return started.inspect(|_| events.note("workspace: a copy-on-write overlay")).map_err(explain);
                }
            }
        }
        events.note(format!("workspace: sent through the API, since {}", obstacle.unwrap_or_default()));
        let tether = start(workspace::plain(factory, &plan.workdir)).await.map_err(explain)?;
        workspace::upload(factory, &tether.id, &plan.workdir, layers, site.mounted_in_workspace()).await?;
        Ok(tether)
    }

    /// Where the container will be replaced, its nameless volumes are made with our label: the next
    /// container takes them over by name, after which the engine no longer removes them by itself.
    async fn anonymous_volumes(&self, site: &Site, image: &str) -> Result<Vec<Mount>, Fault> {
        if !site.is_confined() {
            return Ok(Vec::new());
        }
        let (engine, options) = (&self.factory.engine, &site.container.options);
        let inspected =
            engine.api.inspect_image(image).await.map_err(|error| engine.fault("inspect the image", &error))?;
        let mut points = inspected.config.and_then(|config| config.volumes).unwrap_or_default();
        let taken = site.own_mount_points().chain(options.mount_points()).collect::<Vec<_>>();
        points.retain(|point| !taken.contains(&point.trim_end_matches('/')));
        let volume = |point: &String| {
            let mut mount = workspace::plain(&self.factory, point);
            mount.volume_options.get_or_insert_default().no_copy = None;
            mount
        };
        Ok(points.iter().chain(&options.anonymous_volumes).map(volume).collect())
    }

    pub(super) fn keeper(&self, site: &Site) -> Program {
        self.context.keeper(site, !site.container.options.host.pid_mode.is_empty())
    }

    /// The job's options, with the cards that it holds. A privileged job gets every card that it may lease.
    fn options(&self, site: &Site, leased: &[Card]) -> RunOptions {
        let mut options = site.container.options.clone();
        // A vendor's runtime is often the engine's default, and gives all cards unless told otherwise.
        let is_present = |kind: &&Arc<Kind>| kind.runtime.iter().any(|name| self.factory.engine.has_runtime(name));
        for kind in site.hidden_kinds().filter(is_present).chain(&site.kind) {
            options.env.extend(kind.runtime_env.iter().map(|name| (name.to_string(), Some(kind.no_cards.clone()))));
        }
        let pool = self.cards.get().map(|cards| &cards.pool);
        let mut given = leased.to_vec();
        if let Some(pool) = pool.filter(|_| !site.is_confined()) {
            given = pool.cards.iter().filter(|card| card.unhealthy.is_none()).cloned().collect();
        }
        if let Some(card_access) = self.card_access.get() {
            card_access.add_to(&mut options, pool, &given);
        }
        if let Some(cards) = self.cards.get() {
            options.labels.extend([cards.claim.clone()]);
            if cards.lacks_bridge && ["", "default", "bridge"].contains(&options.host.network_mode.as_str()) {
                options.host.network_mode = "none".into();
            }
        }
        options
    }

    pub(super) fn body(&self, site: &Site, leased: &[Card], image: &str, volumes: Vec<Mount>) -> ContainerCreateBody {
        let options = &self.options(site, leased);
        let mut host = host_config(options);
        let mounts = host.mounts.get_or_insert_default();
        for mount in mounts.iter_mut().filter(|mount| workspace::is_nameless_volume(mount) && site.is_confined()) {
            mount.volume_options.get_or_insert_default().labels.get_or_insert_default().extend(self.factory.labels());
        }
        mounts.retain(|mount| !volumes.iter().any(|volume| volume.target == mount.target));
        mounts.extend(volumes.into_iter().chain([control_mount()]));
        mounts.extend(site.caches.iter().map(cache_mount));
        let proxies = self.client.proxy_variables(&self.factory.engine.endpoint.address);
        let proxies = proxies.into_iter().filter(|(name, _)| !options.env.contains_key(name));
        let own = options
            .env
            .iter()
            .map(|(name, value)| value.as_ref().map_or(name.clone(), |value| format!("{name}={value}")));
        ContainerCreateBody {
            image: Some(image.to_owned()),
            user: site.container.user.as_deref().map(|user| self.factory.engine.user(user)),
            working_dir: Some(options.workdir.clone().unwrap_or(site.container.workdir.clone())),
            hostname: options.hostname.clone(),
            env: Some(own.chain(proxies.map(|(name, value)| format!("{name}={value}"))).collect()),
            labels: Some(options.labels.clone().into_iter().collect()),
            volumes: (!site.is_confined()).then(|| options.anonymous_volumes.clone()),
            host_config: Some(host),
            ..Default::default()
        }
    }
}

fn control_mount() -> Mount {
    let options = MountTmpfsOptions { mode: Some(0o777), ..Default::default() };
    Mount {
        typ: Some(MountType::TMPFS),
        target: Some(CONTROL.into()),
        tmpfs_options: Some(options),
        ..Default::default()
    }
}

fn cache_mount(cache: &Cache) -> Mount {
    let labels = HashMap::from([("jobrun.cache".to_owned(), cache.name.to_string())]);
    let options = MountVolumeOptions { labels: Some(labels), ..Default::default() };
    Mount { volume_options: Some(options), ..workspace::named(&cache_volume(cache), &cache.path) }
}
