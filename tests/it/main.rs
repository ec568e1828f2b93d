//! End-to-end tests: the real binary on a real engine. `scripts/test` starts what they need.
//!
//! GitHub and object stores are stand-ins on loopback. Each test has a home of its own, and each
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
mod containers;
mod downloads;
mod each;
mod engines;
mod fallback;
mod faults;
mod github;
mod images;
mod ixuca;
mod job_files;
mod leases;
mod logs;
mod matrix;
mod paddle_build;
mod phases;
mod sources;
mod support;
mod tensorflow;
mod vendors;
mod workflow;
