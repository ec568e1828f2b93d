//! What the command line and the config ask of `jobrun wrap`.

use std::{
    ffi::OsString,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use crate::{
    base::Environment,
    cards::{Count, Kind, queue::Priority},
    engine::Endpoint,
    report::Destinations,
    spec::config::{Config, NamedRunner},
    store::home::Home,
};

pub struct WrapSettings {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// Whether the command is GitHub's agent.
    pub is_agent: bool,
    pub name: Option<String>,
    /// Cards for the command itself.
    pub devices: Option<(Arc<Kind>, Count)>,
    pub priority: Priority,
    pub timeout: Option<Duration>,
    pub destinations: Destinations,
    pub config: Config,
    pub runner: NamedRunner,
    pub endpoint: Endpoint,
    pub environment: Environment,
    pub home: Home,
    /// Set once the command has been started.
    pub has_started: Arc<AtomicBool>,
}
