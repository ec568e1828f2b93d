//! A `kubernetes` runner's settings.

use std::{fmt::Debug, path::PathBuf, time::Duration};

use indexmap::IndexMap;
use k8s_openapi::api::core::v1::Toleration;
use serde::{Deserialize, Serialize};

use crate::{
    base::{Invalid, Label},
    lang::yaml::{FromNode, Located, Node},
};

const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(3600);

/// Which cluster, and which namespace. What is left out comes from the kubeconfig, or the pod that jobrun is in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterAddress {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Debug, Clone)]
pub struct ClusterConfig {
    pub address: ClusterAddress,
    pub node_selector: IndexMap<String, String>,
    pub tolerations: Vec<Toleration>,
    pub service_account: Option<String>,
    pub pull_secrets: Vec<String>,
    pub runtime_class: Option<String>,
    pub scheduler_name: Option<String>,
    pub priority_class: Option<String>,
    /// For the Job and for its pod.
    pub labels: IndexMap<String, String>,
    /// For the Job and for its pod.
    pub annotations: IndexMap<String, String>,
    /// Extended resources by kind of card, in place of the kinds' own.
    pub resources: IndexMap<Label, String>,
    pub caches: Option<CacheStore>,
    /// How long a pod may take to start, apart from waiting for cards.
    pub start_timeout: Duration,
}

#[derive(Debug, Clone)]
pub enum CacheStore {
    Claim(String),
    HostPath(String),
}

impl FromNode for ClusterConfig {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&[
            "kubeconfig",
            "context",
            "namespace",
            "node_selector",
            "tolerations",
            "service_account",
            "pull_secrets",
            "runtime_class",
            "scheduler_name",
            "priority_class",
            "labels",
            "annotations",
            "resources",
            "caches",
            "start_timeout",
        ])?;
        let beside = |file: String| node.span.document.origin.beside(&file).path().to_owned();
        Ok(Self {
            address: ClusterAddress {
                kubeconfig: fields.optional("kubeconfig")?.map(beside),
                context: fields.optional("context")?,
                namespace: fields.optional::<Label>("namespace")?.map(|name| name.to_string()),
            },
            node_selector: fields.or_default("node_selector")?,
            tolerations: fields.or_default("tolerations")?,
            service_account: fields.optional("service_account")?,
            pull_secrets: fields.or_default("pull_secrets")?,
            runtime_class: fields.optional("runtime_class")?,
            scheduler_name: fields.optional("scheduler_name")?,
            priority_class: fields.optional("priority_class")?,
            labels: metadata(fields.or_default("labels")?)?,
            annotations: metadata(fields.or_default("annotations")?)?,
            resources: fields.or_default("resources")?,
            caches: fields.optional("caches")?,
            start_timeout: fields.optional("start_timeout")?.unwrap_or(DEFAULT_START_TIMEOUT),
        })
    }
}

/// Labels or annotations. jobrun finds its Jobs by its own, so those cannot be set.
fn metadata(written: IndexMap<String, Located<String>>) -> Result<IndexMap<String, String>, Invalid> {
    if let Some((name, value)) = written.iter().find(|(name, _)| name.starts_with("jobrun.")) {
        return Err(value
            .span
            .error(format!("`{name}` cannot be set: names that start with `jobrun.` are jobrun's own")));
    }
    Ok(written.into_iter().map(|(name, value)| (name, value.value)).collect())
}

impl FromNode for Toleration {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["key", "operator", "value", "effect", "tolerationSeconds"])?;
        Ok(Self {
            key: fields.optional("key")?,
            operator: fields.optional("operator")?,
            value: fields.optional("value")?,
            effect: fields.optional("effect")?,
            toleration_seconds: fields.optional::<u32>("tolerationSeconds")?.map(i64::from),
        })
    }
}

impl FromNode for CacheStore {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        const KEYS: &[&str] = &["claim", "host_path"];
        let fields = node.fields(KEYS)?;
        let key = fields.one_of(KEYS)?;
        match fields.required::<Located<String>>(key)? {
            Located { value, .. } if key == "claim" => Ok(Self::Claim(value)),
            Located { value, .. } if value.starts_with('/') => Ok(Self::HostPath(value)),
            Located { span, .. } => Err(span.error("a node's directory is given by its absolute path")),
        }
    }
}
