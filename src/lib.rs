//! jobrun runs CI jobs in containers on accelerator machines.
//!
//! Its interface is the command line. See `docs/architecture.md` for how the modules fit together.

mod affected;
mod agent;
mod archive;
mod blocking;
mod cache;
mod cancel;
mod changed;
mod chunks;
mod cli;
mod config;
mod devices;
mod doctor;
mod environment;
mod errors;
mod event;
mod expr;
mod files;
mod from_text;
mod github;
mod home;
mod http;
mod invalid;
mod job;
mod junit;
mod limits;
mod log_index;
mod mask;
mod names;
mod options;
mod origin;
mod outcome;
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
mod text;
mod trash;
mod units;
mod yaml;

pub use cli::main;
