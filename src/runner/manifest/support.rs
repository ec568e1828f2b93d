//! What a job may ask for that a pod cannot do.

use super::security::{self, UserIds};
use crate::{
    base::environment::Environment,
    lang::{docker_flags::RunOptions, expr::Resolved},
    plan::{Plan, Site},
};

pub fn check(plan: &Plan, site: &Site) -> Result<(), String> {
    let container = &site.container;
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
        "--security-opt" => security::can_translate(value),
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
