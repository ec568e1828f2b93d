//! From a suspended Job to a running pod that dies with jobrun.

use std::{collections::HashSet, time::Duration};

use futures::{
    TryFutureExt, TryStreamExt,
    future::{err, ok, try_join},
};
use k8s_openapi::api::{batch::v1::Job, core::v1::Event};
use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use tokio::time::Instant;

use super::{
    KubernetesRunner, Submission, Submitted,
    cluster::{CANCEL_NOTE, began},
    watch::follow,
};
use crate::{
    base::{names::RUN_LABEL, units::show_duration},
    model::{
        cancel,
        event::{self, Awaited},
        outcome::{Fault, FaultKind, Outcome},
    },
    plan::Site,
    runner::pull::{self, PULL_TRIES},
};

/// Where a pod came to run.
pub struct Placed {
    pub pod: String,
    pub node: String,
    /// When it got its node, and so its cards.
    pub since: Instant,
}

/// The Job tries again after any failure, which helps only with a full quota or a passing error.
fn is_refusal(message: &str) -> bool {
    ["is forbidden", "is invalid", "denied the request"].iter().any(|words| message.contains(words))
        && !is_queue(message)
}

fn refused(cause: &str) -> Fault {
    let mut reason = format!("the cluster refuses the pod: {cause}");
    if cause.contains(r#"PodSecurity "restricted"#) {
        reason += "; that policy takes a `container.user` that is not root, no privileges, and no folder of the node";
    }
    FaultKind::Engine.because(reason)
}

/// Whether the pod only waits for what other pods have.
fn is_queue(message: &str) -> bool {
    // The last is Volcano's, for a queue that has no room.
    ["insufficient", "exceeded quota", "pod group is not ready"]
        .iter()
        .any(|words| message.to_lowercase().contains(words))
}

impl KubernetesRunner {
    /// Creates the Job, starts to listen to what happens to it, and joins the concurrency group.
    pub(super) async fn submit(&self, site: &Site, submission: &Submission) -> Result<(), Outcome> {
        let job = submission.manifest.clone();
        let cluster = self.cluster.clone();
        let creating = async move {
            cluster.call("create a Job on", cluster.api::<Job>().create(&Default::default(), &job)).await
        };
        let job = self.making.spawn(creating).await.expect("a request does not panic")?;
        self.listen(self.submitted.get_or_init(|| Submitted {
            name: job.name_any(),
            site: site.clone(),
            queue: submission.queue.clone(),
            cards: submission.cards,
            pod: Default::default(),
        }));
        match &site.group {
            Some(group) => self.context.join_group(&self.cluster, group, began(&job).as_millisecond()).await,
            None => Ok(()),
        }
    }

    fn listen(&self, Submitted { name, site, pod, .. }: &Submitted) {
        let pods = follow(self.cluster.api(), ListParams::default().labels(&format!("job-name={name}")));
        let jobs = follow(self.cluster.api::<Job>(), ListParams::default().fields(&format!("metadata.name={name}")));
        let (latest, loss, cancel, own_site) =
            (pod.clone(), self.loss.clone(), self.context.cancel.clone(), site.clone());
        let following_pod = pods.try_for_each({
            let (latest, loss) = (latest.clone(), loss.clone());
            move |seen| {
                seen.end(&own_site).into_iter().for_each(|cause| loss.declare(cause));
                latest.send_replace(Some(seen));
                ok(())
            }
        });
        let following_job = jobs.try_for_each(move |seen| {
            match seen.object.annotations().get(CANCEL_NOTE).map(String::as_str) {
                Some("superseded") => cancel.request(cancel::SUPERSEDED),
                Some(_) => cancel.request("cancelled through the cluster, by jobrun cancel"),
                // A pod says better why it went.
                None if seen.deleted && latest.borrow().is_none() => {
                    return err(FaultKind::Engine.because("the Job was deleted"));
                }
                None => {}
            }
            ok(())
        });
        self.beside(
            try_join(following_pod, following_job).map_ok_or_else(move |fault| loss.declare(fault.into()), drop),
        );
    }

    /// Lets the Job make its pod, and waits until that runs.
    pub(super) async fn place_pod(&self) -> Result<Placed, Fault> {
        let Submitted { name, site, pod, queue, .. } = self.submitted();
        let mut card_wait = site.devices.as_ref().map(|_| self.context.events.card_wait());
        if queue.is_none() {
            self.cluster.change(name, json!({"spec": {"suspend": false}})).await?;
        }
        let (asked, mut changes, mut said) = (Instant::now(), pod.subscribe(), HashSet::new());
        let (mut placed, mut why, mut left_queue) = (None, String::new(), asked);
        let mut every = tokio::time::interval_at(asked + Duration::from_secs(2), Duration::from_secs(2));
        loop {
            let mut reasons = Vec::new();
            tokio::select! {
                _ = changes.changed() => {}
                _ = every.tick() => reasons = self.complaints().await?,
            }
            if let Some(seen) = changes.borrow_and_update().as_ref() {
                seen.obstacle(site).map_or(Ok(()), Err)?;
                if placed.is_none() && seen.node().is_some() {
                    placed = Some(Instant::now());
                    drop(card_wait.take());
                }
                if let (true, Some(node), Some(since)) = (seen.is_running(), seen.node(), placed) {
                    return Ok(Placed { pod: seen.object.name_any(), node: node.to_owned(), since });
                }
                reasons.extend(seen.why_pending());
            }
            let held_by = queue.as_ref().filter(|_| pod.borrow().is_none() && reasons.is_empty());
            reasons.extend(held_by.map(|queue| format!("Kueue has not admitted the Job from the queue {queue}")));
            for reason in reasons {
                why = format!(": {reason}");
                if said.insert(reason) {
                    self.context.events.note(format!("pod: waiting for the cluster{why}"));
                }
            }
            let is_queued = placed.is_none() && (held_by.is_some() || is_queue(&why));
            let (kind, since, limit, key) = match site.devices.as_ref().filter(|_| is_queued) {
                Some(devices) => {
                    left_queue = Instant::now();
                    (FaultKind::Device, asked, devices.wait, "devices.wait")
                }
                None => (FaultKind::Engine, left_queue, self.config.start_timeout, "start_timeout"),
            };
            self.context.events.send(event::Event::Waiting { what: Awaited::Pod, so_far: asked.elapsed() });
            if since.elapsed() > limit {
                return Err(kind.because(format!("the pod did not start within {} ({key}){why}", show_duration(limit))));
            }
        }
    }

    /// Warnings that only events tell of. It fails if the pod is refused for good.
    async fn complaints(&self) -> Result<Vec<String>, Fault> {
        let submitted = self.submitted();
        // A watch that broke off may have missed this.
        if self
            .cluster
            .jobs(&format!("{RUN_LABEL}={}", self.context.plan.run_id))
            .await
            .is_ok_and(|jobs| jobs.is_empty())
        {
            return Err(FaultKind::Engine.because("the Job was deleted"));
        }
        let subject = submitted.pod.borrow().as_ref().map_or(submitted.name.clone(), |seen| seen.object.name_any());
        let which = ListParams::default().fields(&format!("type=Warning,involvedObject.name={subject}"));
        let events = self.cluster.call("list the events on", self.cluster.api::<Event>().list(&which)).await;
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
                    if failed_pulls >= PULL_TRIES || pull::is_refusal(&message) {
                        let image = &submitted.site.container.image;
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
