//! What the tests that need an engine stand on, beside `tests/support`.

mod amd;
mod balancer;
mod browser;
mod cards;
mod cluster;
#[path = "../../support/mod.rs"]
mod common;
mod engine;
mod fleet;
mod garage;
mod minio;
mod nvidia;
mod private_git;
pub mod registry;
mod sandbox;
mod slurm;
mod wrap;

use std::process::Command;

pub use amd::{AMD_STAND_INS, AmdHost};
pub use balancer::LoadBalancer;
pub use browser::{Browser, DESKTOP, PHONE};
pub use cards::{Rack, container_kinds, device_nodes};
pub use cluster::Cluster;
pub use common::*;
pub use engine::{Engine, EngineProxy, docker, import_image, pass_on_unanswered};
pub use fleet::Fleet;
pub use garage::Garage;
pub use minio::Minio;
pub use nvidia::{CUDA_IMAGE, NvidiaHost};
pub use private_git::private_git_server;
pub use registry::Registry;
pub use slurm::Slurm;
pub use wrap::{agent, conda_tool, engine_with_gpus, install_plugins};

/// Where `scripts/lib.sh` unpacks packages.
pub const PACKAGES: &str = "/var/cache/jobrun-test-engine";

/// A small disk, mounted in the tests' own namespace.
pub struct Disk(pub std::path::PathBuf);

impl Disk {
    pub fn mount(sandbox: &Sandbox, directory: &str, options: &str) -> Self {
        sandbox.sh(&format!("mkdir {directory}; mount -t tmpfs -o {options} tmpfs {directory}"));
        Self(sandbox.path(directory))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount").arg("-l").arg(&self.0).status().unwrap();
    }
}
