//! A job file as it was written, checked as far as that can be done without running it.

mod find;
mod load;
mod params;
mod phase;
mod site;
mod skip;
mod uses;

use std::time::Duration;

pub use find::{find, visible};
use indexmap::IndexMap;
pub use params::{Param, ParamValue};
pub use phase::{Phase, Script, When};
pub use site::{Container, PullPolicy, Source, SourceKind};
pub use skip::SkipRule;

use crate::{
    expr::{Dynamic, Template},
    invalid::Invalid,
    names::{Identifier, Label, Repo},
    origin::Origin,
    yaml::{Node, OneOrMany},
};

/// Variables by name. A template that gives none leaves its variable unset.
pub type Variables = IndexMap<Identifier, Template>;

#[derive(Debug)]
pub struct Job {
    pub name: String,
    pub origin: Origin,
    pub description: Option<String>,
    pub repo: Option<Repo>,
    pub timeout: Option<Dynamic<Duration>>,
    pub params: IndexMap<Identifier, Param>,
    pub skip: Vec<SkipRule>,
    pub sources: IndexMap<Label, Source>,
    pub container: Option<Container>,
    pub caches: IndexMap<Label, Template>,
    pub env: Variables,
    pub secrets: Vec<Identifier>,
    pub prelude: Script,
    pub phases: Vec<Phase>,
    pub artifacts: Vec<Template>,
}

const KEYS: &[&str] = &[
    "description",
    "extends",
    "repo",
    "timeout",
    "params",
    "skip",
    "sources",
    "container",
    "caches",
    "env",
    "secrets",
    "prelude",
    "phases",
    "artifacts",
];

impl Job {
    pub fn load(origin: &Origin) -> Result<Self, Invalid> {
        Self::from_tree(origin, &load::with_bases(origin)?)
    }

    fn from_tree(origin: &Origin, root: &Node) -> Result<Self, Invalid> {
        let fields = root.fields(KEYS)?;
        let OneOrMany(mut phases) = fields.required("phases")?;
        phase::name_all(&mut phases)?;
        let job = Self {
            name: find::name_of(origin),
            origin: origin.clone(),
            description: fields.optional("description")?,
            repo: fields.optional("repo")?,
            timeout: fields.optional("timeout")?,
            params: fields.or_default("params")?,
            skip: fields.or_default("skip")?,
            sources: fields.or_default("sources")?,
            container: fields.optional("container")?,
            caches: fields.or_default("caches")?,
            env: fields.or_default("env")?,
            secrets: fields.or_default("secrets")?,
            prelude: fields.or_default("prelude")?,
            phases,
            artifacts: fields.or_default("artifacts")?,
        };
        job.check_names()?;
        Ok(job)
    }

    /// The names of all secrets, the job's and every phase's.
    pub fn all_secrets(&self) -> impl Iterator<Item = &Identifier> {
        self.secrets.iter().chain(self.phases.iter().flat_map(|phase| &phase.secrets))
    }

    #[cfg(test)]
    pub fn sample(text: &str) -> Result<Self, Invalid> {
        let root = crate::yaml::sample(text)?;
        Self::from_tree(&root.span.document.origin, &root)
    }
}
