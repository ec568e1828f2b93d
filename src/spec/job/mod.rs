//! A job file as it was written, checked as far as that can be done without running it.

mod load;
mod params;
mod phase;
mod schema;
mod site;
mod uses;

use std::time::Duration;

use indexmap::IndexMap;
use load::KEYS;
pub use load::{JobTexts, find, is_yaml, visible};
pub use params::{Param, ParamValue};
use phase::Script;
pub use phase::{FaultSign, Order, Phase, Variables, When};
pub use schema::schema;
pub use site::{Build, Container, Export, PullPolicy, Source, SourceKind};
use site::{Cache, Devices};

use super::affected::Rules;
use crate::{
    base::{Identifier, Invalid, Label, Origin, PathPattern, Repo},
    cards::queue::Priority,
    lang::{
        expr::{Condition, Dynamic, Template},
        yaml::{FromNode, Located, Node, OneOrMany},
    },
};

#[derive(Debug)]
pub struct Job {
    pub name: String,
    pub origin: Origin,
    pub texts: JobTexts,
    pub description: Option<String>,
    pub repo: Option<Repo>,
    pub timeout: Option<Dynamic<Duration>>,
    pub priority: Option<Dynamic<Priority>>,
    pub concurrency: Option<Template>,
    pub runs_on: Vec<Template>,
    pub params: IndexMap<Identifier, Param>,
    pub skip: Vec<SkipRule>,
    pub sources: IndexMap<Label, Source>,
    pub container: Option<Container>,
    pub devices: Option<Devices>,
    pub caches: IndexMap<Label, Cache>,
    pub env: Variables,
    pub secrets: Vec<Identifier>,
    pub prelude: Script,
    pub phases: Vec<Phase>,
    pub artifacts: Vec<Template>,
    pub junit: Vec<Template>,
    pub exports: IndexMap<Label, Export>,
    pub affected: Option<Rules>,
}

impl Job {
    pub fn load(origin: &Origin) -> Result<Self, Invalid> {
        Self::from_texts(origin, JobTexts::default())
    }

    pub fn from_texts(origin: &Origin, mut texts: JobTexts) -> Result<Self, Invalid> {
        Self::decode(origin, &load::with_bases(origin, &mut texts)?, texts)
    }

    pub fn from_tree(origin: &Origin, root: &Node) -> Result<Self, Invalid> {
        Self::decode(origin, root, JobTexts::default())
    }

    fn decode(origin: &Origin, root: &Node, mut texts: JobTexts) -> Result<Self, Invalid> {
        let fields = root.fields(KEYS)?;
        let OneOrMany::<Phase>(mut phases) = fields.required("phases")?;
        for phase in &mut phases {
            if let Some(file) = &phase.script_file {
                phase.script = texts.script(file)?;
            }
        }
        phase::name_all(&mut phases)?;
        let job = Self {
            name: load::name_of(origin),
            origin: origin.clone(),
            description: fields.optional("description")?,
            repo: fields.optional("repo")?,
            timeout: fields.optional("timeout")?,
            priority: fields.optional("priority")?,
            concurrency: fields.optional("concurrency")?,
            runs_on: fields.or_default("runs_on")?,
            params: fields.or_default("params")?,
            skip: fields.or_default("skip")?,
            sources: fields.or_default("sources")?,
            container: fields.optional("container")?,
            devices: fields.optional("devices")?,
            caches: fields.or_default("caches")?,
            env: fields.or_default("env")?,
            secrets: fields.or_default("secrets")?,
            prelude: match fields.entry("prelude").map(|entry| &entry.value) {
                Some(node) if node.text().is_err() => texts.script(&node.fields(&["script"])?.required("script")?)?,
                _ => fields.or_default("prelude")?,
            },
            phases,
            artifacts: fields.or_default("artifacts")?,
            junit: fields.or_default("junit")?,
            exports: fields.or_default("exports")?,
            affected: fields.optional("affected")?,
            texts,
        };
        job.check_names()?;
        job.check_references()?;
        Ok(job)
    }

    fn check_references(&self) -> Result<(), Invalid> {
        let wants_cards = |phase: &&Phase| phase.needs_devices.is_some() || phase.gives_items_cards();
        if self.devices.is_none()
            && let Some(phase) = self.phases.iter().find(wants_cards)
        {
            let error = phase.span.error("this phase uses cards, but the job has no `devices`");
            return Err(error.help("add `devices: {kind: cuda, count: 1}`, or the like"));
        }
        let source =
            self.container.iter().flat_map(|container| &container.build).find_map(|build| build.source.as_ref());
        match source.filter(|source| !self.sources.contains_key(&source.value)) {
            Some(Located { value, span }) => Err(span
                .error(format!("there is no source named `{value}`"))
                .suggest(value, self.sources.keys().map(|name| &**name))),
            None => Ok(()),
        }
    }

    /// The names of all secrets, the job's and every phase's.
    pub fn all_secrets(&self) -> impl Iterator<Item = &Identifier> {
        self.secrets.iter().chain(self.phases.iter().flat_map(|phase| &phase.secrets))
    }

    #[cfg(test)]
    pub fn sample(text: &str) -> Result<Self, Invalid> {
        let root = crate::lang::yaml::sample(text)?;
        Self::from_tree(&root.span.document.origin, &root)
    }
}

#[derive(Debug)]
pub enum SkipRule {
    ApprovedBy {
        users: Vec<Template>,
        any_commit: bool,
    },
    /// With no `by`, anyone who may set labels will do.
    Label {
        labels: Vec<Template>,
        by: Option<Vec<Template>>,
    },
    Comment {
        lines: Vec<Template>,
        by: Vec<Template>,
    },
    OnlyChanged(Vec<PathPattern>),
    /// Locations, all of which must be there.
    Exists(Vec<Template>),
    If {
        condition: Condition,
        reason: Option<Template>,
    },
}

impl FromNode for SkipRule {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        const RULES: [&str; 6] = ["approved_by", "label", "comment", "only_changed", "exists", "if"];
        const DETAILS: [&str; 3] = ["any_commit", "by", "reason"];
        let fields = node.fields(&[&RULES[..], &DETAILS].concat())?;
        let rule = fields.one_of(&RULES)?;
        let list = |key| fields.required::<OneOrMany<Template>>(key).map(|list| list.0);
        let (own, parsed) = match rule {
            "approved_by" => {
                ("any_commit", Self::ApprovedBy { users: list(rule)?, any_commit: fields.or_default("any_commit")? })
            }
            "label" => {
                ("by", Self::Label { labels: list(rule)?, by: fields.entry("by").map(|_| list("by")).transpose()? })
            }
            // Anyone can comment, so this rule must say whose word counts.
            "comment" => ("by", Self::Comment { lines: list(rule)?, by: list("by")? }),
            "only_changed" => {
                let OneOrMany(patterns) = fields.required(rule)?;
                ("", Self::OnlyChanged(patterns))
            }
            "exists" => ("", Self::Exists(list(rule)?)),
            _ => ("reason", Self::If { condition: fields.required(rule)?, reason: fields.optional("reason")? }),
        };
        let foreign: Vec<&str> = DETAILS.into_iter().filter(|key| *key != own).collect();
        fields.refuse(&foreign, rule)?;
        Ok(parsed)
    }
}
