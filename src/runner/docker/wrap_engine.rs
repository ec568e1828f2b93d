//! The engine of a run of `jobrun wrap`: its tickets there, and the cleanup.

use std::sync::{Arc, Mutex};

use bollard::models::ContainerCreateBody;
use tokio::task::JoinHandle;

use super::{
    LIVE_RESTORE_FILE, remove_dead_runs,
    wrapped::{NamelessVolumes, WrappedThings},
};
use crate::{
    cards::{
        Kind,
        queue::{Ledger, TicketInfo},
    },
    engine::{Engine, ResourceFactory, probe},
    machine::TicketLedger,
    model::outcome::Fault,
    run::Address,
    runner::context::write_marker,
    shell::Shell,
    wrap::settings::WrapContext,
};

pub struct WrapEngine {
    pub engine: Engine,
    /// Where the vendors' tools run.
    pub machine: Arc<dyn Shell>,
    pub volumes: NamelessVolumes,
    /// For the container that looks at a remote machine's cards.
    factory: Arc<ResourceFactory>,
    sweeping: Mutex<Option<JoinHandle<()>>>,
}

/// A ticket that stays if jobrun is killed, until someone removes it.
pub struct LastingTicket {
    pub ledger: Arc<dyn Ledger>,
    factory: Arc<ResourceFactory>,
}

impl WrapEngine {
    pub async fn connect(context: &WrapContext) -> Result<Self, Fault> {
        let settings = &context.settings;
        let engine =
            Engine::connect(settings.endpoint.clone(), settings.config.limits.idle, &settings.environment).await?;
        let volumes = NamelessVolumes::create(&context.scratch).await?;
        Address::Engine(engine.endpoint.clone()).write_marker(&context.scratch).await?;
        if engine.info.live_restore_enabled == Some(true) {
            write_marker(&context.scratch, LIVE_RESTORE_FILE, "").await?;
        }
        let sweeping = tokio::spawn(remove_dead_runs(engine.clone(), settings.home.clone(), context.events.clone()));
        let factory = Arc::new(new_factory(&engine, context));
        Ok(Self {
            machine: probe::machine_of(&factory, Some(context.helpers)),
            engine,
            volumes,
            factory,
            sweeping: Mutex::new(Some(sweeping)),
        })
    }

    /// The ticket needs a shell, and a command has no image. So it runs the machine's own.
    pub async fn start_ticket(
        &self,
        kind: &Arc<Kind>,
        claimant: TicketInfo,
        context: &WrapContext,
    ) -> Result<LastingTicket, Fault> {
        let factory = Arc::new(new_factory(&self.engine, context).outlasting_jobrun());
        let image = probe::image_on(&self.engine).await?;
        let body = ContainerCreateBody { user: Some("65534".into()), ..probe::on_host_root(&image) };
        let ledger = Arc::new(TicketLedger::start(factory.clone(), kind.clone(), claimant, body).await?);
        Ok(LastingTicket { ledger, factory })
    }

    /// Removes the command's containers, with their volumes and networks.
    pub async fn remove_what_the_command_made(&self) -> Result<(), Fault> {
        let things = WrappedThings { engine: &self.engine, run: &self.factory.run_id };
        things.remove(&self.volumes.all()).await.map(drop)
    }

    /// Removes jobrun's own containers. The command's must be gone.
    pub async fn clean(&self) -> Result<(), Fault> {
        self.factory.abandon().await;
        self.engine.remove_run(&self.factory.run_id).await?;
        let sweeping = self.sweeping.lock().unwrap().take();
        futures::future::OptionFuture::from(sweeping).await;
        Ok(())
    }
}

fn new_factory(engine: &Engine, context: &WrapContext) -> ResourceFactory {
    ResourceFactory::new(engine.clone(), context.run_id.clone(), context.about.clone(), context.cancel.clone())
}

impl LastingTicket {
    pub async fn end(self) {
        self.factory.abandon().await;
    }
}
