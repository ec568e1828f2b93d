//! The runner for a Docker engine. Only this module knows the Engine API.

mod build;
mod cards;
mod cdi;
mod changes;
mod client_config;
mod container;
mod endpoint;
mod engine;
mod equip;
mod group;
mod image;
mod lease;
mod listing;
mod memory;
mod mount_table;
mod post_mortem;
mod probe;
mod replace;
mod route;
mod save;
mod sweep;
mod tether;
mod transport;
mod trial;
mod users;
mod workspace;

use std::{
    path::Path,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use async_trait::async_trait;
use cards::{Cards, Found};
use client_config::ClientConfig;
pub use endpoint::Endpoint;
pub use engine::Engine;
use equip::CardAccess;
pub use probe::EngineProbe;
pub use route::Route;
use save::Saved;
use tether::{AttachedContainer, ResourceFactory};
use tokio::task::JoinHandle;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use users::Users;

use super::{Address, AfterRelease, Context, ExecContext, ExecUser, Lease, Loss, Process, Runner, Terminal};
use crate::{
    devices::Card,
    model::outcome::{Fault, FaultKind, Outcome},
    plan::{HostFacts, Site},
    scripts::{Identity, Mark, Program},
    source::Layer,
    spec::config::DockerConfig,
    store::home,
};

/// In an attempt's scratch folder: the name of an image that the engine is making, and will finish whatever happens to us.
pub(super) const COMMIT_FILE: &str = "commit";

/// In an attempt's scratch folder, if the engine has live-restore on.
pub(super) const LIVE_RESTORE_FILE: &str = "live-restore";

pub struct DockerRunner {
    context: Context,
    factory: Arc<ResourceFactory>,
    client: ClientConfig,
    host: HostFacts,
    image: OnceLock<String>,
    /// Present when the job wants cards.
    cards: OnceLock<Cards>,
    /// Present when the job names a kind of card.
    card_access: OnceLock<CardAccess>,
    /// What `prepare` found of that kind, until there is an image to try it with.
    found: Mutex<Option<Found>>,
    /// What containers that replace the first are called too.
    first_hostname: OnceLock<String>,
    started: Mutex<Option<Arc<Started>>>,
    /// What `prepare_lease` saved, until `lease` has cards for the next container.
    saved_for_lease: Mutex<Option<Saved>>,
    users: tokio::sync::Mutex<Users>,
    loss: Loss,
    /// Set when the engine is dead or hung, so that there is no point in waiting for it.
    gone: CancellationToken,
    sweeping: Mutex<Option<JoinHandle<()>>>,
    _heartbeat: AbortOnDropHandle<()>,
}

struct Started {
    site: Site,
    image: String,
    tether: Arc<AttachedContainer>,
    /// Of the job's own user.
    identity: Identity,
}

impl Started {
    /// The user who is best able to read the job's files.
    fn privileged_user(&self) -> Option<&'static str> {
        self.identity.root_has_full_access().then_some("0")
    }
}

impl DockerRunner {
    pub async fn connect(config: &DockerConfig, context: Context) -> Result<Self, Fault> {
        let engine = Engine::connect(
            Endpoint::resolve(config, &context.plan.environment)?,
            context.plan.config.limits.idle,
            &context.plan.environment,
        )
        .await?;
        context.events.note(format!("engine: {}", engine.title()));
        Address::Engine(engine.endpoint.clone()).write_marker(&context.scratch)?;
        if engine.info.live_restore_enabled == Some(true) {
            let noted = std::fs::write(context.scratch.join(LIVE_RESTORE_FILE), "");
            noted.map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))?;
        }
        let client = ClientConfig::load(&context.plan.environment).unwrap_or_else(|why| {
            context.events.warn(format!("{why}; going on without registry logins"));
            ClientConfig::default()
        });
        let host = HostFacts {
            container: true,
            os: engine.info.os_type.clone().unwrap_or_default(),
            arch: engine.info.architecture.clone().unwrap_or_default(),
            cpus: engine.info.ncpu.unwrap_or(1).unsigned_abs() as usize,
        };
        let users = Users::new(workspace::owner(&engine)).into();
        let (loss, gone) = (Loss::default(), CancellationToken::new());
        let heartbeat = tokio::spawn({
            let (engine, loss, gone) = (engine.clone(), loss.clone(), gone.clone());
            async move {
                loss.declare(engine.failure().await.into());
                gone.cancel();
            }
        });
        Ok(Self {
            sweeping: Mutex::new(Some(tokio::spawn(sweep_beside(engine.clone(), context.clone())))),
            factory: ResourceFactory::new(
                engine,
                context.plan.run_id.clone(),
                context.plan.about(),
                context.cancel.clone(),
            )
            .into(),
            context,
            client,
            host,
            image: OnceLock::new(),
            cards: OnceLock::new(),
            card_access: OnceLock::new(),
            found: Mutex::default(),
            first_hostname: OnceLock::new(),
            started: Mutex::default(),
            saved_for_lease: Mutex::default(),
            users,
            loss,
            gone,
            _heartbeat: AbortOnDropHandle::new(heartbeat),
        })
    }

    fn started(&self) -> Arc<Started> {
        self.started.lock().unwrap().clone().expect("the runner was started")
    }

    /// Makes `tether` the job's container, and watches for its end.
    fn adopt(&self, site: &Site, image: &str, tether: Arc<AttachedContainer>) -> Result<(), Fault> {
        let unusable =
            || FaultKind::Image.because(format!("the shell of {} said `{}`", site.container.image, tether.greeting));
        let identity = Identity::parse(&tether.greeting).ok_or_else(unusable)?;
        let started = Arc::new(Started { site: site.clone(), image: image.to_owned(), tether, identity });
        *self.started.lock().unwrap() = Some(started.clone());
        let (engine, loss) = (self.factory.engine.clone(), self.loss.clone());
        tokio::spawn(async move {
            started.tether.ended.cancelled().await;
            if !started.tether.released.is_cancelled() {
                loss.declare(post_mortem::cause_of_end(&engine, &started).await);
            }
        });
        Ok(())
    }

    fn images(&self) -> image::Images<'_> {
        image::Images { engine: &self.factory.engine, client: &self.client, events: &self.context.events }
    }

    /// Ends the processes whose mark starts with `digits`, as the first of `users` who is allowed to.
    async fn end_marked(&self, digits: String, grace: Duration, users: &[Option<String>]) -> Result<(), Fault> {
        let program = Program::stop(digits, grace);
        // Without CAP_KILL, only their own user can end them.
        for user in [Some("0")].into_iter().chain(users.iter().map(Option::as_deref)) {
            match self.started().tether.spawn(user, &program).await?.finish().await.0.as_str() {
                "gone" => return Ok(()),
                "refused" => {}
                _ => break,
            }
        }
        Err(FaultKind::Engine.because("some of the phase's processes could not be ended"))
    }

    /// Keeps the image's id, and takes the steps that need an image.
    async fn settle_on(&self, site: &Site, image: String) -> Result<(), Outcome> {
        let image = self.image.get_or_init(|| image);
        self.choose_route(site, image).await?;
        self.join_group(site, image).await
    }
}

/// Clears away what dead runs left, while this one gets going.
async fn sweep_beside(engine: Engine, context: Context) {
    match engine.sweep(&context.home).await {
        Ok(swept) => {
            swept.iter().for_each(|(run, _)| context.events.note(format!("removed what the dead run {run} left")))
        }
        Err(fault) => tracing::debug!("the sweep failed: {fault}"),
    }
}

#[async_trait]
impl Runner for DockerRunner {
    fn host(&self) -> HostFacts {
        self.host.clone()
    }

    async fn prepare(&self, site: &Site) -> Result<(), Outcome> {
        let (engine, plan, events) = (&self.factory.engine, &site.container, &self.context.events);
        self.check_support(&plan.options)?;
        if let Some(storage) = engine.info.docker_root_dir.as_ref().filter(|_| engine.endpoint.is_local()) {
            home::check_room(Path::new(storage), self.context.plan.config.limits.min_free)?;
        }
        plan.options.surprises().into_iter().for_each(|surprise| events.warn(surprise));
        let image = async {
            match &plan.build {
                None => Ok(Some(self.images().obtain(&plan.image, plan.pull).await?)),
                Some(build) if build.needs_sources() => Ok(None),
                Some(build) => self.build(plan, build, &[]).await.map(Some),
            }
        };
        let (image, found) = tokio::try_join!(image, async { Ok(self.find_cards(site).await?) })?;
        *self.found.lock().unwrap() = found;
        match image {
            Some(image) => self.settle_on(site, image).await,
            None => Ok(()),
        }
    }

    async fn start(&self, site: &Site, layers: &[Layer]) -> Result<(), Outcome> {
        if let Some(build) = site.container.build.as_ref().filter(|build| build.needs_sources()) {
            self.settle_on(site, self.build(&site.container, build, layers).await?).await?;
        }
        let image = self.image.get().expect("the runner was prepared");
        let (tether, ()) = tokio::try_join!(self.start_container(site, image, layers), self.start_ticket(site, image))?;
        self.adopt(site, image, tether)?;
        let shell = if self.started().identity.bash.is_some() { "bash" } else { "sh, as it has no bash" };
        self.context
            .events
            .note(format!("container: {}; its entrypoint is not run; phases use {shell}", site.container.image));
        Ok(())
    }

    fn pool(&self) -> &[Card] {
        self.cards.get().map_or(&[], |cards| &cards.pool.cards)
    }

    async fn survey(&self) -> Result<Vec<Card>, Fault> {
        futures::future::OptionFuture::from(self.cards.get().map(Cards::refresh)).await.unwrap_or(Ok(Vec::new()))
    }

    async fn prepare_lease(&self) -> Result<(), Fault> {
        self.save_for_lease().await
    }

    async fn lease(&self, excluded: &[Card]) -> Result<Lease, Fault> {
        self.take_cards(excluded).await
    }

    fn releases_in_place(&self) -> bool {
        !self.must_stop_to_release()
    }

    async fn release(&self, after: AfterRelease) -> Result<tokio::time::Instant, Fault> {
        self.give_cards_back(after).await
    }

    async fn exec_context(&self, user: Option<&str>) -> Result<ExecContext, Fault> {
        let (started, user) = (self.started(), user.map(|user| self.factory.engine.user(user)));
        let identity = self.admit(&started, user.as_deref()).await?;
        Ok(ExecContext::in_container(&started.site, user, &identity, started.tether.sh))
    }

    async fn shell(&self, who: &ExecUser) -> Result<Process, Fault> {
        let started = self.started();
        let user = match who {
            ExecUser::Named(user) => user.as_deref(),
            ExecUser::Privileged => started.privileged_user(),
        };
        started.tether.shell(user).await
    }

    async fn terminal(&self, exec: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        let ExecUser::Named(user) = &exec.who else { unreachable!("phases run as users") };
        self.started().tether.terminal(user.as_deref(), script).await
    }

    async fn stop(&self, exec: &ExecContext, mark: Mark, grace: Duration) -> Result<(), Fault> {
        let ExecUser::Named(user) = &exec.who else { unreachable!("phases run as users") };
        self.end_marked(mark.to_string(), grace, std::slice::from_ref(user)).await
    }

    fn workspace(&self) -> String {
        self.started().site.container.workdir.clone()
    }

    fn is_host_path(&self, path: &str) -> bool {
        self.started().site.is_host_path(path)
    }

    async fn set_deadline(&self, from_now: Duration) {
        let seconds = (from_now.as_secs() + 1).to_string();
        self.started().tether.tell(&seconds).await;
        if let Some(ticket) = self.cards.get().and_then(|cards| cards.ticket.get()) {
            ticket.tell(&seconds).await;
        }
    }

    async fn lost(&self) -> Outcome {
        self.loss.heard().await
    }

    async fn halt(&self) {
        // Even a hung engine must find the containers' input closed when it wakes.
        tokio::select! {
            biased;
            () = self.factory.release_all() => {}
            () = self.gone.cancelled() => {}
        }
        self.factory.abandon().await;
    }

    async fn clean(&self) -> Result<(), Fault> {
        let sweeping = self.sweeping.lock().unwrap().take();
        let cleaning = async {
            self.factory.making.close();
            self.factory.making.wait().await;
            self.factory.engine.remove_run(&self.context.plan.run_id).await?;
            futures::future::OptionFuture::from(sweeping).await;
            Ok(())
        };
        // An engine that was lost may be back by now, and gets one short chance to show it.
        let mut engine = self.factory.engine.clone();
        if self.gone.is_cancelled() {
            engine.idle_timeout = engine.idle_timeout.min(Duration::from_secs(1));
            engine.check().await?;
        }
        tokio::select! {
            cleaned = cleaning => cleaned,
            fault = self.factory.engine.failure() => Err(fault),
        }
    }
}
