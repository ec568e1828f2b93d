//! Where the phases will run: the sources, the container and the caches, for one runner.

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    cards::{self, DevicePlan},
    container::{BuildContext, ContainerPlan},
    job_plan::Plan,
    request::ShellMode,
    source::{Fetch, SourcePlan},
};
use crate::{
    base::{Invalid, Label, show_size},
    cards::{Card, Kind, Kinds, ids, joined},
    lang::{
        docker_flags::Device,
        expr::{Scope, to_value},
    },
    shell::scripts::{CONTROL, DRIVER},
    spec::config::{NamedRunner, RunnerKind},
    store::CacheUsers,
};

/// What expressions see as `host`.
#[derive(Debug, Clone, Serialize)]
pub struct HostFacts {
    pub os: String,
    pub arch: String,
    pub cpus: usize,
    /// Whether phases run in one.
    pub container: bool,
}

#[derive(Debug, Clone)]
pub struct RunnerPlan {
    pub sources: Vec<SourcePlan>,
    pub container: ContainerPlan,
    pub caches: Vec<Cache>,
    /// Absent when the job wants no cards.
    pub devices: Option<DevicePlan>,
    /// The kind that the job names, even if it wants none of it.
    pub kind: Option<Arc<Kind>>,
    pub kinds: Kinds,
    /// The names of the variables that the job sets, in any phase.
    pub own_variables: Vec<String>,
    pub group: Option<Group>,
    /// Whether the runner is a cluster.
    pub is_pod: bool,
    /// The names known at this point.
    pub scope: Scope,
}

#[derive(Debug, Clone)]
pub struct Cache {
    pub name: Label,
    /// In the container; absolute.
    pub path: String,
    /// The same for all runs that share the cache, and usable as a file's or a volume's name.
    pub key: String,
    /// The key of the cache that this one starts as a copy of.
    pub base: Option<String>,
}

/// A concurrency group.
#[derive(Debug, Clone)]
pub struct Group {
    pub name: String,
    /// The same for all runs in the group, and usable in any name or label.
    pub key: String,
}

impl RunnerPlan {
    /// Without `host`, the names under it stay pending.
    pub fn new(plan: &Plan, runner: &NamedRunner, host: Option<&HostFacts>) -> Result<Self, Invalid> {
        let mut scope = plan.scope();
        if let Some(host) = host {
            scope.set("host", to_value(host));
        }
        Self::in_scope(plan, runner, scope)
    }

    pub(super) fn in_scope(plan: &Plan, runner: &NamedRunner, scope: Scope) -> Result<Self, Invalid> {
        let mut sources = Vec::new();
        for (name, source) in &plan.job.sources {
            sources.extend(SourcePlan::new(plan, name, source, &scope)?);
        }
        let kind = cards::kind(plan, &scope)?;
        let devices = match &kind {
            Some(kind) => DevicePlan::new(plan, kind, runner, &scope)?,
            None => None,
        };
        let container = match runner.config.kind {
            RunnerKind::Host => ContainerPlan::for_host(plan, &scope)?,
            _ => ContainerPlan::new(plan, runner, devices.as_ref(), &scope)?,
        };
        let runner_plan = Self {
            caches: caches(plan, &sources, &container.workdir, &scope)?,
            group: concurrency_group(plan, &scope)?,
            kinds: plan.config.kinds.clone(),
            own_variables: own_variables(plan),
            is_pod: matches!(runner.config.kind, RunnerKind::Kubernetes(_)),
            sources,
            container,
            devices,
            kind,
            scope,
        };
        let is_ours = |path: &&str| runner_plan.own_mount_points().any(|own| own == *path);
        if let Some(path) = runner_plan.container.options.mount_points().find(is_ours) {
            let error = Invalid::new(format!("`options` mount something at {path}, where the workspace or a cache is"));
            return Err(error.help("a source with `path` puts a local directory into the workspace"));
        }
        Ok(runner_plan)
    }

    /// If the Dockerfile is a pull request's, this keeps its `RUN --mount=type=cache` apart from all others'.
    pub fn cache_mount_key(&self, plan: &Plan) -> Option<String> {
        let (key, base) = cache_keys(plan, &self.sources, "build", false);
        let is_in_a_source = match &self.container.build.as_ref()?.context {
            BuildContext::InSource(..) => true,
            BuildContext::Directory(origin) => {
                let local = self.sources.iter().filter(|source| matches!(source.fetch, Fetch::Path));
                let context = plan.environment.absolute(origin.path());
                local
                    .flat_map(|source| &source.locations)
                    .any(|top| context.starts_with(plan.environment.absolute(top)))
            }
        };
        (base.is_some() && is_in_a_source).then_some(key)
    }

    /// The directories whose files are in memory, and so end with the container.
    pub fn memory_directories(&self) -> impl Iterator<Item = &str> {
        self.container.options.memory_mount_points().chain([CONTROL])
    }

    /// Where the workspace and the caches are.
    pub fn own_mount_points(&self) -> impl Iterator<Item = &str> {
        self.caches.iter().map(|cache| cache.path.as_str()).chain([self.container.workdir.as_str()])
    }

    /// The places below the workspace where something else is mounted.
    pub fn mounted_in_workspace(&self) -> Vec<PathBuf> {
        let mounted = self.container.options.mount_points().chain(self.caches.iter().map(|cache| cache.path.as_str()));
        mounted
            .filter_map(|point| Some(Path::new(point).strip_prefix(&self.container.workdir).ok()?.to_owned()))
            .collect()
    }

    /// Whether a path in the container, with no link in it, is a file of the host.
    pub fn is_host_path(&self, path: &str) -> bool {
        let is_below = |point: &&str| Path::new(path).starts_with(point);
        let drivers = self.kind.iter().flat_map(|kind| &kind.mounts).map(String::as_str).chain([DRIVER]);
        let theirs = self.container.options.host_mount_points().chain(drivers);
        theirs.filter(is_below).map(str::len).max() > self.own_mount_points().filter(is_below).map(str::len).max()
    }

    /// For the reason of a kill for memory.
    pub fn memory_limit(&self) -> String {
        match self.container.options.host.memory {
            0 => "the container has no limit of its own".into(),
            bytes => format!("the limit is {}", show_size(bytes)),
        }
    }
}

fn caches(plan: &Plan, sources: &[SourcePlan], workdir: &str, scope: &Scope) -> Result<Vec<Cache>, Invalid> {
    let mut caches = Vec::new();
    for (name, cache) in &plan.job.caches {
        let written = &cache.path;
        let Some(text) = scope.resolve(written)?.filter(|text| !text.is_empty()) else { continue };
        if text.starts_with(['~', '$']) && !text.starts_pending() {
            return Err(written.span.error("no shell expands a cache's path").help("write it out in full"));
        }
        let path = Path::new(workdir).join(&*text).display().to_string();
        let (key, base) = cache_keys(plan, sources, name, cache.shared);
        caches.push(Cache { name: name.clone(), path, key, base });
    }
    Ok(caches)
}

/// The key of this run's cache of that name, and that of the cache which it starts as a copy of.
fn cache_keys(plan: &Plan, sources: &[SourcePlan], name: &str, is_shared: bool) -> (String, Option<String>) {
    let owner = cache_owner(plan);
    let base = CacheUsers::Branches.key(name, &owner);
    // A source may name a pull request of any repository, so its number alone is not enough.
    match (plan.request.pr, sources.iter().find_map(SourcePlan::pull_request)) {
        (None, None) => (base, None),
        _ if is_shared => (CacheUsers::AllPullRequests.key(name, &owner), None),
        (Some(number), _) => (CacheUsers::PullRequest(number).key(name, &owner), Some(base)),
        (None, Some((location, number))) => {
            (CacheUsers::PullRequest(number).key(name, &format!("{owner} {location}")), Some(base))
        }
    }
}

fn own_variables(plan: &Plan) -> Vec<String> {
    let Plan { job, request, .. } = plan;
    let in_file = job.env.keys().chain(job.phases.iter().flat_map(|phase| phase.env.keys()));
    let of_params = job.params.values().flat_map(|param| &param.env).map(ToString::to_string);
    let by_flag = request.env.iter().map(|(name, _)| name.to_string());
    in_file.map(ToString::to_string).chain(of_params).chain(by_flag).collect()
}

fn cache_owner(plan: &Plan) -> String {
    let owner = plan.change.repo.as_ref().map_or_else(|| format!("job {}", plan.job.name), |repo| repo.to_lowercase());
    if plan.is_foreign() { format!("from elsewhere: {owner}") } else { owner }
}

fn concurrency_group(plan: &Plan, scope: &Scope) -> Result<Option<Group>, Invalid> {
    let Some(name) = scope.get_text(&plan.job.concurrency)? else { return Ok(None) };
    // Looking into a pull request must not cancel its run.
    if plan.request.shell == ShellMode::Only || plan.is_foreign() {
        return Ok(None);
    }
    let repo = plan.change.repo.as_deref().unwrap_or_default().to_lowercase();
    let cell = plan.params.matrix_cell().unwrap_or_default();
    let shard = plan.request.shard.map(|shard| format!("\n{shard}")).unwrap_or_default();
    Ok(Some(Group { key: hex::encode(&Sha256::digest(format!("{repo}\n{name}\n{cell}{shard}"))[..16]), name }))
}

impl RunnerPlan {
    /// Whether the container may only ever have the cards that it holds, so that it must be replaced.
    pub fn is_confined(&self) -> bool {
        self.devices.is_some() && !self.container.options.host.privileged
    }

    /// Whether the job's cards are closed to all other containers until its own has stopped.
    pub fn must_stop_to_release(&self) -> bool {
        self.is_confined() && self.devices.as_ref().is_some_and(|devices| devices.kind.exclusive)
    }

    /// The kinds whose variables should say "no cards". A job without `devices` that takes cards
    /// by its `options` is left to it.
    pub fn hidden_kinds(&self) -> impl Iterator<Item = &Arc<Kind>> {
        let options = &self.container.options;
        let is_by_hand = |kind: &Kind| {
            let host = &options.host;
            let is_card =
                |device: &Device| kind.minor_of(&device.path_on_host).is_some() || device.path_on_host == "/dev/dri";
            // A render node alone is often for video, on any vendor's GPU.
            let can_compute = !kind.is_found_in_kernel()
                || host.devices.iter().any(|device| kind.shared_nodes.contains(&device.path_on_host));
            !host.device_requests.is_empty()
                || kind.runtime.as_ref() == Some(&host.runtime)
                || host.devices.iter().any(is_card) && can_compute
                || options.env.keys().any(|name| kind.reads(name))
        };
        let hides = self.kind.is_some() || !self.kinds.iter().any(|kind| is_by_hand(kind));
        hides.then(|| self.kinds.iter()).into_iter().flatten()
    }

    /// The variable in which the vendor's runtime is told of the job's cards.
    pub fn runtime_variable(&self) -> Option<&str> {
        self.devices.as_ref()?.kind.runtime_env.as_deref()
    }

    /// In a pod, that variable is the device plugin's to set.
    fn is_ours_to_set(&self, name: &str) -> bool {
        !self.is_pod || self.runtime_variable() != Some(name)
    }

    /// Variables that say "no cards", which the job's own may override. Every script gets them.
    pub fn without_cards(&self) -> IndexMap<String, String> {
        let runtimes = self.hidden_kinds().flat_map(|kind| &kind.runtime_env).filter(|name| self.is_ours_to_set(name));
        let mut all = IndexMap::from_iter(runtimes.map(|name| (name.to_string(), "void".to_owned())));
        if self.devices.is_none() {
            all.extend(self.hidden_from_libraries());
        }
        all
    }

    /// Only for a script without cards: one vendor's library may obey another's variable, as HIP obeys CUDA's.
    fn hidden_from_libraries(&self) -> impl Iterator<Item = (String, String)> {
        // A job without `devices` may choose cards by one variable of a library, and the others must not undo that.
        let is_own = |name: &str| self.devices.is_none() && self.own_variables.iter().any(|own| own == name);
        let chosen = self.kinds.iter().filter(|kind| kind.library_variables().any(is_own));
        let spared = Vec::from_iter(chosen.flat_map(|kind| kind.library_variables()).filter(|name| !is_own(name)));
        let names = self.hidden_kinds().flat_map(|kind| kind.library_variables());
        names.filter(move |name| !spared.contains(name)).map(|name| (name.to_owned(), String::new()))
    }

    /// Variables that name `cards`, which nothing overrides.
    pub fn with_cards(&self, cards: &[Card], sees_no_others: bool) -> IndexMap<String, String> {
        let mut all = IndexMap::new();
        if let Some(devices) = &self.devices {
            if cards.is_empty() {
                all.extend(self.hidden_from_libraries());
            }
            all.extend(devices.kind.variables(cards, sees_no_others));
            all.retain(|name, _| self.is_ours_to_set(name));
        }
        all.insert("JOBRUN_DEVICES".into(), joined(&ids(cards), ","));
        all
    }

    /// What expressions see as `devices`.
    pub(super) fn device_facts(&self, pool: &[Card], leased: &[Card]) -> Value {
        let healthy: Vec<Card> = pool.iter().filter(|card| card.unhealthy.is_none()).cloned().collect();
        let cards = if leased.is_empty() { &healthy } else { leased };
        let count = match &self.devices {
            Some(devices) if leased.is_empty() => devices.count_among(healthy.len()),
            _ => leased.len(),
        };
        let mut capabilities: Vec<&str> = cards.iter().filter_map(|card| card.capability.as_deref()).collect();
        capabilities.sort_by_key(|capability| (capability.len(), *capability));
        capabilities.dedup();
        json!({"count": count, "capability": capabilities.join(","), "ids": ids(leased)})
    }
}

impl RunnerPlan {
    pub fn longest_source_wait(&self) -> Duration {
        self.sources.iter().filter_map(|source| source.wait).max().unwrap_or_default()
    }
}
