//! jobrun runs CI jobs in containers on accelerator machines.
//!
//! Its interface is the command line. See `docs/architecture.md` for how the modules fit together.

mod affected;
mod agent;
mod archive;
mod cache;
mod cancel;
mod cli;
mod config;
mod devices;
mod doctor;
mod environment;
mod event;
mod expr;
mod files;
mod github;
mod home;
mod http;
mod invalid;
mod job;
mod junit;
mod log_index;
mod mask;
mod names;
mod options;
mod origin;
mod outcome;
mod pipe;
mod plan;
mod recipe;
mod record;
mod records;
mod report;
mod result;
mod run;
mod runner;
mod shell;
mod source;
mod starter;
mod tail;
mod terminal;
mod trash;
mod units;
mod yaml;

pub use cli::main;
