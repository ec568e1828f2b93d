//! The keys that say where phases run: `sources`, `container` and `devices`.

use std::{
    num::{NonZeroU64, NonZeroUsize},
    time::Duration,
};

use indexmap::IndexMap;
use serde::Serialize;

use super::phase::Variables;
use crate::{
    base::{FromText, Invalid, Label, Sha256, Span, Subpath, http::Proxy, keyword},
    cards::Count,
    lang::{
        expr::{Condition, Dynamic, Template, Words},
        yaml::{FromNode, Located, Node, OneOrMany},
    },
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SourceKind {
    Git,
    Archive,
    File,
    Path,
}

#[derive(Debug)]
pub struct Source {
    pub span: Span,
    pub kind: SourceKind,
    /// Mirrors, of which the first that works is used.
    pub locations: Vec<Template>,
    pub into: Option<Dynamic<Subpath>>,
    pub timeout: Option<Dynamic<Duration>>,
    pub wait: Option<Dynamic<Duration>>,
    pub optional: Option<Dynamic<bool>>,
    pub condition: Option<Condition>,
    pub proxy: Option<Dynamic<Proxy>>,
    pub strip: Option<Dynamic<u32>>,
    pub sha256: Option<Dynamic<Sha256>>,
    pub git_ref: Option<Template>,
    pub depth: Option<Dynamic<u32>>,
    pub submodules: Option<Dynamic<bool>>,
    pub lfs: Option<Dynamic<bool>>,
    pub merge_pr: Option<Dynamic<NonZeroU64>>,
}

impl FromNode for Source {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        const KINDS: [&str; 4] = ["git", "archive", "file", "path"];
        const GIT: [&str; 5] = ["ref", "depth", "submodules", "lfs", "merge_pr"];
        const OTHERS: [&str; 8] = ["into", "timeout", "wait", "optional", "if", "proxy", "strip", "sha256"];
        let fields = node.fields(&[&KINDS[..], &GIT, &OTHERS].concat())?;
        let key = fields.one_of(&KINDS)?;
        let (kind, foreign) = match key {
            "git" => (SourceKind::Git, vec!["strip", "sha256"]),
            "archive" => (SourceKind::Archive, GIT.to_vec()),
            "file" => (SourceKind::File, [&GIT[..], &["strip"]].concat()),
            _ => (SourceKind::Path, [&GIT[..], &["strip", "sha256", "proxy"]].concat()),
        };
        fields.refuse(&foreign, key)?;
        Ok(Self {
            span: node.span.clone(),
            kind,
            locations: fields.required::<OneOrMany<_>>(key)?.0,
            into: fields.optional("into")?,
            timeout: fields.optional("timeout")?,
            wait: fields.optional("wait")?,
            optional: fields.optional("optional")?,
            condition: fields.optional("if")?,
            proxy: fields.optional("proxy")?,
            strip: fields.optional("strip")?,
            sha256: fields.optional("sha256")?,
            git_ref: fields.optional("ref")?,
            depth: fields.optional("depth")?,
            submodules: fields.optional("submodules")?,
            lfs: fields.optional("lfs")?,
            merge_pr: fields.optional("merge_pr")?,
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PullPolicy {
    #[default]
    Missing,
    Always,
    Never,
}

impl FromText for PullPolicy {
    fn from_text(text: &str) -> Result<Self, String> {
        keyword(text, &[("missing", Self::Missing), ("always", Self::Always), ("never", Self::Never)])
    }
}

#[derive(Debug, Default)]
pub struct Container {
    pub image: Option<Template>,
    pub build: Option<Build>,
    pub pull: Option<Dynamic<PullPolicy>>,
    pub workdir: Option<Template>,
    pub user: Option<Template>,
    pub options: Words,
}

impl FromNode for Container {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        // `container: IMAGE`, as in a workflow.
        if node.text().is_ok_and(|image| !image.is_empty()) {
            return Ok(Self { image: Some(node.decode()?), ..Self::default() });
        }
        let fields = node.fields(&["image", "build", "pull", "workdir", "user", "options"])?;
        Ok(Self {
            image: fields.optional("image")?,
            build: fields.optional("build")?,
            pull: fields.optional("pull")?,
            workdir: fields.optional("workdir")?,
            user: fields.optional("user")?,
            options: fields.or_default("options")?,
        })
    }
}

#[derive(Debug)]
pub struct Build {
    /// Relative to the file that it is written in, or to `source`.
    pub context: Template,
    /// Relative to the context.
    pub dockerfile: Option<Template>,
    /// A stage of the Dockerfile.
    pub target: Option<Template>,
    pub args: Variables,
    pub source: Option<Located<Label>>,
    /// Text in the Dockerfile, and what to put in its place.
    pub replace: IndexMap<String, Template>,
}

impl FromNode for Build {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        if node.text().is_ok() {
            return Ok(Self {
                context: node.decode()?,
                dockerfile: None,
                target: None,
                args: Variables::new(),
                source: None,
                replace: IndexMap::new(),
            });
        }
        let fields = node.fields(&["context", "dockerfile", "target", "args", "source", "replace"])?;
        Ok(Self {
            replace: fields.or_default("replace")?,
            context: fields.optional("context")?.map_or_else(|| Template::parse(".", &node.span), Ok)?,
            dockerfile: fields.optional("dockerfile")?,
            target: fields.optional("target")?,
            args: fields.or_default("args")?,
            source: fields.optional("source")?,
        })
    }
}

#[derive(Debug)]
pub struct Devices {
    pub kind: Template,
    pub count: Option<Dynamic<Count>>,
    pub min: Option<Dynamic<NonZeroUsize>>,
    pub wait: Option<Dynamic<Duration>>,
    pub require_all: Option<Dynamic<bool>>,
}

impl FromNode for Devices {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["kind", "count", "min", "wait", "require_all"])?;
        Ok(Self {
            kind: fields.required("kind")?,
            count: fields.optional("count")?,
            min: fields.optional("min")?,
            wait: fields.optional("wait")?,
            require_all: fields.optional("require_all")?,
        })
    }
}

#[derive(Debug)]
pub struct Cache {
    pub path: Template,
    /// Whether all pull requests use the same one.
    pub shared: bool,
}

impl FromNode for Cache {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        if node.text().is_ok() {
            return Ok(Self { path: node.decode()?, shared: false });
        }
        let fields = node.fields(&["path", "shared"])?;
        Ok(Self { path: fields.required("path")?, shared: fields.or_default("shared")? })
    }
}

#[derive(Debug)]
pub struct Export {
    pub paths: Vec<Template>,
    pub to: Template,
    /// No expression can set it.
    pub pull_requests_may_overwrite: bool,
}

impl FromNode for Export {
    fn from_node(node: &Node) -> Result<Self, Invalid> {
        let fields = node.fields(&["paths", "to", "pull_requests_may_overwrite"])?;
        let OneOrMany(paths) = fields.required("paths")?;
        Ok(Self {
            paths,
            to: fields.required("to")?,
            pull_requests_may_overwrite: fields.or_default("pull_requests_may_overwrite")?,
        })
    }
}
