//! End-to-end tests: the real binary on a real engine. `scripts/test` starts what they need.
//!
//! GitHub and object stores are stand-ins on loopback. Each test has a home of its own, and each
//! run is checked for having left nothing behind.

mod artifacts;
mod chaos;
mod cleanup;
mod containers;
mod downloads;
mod faults;
mod github;
mod images;
mod ixuca;
mod job_files;
mod logs;
mod phases;
mod sources;
mod support;
