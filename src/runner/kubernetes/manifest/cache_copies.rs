//! The init containers that fill a pull request's new caches from their bases. The job's container gets no base.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, VolumeMount};

use super::{
    pod::init_container,
    storage::{COPIES, Storage, place_of},
};
use crate::{
    plan::{Cache, Plan, RunnerPlan},
    runner::cache_copies::CacheCopy,
    shell::{Program, scripts},
    spec::config::CacheStore,
    store::reserve,
};

/// The start of the name of each container that makes a copy.
pub const COPIER: &str = "copy-";
/// What is written here becomes the message in a container's status.
const MESSAGE_FILE: &str = "/dev/termination-log";
const STORE: &str = "/jobrun-copies";

/// The caches that start from a base, in the order of their containers.
pub fn copied_caches(runner_plan: &RunnerPlan) -> impl Iterator<Item = (&Cache, &str)> {
    runner_plan.caches.iter().filter_map(|cache| Some((cache, cache.base.as_deref()?)))
}

/// `in_use` is how long the pod may run.
pub fn containers(
    plan: &Plan,
    runner_plan: &RunnerPlan,
    store: &CacheStore,
    in_use: Duration,
    storage: &mut Storage,
) -> Vec<Container> {
    let mut containers = Vec::new();
    let mut bases = Vec::new();
    let mut pairs = Vec::new();
    for (index, (cache, base)) in copied_caches(runner_plan).enumerate() {
        let copy = CacheCopy { cache, own: format!("/{}", cache.key), base: format!("/{base}") };
        let own = storage.in_store(store, &place_of(cache), &copy.own);
        let base = VolumeMount { read_only: Some(true), ..storage.in_store(store, base, &copy.base) };
        // No result of the copy stops the pod.
        let program = Program::new().then(&format!("exec >{MESSAGE_FILE}\n(")).and(copy.program(plan)).then(")\ntrue");
        containers.push(init_container(&format!("{COPIER}{index}"), runner_plan, &program, vec![own, base.clone()]));
        bases.push(base);
        pairs.extend([cache.key.clone(), copy.base]);
    }
    if containers.is_empty() {
        return containers;
    }
    let limits = &plan.config.limits;
    let program = Program::new().set("store", STORE).list("caches", pairs).set("seconds", in_use.as_secs());
    let program = program.set("limit", limits.job_caches / 1024).set("reserve", reserve(limits) / 1024);
    let program = program.then(scripts::CACHE_FILES).then(scripts::EVICT_COPIES);
    let mounts = [vec![storage.in_store(store, COPIES, STORE)], bases].concat();
    containers.insert(0, init_container("evict", runner_plan, &program, mounts));
    containers
}
