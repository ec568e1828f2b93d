//! The engine and the cards of the machine, found when a wrapped command first needs them.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::{Mutex, OnceCell};

use super::settings::WrapContext;
use crate::{
    cards::{Kind, Pool},
    model::outcome::Fault,
    runner::docker::WrapEngine,
    shell::{LocalShell, Shell},
};

pub struct WrapMachine {
    pub context: WrapContext,
    engine: OnceCell<WrapEngine>,
    /// By the kind's name.
    pools: Mutex<HashMap<String, Pool>>,
}

impl WrapMachine {
    pub fn new(context: WrapContext) -> Self {
        Self { context, engine: OnceCell::new(), pools: Mutex::default() }
    }

    pub async fn engine(&self) -> Result<&WrapEngine, Fault> {
        self.engine.get_or_try_init(|| WrapEngine::connect(&self.context)).await
    }

    /// None until it has been reached. A command may need no engine, and the machine may have none.
    pub fn reached_engine(&self) -> Option<&WrapEngine> {
        self.engine.get()
    }

    /// Where the vendors' tools run.
    pub fn tools(&self) -> Arc<dyn Shell> {
        let settings = &self.context.settings;
        match self.reached_engine() {
            Some(engine) => engine.machine.clone(),
            None => Arc::new(LocalShell {
                idle_timeout: settings.config.limits.idle,
                helpers: Some(self.context.helpers),
                environment: settings.environment.clone(),
            }),
        }
    }

    pub async fn pool(&self, kind: &Arc<Kind>) -> Result<Pool, Fault> {
        if let Some(pool) = self.pools.lock().await.get(&kind.name) {
            return Ok(pool.clone());
        }
        let listed = self.context.settings.runner.config.listed(&kind.name);
        let pool = Pool::find_with_retries(kind, listed.as_deref(), &*self.tools()).await?;
        Ok(self.pools.lock().await.entry(kind.name.clone()).or_insert(pool).clone())
    }
}
