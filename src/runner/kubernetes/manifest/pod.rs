//! The job's pod and its containers.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        Container, EnvVar, HostAlias, LocalObjectReference, PodSpec, ResourceRequirements, SecurityContext, VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};

use super::{
    security::{self, CACHE_OWNER, UserIds},
    storage::{Storage, unless_default},
};
use crate::{
    base::Account,
    lang::docker_flags::HostOptions,
    plan::RunnerPlan,
    shell::{Program, scripts},
    spec::{config::ClusterConfig, job::PullPolicy},
};

pub fn spec(
    runner_plan: &RunnerPlan,
    cluster: &ClusterConfig,
    caller: &Account,
    cards: Option<&CardRequest>,
    Storage { volumes, mounts }: Storage,
    mut init_containers: Vec<Container>,
) -> PodSpec {
    let host = &runner_plan.container.options.host;
    let job = job_container(runner_plan, cards, mounts);
    let user = runner_plan.container.user.as_ref().and_then(|user| UserIds::parse(user, caller));
    let keeps_caches = cluster.caches.is_some() && !runner_plan.caches.is_empty();
    if let Some(user) = user.filter(|user| user.uid != 0)
        && keeps_caches
    {
        init_containers.push(cache_owner_container(runner_plan, user.uid, &job));
    }
    let pull_secrets = cluster.pull_secrets.iter().map(|name| LocalObjectReference { name: name.clone() });
    PodSpec {
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(2),
        enable_service_links: Some(false),
        automount_service_account_token: cluster.service_account.is_none().then_some(false),
        service_account_name: cluster.service_account.clone(),
        image_pull_secrets: unless_default(pull_secrets.collect()),
        node_selector: unless_default(cluster.node_selector.clone().into_iter().collect()),
        tolerations: unless_default(cluster.tolerations.clone()),
        runtime_class_name: cluster.runtime_class.clone(),
        scheduler_name: cluster.scheduler_name.clone(),
        priority_class_name: cluster.priority_class.clone(),
        host_network: unless_default(host.network_mode == "host"),
        host_ipc: unless_default(host.ipc_mode == "host"),
        host_pid: unless_default(host.pid_mode == "host"),
        // So that the pod has a first process that waits for orphans.
        share_process_namespace: unless_default(host.pid_mode != "host"),
        host_aliases: unless_default(host.extra_hosts.iter().filter_map(|entry| host_alias(entry)).collect()),
        security_context: unless_default(security::pod_context(user, host)),
        init_containers: unless_default(init_containers),
        containers: vec![job],
        volumes: Some(volumes),
        ..Default::default()
    }
}

fn host_alias(entry: &str) -> Option<HostAlias> {
    let (name, ip) = entry.split_once(':')?;
    Some(HostAlias { ip: ip.to_owned(), hostnames: Some(vec![name.to_owned()]) })
}

/// Kubernetes expands `$(NAME)` in commands and variables, and turns `$$` into `$`.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn shell_command(program: &Program) -> Vec<String> {
    vec!["/bin/sh".into(), "-c".into(), literal(&program.text())]
}

fn pull_policy(runner_plan: &RunnerPlan) -> &'static str {
    match runner_plan.container.pull {
        PullPolicy::Missing => "IfNotPresent",
        PullPolicy::Always => "Always",
        PullPolicy::Never => "Never",
    }
}

fn job_container(runner_plan: &RunnerPlan, cards: Option<&CardRequest>, mounts: Vec<VolumeMount>) -> Container {
    let plan = &runner_plan.container;
    Container {
        name: "job".into(),
        image: Some(plan.image.clone()),
        image_pull_policy: Some(pull_policy(runner_plan).into()),
        command: Some(shell_command(&Program::new().then(scripts::AWAIT_OWNER))),
        stdin: Some(true),
        stdin_once: Some(true),
        env: unless_default(variables(runner_plan)),
        resources: unless_default(resources(&plan.options.host, cards)),
        security_context: unless_default(security::container_context(&plan.options.host)),
        volume_mounts: Some(mounts),
        ..Default::default()
    }
}

fn variables(runner_plan: &RunnerPlan) -> Vec<EnvVar> {
    let variable =
        |name: &str, value: &str| EnvVar { name: name.to_owned(), value: Some(literal(value)), value_from: None };
    let given = &runner_plan.container.options.env;
    let mut variables = Vec::new();
    // A vendor's image asks its runtime for every card of the node, unless this says otherwise.
    for kind in runner_plan.hidden_kinds() {
        if let Some(name) = kind.runtime_env.as_deref()
            && Some(name) != runner_plan.runtime_variable()
            && !given.contains_key(name)
        {
            variables.push(variable(name, &kind.no_cards));
        }
    }
    variables.extend(given.iter().filter_map(|(name, value)| Some(variable(name, value.as_ref()?))));
    variables
}

fn resources(host: &HostOptions, cards: Option<&CardRequest>) -> ResourceRequirements {
    let mut limits = BTreeMap::new();
    let mut requests = BTreeMap::new();
    if host.memory > 0 {
        limits.insert("memory".into(), Quantity(host.memory.to_string()));
    }
    if host.memory_reservation > 0 {
        requests.insert("memory".into(), Quantity(host.memory_reservation.to_string()));
    }
    if host.nano_cpus > 0 {
        limits.insert("cpu".into(), Quantity(format!("{}m", (host.nano_cpus / 1_000_000).max(1))));
    }
    if let Some(cards) = cards {
        limits.insert(cards.resource.clone(), Quantity(cards.count.to_string()));
    }
    ResourceRequirements { limits: unless_default(limits), requests: unless_default(requests), claims: None }
}

/// Gives the caches to the job's user. Their directories are made by root, and hold what other users' runs wrote.
fn cache_owner_container(runner_plan: &RunnerPlan, uid: u32, job: &Container) -> Container {
    let paths: Vec<&str> = runner_plan.caches.iter().map(|cache| cache.path.as_str()).collect();
    let mut mounts = job.volume_mounts.clone().unwrap_or_default();
    mounts.retain(|mount| paths.contains(&mount.mount_path.as_str()));
    let program = Program::new().set("owner", uid).list("trees", &paths).then(scripts::HAND_OVER);
    init_container(CACHE_OWNER, runner_plan, &program, mounts)
}

/// Runs `program` as root, in the job's image.
pub fn init_container(name: &str, runner_plan: &RunnerPlan, program: &Program, mounts: Vec<VolumeMount>) -> Container {
    Container {
        name: name.into(),
        image: Some(runner_plan.container.image.clone()),
        image_pull_policy: Some(pull_policy(runner_plan).into()),
        command: Some(shell_command(program)),
        security_context: Some(SecurityContext { run_as_user: Some(0), ..Default::default() }),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: Some(mounts),
        ..Default::default()
    }
}

/// Cards as a pod asks for them.
pub struct CardRequest {
    pub resource: String,
    pub count: usize,
}
