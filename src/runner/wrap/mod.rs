//! What `jobrun wrap` needs of a machine: cards for a command's containers, and an end to its processes.
//!
//! The socket that sees those containers is in `docker/proxy/`.

mod cards;
mod command;
mod folder;
mod held_cards;
mod machine;
mod ticket;

use std::{io::PipeReader, path::PathBuf, sync::Arc};

pub use cards::{CommandCards, Grant};
pub use command::{Command, end_processes};
pub use folder::SocketFolder;
#[cfg(test)]
pub use held_cards::HeldCard;
pub use held_cards::{Wanted, assign};
pub use machine::WrapMachine;

use super::docker::Endpoint;
use crate::{
    base::environment::Environment,
    devices::queue::Priority,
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
