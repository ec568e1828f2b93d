//! The job's container as a Kubernetes Job.
//!
//! A dry run shows it, so it is here even without the `kubernetes` feature.

pub mod cache_copies;
mod pod;
mod security;
mod storage;

use std::{collections::BTreeMap, time::Duration};

use indexmap::IndexMap;
use k8s_openapi::{
    api::{
        batch::v1::{Job, JobSpec},
        core::v1::{Affinity, NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodTemplateSpec},
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use pod::CardRequest;
use storage::{Storage, unless_default};

use crate::{
    base::{ABOUT_LABEL, BEGAN_LABEL, GROUP_LABEL, RUN_LABEL},
    cards::Count,
    plan::{DevicePlan, Plan, RunnerPlan, ShellMode},
    runner::covers::Cover,
    spec::config::ClusterConfig,
};

/// For the last phases and the artifacts.
const DEADLINE_MARGIN: Duration = Duration::from_secs(300);

pub struct JobManifest {
    pub job: Job,
    /// The same for a namespace with the `restricted` security policy, if the job can run like that.
    pub restricted: Option<Job>,
    /// How many the pod asks for.
    pub cards: usize,
}

/// What a pod needs so that its mounts do not show jobrun's own files.
#[derive(Default)]
pub struct Hiding {
    pub covers: Vec<Cover>,
    /// The node where those files were found. On any other, the covers would leave empty directories.
    pub node: Option<String>,
}

impl JobManifest {
    /// An error says what the job asks for that no pod can do.
    pub fn new(plan: &Plan, runner_plan: &RunnerPlan, cluster: &ClusterConfig) -> Result<Self, String> {
        Self::with_hiding(plan, runner_plan, cluster, &Hiding::default())
    }

    pub fn with_hiding(
        plan: &Plan,
        runner_plan: &RunnerPlan,
        cluster: &ClusterConfig,
        hiding: &Hiding,
    ) -> Result<Self, String> {
        security::check(plan, runner_plan)?;
        let cards = runner_plan.devices.as_ref().map(|devices| card_request(devices, cluster)).transpose()?;
        let mut storage = Storage::new(runner_plan, cluster.caches.as_ref());
        hiding.covers.iter().for_each(|cover| storage.add_cover(cover));
        let copiers = match &cluster.caches {
            Some(store) => cache_copies::containers(plan, runner_plan, store, pod_life(plan, cluster), &mut storage),
            None => Vec::new(),
        };
        let mut pod = pod::spec(runner_plan, cluster, &plan.environment.account, cards.as_ref(), storage, copiers);
        pod.affinity = hiding.node.as_deref().map(only_on);
        let template = PodTemplateSpec {
            metadata: Some(ObjectMeta {
                labels: combined(&cluster.labels, [(RUN_LABEL, plan.run_id.clone())]),
                annotations: combined(&cluster.annotations, []),
                ..Default::default()
            }),
            spec: Some(pod),
        };
        let spec = JobSpec {
            // Until the sources are here, so that no card waits for them.
            suspend: Some(true),
            backoff_limit: Some(0),
            ttl_seconds_after_finished: Some(0),
            active_deadline_seconds: Some(deadline(plan, runner_plan, cluster).as_secs().cast_signed()),
            template,
            ..Default::default()
        };
        let job = Job { metadata: metadata(plan, runner_plan, cluster), spec: Some(spec), status: None };
        let restricted = security::restricted(job.clone(), &runner_plan.container.options.host);
        Ok(Self { job, restricted, cards: cards.map_or(0, |cards| cards.count) })
    }
}

fn card_request(devices: &DevicePlan, cluster: &ClusterConfig) -> Result<CardRequest, String> {
    let kind = &devices.kind.name;
    let Some(resource) = cluster.resources.get(kind.as_str()).or(devices.kind.resource.as_ref()) else {
        return Err(format!("the kind {kind} has no `resource`"));
    };
    let count = match (devices.count, &devices.listed) {
        (_, Some(listed)) => devices.count_among(listed.len()).min(listed.len().max(devices.least_to_start)),
        (Count::Exactly(count), None) => count,
        (Count::All, None) => {
            return Err(format!("`count: all` needs the runner to say how many, as in `devices: {{{kind}: 8}}`"));
        }
    };
    Ok(CardRequest { resource: resource.clone(), count })
}

fn metadata(plan: &Plan, runner_plan: &RunnerPlan, cluster: &ClusterConfig) -> ObjectMeta {
    let mut labels = vec![(RUN_LABEL, plan.run_id.clone())];
    if let Some(group) = &runner_plan.group {
        labels.push((GROUP_LABEL, group.key.clone()));
    }
    let annotations = [(ABOUT_LABEL, plan.about()), (BEGAN_LABEL, plan.made.to_string())];
    ObjectMeta {
        generate_name: Some(format!("jobrun-{}-", plan.run_id)),
        namespace: cluster.address.namespace.clone(),
        labels: combined(&cluster.labels, labels),
        annotations: combined(&cluster.annotations, annotations),
        ..Default::default()
    }
}

/// When the cluster ends the Job by itself.
fn deadline(plan: &Plan, runner_plan: &RunnerPlan, cluster: &ClusterConfig) -> Duration {
    let for_cards = runner_plan.devices.as_ref().map(|devices| devices.wait).unwrap_or_default();
    runner_plan.longest_source_wait() + for_cards + pod_life(plan, cluster)
}

/// The longest time from when a pod has a node to its end.
fn pod_life(plan: &Plan, cluster: &ClusterConfig) -> Duration {
    let timeout = plan.timeout().unwrap_or_default();
    // An interactive shell gets the whole timeout again.
    let running = if plan.request.shell == ShellMode::None { timeout } else { timeout * 2 };
    cluster.start_timeout + running + DEADLINE_MARGIN
}

/// Unlike `nodeName`, this leaves the pod in the scheduler's queue until that node has room.
fn only_on(node: &str) -> Affinity {
    let name =
        NodeSelectorRequirement { key: "metadata.name".into(), operator: "In".into(), values: Some(vec![node.into()]) };
    let term = NodeSelectorTerm { match_fields: Some(vec![name]), ..Default::default() };
    let required = Some(NodeSelector { node_selector_terms: vec![term] });
    let node_affinity =
        NodeAffinity { required_during_scheduling_ignored_during_execution: required, ..Default::default() };
    Affinity { node_affinity: Some(node_affinity), ..Default::default() }
}

/// The runner's labels or annotations, and jobrun's own.
fn combined(
    configured: &IndexMap<String, String>,
    own: impl IntoIterator<Item = (&'static str, String)>,
) -> Option<BTreeMap<String, String>> {
    let own = own.into_iter().map(|(name, value)| (name.to_owned(), value));
    unless_default(configured.clone().into_iter().chain(own).collect())
}
