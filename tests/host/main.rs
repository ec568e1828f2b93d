//! Tests of whole jobs on the `host` runner. They need no engine and no root.
//!
//! They start hundreds of runs and wait for real timeouts, so a plain `cargo test` leaves them out.

mod agents;
mod artifacts;
mod bytes;
mod cards;
mod commits;
mod downloads;
mod each;
mod exports;
mod flakes;
mod git;
mod history;
mod junit;
mod left_processes;
mod links;
mod lists;
mod logs;
mod matrix;
mod partial_cards;
mod published_labels;
mod publishing;
mod reruns;
mod reuse;
mod shards;
mod sources;
mod store_keys;
#[path = "../support/mod.rs"]
mod support;
mod variables;
mod verdicts;
mod watch;
mod wrap;
