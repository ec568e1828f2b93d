//! An export with every value filled in.

use super::{commit_match, job_plan::Plan};
use crate::{
    base::{FromText, Invalid, Label, Subpath},
    lang::expr::{Scope, Template},
    spec::job::Export,
    store::s3::{self, ObjectName},
};

#[derive(Debug, Clone, PartialEq)]
pub struct ExportPlan {
    pub name: Label,
    /// Globs of a shell, relative to the workspace.
    pub paths: Vec<String>,
    /// An `s3://` URL or an absolute path, after `rewrite`.
    pub to: String,
    /// The pull request whose mark it gets.
    pub marked_for: Option<u64>,
    /// Whether readers will take it for the build of the run's commit.
    pub names_the_commit: bool,
}

impl Plan {
    /// The job's exports. A shard has none, since it makes only a part of the files.
    pub fn exports(&self) -> Vec<(&Label, &Export)> {
        if self.request.shard.is_some() || self.is_foreign() { Vec::new() } else { self.job.exports.iter().collect() }
    }
}

impl ExportPlan {
    /// The job's exports, without those whose `to` is empty or not known yet.
    pub fn all(plan: &Plan, scope: &Scope) -> Result<Vec<Self>, Invalid> {
        let mut all: Vec<Self> = Vec::new();
        for (name, export) in plan.exports() {
            let Some(new) = Self::new(plan, name, export, scope)? else { continue };
            if let Some(other) = all.iter().find(|other| other.to == new.to) {
                return Err(export.to.span.error(format!("the export `{}` goes to the same place", other.name)));
            }
            all.push(new);
        }
        Ok(all)
    }

    fn new(plan: &Plan, name: &Label, export: &Export, scope: &Scope) -> Result<Option<Self>, Invalid> {
        let Export { paths: written, to, pull_requests_may_overwrite } = export;
        let place = scope.for_utf8().optional_text(to)?.unwrap_or_default();
        if place.trim().is_empty() {
            return Ok(None);
        }
        let mut paths = Vec::new();
        for template in written.iter().filter(|template| !scope.waits_for(template)) {
            let texts = scope.texts(std::slice::from_ref(template))?;
            for line in texts.iter().flat_map(|text| text.lines()).map(str::trim).filter(|line| !line.is_empty()) {
                paths.push(path(line).map_err(|why| template.span.error(why))?);
            }
        }
        if scope.waits_for(to) {
            return Ok(None);
        }
        if paths.is_empty() && !written.iter().any(|template| scope.waits_for(template)) {
            return Err(to.span.error(format!("the export `{name}` has no `paths`")));
        }
        Ok(Some(Self {
            name: name.clone(),
            paths,
            to: location(plan, to, place.trim()).map_err(|why| to.span.error(why))?,
            names_the_commit: commit_match::names_the_commit(plan, &place),
            marked_for: plan.pull_request().filter(|_| !pull_requests_may_overwrite),
        }))
    }
}

fn path(text: &str) -> Result<String, String> {
    if text.contains("**") || text.contains('{') || text.starts_with('!') {
        return Err(
            "an export's path can have `*`, `?` and `[ ]`, but not `**`, `{ }` or `!`; a directory is taken whole"
                .into(),
        );
    }
    let path = Subpath::from_text(text)?;
    Ok(if path.is_empty() { ".".into() } else { path.to_string() })
}

fn location(plan: &Plan, written: &Template, text: &str) -> Result<String, String> {
    // A value may come from a pull request, or from its code.
    if written.expressions().next().is_some() && text.split('/').any(|part| part == "..") {
        return Err(format!("`{text}` has `..` in it, which a place with expressions may not"));
    }
    let rewritten = plan.config.rewrite.apply(text);
    if s3::is_url(&rewritten) {
        return ObjectName::from_text(&rewritten).map(|_| rewritten);
    }
    let path = rewritten.strip_prefix("file://").unwrap_or(&rewritten);
    if path.contains("://") || path.to_lowercase().starts_with("s3:") {
        Err("an export goes to an s3:// URL or to a file".into())
    } else if path.starts_with('~') {
        Err("no shell expands `~` here; write ${{ host_env.HOME }}".into())
    } else if path.ends_with('/') {
        Err("this must end in a file name, such as build.tar.zst".into())
    } else {
        plan.environment.absolute_text(path)
    }
}
