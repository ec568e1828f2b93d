//! The engine and the cards of the machine, found when a wrapped command first needs them.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::{Mutex, OnceCell};

use super::settings::WrapSettings;
use crate::{
    cards::{CardPool, Kind},
    engine::Engine,
    machine::Machine,
    model::Fault,
    run::{Backend, Made, Run},
};

pub struct LazyMachine {
    pub settings: Arc<WrapSettings>,
    pub run: Arc<Run>,
    /// A command may need no engine, and the machine may have none.
    reached: OnceCell<(Engine, Machine)>,
    /// By the kind's name.
    pools: Mutex<HashMap<String, CardPool>>,
}

impl LazyMachine {
    pub fn new(settings: Arc<WrapSettings>, run: Arc<Run>) -> Self {
        Self { settings, run, reached: OnceCell::new(), pools: Mutex::default() }
    }

    /// Once it has been reached, the journal says where to clean up.
    pub async fn engine(&self) -> Result<&Engine, Fault> {
        let run = &self.run;
        let connect = async || {
            let engine =
                Engine::connect(self.settings.endpoint.clone(), run.config.limits.idle, &run.environment).await?;
            run.journal.add(Made::WrappedContainers).await?;
            run.enter(Backend::Engine(engine.clone().into())).await?;
            Ok((engine.clone(), Machine::of_engine(&run.factory(engine).into(), Some(run.helpers))))
        };
        self.reached.get_or_try_init(connect).await.map(|(engine, _)| engine)
    }

    /// The engine's, if that has been reached, and else the one that jobrun runs on.
    pub fn machine(&self) -> Machine {
        let run = &self.run;
        let local =
            || Machine::local(Some(self.settings.endpoint.clone()), &run.config, &run.environment, Some(run.helpers));
        self.reached.get().map_or_else(local, |(_, machine)| machine.clone())
    }

    pub async fn pool(&self, kind: &Arc<Kind>) -> Result<CardPool, Fault> {
        if let Some(pool) = self.pools.lock().await.get(&kind.name) {
            return Ok(pool.clone());
        }
        let listed = self.settings.runner.config.listed(&kind.name);
        let pool = CardPool::find_with_retries(kind, listed.as_deref(), &*self.machine().shell).await?;
        Ok(self.pools.lock().await.entry(kind.name.clone()).or_insert(pool).clone())
    }
}
