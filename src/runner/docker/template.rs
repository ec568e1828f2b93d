//! What all containers of one job have in common, in the Engine API's terms.

use std::{path::Path, sync::Arc};

use bollard::models::{ContainerCreateBody, Mount, MountTmpfsOptions, MountType};

use super::{
    cache_volumes::{CacheVolumes, USER_LABEL},
    covers::Covers,
    equip::CardAccess,
};
use crate::{
    base::CLAIM_LABEL,
    cards::{Card, Kind},
    engine::{
        AttachedContainer, ClientConfig, Engine, ResourceFactory, StartError, host_config, is_nameless_volume,
        transport::status,
    },
    lang::docker_flags::{DeviceRequest, RunOptions},
    model::{Fault, FaultKind},
    plan::RunnerPlan,
    runner::{context::Context, contract::AvailableCards},
    shell::{Program, scripts::CONTROL},
};

pub struct ContainerTemplate {
    pub runner_plan: Arc<RunnerPlan>,
    pub factory: Arc<ResourceFactory>,
    /// Present if the job names a kind of card.
    pub card_access: Option<CardAccess>,
    pub caches: CacheVolumes,
    /// The job's own, with what the engine needs beside them. The cards are not among them.
    options: RunOptions,
    covers: Arc<Covers>,
    keeper: Program,
    proxies: Vec<(String, String)>,
}

/// Refuses options that this engine would ignore without a word.
pub fn check_support(engine: &Engine, options: &RunOptions) -> Result<(), Fault> {
    let needs = |request: &DeviceRequest| match request.driver.as_str() {
        "cdi" => ("a CDI --device", 44, "25"),
        _ => ("--gpus", 40, "19.03"),
    };
    match options.host.device_requests.iter().map(needs).find(|(_, minor, _)| *minor > engine.minor) {
        Some((flag, _, since)) => {
            Err(FaultKind::Engine
                .because(format!("{flag} needs Engine {since} or later, and this is {}", engine.version)))
        }
        None => Ok(()),
    }
}

/// An engine that was started with `--bridge=none` gives no network by default, and cannot rename a
/// container that asked for the default. Leases need to rename it.
async fn lacks_bridge(engine: &Engine) -> bool {
    engine.api.inspect_network("bridge", None).await.is_err_and(|error| status(&error) == Some(404))
}

impl ContainerTemplate {
    pub async fn new(
        runner_plan: Arc<RunnerPlan>,
        factory: Arc<ResourceFactory>,
        client: &ClientConfig,
        context: &Context,
        card_access: Option<CardAccess>,
        image_user: &str,
        covers: Arc<Covers>,
    ) -> Self {
        let engine = &factory.engine;
        let mut options = runner_plan.container.options.clone();
        // A vendor's runtime is often the engine's default, and gives all cards unless told otherwise.
        let is_present = |kind: &&Arc<Kind>| kind.runtime.iter().any(|name| engine.has_runtime(name));
        for kind in runner_plan.hidden_kinds().filter(is_present).chain(&runner_plan.kind) {
            options.env.extend(kind.runtime_env.iter().map(|name| (name.to_string(), Some(kind.no_cards.clone()))));
        }
        let available = card_access.as_ref().and_then(|access| access.available.as_ref());
        if let Some(AvailableCards { plan, pool, .. }) = available {
            options
                .labels
                .insert(CLAIM_LABEL.into(), plan.terms().ticket_info(&context.id, &context.about, pool).to_json());
            if ["", "default", "bridge"].contains(&options.host.network_mode.as_str()) && lacks_bridge(engine).await {
                options.host.network_mode = "none".into();
            }
        }
        let user = runner_plan.container.user.as_deref().map_or(image_user.to_owned(), |user| engine.user(user));
        let caches = CacheVolumes::new(&runner_plan.caches, &user);
        options.labels.insert(USER_LABEL.into(), caches.user.clone());
        let keeper = context.keeper(&runner_plan, !options.host.pid_mode.is_empty());
        let mut proxies = client.proxy_variables(&engine.endpoint.address);
        // A proxy's login is a secret of the user's.
        proxies.retain(|(_, address)| context.plan.is_trusted() || !address.contains('@'));
        Self { runner_plan, factory, card_access, caches, options, covers, keeper, proxies }
    }

    pub fn available_cards(&self) -> Option<&AvailableCards> {
        self.card_access.as_ref()?.available.as_ref()
    }

    /// The tar `files` is unpacked into the container before it starts.
    pub async fn start(
        &self,
        body: &ContainerCreateBody,
        files: Option<&Path>,
    ) -> Result<Arc<AttachedContainer>, StartError> {
        self.factory.start_with_files("job", body, &self.keeper, files).await
    }

    pub fn explain(&self, error: StartError) -> Fault {
        self.factory.explain(&self.runner_plan.container.image, error)
    }

    /// A privileged job gets every card that it may lease.
    fn options_with(&self, leased: &[Card]) -> RunOptions {
        let cards = match self.available_cards() {
            Some(available) if !self.runner_plan.is_confined() => {
                available.pool.cards.iter().filter(|card| card.unhealthy.is_none()).cloned().collect()
            }
            _ => leased.to_vec(),
        };
        let mut options = self.options.clone();
        if let Some(card_access) = &self.card_access {
            card_access.add_to(&mut options, &cards);
        }
        options
    }

    pub fn body(&self, leased: &[Card], image: &str, volumes: Vec<Mount>) -> ContainerCreateBody {
        let runner_plan = &self.runner_plan;
        let options = &self.options_with(leased);
        let mut host = host_config(options);
        self.covers.add_to(&mut host, &self.factory.engine);
        let mounts = host.mounts.get_or_insert_default();
        for mount in mounts.iter_mut().filter(|mount| is_nameless_volume(mount) && runner_plan.is_confined()) {
            mount.volume_options.get_or_insert_default().labels.get_or_insert_default().extend(self.factory.labels());
        }
        mounts.retain(|mount| !volumes.iter().any(|volume| volume.target == mount.target));
        mounts.extend(volumes.into_iter().chain([control_mount()]));
        mounts.extend(self.caches.mounts());
        let proxies = self.proxies.iter().filter(|(name, _)| !options.env.contains_key(name));
        let own = options
            .env
            .iter()
            .map(|(name, value)| value.as_ref().map_or(name.clone(), |value| format!("{name}={value}")));
        ContainerCreateBody {
            image: Some(image.to_owned()),
            user: runner_plan.container.user.as_deref().map(|user| self.factory.engine.user(user)),
            working_dir: Some(options.workdir.clone().unwrap_or(runner_plan.container.workdir.clone())),
            hostname: options.hostname.clone(),
            env: Some(own.chain(proxies.map(|(name, value)| format!("{name}={value}"))).collect()),
            labels: Some(options.labels.clone().into_iter().collect()),
            volumes: (!runner_plan.is_confined()).then(|| options.anonymous_volumes.clone()),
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
