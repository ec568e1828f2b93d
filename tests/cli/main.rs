//! Tests of the real binary that need no engine and no root. Jobs run on the `host` runner.
//!
//! GitHub and object stores are stand-ins on loopback. Each test has a home of its own.

mod affected;
mod architecture;
mod cache;
mod expression_limits;
mod github;
mod init;
mod job_files;
mod manual;
mod messages;
mod pull_request_caches;
mod records;
mod rerun;
mod runners;
mod secrets;
mod stored;
mod stored_published;
#[path = "../support/mod.rs"]
mod support;
