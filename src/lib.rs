//! jobrun runs CI jobs in containers on accelerator machines.
//!
//! Its interface is the command line. See `docs/architecture.md` for how the modules fit together.

mod base;
mod cli;
mod devices;
mod forge;
mod lang;
mod model;
mod plan;
mod report;
mod run;
mod runner;
mod scripts;
mod source;
mod spec;
mod store;

#[cfg(fuzzing)]
pub use cli::fuzz;
pub use cli::main;
