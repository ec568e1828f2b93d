//! What the flags ask for, spelled as in the Engine API.

use std::{collections::BTreeMap, fmt::Debug};

use indexmap::IndexMap;
use serde::Serialize;

use crate::lang::expr::Resolved;

#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    pub host: HostOptions,
    /// A variable without a value is removed from the image's.
    pub env: IndexMap<String, Option<String>>,
    pub labels: BTreeMap<String, String>,
    pub anonymous_volumes: Vec<String>,
    pub hostname: Option<String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    /// The flags that took effect, each with its value.
    pub given: Vec<Given>,
}

#[derive(Debug, Clone)]
pub struct Given {
    /// The flag's long name. None for a word that is pending, and may become any flags.
    pub flag: Option<&'static str>,
    pub value: Option<Resolved>,
}

/// The API's `HostConfig`. Zero and empty mean "not set" there too.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct HostOptions {
    pub binds: Vec<String>,
    pub mounts: Vec<Mount>,
    pub tmpfs: BTreeMap<String, String>,
    pub volumes_from: Vec<String>,
    pub readonly_rootfs: bool,
    pub privileged: bool,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    pub security_opt: Vec<String>,
    pub group_add: Vec<String>,
    pub devices: Vec<Device>,
    pub device_requests: Vec<DeviceRequest>,
    pub device_cgroup_rules: Vec<String>,
    pub runtime: String,
    pub network_mode: String,
    pub extra_hosts: Vec<String>,
    pub dns: Vec<String>,
    pub dns_search: Vec<String>,
    pub dns_options: Vec<String>,
    pub pid_mode: String,
    pub ipc_mode: String,
    #[serde(rename = "UTSMode")]
    pub uts_mode: String,
    pub userns_mode: String,
    pub sysctls: BTreeMap<String, String>,
    pub shm_size: u64,
    pub memory: u64,
    pub memory_reservation: u64,
    pub memory_swap: i64,
    pub nano_cpus: i64,
    pub cpu_shares: i64,
    pub cpuset_cpus: String,
    pub cpuset_mems: String,
    pub pids_limit: Option<i64>,
    pub ulimits: Vec<Ulimit>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Device {
    pub path_on_host: String,
    pub path_in_container: String,
    pub cgroup_permissions: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct DeviceRequest {
    pub driver: String,
    pub count: i64,
    #[serde(rename = "DeviceIDs")]
    pub device_ids: Vec<String>,
    pub capabilities: Vec<Vec<String>>,
    pub options: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Ulimit {
    pub name: String,
    pub soft: i64,
    pub hard: i64,
}

impl RunOptions {
    /// Each use of the flag with this long name.
    pub fn uses_of(&self, flag: &str) -> impl Iterator<Item = &Given> {
        self.given.iter().filter(move |given| given.flag == Some(flag))
    }

    /// The places in the container where something is mounted.
    pub fn mount_points(&self) -> impl Iterator<Item = &str> {
        let binds = self.host.binds.iter().filter_map(|bind| bind.split(':').nth(1));
        let others = self.host.tmpfs.keys().chain(&self.anonymous_volumes);
        let mounts = self.host.mounts.iter().map(|mount| &mount.target);
        binds.chain(others.chain(mounts).map(String::as_str)).map(|target| target.trim_end_matches('/'))
    }

    /// The places in the container that show a file or directory of the host.
    pub fn host_mount_points(&self) -> impl Iterator<Item = &str> {
        let binds =
            self.host.binds.iter().filter(|bind| bind.starts_with('/')).filter_map(|bind| bind.split(':').nth(1));
        let mounts = self.host.mounts.iter().filter(|mount| mount.kind == "bind").map(|mount| mount.target.as_str());
        binds.chain(mounts)
    }

    /// Whether no mount needs Docker: each is a path of the host, or new and empty, and at most read-only.
    pub fn mounts_are_plain(&self) -> bool {
        let is_plain = |bind: &String| {
            bind.starts_with('/') && bind.split([':', ',']).skip(2).all(|mode| ["ro", "rw"].contains(&mode))
        };
        self.host.binds.iter().all(is_plain) && self.host.mounts.iter().all(Mount::is_plain)
    }

    /// The directories that are in memory and are this container's own.
    pub fn memory_mount_points(&self) -> impl Iterator<Item = &str> {
        let mounts = self.host.mounts.iter().filter(|mount| mount.kind == "tmpfs").map(|mount| &mount.target);
        let is_covered = self.mount_points().any(|point| point == "/dev" || point == "/dev/shm");
        let shm =
            (!is_covered && ["", "private", "shareable"].contains(&self.host.ipc_mode.as_str())).then_some("/dev/shm");
        self.host.tmpfs.keys().chain(mounts).map(String::as_str).chain(shm)
    }

    /// Flags that Docker accepts, but that will not do what they seem to.
    pub fn surprises(&self) -> Option<&'static str> {
        let mounted = |path| self.mount_points().any(|target| target == path);
        match self.host.shm_size {
            0 => None,
            _ if self.host.ipc_mode == "host" => Some("--shm-size has no effect with --ipc=host"),
            _ if mounted("/dev") && !mounted("/dev/shm") => {
                Some("--shm-size has no effect when /dev is mounted; add --tmpfs /dev/shm:size=SIZE")
            }
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Mount {
    #[serde(rename = "Type")]
    pub kind: String,
    pub source: String,
    pub target: String,
    pub read_only: bool,
    pub consistency: Option<String>,
    pub bind_options: Option<BindOptions>,
    pub volume_options: Option<VolumeOptions>,
    pub tmpfs_options: Option<TmpfsOptions>,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BindOptions {
    pub propagation: Option<String>,
    pub non_recursive: bool,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeOptions {
    pub no_copy: bool,
    pub labels: BTreeMap<String, String>,
    pub driver_config: Option<Driver>,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Driver {
    pub name: String,
    pub options: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct TmpfsOptions {
    pub size_bytes: u64,
    pub mode: u32,
}
