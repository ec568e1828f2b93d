//! Tests of the real binary that need no engine and no root. Jobs run on the `host` runner.
//!
//! GitHub and object stores are stand-ins on loopback. Each test has a home of its own.

mod affected;
mod agents;
mod architecture;
mod artifacts;
mod cache;
mod cards;
mod downloads;
mod git;
mod github;
mod history;
mod init;
mod job_files;
mod junit;
mod logs;
mod manual;
mod matrix;
mod messages;
mod records;
mod rerun;
mod sources;
#[path = "../support/mod.rs"]
mod support;
mod variables;
mod verdicts;
