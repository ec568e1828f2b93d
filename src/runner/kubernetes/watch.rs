//! Follows a run's Job and pod, and reads from them why the pod waits or has ended.

use std::{fmt::Debug, future::ready};

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Pod};
use kube::{
    Api, Resource,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;

use crate::{
    model::{Fault, FaultKind, Outcome},
    plan::RunnerPlan,
};

/// An object as it was last heard of.
#[derive(Clone)]
pub struct Seen<K> {
    pub object: K,
    pub deleted: bool,
}

/// Every state of the objects that `which` selects, for ever. A watch that breaks off is begun again,
/// so the only error is that the account may not look.
pub fn follow<K>(api: Api<K>, which: watcher::Config) -> impl Stream<Item = Result<Seen<K>, Fault>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher(api, which).default_backoff().filter_map(|event| {
        ready(match event {
            Ok(Event::InitApply(object) | Event::Apply(object)) => Some(Ok(Seen { object, deleted: false })),
            Ok(Event::Delete(object)) => Some(Ok(Seen { object, deleted: true })),
            Ok(Event::Init | Event::InitDone) => None,
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchFailed(kube::Error::Api(status))
                | watcher::Error::WatchError(status),
            ) if status.code == 403 => Some(Err(FaultKind::Engine.because(status.message))),
            Err(error) => {
                tracing::debug!("a watch broke off: {error}");
                None
            }
        })
    })
}

fn with_message(reason: Option<&str>, message: Option<&str>) -> String {
    [reason, message].into_iter().flatten().collect::<Vec<_>>().join(": ")
}

impl Seen<Pod> {
    /// Those of the containers that come first, then the job's.
    fn states(&self) -> impl Iterator<Item = &ContainerState> {
        let lists =
            self.object.status.iter().flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
        lists.flatten().flatten().filter_map(|container| container.state.as_ref())
    }

    /// The message of a condition that has this status.
    fn condition(&self, name: &str, status: &str) -> Option<String> {
        let mut conditions = self.object.status.as_ref()?.conditions.iter().flatten();
        let found = conditions.find(|condition| condition.type_ == name && condition.status == status)?;
        Some(found.message.clone().or(found.reason.clone()).unwrap_or_default())
    }

    /// What the init containers whose names have this start have left in their statuses, in order.
    pub fn init_messages(&self, prefix: &str) -> Vec<String> {
        let statuses = self.object.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        let message = |status: &ContainerStatus| status.state.as_ref()?.terminated.as_ref()?.message.clone();
        statuses
            .filter(|status| status.name.starts_with(prefix))
            .map(|status| message(status).unwrap_or_default())
            .collect()
    }

    pub fn node(&self) -> Option<&str> {
        self.object.spec.as_ref()?.node_name.as_deref()
    }

    pub fn is_running(&self) -> bool {
        self.object.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running"))
    }

    /// The scheduler's words.
    pub fn why_pending(&self) -> Option<String> {
        self.condition("PodScheduled", "False")
    }

    /// Why the pod will never start.
    pub fn obstacle(&self, runner_plan: &RunnerPlan) -> Option<Fault> {
        self.states().filter_map(|state| state.waiting.as_ref()).find_map(|waiting| {
            let reason = waiting.reason.as_deref()?;
            let words = with_message(waiting.reason.as_deref(), waiting.message.as_deref());
            match reason {
                // The pod's events tell whether another try can help.
                "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => None,
                _ if reason.contains("Image") => {
                    Some(FaultKind::Image.because(format!("cannot pull {}: {words}", runner_plan.container.image)))
                }
                _ if reason.ends_with("Error") => {
                    Some(FaultKind::Engine.because(format!("the pod cannot start: {words}")))
                }
                _ => None,
            }
        })
    }

    /// Why the pod has ended or is being ended, if its state says so.
    pub fn end(&self, runner_plan: &RunnerPlan) -> Option<Outcome> {
        let status = self.object.status.clone().unwrap_or_default();
        let last = self.states().filter_map(|state| state.terminated.as_ref()).last();
        let is_over = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
        let words = with_message(status.reason.as_deref(), status.message.as_deref());
        let reason = match (self.condition("DisruptionTarget", "True"), last.and_then(|last| last.reason.as_deref())) {
            (Some(why), _) => format!("the pod was evicted: {why}"),
            (_, Some("OOMKilled")) => {
                let reason = format!("the container was killed for lack of memory ({})", runner_plan.memory_limit());
                return Some(Outcome::Failed { code: 137, reason });
            }
            (_, Some("StartError")) => {
                let image = &runner_plan.container.image;
                let why = last?.message.as_deref().unwrap_or_default();
                let kind = if why.contains("/bin/sh") { FaultKind::Image } else { FaultKind::Engine };
                return Some(kind.because(format!("cannot run /bin/sh in the image {image}: {why}")).into());
            }
            _ if is_over && !words.is_empty() => format!("the cluster ended the pod: {words}"),
            _ if is_over => {
                let words = last.and_then(|last| last.message.as_deref()?.lines().next());
                with_message(Some("the pod ended, and not by jobrun"), words)
            }
            _ if self.deleted || self.object.metadata.deletion_timestamp.is_some() => "the pod was deleted".into(),
            _ => return None,
        };
        Some(FaultKind::Engine.because(reason).into())
    }
}
