//! A run, as the queue of a machine needs to know it.

use std::sync::Arc;

use crate::{engine::Endpoint, model::Loss, run::Run, shell::Mark};

#[derive(Clone)]
pub struct Tenant {
    pub run: Arc<Run>,
    /// That of the processes which will use the cards.
    pub mark: Mark,
    /// It hears if the run must leave its cards.
    pub loss: Loss,
    /// An image for the ticket on the engine. Without one, the ticket runs the machine's own shell.
    pub image: Option<String>,
    /// Where a wrapped command has its containers. They do not die with jobrun, so its tickets must not either.
    pub wrapped_engine: Option<Endpoint>,
}
