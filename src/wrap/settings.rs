//! What `jobrun wrap` needs of a machine: cards for a command's containers, and an end to its processes.
//!
//! The socket that sees those containers is in `docker/proxy/`.

use std::{io::PipeReader, path::PathBuf, sync::Arc};

use crate::{
    base::environment::Environment,
    cards::queue::Priority,
    engine::Endpoint,
    model::{cancel::Cancel, clock::Clock, listener::Events},
    spec::config::{Config, NamedRunner},
    store::home::Home,
};

/// What the runs of one `jobrun wrap` have in common.
pub struct WrapSettings {
    pub config: Config,
    pub runner: NamedRunner,
    pub endpoint: Endpoint,
    pub environment: Environment,
    pub home: Home,
    pub priority: Priority,
    pub timeout: Option<std::time::Duration>,
}

/// One run of a wrapped command, or one job of a wrapped agent.
pub struct WrapContext {
    pub settings: Arc<WrapSettings>,
    pub run_id: String,
    /// What those who wait behind the run see.
    pub about: String,
    /// A folder that is removed with the run.
    pub scratch: PathBuf,
    pub events: Events,
    pub cancel: Cancel,
    pub clock: Clock,
    /// The process group for helper programs, which ends with the run.
    pub helpers: i32,
    /// A pipe that closes when the run's watchdog has ended.
    pub watchdog: PipeReader,
}
