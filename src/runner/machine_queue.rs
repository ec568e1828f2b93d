//! Looks at the queue and the cards of an engine's machine, or of this one.

use std::sync::Arc;

use async_trait::async_trait;

use super::contract::{OwnAnnouncement, QueueAccess};
use crate::{
    cards::{
        CardPool, Drain, Kind,
        placement::{Announcement, Backlog},
    },
    engine::{Engine, ResourceFactory},
    machine::{EngineAnnouncement, Machine},
    model::{Fault, FaultKind},
    plan::{DevicePlan, HostFacts},
    run::{Address, Made, Run},
};

pub struct MachineQueue {
    pub run: Arc<Run>,
    /// Absent for the `host` runner.
    pub engine: Option<Engine>,
    pub host: HostFacts,
}

impl MachineQueue {
    fn factory(&self) -> Option<Arc<ResourceFactory>> {
        self.engine.clone().map(|engine| self.run.factory(engine).into())
    }

    fn machine(&self, factory: Option<&Arc<ResourceFactory>>) -> Machine {
        let run = &self.run;
        match factory {
            Some(factory) => Machine::of_engine(factory, Some(run.helpers)),
            None => Machine::local(None, &run.config, &run.environment, Some(run.helpers)),
        }
    }

    async fn while_alive<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        match &self.engine {
            Some(engine) => engine.while_alive(work).await?,
            None => work.await,
        }
    }

    /// For work that starts containers. Once started, those remove themselves, so the cleanup need not come back here.
    async fn visit<T>(
        &self,
        factory: &ResourceFactory,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let visit = Made::Visit(Address::Engine(factory.engine.endpoint.clone()), factory.prefix.clone());
        self.run.journal.add(visit.clone()).await?;
        let done = self.while_alive(work).await?;
        self.run.journal.remove(vec![visit]).await;
        Ok(done)
    }
}

#[async_trait]
impl QueueAccess for MachineQueue {
    fn host(&self) -> HostFacts {
        self.host.clone()
    }

    async fn backlog(&self, kind: Option<&Kind>) -> Result<Backlog, Fault> {
        self.while_alive(self.machine(self.factory().as_ref()).backlog(kind)).await
    }

    async fn drains(&self, kind: &Kind) -> Result<Vec<Drain>, Fault> {
        let mut drains = self.while_alive(self.machine(self.factory().as_ref()).drains()).await?;
        drains.retain(|drain| drain.is_of(kind));
        Ok(drains)
    }

    async fn cards(&self, plan: &DevicePlan) -> Result<CardPool, Fault> {
        let factory = self.factory();
        let machine = self.machine(factory.as_ref());
        let finding = async {
            let mut pool = CardPool::find(&plan.kind, plan.listed.as_deref(), &*machine.shell).await?;
            machine.annotate(&plan.kind, &mut pool.cards).await?;
            Ok(pool)
        };
        let Some(factory) = &factory else { return finding.await };
        let found = self.visit(factory, finding).await;
        factory.abandon().await;
        found
    }

    async fn announce(&self, announcement: &Announcement) -> Result<Box<dyn OwnAnnouncement>, Fault> {
        let factory = self.factory().ok_or_else(|| FaultKind::Internal.because("only an engine can be in a pool"))?;
        Ok(Box::new(self.visit(&factory, EngineAnnouncement::start(&factory, announcement)).await?))
    }
}

#[async_trait]
impl OwnAnnouncement for EngineAnnouncement {
    async fn take_number(&self, number: u64) -> Result<bool, Fault> {
        Self::take_number(self, number).await
    }
}
