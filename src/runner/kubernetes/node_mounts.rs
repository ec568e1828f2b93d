//! Finds jobrun's own files in the directories of the node that a job mounts.
//!
//! Only a running pod can tell whether its node has them, and its mounts cannot change.

use std::path::Path;

use super::{manifest::Hiding, pod::RunningPod};
use crate::{
    lang::docker_flags::without_dots,
    model::Fault,
    plan::RunnerPlan,
    runner::covers::{Cover, Exposed, OwnFiles, covers_for, look_at},
    shell::Shell,
    spec::config::{CacheStore, ClusterConfig},
    store::home::Home,
};

#[derive(Default)]
pub struct NodeMounts {
    /// What the next pod needs.
    pub hiding: Hiding,
    /// The places that it does not cover yet.
    exposed: Vec<Exposed>,
    _own_files: Option<OwnFiles>,
}

impl NodeMounts {
    pub async fn new(runner_plan: &RunnerPlan, cluster: &ClusterConfig, home: &Home) -> Result<Self, Fault> {
        let binds = runner_plan.container.options.binds();
        if binds.is_empty() {
            return Ok(Self::default());
        }
        let mut own_files = OwnFiles::of(home).await;
        let store = match &cluster.caches {
            Some(CacheStore::HostPath(top)) => Some(without_dots(Path::new(top))),
            _ => None,
        };
        own_files.paths.extend(store.clone());
        let mut exposed = own_files.exposed_by(runner_plan, binds, Vec::new()).await?;
        let mut hiding = Hiding::default();
        // The kubelet makes the store for a job that has caches, so there is no need to look for it.
        if !runner_plan.caches.is_empty() {
            let stores = exposed.extract_if(.., |place| Some(&place.on_host) == store.as_ref());
            hiding
                .covers
                .extend(stores.map(|place| Cover { path: place.path.display().to_string(), is_directory: true }));
        }
        Ok(Self { hiding, exposed, _own_files: Some(own_files) })
    }

    /// Returns whether the pod can see any of those files. `hiding` then covers them too.
    pub async fn hide_what_is_seen(&mut self, pod: &RunningPod, node: &str) -> Result<bool, Fault> {
        if self.exposed.is_empty() {
            return Ok(false);
        }
        let covers = covers_for(&self.exposed, &pod.ask(&look_at(&self.exposed)).await?)?;
        if covers.is_empty() {
            return Ok(false);
        }
        self.hiding.covers.extend(covers);
        self.hiding.node = Some(node.to_owned());
        Ok(true)
    }
}
