//! `jobrun wrap`: runs whose work is someone else's command.
//!
//! A plain command is one run. An agent has one for each of its jobs. The [`Wrapper`] has what they share: the socket
//! that stands in front of the engine, and the mark of the command's processes.

mod agent;
mod blame;
mod builders;
mod callers;
mod cards;
mod command;
mod directory;
mod held_cards;
mod machine;
mod printer;
pub mod proxy;
pub mod settings;
pub mod variables;
mod wrapped_run;
mod wrapper;

pub use agent::{HookEvent, call_hook, run_agent};
pub use command::run_command;
