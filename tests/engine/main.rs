//! End-to-end tests: the real binary on a real engine. `scripts/test` starts what they need.
//!
//! GitHub is a stand-in on loopback. Each test has a home of its own, and each
//! run is checked for having left nothing behind.

mod affected;
mod agents;
mod artifacts;
mod behaviour;
mod bench;
mod builds;
mod cache;
mod cards;
mod chaos;
mod cleanup;
#[cfg(feature = "kubernetes")]
mod cluster;
#[cfg(feature = "kubernetes")]
mod cluster_policies;
mod containers;
mod doctor;
mod downloads;
mod drivers;
mod each;
mod engines;
mod examples;
mod export_pipe;
mod fallback;
mod faults;
mod hangs;
mod images;
mod ixuca;
mod job_caches;
mod junit;
mod labels;
mod leases;
mod left_processes;
mod logs;
mod machine_queue;
mod matrix;
mod object_store;
mod outages;
mod own_files;
mod paddle_build;
mod phases;
mod pull_request_caches;
mod records;
mod replacement;
mod report;
mod reuse;
mod sources;
mod starting;
mod support;
mod tensorflow;
mod terminal;
mod tutorial;
mod vendors;
mod workflow;
mod wrap_agent;
mod wrap_cards;
mod wrap_cleanup;
mod wrap_clients;
