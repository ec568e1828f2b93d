//! jobrun runs CI jobs in containers on accelerator machines.
//!
//! Its interface is the command line. See `docs/architecture.md` for how the modules fit together.

mod base;
mod cards;
mod cli;
mod cluster;
mod engine;
mod forge;
mod job;
mod lang;
mod machine;
mod model;
mod plan;
mod report;
mod run;
mod runner;
mod shell;
mod source;
mod spec;
mod store;
mod watch;
mod wrap;

#[cfg(fuzzing)]
pub use cli::fuzz;
pub use cli::main;
