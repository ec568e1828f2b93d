//! The runner for a Docker engine.
//!
//! [`DockerRunner`] starts a job: it gets the image, finds the cards and makes the first container
//! from a [`ContainerTemplate`]. From then on [`DockerExecutor`] runs programs in it, and
//! [`DockerCards`] replaces it whenever the job's cards change.

mod build;
mod cache_copies;
mod cache_volumes;
mod capabilities;
mod changes;
mod covers;
mod equip;
mod executor;
mod first_container;
mod group;
mod image_content;
mod job_container;
mod lease;
mod replace;
mod route;
mod save;
mod template;
mod users;
mod workspace;

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use async_trait::async_trait;
use bollard::models::ImageConfig;
use build::ImageBuilder;
#[cfg(any(test, fuzzing))]
pub use build::dockerfile::Dockerfile;
pub use capabilities::EngineProbe;
use covers::Covers;
use equip::{CardAccess, FoundCards};
use executor::DockerExecutor;
use futures::FutureExt;
use job_container::JobContainer;
use lease::DockerCards;
pub use route::Route;
use template::ContainerTemplate;
use tokio_util::task::AbortOnDropHandle;

use super::{
    context::Context,
    contract::{PendingSources, Runner, StartedJob},
};
use crate::{
    base::blocking,
    engine::{ClientConfig, Endpoint, Engine, ResourceFactory, image::Images},
    model::{Fault, Loss, Outcome},
    plan::{HostFacts, ImageIdentity, RunnerPlan},
    run::Backend,
    source::Layer,
    spec::config::DockerConfig,
    store::home,
};

pub struct DockerRunner {
    context: Context,
    factory: Arc<ResourceFactory>,
    client: ClientConfig,
    /// They are kept for as long as the job runs.
    covers: OnceLock<Arc<Covers>>,
    /// The tag that keeps the image, if this run has built it.
    image_hold: OnceLock<String>,
    _heartbeat: AbortOnDropHandle<()>,
}

/// What a job needs before its container can be made, apart from its sources.
struct Prepared {
    image: ImageIdentity,
    config: ImageConfig,
    /// Present if the job names a kind of card.
    card_access: Option<CardAccess>,
    covers: Arc<Covers>,
}

impl DockerRunner {
    pub async fn connect(config: &DockerConfig, context: Context) -> Result<Self, Fault> {
        let plan = context.plan.clone();
        let config = config.clone();
        let (endpoint, client) =
            blocking(move || (Endpoint::resolve(&config, &plan.environment), ClientConfig::load(&plan.environment)))
                .await;
        let plan = &context.plan;
        let engine = Engine::connect(endpoint?, plan.config.limits.idle, &plan.environment).await?;
        context.events.note(format!("engine: {}", engine.title()));
        context.enter(Backend::Engine(engine.clone().into())).await?;
        let client = client.unwrap_or_else(|why| {
            context.events.warn(format!("{why}; going on without registry logins"));
            ClientConfig::default()
        });
        let factory = Arc::new(context.factory(engine));
        let heartbeat = tokio::spawn(watch_engine(factory.clone(), context.loss.clone()));
        Ok(Self {
            factory,
            context,
            client,
            covers: OnceLock::new(),
            image_hold: OnceLock::new(),
            _heartbeat: AbortOnDropHandle::new(heartbeat),
        })
    }

    /// Fails early if the engine cannot run the job.
    async fn check_engine(&self, runner_plan: &RunnerPlan) -> Result<(), Fault> {
        let engine = &self.factory.engine;
        template::check_support(engine, &runner_plan.container.options)?;
        if self.check_room().await.is_err() {
            self.context.cleanup.evict_job_caches(&self.context.events).await;
            self.check_room().await?;
        }
        if let Some(surprise) = runner_plan.container.options.surprises() {
            self.context.events.warn(surprise);
        }
        Ok(())
    }

    async fn check_room(&self) -> Result<(), Fault> {
        let Some(storage) = self.factory.engine.local_storage().map(PathBuf::from) else { return Ok(()) };
        let min_free = self.context.plan.config.limits.min_free;
        blocking(move || home::check_room(&storage, min_free)).await
    }

    /// It waits for `sources` only if the image is built from one of them.
    async fn prepare(
        &self,
        runner_plan: &RunnerPlan,
        sources: impl Future<Output = Result<Vec<Layer>, Outcome>>,
    ) -> Result<Prepared, Outcome> {
        self.check_engine(runner_plan).await?;
        let container = &runner_plan.container;
        let images = Images { engine: &self.factory.engine, client: &self.client, events: &self.context.events };
        let getting_image = async {
            let Some(plan) = &container.build else {
                return Ok(ImageIdentity::by_id_alone(images.obtain(&container.image, container.pull).await?));
            };
            let layers = if plan.needs_sources() { sources.await? } else { Vec::new() };
            ImageBuilder::new(&images, &self.context, runner_plan, plan)
                .await
                .build(layers, &self.image_hold)
                .boxed()
                .await
        };
        let finding_cards = async { Ok(FoundCards::find(runner_plan, &self.factory, &self.context).await?) };
        let (mut identity, found) = tokio::try_join!(getting_image, finding_cards)?;
        let image = identity.id.clone();
        let covers = Covers::find(runner_plan, &image, &self.factory, &self.context.home).await?;
        let covers = self.covers.get_or_init(|| Arc::new(covers)).clone();
        let card_access = match found {
            Some(found) => Some(found.choose_route(runner_plan, &image, &self.factory, &self.context.events).await?),
            None => None,
        };
        if let Some(group) = &runner_plan.group {
            group::join(group, runner_plan, &image, &self.factory, &self.context).await?;
        }
        let engine = &self.factory.engine;
        let inspected =
            engine.api.inspect_image(&image).await.map_err(|error| engine.fault("inspect the image", &error))?;
        if container.build.is_none() {
            identity.inputs.extend(image_content::digest_of(&inspected).map(|content| ("the image".into(), content)));
        }
        Ok(Prepared { image: identity, config: inspected.config.unwrap_or_default(), card_access, covers })
    }
}

pub fn facts(engine: &Engine) -> HostFacts {
    let info = &engine.info;
    HostFacts {
        container: true,
        os: info.os_type.clone().unwrap_or_default(),
        arch: info.architecture.clone().unwrap_or_default(),
        cpus: info.ncpu.unwrap_or(1).unsigned_abs() as usize,
    }
}

async fn watch_engine(factory: Arc<ResourceFactory>, loss: Loss) {
    loss.declare(factory.engine.failure(|| factory.has_open_stream()).await.into());
    factory.engine.gone.cancel();
}

#[async_trait]
impl Runner for DockerRunner {
    fn host(&self) -> HostFacts {
        facts(&self.factory.engine)
    }

    fn is_behind_tunnel(&self) -> bool {
        self.factory.engine.is_behind_tunnel()
    }

    async fn start(&self, runner_plan: Arc<RunnerPlan>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome> {
        let Self { context, factory, client, .. } = self;
        let sources = sources.shared();
        let (layers, Prepared { image, config, card_access, covers }) =
            tokio::try_join!(sources.clone(), self.prepare(&runner_plan, sources))?;
        let image_user = config.user.as_deref().unwrap_or_default();
        let template = ContainerTemplate::new(
            runner_plan.clone(),
            factory.clone(),
            client,
            context,
            card_access,
            image_user,
            covers,
        )
        .await;
        let tether = first_container::start(&template, &image.id, &config, &layers, context).await?;
        let container = JobContainer::new(runner_plan.clone(), image.id.clone(), tether)?;
        let shell = if container.identity.bash.is_some() { "bash" } else { "sh, as it has no bash" };
        let image_name = &runner_plan.container.image;
        context.events.note(format!("container: {image_name}; its entrypoint is not run; phases use {shell}"));

        let image_env = config.env.unwrap_or_default();
        let executor = Arc::new(DockerExecutor::new(container, image_env, factory.clone(), context));
        let cards = template.available_cards().cloned().map(|available| {
            available.supplied_by(DockerCards::new(available.clone(), &image.id, template, executor.clone(), context))
        });
        Ok(StartedJob { executor, host: self.host(), image, cards })
    }

    async fn halt(&self) -> bool {
        let engine = &self.factory.engine;
        let is_released = engine.gone.run_until_cancelled(self.factory.release_all()).await.is_some();
        let are_gone = is_released && !self.factory.has_open_stream();
        // Even a hung engine must find the containers' input closed when it wakes.
        self.factory.abandon().await;
        if let Some(hold) = self.image_hold.get() {
            engine.gone.run_until_cancelled(build::tidy::remove_tag(engine, hold)).await;
        }
        are_gone
    }
}
