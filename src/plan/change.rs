//! What is known about the change under test. A run fills in the parts that only GitHub knows.

use std::fmt::Debug;

use indexmap::IndexMap;
use minijinja::Value;

use super::request::Request;
use crate::{
    base::{Invalid, Repo},
    lang::expr::{PR_FIELDS, Scope, to_value},
    model::Changed,
    spec::job::Job,
};

#[derive(Debug, Clone, Default)]
pub struct Change {
    pub repo: Option<Repo>,
    /// The pull request's.
    pub number: Option<u64>,
    pub sha: Option<String>,
    pub details: Option<PullDetails>,
    /// The merge base and the commits before it, newest first.
    pub base_commits: Option<Vec<String>>,
    pub files: Option<Changed>,
}

#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct PullDetails {
    pub base: String,
    pub head: String,
    pub title: String,
    pub body: String,
    pub author: String,
    pub labels: Vec<String>,
}

impl Change {
    /// What the flags and the job file say.
    pub(super) fn new(job: &Job, request: &Request) -> Result<Self, Invalid> {
        let repo = request.repo.clone().or(job.repo.clone());
        if request.pr.is_some() && repo.is_none() {
            return Err(Invalid::new("--pr needs a repository").help("give --repo, or `repo` in the job file"));
        }
        Ok(Self {
            repo,
            number: request.pr,
            sha: request.sha.as_ref().map(ToString::to_string),
            files: request.changed.clone().map(|paths| Changed { paths, complete: true }),
            ..Self::default()
        })
    }

    /// Sets `repo`, `sha`, `changed` and `pr`. What GitHub could still tell is pending.
    pub(super) fn publish(&self, scope: &mut Scope) {
        scope.set("repo", to_value(&self.repo));
        scope.set("sha", to_value(&self.sha));
        match &self.files {
            Some(files) if files.complete => scope.set("changed", to_value(&files.paths)),
            _ => scope.set("changed", Value::UNDEFINED),
        }
        let Some(number) = self.number else { return scope.set("pr", Value::from(())) };

        let fields = self.pull_request_fields(number);
        scope.set("pr", Value::from_pairs(fields.clone()));
        for field in PR_FIELDS.into_iter().filter(|field| !fields.contains_key(field)) {
            scope.postpone(format!("pr.{field}"));
        }
        if self.sha.is_none() {
            scope.postpone("sha");
        }
        if self.files.is_none() {
            scope.postpone("changed");
        }
    }

    fn pull_request_fields(&self, number: u64) -> IndexMap<&'static str, Value> {
        let mut fields = IndexMap::from([("number", Value::from(number))]);
        if let Some(sha) = &self.sha {
            fields.insert("sha", to_value(sha));
        }
        if let Some(PullDetails { base, head, title, body, author, labels }) = &self.details {
            let texts = [("base", base), ("head", head), ("title", title), ("body", body), ("author", author)];
            fields.extend(texts.map(|(name, text)| (name, to_value(text))));
            fields.insert("labels", to_value(labels));
        }
        if let Some(commits) = &self.base_commits {
            fields.insert("base_commits", to_value(commits));
        }
        fields
    }

    /// Text that whoever opened the pull request chose, as far as it is known.
    pub fn outside_text(&self) -> Vec<String> {
        let Some(PullDetails { base, head, title, body, labels, .. }) = &self.details else { return Vec::new() };
        [title, body, head, base].into_iter().chain(labels).cloned().collect()
    }
}
