//! Job files and the config as they were written, checked as far as that is possible without a run.

pub mod affected;
pub mod config;
pub mod job;
