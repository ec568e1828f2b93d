//! The security settings of the job's pod.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Capabilities, PodSecurityContext, SeccompProfile, SecurityContext},
};

use super::storage::unless_default;
use crate::{
    base::{Account, Environment},
    lang::{
        docker_flags::{HostOptions, RunOptions},
        expr::Resolved,
    },
    plan::{Plan, RunnerPlan},
};

const NO_NEW_PRIVILEGES: [&str; 3] = ["no-new-privileges", "no-new-privileges=true", "no-new-privileges:true"];

#[derive(Clone, Copy)]
pub struct UserIds {
    pub uid: u32,
    gid: Option<u32>,
}

impl UserIds {
    /// Reads `UID`, `UID:GID`, `root` or `host`. A pod cannot be given any other name.
    pub fn parse(user: &str, caller: &Account) -> Option<Self> {
        Some(match user.split_once(':') {
            None if user == "host" => Self { uid: caller.uid, gid: Some(caller.gid) },
            None if user == "root" => Self { uid: 0, gid: Some(0) },
            None => Self { uid: user.parse().ok()?, gid: None },
            Some((uid, gid)) => Self { uid: uid.parse().ok()?, gid: Some(gid.parse().ok()?) },
        })
    }
}

/// Whether a pod can do what this value of `--security-opt` says.
pub fn can_translate(option: &str) -> bool {
    NO_NEW_PRIVILEGES.contains(&option) || seccomp_type(option).is_some()
}

fn seccomp_type(option: &str) -> Option<&'static str> {
    match option.split_once(['=', ':'])? {
        ("seccomp", "unconfined") => Some("Unconfined"),
        ("seccomp", "builtin") => Some("RuntimeDefault"),
        _ => None,
    }
}

fn asked_seccomp_type(host: &HostOptions) -> Option<&'static str> {
    host.security_opt.iter().rev().find_map(|option| seccomp_type(option))
}

fn seccomp_profile(kind: &str) -> SeccompProfile {
    SeccompProfile { type_: kind.to_owned(), localhost_profile: None }
}

fn capabilities(names: &[String]) -> Vec<String> {
    names.iter().map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()).collect()
}

pub fn pod_context(user: Option<UserIds>, host: &HostOptions) -> PodSecurityContext {
    PodSecurityContext {
        run_as_user: user.map(|user| user.uid.into()),
        run_as_group: user.and_then(|user| user.gid).map(i64::from),
        supplemental_groups: unless_default(host.group_add.iter().flat_map(|id| id.parse::<i64>()).collect()),
        ..Default::default()
    }
}

pub fn container_context(host: &HostOptions) -> SecurityContext {
    let no_new_privileges = host.security_opt.iter().any(|option| NO_NEW_PRIVILEGES.contains(&option.as_str()));
    SecurityContext {
        privileged: unless_default(host.privileged),
        read_only_root_filesystem: unless_default(host.readonly_rootfs),
        allow_privilege_escalation: no_new_privileges.then_some(false),
        seccomp_profile: asked_seccomp_type(host).map(seccomp_profile),
        capabilities: unless_default(Capabilities {
            add: unless_default(capabilities(&host.cap_add)),
            drop: unless_default(capabilities(&host.cap_drop)),
        }),
        ..Default::default()
    }
}

/// The Job with the settings that the `restricted` policy requires.
/// None if the job may run as root, or asks for a privilege that those settings would take away.
pub fn restricted(mut job: Job, host: &HostOptions) -> Option<Job> {
    let needs_privileges = host.privileged
        || capabilities(&host.cap_add).iter().any(|name| name != "NET_BIND_SERVICE")
        || asked_seccomp_type(host) == Some("Unconfined");
    let pod = job.spec.as_mut()?.template.spec.as_mut()?;
    let context = pod.security_context.as_mut()?;
    let uid = context.run_as_user?;
    if uid == 0 || needs_privileges {
        return None;
    }
    // No init container may run as root to hand the caches over, so the kubelet opens them to a group.
    let mut init_containers = pod.init_containers.take().unwrap_or_default();
    init_containers.retain(|container| container.name != CACHE_OWNER);
    context.fs_group = context.run_as_group.or(Some(uid));
    context.fs_group_change_policy = Some("OnRootMismatch".into());
    context.run_as_non_root = Some(true);
    context.seccomp_profile = Some(seccomp_profile("RuntimeDefault"));

    let context = pod.containers[0].security_context.get_or_insert_default();
    context.allow_privilege_escalation = Some(false);
    context.capabilities.get_or_insert_default().drop = Some(vec!["ALL".into()]);
    for container in &mut init_containers {
        container.security_context = Some(context.clone());
    }
    pod.init_containers = unless_default(init_containers);
    Some(job)
}

/// The name of the init container that gives the caches to the job's user.
pub const CACHE_OWNER: &str = "caches";

pub fn check(plan: &Plan, runner_plan: &RunnerPlan) -> Result<(), String> {
    let container = &runner_plan.container;
    let mut unsupported = Vec::new();
    for given in &container.options.given {
        match (given.flag, &given.value) {
            (Some(flag), None) if !is_supported(flag, "", &plan.environment) => unsupported.push(flag.to_owned()),
            (Some(flag), Some(Resolved::Known(value))) if !is_supported(flag, value, &plan.environment) => {
                unsupported.push(format!("{flag}={value}"));
            }
            _ => {}
        }
    }
    if let Some(Resolved::Known(user)) = &container.user
        && UserIds::parse(user, &plan.environment.account).is_none()
    {
        unsupported.push(format!("a user by name ({user}; give the id)"));
    }
    if plan.job.phases.iter().any(|phase| phase.user.is_some()) {
        unsupported.push("a phase's own `user`".into());
    }
    if container.build.is_some() {
        unsupported.push("`container.build` (give --image)".into());
    }
    if unsupported.is_empty() { Ok(()) } else { Err(format!("a pod cannot have {}", unsupported.join(", "))) }
}

fn is_supported(flag: &str, value: &str, environment: &Environment) -> bool {
    match flag {
        "--privileged" | "--cap-add" | "--cap-drop" | "--read-only" | "--user" => true,
        "--env" | "--env-file" | "--workdir" => true,
        "--shm-size" | "--tmpfs" | "--memory" | "--memory-reservation" | "--cpus" => true,
        "--network" => ["host", "bridge", "default"].contains(&value),
        "--pid" | "--ipc" => ["host", "private", "shareable", ""].contains(&value),
        "--security-opt" => can_translate(value),
        "--group-add" => value.parse::<u32>().is_ok(),
        "--add-host" => !value.ends_with("host-gateway"),
        "--volume" | "--mount" => {
            let mut alone = RunOptions::default();
            let words = Resolved::all_known(&[flag.into(), value.into()]);
            alone.extend(&words, environment).is_ok() && alone.mounts_are_plain()
        }
        _ => false,
    }
}
