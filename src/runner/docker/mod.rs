//! The runner for a Docker engine. Only this module knows the Engine API.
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
mod drains;
mod equip;
mod executor;
mod first_container;
mod group;
mod guest;
mod job_container;
mod lease;
mod replace;
mod route;
mod save;
mod template;
mod users;
mod workspace;
mod wrap_engine;
mod wrapped;

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use bollard::models::ImageConfig;
use build::ImageBuilder;
#[cfg(any(test, fuzzing))]
pub use build::recipe::Dockerfile;
pub use capabilities::EngineProbe;
use covers::Covers;
use equip::{CardAccess, FoundCards};
use executor::DockerExecutor;
use futures::{FutureExt, future::OptionFuture};
pub use guest::EngineGuest;
use job_container::JobContainer;
use lease::DockerCards;
pub use route::Route;
use template::ContainerTemplate;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;
pub use wrap_engine::{LastingTicket, WrapEngine};
pub use wrapped::{NamelessVolumes, WRAP_LABEL, WrappedThings, new_label_value};

use super::{
    board::{BoardEntry, BoardLedger},
    context::{Context, write_marker},
    contract::{PendingSources, Runner, StartedJob},
    queue_client::QueueClient,
};
use crate::{
    base::blocking::blocking,
    cards::{
        Kind,
        queue::{JointLedger, Ledger, TicketInfo},
    },
    engine::{ClientConfig, Endpoint, Engine, ResourceFactory, helper, image::Images},
    machine::TicketLedger,
    model::{
        Loss,
        event::Event,
        listener::Events,
        outcome::{Fault, Outcome},
    },
    plan::{HostFacts, RunnerPlan},
    run::Address,
    source::Layer,
    spec::config::DockerConfig,
    store::{
        home::{self, Home},
        job_caches::JobCaches,
    },
};

/// In an attempt's scratch folder: the name of an image that the engine is making, and will finish whatever happens to us.
pub const COMMIT_FILE: &str = "commit";

/// In an attempt's scratch folder, if the engine has live-restore on.
pub const LIVE_RESTORE_FILE: &str = "live-restore";

pub struct DockerRunner {
    context: Context,
    factory: Arc<ResourceFactory>,
    client: ClientConfig,
    loss: Loss,
    /// Present if the job wants cards, and the engine is on this machine.
    board_entry: OnceLock<BoardEntry>,
    /// They are kept for as long as the job runs.
    covers: OnceLock<Arc<Covers>>,
    sweeping: Mutex<Option<JoinHandle<()>>>,
    _heartbeat: AbortOnDropHandle<()>,
}

/// What a job needs before its container can be made, apart from its sources.
struct Prepared {
    /// The image's id.
    image: String,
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
        Address::Engine(engine.endpoint.clone()).write_marker(&context.scratch).await?;
        if engine.info.live_restore_enabled == Some(true) {
            write_marker(&context.scratch, LIVE_RESTORE_FILE, "").await?;
        }
        let client = client.unwrap_or_else(|why| {
            context.events.warn(format!("{why}; going on without registry logins"));
            ClientConfig::default()
        });
        let loss = Loss::default();
        let sweeping = tokio::spawn(remove_dead_runs(engine.clone(), context.home.clone(), context.events.clone()));
        let factory = Arc::new(ResourceFactory::new(engine, plan.run_id.clone(), plan.about(), context.cancel.clone()));
        let heartbeat = tokio::spawn(watch_engine(factory.clone(), loss.clone()));
        Ok(Self {
            factory,
            context,
            client,
            loss,
            board_entry: OnceLock::new(),
            covers: OnceLock::new(),
            sweeping: Mutex::new(Some(sweeping)),
            _heartbeat: AbortOnDropHandle::new(heartbeat),
        })
    }

    /// Fails early if the engine cannot run the job.
    async fn check_engine(&self, site: &RunnerPlan) -> Result<(), Fault> {
        let engine = &self.factory.engine;
        template::check_support(engine, &site.container.options)?;
        if self.check_room().await.is_err() {
            self.evict_caches().await;
            self.check_room().await?;
        }
        if let Some(surprise) = site.container.options.surprises() {
            self.context.events.warn(surprise);
        }
        Ok(())
    }

    async fn check_room(&self) -> Result<(), Fault> {
        let Some(storage) = self.factory.engine.local_storage().map(PathBuf::from) else { return Ok(()) };
        let min_free = self.context.plan.config.limits.min_free;
        blocking(move || home::check_room(&storage, min_free)).await
    }

    async fn evict_caches(&self) {
        let Context { plan, events, .. } = &self.context;
        <dyn JobCaches>::evict_and_tell(&self.factory.engine, &plan.config.limits, events).await;
    }

    /// None if the job wants no cards.
    async fn open_ledger(&self, template: &ContainerTemplate, image: &str) -> Result<Option<Arc<dyn Ledger>>, Fault> {
        let (Some(cards), Some(claimant)) = (template.available_cards(), &template.claim) else { return Ok(None) };
        let kind = &cards.pool.kind;
        let on_engine = TicketLedger::start(self.factory.clone(), kind.clone(), claimant.clone(), helper(image));
        let on_engine = Arc::new(on_engine.await?);
        let on_board = self.ledger_on_board(kind, claimant).await;
        Ok(Some(Arc::new(JointLedger::new(on_engine, on_board, self.context.events.clone()))))
    }

    async fn ledger_on_board(&self, kind: &Kind, claimant: &TicketInfo) -> Option<Arc<dyn Ledger>> {
        if !self.factory.engine.is_on_this_machine() {
            return None;
        }
        let posted = BoardEntry::post(&claimant.run, claimant.to_json()).await;
        let entry =
            posted.map_err(|fault| self.context.events.send(Event::OtherQueueLost { why: fault.reason })).ok()?;
        Some(Arc::new(BoardLedger::new(self.board_entry.get_or_init(|| entry).clone(), kind, claimant.clone())))
    }

    /// It waits for `sources` only if the image is built from one of them.
    async fn prepare(
        &self,
        site: &RunnerPlan,
        sources: impl Future<Output = Result<Vec<Layer>, Outcome>>,
    ) -> Result<Prepared, Outcome> {
        self.check_engine(site).await?;
        let container = &site.container;
        let images = Images { engine: &self.factory.engine, client: &self.client, events: &self.context.events };
        let getting_image = async {
            let Some(plan) = &container.build else {
                return Ok(images.obtain(&container.image, container.pull).await?);
            };
            let layers = if plan.needs_sources() { sources.await? } else { Vec::new() };
            ImageBuilder { images: &images, context: &self.context, container, plan }.build(layers).await
        };
        let finding_cards = async { Ok(FoundCards::find(site, &self.factory, &self.context).await?) };
        let (image, found) = tokio::try_join!(getting_image, finding_cards)?;
        let covers = Covers::find(site, &image, &self.factory, &self.context.home).await?;
        let covers = self.covers.get_or_init(|| Arc::new(covers)).clone();
        let card_access = match found {
            Some(found) => Some(found.choose_route(site, &image, &self.factory, &self.context.events).await?),
            None => None,
        };
        if let Some(group) = &site.group {
            group::join(group, site, &image, &self.factory, &self.context).await?;
        }
        let engine = &self.factory.engine;
        let inspected =
            engine.api.inspect_image(&image).await.map_err(|error| engine.fault("inspect the image", &error))?;
        Ok(Prepared { image, config: inspected.config.unwrap_or_default(), card_access, covers })
    }
}

async fn watch_engine(factory: Arc<ResourceFactory>, loss: Loss) {
    loss.declare(factory.engine.failure(|| factory.has_open_stream()).await.into());
    factory.engine.gone.cancel();
}

/// Clears away what dead runs left, while this one gets going.
async fn remove_dead_runs(engine: Engine, home: Home, events: Events) {
    match engine.sweep(&home).await {
        Ok(swept) => swept.iter().for_each(|(run, _)| events.note(format!("removed what the dead run {run} left"))),
        Err(fault) => tracing::debug!("the sweep failed: {fault}"),
    }
}

#[async_trait]
impl Runner for DockerRunner {
    fn host(&self) -> HostFacts {
        let info = &self.factory.engine.info;
        HostFacts {
            container: true,
            os: info.os_type.clone().unwrap_or_default(),
            arch: info.architecture.clone().unwrap_or_default(),
            cpus: info.ncpu.unwrap_or(1).unsigned_abs() as usize,
        }
    }

    async fn start(&self, site: Arc<RunnerPlan>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome> {
        let Self { context, factory, client, .. } = self;
        let sources = sources.shared();
        let (layers, Prepared { image, config, card_access, covers }) =
            tokio::try_join!(sources.clone(), self.prepare(&site, sources))?;
        let image_user = config.user.as_deref().unwrap_or_default();
        let template =
            ContainerTemplate::new(site.clone(), factory.clone(), client, context, card_access, image_user, covers)
                .await;
        let (tether, ledger) = tokio::try_join!(
            first_container::start(&template, &image, &config, &layers, context),
            self.open_ledger(&template, &image)
        )?;
        let container = JobContainer::new(site.clone(), image.clone(), tether)?;
        let shell = if container.identity.bash.is_some() { "bash" } else { "sh, as it has no bash" };
        let image_name = &site.container.image;
        context.events.note(format!("container: {image_name}; its entrypoint is not run; phases use {shell}"));

        let image_env = config.env.unwrap_or_default();
        let executor = Arc::new(DockerExecutor::new(
            container,
            ledger.clone(),
            image_env,
            factory.clone(),
            context,
            self.loss.clone(),
        ));
        let available = template.available_cards().cloned();
        let queue =
            available.zip(ledger).map(|(cards, ledger)| QueueClient::new(cards, ledger, context.events.clone()));
        let cards = queue.map(|queue| DockerCards::new(queue, template, executor.clone(), context).into_job_cards());
        Ok(StartedJob { executor, host: self.host(), image, cards })
    }

    async fn lost(&self) -> Outcome {
        self.loss.heard().await
    }

    async fn halt(&self) {
        // Even a hung engine must find the containers' input closed when it wakes.
        tokio::select! {
            biased;
            () = self.factory.release_all() => {}
            () = self.factory.engine.gone.cancelled() => {}
        }
        self.factory.abandon().await;
        if let Some(board_entry) = self.board_entry.get() {
            board_entry.withdraw().await;
        }
    }

    async fn clean(&self) -> Result<(), Fault> {
        let sweeping = self.sweeping.lock().unwrap().take();
        let cleaning = async {
            self.factory.making.close();
            self.factory.making.wait().await;
            self.factory.engine.remove_run(&self.context.plan.run_id).await?;
            OptionFuture::from(sweeping).await;
            if !self.context.plan.job.caches.is_empty() {
                self.evict_caches().await;
            }
            Ok(())
        };
        // An engine that was lost may be back by now, and gets one short chance to show it.
        let mut engine = self.factory.engine.clone();
        if engine.gone.is_cancelled() {
            engine.idle_timeout = engine.idle_timeout.min(Duration::from_secs(1));
            engine.check().await.map_err(|trouble| trouble.fault)?;
        }
        tokio::select! {
            cleaned = cleaning => cleaned,
            fault = self.factory.engine.failure(|| false) => Err(fault),
        }
    }
}
