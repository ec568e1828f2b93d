//! Decides whether the code that a run has is the commit that it reports on.

use super::{Fetch, Plan, Site, commit_use::NameUse};
use crate::spec::config::NamedRunner;

/// One place from which a job gets code: a source, or a git checkout that it mounts.
#[derive(Debug, Clone)]
pub struct CodePart {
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
    pub fn of(plan: &Plan, runner: &NamedRunner, site: &Site, parts: &[CodePart]) -> Self {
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
        if let Some(changed) = changed {
            return changed;
        }
        if plan.change.sha.is_none() || parts.iter().any(|part| part.version == Version::Commit) {
            return Self::Yes;
        }
        match (plan.use_of_commit(runner, site), plan.use_of_number(runner, site), other) {
            (NameUse::Fetches, ..) => Self::Yes,
            (_, NameUse::Fetches, _) => Self::UntilNextPush,
            (.., Some(other)) => other,
            (NameUse::Tells, ..) => Self::Yes,
            _ if flags_name_the_commit(plan) => Self::Yes,
            (_, NameUse::Tells, _) => Self::UntilNextPush,
            _ if has_only_remote_sources(site) => {
                Self::No("the job takes nothing from it: no source has it, and no script is told of it".into())
            }
            // The caller has put the code in place, and has said which commit it is.
            _ => Self::Yes,
        }
    }
}

/// Whether a text has the run's commit in it, whole or as git shortens it.
pub(super) fn names_the_commit(plan: &Plan, text: &str) -> bool {
    plan.change.sha.as_deref().is_some_and(|sha| text.contains(sha.get(..7).unwrap_or(sha)))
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
