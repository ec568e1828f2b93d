//! The security settings of the job's pod.

use serde_json::{Value, json};

use crate::lang::docker_flags::HostOptions;

const NO_NEW_PRIVILEGES: [&str; 3] = ["no-new-privileges", "no-new-privileges=true", "no-new-privileges:true"];

/// Whether a pod can do what this value of `--security-opt` says.
pub fn can_translate(option: &str) -> bool {
    NO_NEW_PRIVILEGES.contains(&option) || seccomp_profile(option).is_some()
}

fn seccomp_profile(option: &str) -> Option<&'static str> {
    match option.split_once(['=', ':'])? {
        ("seccomp", "unconfined") => Some("Unconfined"),
        ("seccomp", "builtin") => Some("RuntimeDefault"),
        _ => None,
    }
}

fn asked_seccomp_profile(host: &HostOptions) -> Option<&'static str> {
    host.security_opt.iter().rev().find_map(|option| seccomp_profile(option))
}

fn capabilities(names: &[String]) -> Vec<String> {
    names.iter().map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()).collect()
}

/// The `securityContext` of the job's container, as its options ask.
pub fn container_context(host: &HostOptions) -> Value {
    let no_new_privileges = host.security_opt.iter().any(|option| NO_NEW_PRIVILEGES.contains(&option.as_str()));
    json!({
        "privileged": host.privileged.then_some(true),
        "readOnlyRootFilesystem": host.readonly_rootfs.then_some(true),
        "allowPrivilegeEscalation": no_new_privileges.then_some(false),
        "seccompProfile": {"type": asked_seccomp_profile(host)},
        "capabilities": {"add": capabilities(&host.cap_add), "drop": capabilities(&host.cap_drop)},
    })
}

/// A Job's manifest with the settings that the `restricted` policy requires.
/// None if the job may run as root, or asks for a privilege that those settings would take away.
pub fn restricted(manifest: &Value, host: &HostOptions) -> Option<Value> {
    let needs_privileges = host.privileged
        || capabilities(&host.cap_add).iter().any(|name| name != "NET_BIND_SERVICE")
        || asked_seccomp_profile(host) == Some("Unconfined");
    let mut manifest = manifest.clone();
    let pod = &mut manifest["spec"]["template"]["spec"];
    let uid = pod["securityContext"]["runAsUser"].as_u64()?;
    if uid == 0 || needs_privileges {
        return None;
    }
    // No init container may run as root to hand the caches over, so the kubelet opens them to a group.
    pod.as_object_mut()?.remove("initContainers");
    let context = &mut pod["securityContext"];
    context["fsGroup"] = context["runAsGroup"].as_u64().unwrap_or(uid).into();
    context["fsGroupChangePolicy"] = "OnRootMismatch".into();
    context["runAsNonRoot"] = true.into();
    context["seccompProfile"] = json!({"type": "RuntimeDefault"});
    let context = &mut pod["containers"][0]["securityContext"];
    context["allowPrivilegeEscalation"] = false.into();
    context["capabilities"]["drop"] = json!(["ALL"]);
    Some(manifest)
}
