//! Decides whether the code that a run has is the commit that it reports on.

use super::{Fetch, Plan, Site};
use crate::base::names::Label;

/// One place from which a job gets code: a source, or a git checkout that it mounts.
#[derive(Debug, Clone)]
pub struct CodePart {
    /// None for a mount.
    pub source: Option<Label>,
    /// As a message names it.
    pub title: String,
    /// Equal digests mean equal files. None if its files cannot be known.
    pub digest: Option<String>,
    pub version: Version,
}

/// What git says about a part of the code.
#[derive(Debug, Clone, PartialEq)]
pub enum Version {
    /// It is the run's commit, or that commit merged into its base.
    Commit,
    /// It would be that, but for this file, which is not committed.
    Changed(String),
    /// It is the run's repository, but not known to be at the commit. The text follows the part's title.
    Other(String),
    /// It is no checkout, or one of another repository.
    Unrelated,
}

#[derive(Debug, PartialEq)]
pub enum CommitMatch {
    Yes,
    /// The job fetches the pull request by its number. That gives the commit only until the next push.
    UntilNextPush,
    /// With the reason.
    No(String),
}

impl CommitMatch {
    /// Evidence comes before the job's word, and that before the caller's.
    pub fn of(plan: &Plan, site: &Site, parts: &[CodePart]) -> Self {
        let first = |reason: fn(&CodePart) -> Option<String>| parts.iter().find_map(reason).map(Self::No);
        let changed = first(|part| match &part.version {
            Version::Changed(file) => {
                Some(format!("{} has changes that are not committed, such as {file}", part.title))
            }
            _ => None,
        });
        let other = first(|part| match &part.version {
            Version::Other(words) => Some(format!("{} {words}", part.title)),
            _ => None,
        });
        let fetches_by = |names: &[&str]| names.iter().any(|name| fetches_by(plan, parts, name));
        let scripts_get = |names: &[&str]| names.iter().any(|name| plan.job.scripts_use(name));
        let is_pull_request = plan.change.number.is_some();

        if let Some(changed) = changed {
            changed
        } else if parts.iter().any(|part| part.version == Version::Commit) || fetches_by(&COMMIT_NAMES) {
            Self::Yes
        } else if is_pull_request && fetches_by(&PULL_REQUEST_NAMES) {
            Self::UntilNextPush
        } else if let Some(other) = other {
            other
        } else if scripts_get(&COMMIT_NAMES) || flags_name_the_commit(plan) {
            Self::Yes
        } else if is_pull_request && scripts_get(&PULL_REQUEST_NAMES) {
            Self::UntilNextPush
        } else if plan.change.sha.is_some() && has_only_remote_sources(site) {
            Self::No("the job takes nothing from it: no source has it, and no script is told of it".into())
        } else {
            // The caller has put the code in place, and has said which commit it is.
            Self::Yes
        }
    }
}

const COMMIT_NAMES: [&str; 2] = ["sha", "pr.sha"];
const PULL_REQUEST_NAMES: [&str; 2] = ["pr.number", "pr.head"];

/// Whether a text has the run's commit in it, whole or as git shortens it.
pub(super) fn names_the_commit(plan: &Plan, text: &str) -> bool {
    plan.change.sha.as_deref().is_some_and(|sha| text.contains(sha.get(..7).unwrap_or(sha)))
}

/// Whether a name has chosen the image or one of `parts`. It has not if a flag has replaced that.
fn fetches_by(plan: &Plan, parts: &[CodePart], name: &str) -> bool {
    let Plan { job, request, .. } = plan;
    let is_replaced = |source: &Label| request.sources.iter().any(|(replaced, _)| **replaced == **source);
    let mut sources = parts.iter().flat_map(|part| &part.source).filter(|source| !is_replaced(source));
    sources.any(|source| job.sources[source].is_chosen_by(name))
        || request.image.is_none() && job.container.iter().any(|container| container.is_chosen_by(name))
}

fn flags_name_the_commit(plan: &Plan) -> bool {
    let request = &plan.request;
    let params = plan.params.values.values().map(|value| &value.text);
    let variables = request.env.iter().filter_map(|(_, value)| value.as_ref());
    let sources = request.sources.iter().map(|(_, location)| location);
    params.chain(variables).chain(sources).chain(&request.image).any(|text| names_the_commit(plan, text))
}

fn has_only_remote_sources(site: &Site) -> bool {
    let is_url = |location: &String| location.contains("://") && !location.starts_with("file://");
    let mut sources = site.sources.iter();
    !site.sources.is_empty()
        && sources.all(|source| matches!(source.fetch, Fetch::Git(_)) || source.locations.iter().all(is_url))
}
