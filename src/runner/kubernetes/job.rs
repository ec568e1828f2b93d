//! A Job that jobrun has created, from its suspended start to a running pod.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{
    TryFutureExt, TryStreamExt,
    future::{err, ok, try_join},
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Pod},
};
use kube::{ResourceExt, api::ListParams, runtime::watcher};
use serde_json::json;
use tokio::time::Instant;

use super::{
    manifest::cache_copies::{COPIER, copied_caches},
    watch::{Seen, follow},
};
use crate::{
    base::{RUN_LABEL, show_duration},
    cluster::{CANCEL_NOTE, Cluster},
    engine::image,
    model::{Awaited, Fault, FaultKind, Loss},
    plan::RunnerPlan,
    runner::{cache_copies::CopyResult, context::Context},
};

/// How often the kubelet may fail to pull the image. It makes its own pauses between the tries.
const PULL_TRIES: u32 = 3;
/// How often the pod's events are read while it does not run.
const POLL: Duration = Duration::from_secs(2);

pub struct SubmittedJob {
    pub name: String,
    pub cluster: Cluster,
    pub context: Context,
    pub runner_plan: Arc<RunnerPlan>,
    /// How many cards it asks for.
    pub cards: usize,
    /// Set if Kueue, and not jobrun, decides when the Job makes its pod.
    pub queue: Option<String>,
    /// The pod as it was last seen.
    pub pod: tokio::sync::watch::Sender<Option<Seen<Pod>>>,
}

/// Where a pod came to run.
pub struct Placed {
    pub pod: String,
    pub node: String,
    /// The id of the image that the node has pulled.
    pub image: String,
    /// When it got its node, and so its cards.
    pub since: Instant,
    /// How long it waited for that.
    pub waited: Duration,
}

/// The Job tries again after any failure, which helps only with a full quota or a passing error.
fn is_refusal(message: &str) -> bool {
    ["is forbidden", "is invalid", "denied the request"].iter().any(|words| message.contains(words))
        && !is_queue(message)
}

fn refused(cause: &str) -> Fault {
    let mut reason = format!("the cluster refuses the pod: {cause}");
    if cause.contains(r#"PodSecurity "restricted"#) {
        reason +=
            "; that policy takes a `container.user` that is not root, no privileges, and no directory of the node";
    }
    FaultKind::Engine.because(reason)
}

/// Whether the pod only waits for what other pods have.
fn is_queue(message: &str) -> bool {
    // The last two are for cards that a DRA driver offers, and for a queue of Volcano's that has no room.
    ["insufficient", "exceeded quota", "cannot allocate all claims", "pod group is not ready"]
        .iter()
        .any(|words| message.to_lowercase().contains(words))
}

impl SubmittedJob {
    /// Keeps `pod` up to date, passes on a cancel, and declares the pod's end, until it is dropped.
    pub fn follow(&self, loss: Loss) -> impl Future<Output = ()> + use<> {
        let name = &self.name;
        let pods = follow(self.cluster.api(), watcher::Config::default().labels(&format!("job-name={name}")));
        let jobs =
            follow(self.cluster.api::<Job>(), watcher::Config::default().fields(&format!("metadata.name={name}")));
        let following_pod = pods.try_for_each({
            let latest = self.pod.clone();
            let runner_plan = self.runner_plan.clone();
            let loss = loss.clone();
            move |seen| {
                seen.end(&runner_plan).into_iter().for_each(|cause| loss.declare(cause));
                latest.send_replace(Some(seen));
                ok(())
            }
        });
        let latest = self.pod.clone();
        let inbox = self.context.inbox();
        let following_job = jobs.try_for_each(move |seen| {
            match seen.object.annotations().get(CANCEL_NOTE).map(String::as_str) {
                Some(word) => inbox.receive(word, "the cluster"),
                // A pod says better why it went.
                None if seen.deleted && latest.borrow().is_none() => {
                    return err(FaultKind::Engine.because("the Job was deleted"));
                }
                None => {}
            }
            ok(())
        });
        try_join(following_pod, following_job).map_ok_or_else(move |fault| loss.declare(fault.into()), drop)
    }

    /// Lets the Job make its pod, and waits until that runs.
    pub async fn place_pod(&self, start_timeout: Duration) -> Result<Placed, Fault> {
        let Self { name, runner_plan, pod, queue, .. } = self;
        let mut card_wait = runner_plan.devices.as_ref().map(|_| self.context.events.card_wait());
        if queue.is_none() {
            self.cluster.change(name, json!({"spec": {"suspend": false}})).await?;
        }
        let asked = Instant::now();
        let mut changes = pod.subscribe();
        let mut every = tokio::time::interval_at(asked + POLL, POLL);
        let mut placed = None;
        let mut left_queue = asked;
        // The cluster's reasons for the wait: all so far, and the last as it goes into a message.
        let mut reasons_told = HashSet::new();
        let mut why = String::new();
        loop {
            let mut reasons = Vec::new();
            tokio::select! {
                _ = changes.changed() => {}
                _ = every.tick() => reasons = self.complaints().await?,
            }
            if let Some(seen) = changes.borrow_and_update().as_ref() {
                seen.obstacle(runner_plan).map_or(Ok(()), Err)?;
                if placed.is_none() && seen.node().is_some() {
                    placed = Some(Instant::now());
                    drop(card_wait.take());
                }
                if let (true, Some(node), Some(since)) = (seen.is_running(), seen.node(), placed) {
                    for ((cache, _), words) in copied_caches(runner_plan).zip(seen.init_messages(COPIER)) {
                        CopyResult::parse(&words).tell(cache, &self.context.events);
                    }
                    let containers =
                        seen.object.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
                    return Ok(Placed {
                        image: containers.map(|container| container.image_id.as_str()).collect(),
                        pod: seen.object.name_any(),
                        node: node.to_owned(),
                        since,
                        waited: since - asked,
                    });
                }
                reasons.extend(seen.why_pending());
            }
            let held_by = if pod.borrow().is_none() && reasons.is_empty() { queue.as_ref() } else { None };
            reasons.extend(held_by.map(|queue| format!("Kueue has not admitted the Job from the queue {queue}")));
            for reason in reasons {
                why = format!(": {reason}");
                if reasons_told.insert(reason) {
                    self.context.events.note(format!("pod: waiting for the cluster{why}"));
                }
            }
            let is_queued = placed.is_none() && (held_by.is_some() || is_queue(&why));
            let (kind, since, limit, key) = match &runner_plan.devices {
                Some(devices) if is_queued => {
                    left_queue = Instant::now();
                    (FaultKind::Device, asked, devices.wait, "devices.wait")
                }
                _ => (FaultKind::Engine, left_queue, start_timeout, "start_timeout"),
            };
            self.context.events.send(crate::model::Event::Waiting { what: Awaited::Pod, so_far: asked.elapsed() });
            if since.elapsed() > limit {
                return Err(kind.because(format!("the pod did not start within {} ({key}){why}", show_duration(limit))));
            }
        }
    }

    /// Warnings that only events tell of. It fails if the pod is refused for good.
    async fn complaints(&self) -> Result<Vec<String>, Fault> {
        // A watch that broke off may have missed this.
        if self
            .cluster
            .jobs(&format!("{RUN_LABEL}={}", self.context.plan.run_id))
            .await
            .is_ok_and(|jobs| jobs.is_empty())
        {
            return Err(FaultKind::Engine.because("the Job was deleted"));
        }
        let subject = self.pod.borrow().as_ref().map_or(self.name.clone(), |seen| seen.object.name_any());
        let which = ListParams::default().fields(&format!("type=Warning,involvedObject.name={subject}"));
        let api = self.cluster.api::<Event>();
        let events = self.cluster.call("list the events on", || api.list(&which)).await;
        let mut complaints = Vec::new();
        let mut failed_pulls = 0;
        for event in events.into_iter().flatten() {
            let message = event.message.unwrap_or_default();
            // Each try names another pod.
            let cause = message.split_once(" is forbidden: ").map_or(&*message, |(_, cause)| cause);
            match event.reason.as_deref() {
                Some("FailedCreate") if is_refusal(&message) => {
                    return Err(refused(cause));
                }
                // The kubelet tries again by itself, and repeats the last failure in other words meanwhile.
                Some("Failed") if message.starts_with("Failed to pull image") => {
                    failed_pulls += event.count.unwrap_or(1).unsigned_abs();
                    if failed_pulls >= PULL_TRIES || image::is_refusal(&message) {
                        let image = &self.runner_plan.container.image;
                        return Err(FaultKind::Image.because(format!("cannot pull {image}: {message}")));
                    }
                    complaints.push(message);
                }
                Some("Failed") if message.contains("ImagePull") => {}
                Some("FailedScheduling") => {}
                _ => complaints.push(cause.to_owned()),
            }
        }
        Ok(complaints)
    }
}
