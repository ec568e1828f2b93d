//! Decides whether the code that a run has is the commit that it reports on.

use super::{
    commit_use::NameUse,
    job_plan::Plan,
    runner_plan::RunnerPlan,
    source::{Fetch, SourcePlan},
};
use crate::{base::Subpath, spec::config::NamedRunner};

/// One place from which a job gets code: a source, or a git checkout that it mounts.
#[derive(Debug, Clone)]
pub struct CodePart {
    /// As a message names it.
    pub title: String,
    /// Equal digests mean equal files. None if its files cannot be known.
    pub digest: Option<String>,
    pub version: Version,
    /// Its place in the workspace. A mount has none.
    pub into: Option<Subpath>,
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
    /// It is a local checkout of another repository.
    Foreign,
    /// It is no checkout, or comes from another repository's server.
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

impl CodePart {
    /// If it is the run's repository at another commit.
    fn as_other(&self) -> Option<CommitMatch> {
        let Version::Other(words) = &self.version else { return None };
        Some(CommitMatch::No(format!("{} {words}", self.title)))
    }
}

impl CommitMatch {
    /// Evidence comes before the job's word, and that before the caller's.
    pub fn of(plan: &Plan, runner: &NamedRunner, runner_plan: &RunnerPlan, parts: &[CodePart]) -> Self {
        let changed = parts.iter().find_map(|part| match &part.version {
            Version::Changed(file) => {
                Some(format!("{} has changes that are not committed, such as {file}", part.title))
            }
            _ => None,
        });
        if let Some(changed) = changed {
            return Self::No(changed);
        }
        let is_the_commit = |(index, part): (usize, &CodePart)| {
            let covers_it =
                |later: &CodePart| later.into.is_some() && later.into == part.into && later.as_other().is_some();
            part.version == Version::Commit && !parts[index + 1..].iter().any(covers_it)
        };
        if plan.change.sha.is_none() || parts.iter().enumerate().any(is_the_commit) {
            return Self::Yes;
        }
        // That is where the phases start, so something beside it that is chosen by the commit is not enough.
        let on_top = parts.iter().rfind(|part| part.into.as_ref().is_some_and(|into| into.is_empty()));
        if let Some(other) = on_top.and_then(CodePart::as_other) {
            return other;
        }
        let other = parts.iter().find_map(CodePart::as_other);
        match (plan.use_of_commit(runner, runner_plan), plan.use_of_number(runner, runner_plan), other) {
            (NameUse::Fetches, ..) => Self::Yes,
            (_, NameUse::Fetches, _) => Self::UntilNextPush,
            (.., Some(other)) => other,
            (NameUse::Tells, ..) => Self::Yes,
            _ if flags_name_the_commit(plan) => Self::Yes,
            (_, NameUse::Tells, _) => Self::UntilNextPush,
            _ if !may_have_it_locally(runner_plan, parts) => {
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

/// False if each source comes from a server, or is a checkout of another repository.
fn may_have_it_locally(runner_plan: &RunnerPlan, parts: &[CodePart]) -> bool {
    let is_url = |location: &String| location.contains("://") && !location.starts_with("file://");
    let is_local = |source: &&SourcePlan| match source.fetch {
        Fetch::Git(_) => false,
        _ => !source.locations.iter().all(is_url),
    };
    let foreign = parts.iter().filter(|part| part.into.is_some() && part.version == Version::Foreign);
    runner_plan.sources.is_empty() || runner_plan.sources.iter().filter(is_local).count() > foreign.count()
}
