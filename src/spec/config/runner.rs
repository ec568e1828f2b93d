//! One runner of the config.

use std::{num::NonZeroU8, path::PathBuf};

use indexmap::IndexMap;

use super::cluster::ClusterConfig;
use crate::{
    base::{Invalid, Label},
    cards::CardId,
    lang::{
        expr::Words,
        yaml::{FromNode, Located, Node},
    },
};

#[derive(Debug, Clone)]
pub struct RunnerConfig {
    pub kind: RunnerKind,
    /// `docker run` flags for every job.
    pub options: Words,
    /// The cards that jobrun may use, by kind. Without this, all that it finds.
    pub devices: Option<IndexMap<Label, Listed>>,
    /// What a job's `runs_on` can ask for.
    pub labels: Vec<Label>,
    /// A job goes to whichever runner of a pool has the least to do.
    pub pool: Option<Label>,
}

/// Card ids, or nothing for `all`.
#[derive(Debug, Clone)]
pub struct Listed(pub Option<Vec<CardId>>);

impl FromNode for Listed {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let is_all = node.text().is_ok_and(|text| text.eq_ignore_ascii_case("all"));
        (!is_all).then(|| node.decode()).transpose().map(Self)
    }
}

impl RunnerConfig {
    /// One that exists without any config.
    pub fn built_in(kind: RunnerKind) -> Self {
        Self { kind, options: Words::default(), devices: None, labels: Vec::new(), pool: None }
    }

    pub fn has_label(&self, wanted: &str) -> bool {
        self.labels.iter().any(|label| label.eq_ignore_ascii_case(wanted))
    }

    /// The cards of a kind that this runner lists, or nothing if they are to be found.
    pub fn listed(&self, kind: &str) -> Option<Vec<CardId>> {
        let found = self.devices.as_ref()?.iter().find(|(name, _)| name.eq_ignore_ascii_case(kind));
        found.map_or(Some(Vec::new()), |(_, listed)| listed.0.clone())
    }
}

#[derive(Debug, Clone)]
pub enum RunnerKind {
    Docker(DockerConfig),
    Kubernetes(Box<ClusterConfig>),
    /// Local processes, with no container.
    Host,
}

#[derive(Debug, Clone, Default)]
pub struct DockerConfig {
    /// Without one, the engine that the `docker` command would use.
    pub address: Option<String>,
    /// A directory with `ca.pem`, and perhaps `cert.pem` and `key.pem`.
    pub tls: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct NamedRunner {
    pub name: String,
    pub config: RunnerConfig,
}

impl NamedRunner {
    pub fn pool(&self) -> Option<&str> {
        self.config.pool.as_deref()
    }

    pub fn is_host(&self) -> bool {
        matches!(self.config.kind, RunnerKind::Host)
    }
}

impl FromNode for RunnerConfig {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["docker", "kubernetes", "host", "tls", "options", "devices", "labels", "pool"])?;
        let kind = match fields.one_of(&["docker", "kubernetes", "host"])? {
            "docker" => {
                let Located::<String> { value, span } = fields.required("docker")?;
                if !value.is_empty() && !["unix://", "tcp://", "ssh://"].iter().any(|scheme| value.starts_with(scheme))
                {
                    return Err(span.error("an engine's address starts with unix://, tcp:// or ssh://"));
                }
                if !value.starts_with("tcp://") {
                    fields.refuse(&["tls"], "an address that is not tcp://")?;
                }
                let tls = fields
                    .optional::<String>("tls")?
                    .map(|directory| span.document.origin.beside(&directory).path().to_owned());
                RunnerKind::Docker(DockerConfig { address: Some(value).filter(|address| !address.is_empty()), tls })
            }
            "kubernetes" => {
                fields.refuse(&["tls", "pool"], "kubernetes")?;
                RunnerKind::Kubernetes(Box::new(fields.required("kubernetes")?))
            }
            _ => {
                fields.refuse(&["tls", "options", "pool"], "host")?;
                RunnerKind::Host
            }
        };
        let devices = match kind {
            // A cluster chooses the cards, so only how many a node has can be said.
            RunnerKind::Kubernetes(_) => fields.optional::<IndexMap<Label, NonZeroU8>>("devices")?.map(|counts| {
                counts
                    .into_iter()
                    .map(|(kind, count)| (kind, Listed(Some((0..count.get().into()).collect()))))
                    .collect()
            }),
            _ => fields.optional("devices")?,
        };
        Ok(Self {
            kind,
            options: fields.or_default("options")?,
            devices,
            labels: fields.or_default("labels")?,
            pool: fields.optional("pool")?,
        })
    }
}
