//! jobrun runs CI jobs in containers on accelerator machines.
//!
//! Its interface is the command line. See `docs/architecture.md` for how the modules fit together.

mod affected;
mod agent;
mod archive;
mod base;
mod cache;
mod cli;
mod config;
mod devices;
mod doctor;
mod expr;
mod github;
mod home;
mod job;
mod junit;
mod log_index;
mod model;
mod options;
mod plan;
mod recipe;
mod record;
mod records;
mod report;
mod run;
mod runner;
mod shell;
mod source;
mod starter;
mod terminal;
mod trash;
mod yaml;

pub use cli::main;
