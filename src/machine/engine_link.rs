//! The way to a machine's engine, which a run without containers needs only for the queue.

use std::time::Duration;

use tokio::sync::Mutex;

use crate::{
    base::Environment,
    engine::{Endpoint, Engine},
    model::Fault,
    spec::config::Config,
};

#[expect(clippy::large_enum_variant, reason = "a run has one, and both kinds hold an engine")]
pub enum EngineLink {
    /// The run has its containers there.
    Own(Engine),
    /// The engine may come and go while the run lasts.
    Guest { endpoint: Endpoint, idle_timeout: Duration, environment: Environment, connected: Mutex<Option<Engine>> },
}

impl EngineLink {
    pub fn guest(endpoint: Endpoint, config: &Config, environment: &Environment) -> Self {
        Self::Guest {
            endpoint,
            idle_timeout: config.limits.idle,
            environment: environment.clone(),
            connected: Mutex::default(),
        }
    }

    /// None if no engine runs on this machine, or none that this user may use. One that gives no answer is an error.
    pub async fn engine(&self) -> Result<Option<Engine>, Fault> {
        let (endpoint, idle_timeout, environment, connected) = match self {
            Self::Own(engine) => return Ok(Some(engine.clone())),
            Self::Guest { endpoint, idle_timeout, environment, connected } => {
                (endpoint, idle_timeout, environment, connected)
            }
        };
        let mut connected = connected.lock().await;
        if !endpoint.takes_connections().await {
            *connected = None;
        } else if connected.is_none() {
            *connected = Some(Engine::connect(endpoint.clone(), *idle_timeout, environment).await?);
        }
        Ok(connected.clone().filter(Engine::is_on_this_machine))
    }

    /// Whether an engine is installed here that [`Self::engine`] may not give.
    pub fn may_have_containers(&self) -> bool {
        matches!(self, Self::Guest { endpoint, .. } if endpoint.may_exist())
    }
}
