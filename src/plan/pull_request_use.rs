//! Whether a job tests its pull request, or would do the same for any other.
//!
//! It makes the plan a second time, for another number and commit, and looks at what changes. So flags, `if` and
//! the values of expressions all count. A value that is not known yet does not change.

use indexmap::IndexMap;

use super::{Change, ContainerPlan, Fetch, GitFetch, Plan, Site, SourcePlan, variables};
use crate::{
    base::{invalid::Invalid, names::Label},
    lang::expr::{Scope, Truth},
    spec::config::NamedRunner,
};

#[derive(Debug, PartialEq)]
pub enum PullRequestUse {
    /// A source or the image is the pull request's. Or a variable names it, and no source is in its place.
    Taken,
    Nothing,
    /// Only a variable names it. This source has the code that a phase would probably test.
    OtherCode {
        source: Label,
    },
}

impl Plan {
    /// `Taken` only if that holds on each of the runners. The commit must be known.
    pub fn pull_request_use(&self) -> Result<PullRequestUse, Invalid> {
        let mut other_scope = self.scope();
        another(&self.change).publish(&mut other_scope);
        for runner in &self.runners {
            let found = self.pull_request_use_on(runner, &other_scope)?;
            if found != PullRequestUse::Taken {
                return Ok(found);
            }
        }
        Ok(PullRequestUse::Taken)
    }

    fn pull_request_use_on(&self, runner: &NamedRunner, other_scope: &Scope) -> Result<PullRequestUse, Invalid> {
        let ours = Site::in_scope(self, runner, self.scope())?;
        let other = Site::in_scope(self, runner, other_scope.clone())?;
        let has_source = ours.sources.iter().any(|source| comes_from_pull_request(source, &other.sources));
        if has_source || has_other_image(&ours.container, &other.container) {
            return Ok(PullRequestUse::Taken);
        }
        if self.variables_of_phases(&ours) == self.variables_of_phases(&other) {
            return Ok(PullRequestUse::Nothing);
        }
        Ok(match ours.sources.iter().find(|source| self.may_be_own_code(source)) {
            Some(source) => PullRequestUse::OtherCode { source: source.name.clone() },
            None => PullRequestUse::Taken,
        })
    }

    /// For each phase that may run, as far as they can be evaluated now.
    fn variables_of_phases(&self, site: &Site) -> Vec<IndexMap<String, String>> {
        let options = site.container.options.env.iter();
        let mut of_job = IndexMap::from_iter(options.filter_map(|(name, value)| Some((name.clone(), value.clone()?))));
        of_job.extend(variables(&self.job.env, &site.scope).unwrap_or_default());
        let by_flag = self.request.env.iter().filter_map(|(name, value)| Some((name.to_string(), value.clone()?)));
        let mut all = Vec::new();
        for phase in &self.job.phases {
            // The same phases for both pull requests, since an `if` gives no phase any code.
            if !matches!(self.scope().holds(phase.condition.as_ref()), Ok(Truth::False)) {
                let mut of_phase = of_job.clone();
                of_phase.extend(variables(&phase.env, &site.scope).unwrap_or_default());
                of_phase.extend(by_flag.clone());
                all.push(of_phase);
            }
        }
        all
    }

    /// A mirror or a fork has another owner, so for git the repository's name is enough.
    fn may_be_own_code(&self, source: &SourcePlan) -> bool {
        let repo = self.change.repo.as_deref().unwrap_or_default().to_lowercase();
        let mut locations = source.locations.iter().map(|location| location.to_lowercase());
        match source.fetch {
            Fetch::Path => true,
            Fetch::Git(_) => locations.any(|location| last_name(&location) == last_name(&repo)),
            Fetch::Archive { .. } | Fetch::File { .. } => {
                locations.any(|location| location.contains(&format!("/{repo}/")))
            }
        }
    }
}

fn last_name(location: &str) -> &str {
    let path = location.trim_end_matches(".git").trim_end_matches('/');
    path.rsplit(['/', ':']).next().unwrap_or(path)
}

/// The same change, with another number and a commit that differs in every digit.
fn another(change: &Change) -> Change {
    let other_sha = |sha: &String| sha.chars().map(|digit| if digit == '0' { '1' } else { '0' }).collect();
    Change {
        number: change.number.map(|number| number.saturating_add(1)),
        sha: change.sha.as_ref().map(other_sha),
        ..change.clone()
    }
}

/// `others` are the sources for another pull request. The job must not be able to go on without it, or with another mirror.
fn comes_from_pull_request(source: &SourcePlan, others: &[SourcePlan]) -> bool {
    if source.optional {
        return false;
    }
    if let Fetch::Git(GitFetch { pin: Some(_), .. }) = source.fetch {
        return true;
    }
    let Some(other) = others.iter().find(|other| other.name == source.name) else { return false };
    let has_other_ref =
        matches!((&source.fetch, &other.fetch), (Fetch::Git(ours), Fetch::Git(theirs)) if ours.name != theirs.name);
    let shares_a_location = source.locations.iter().any(|location| other.locations.contains(location));
    has_other_ref || (!source.locations.is_empty() && !shares_a_location)
}

fn has_other_image(ours: &ContainerPlan, other: &ContainerPlan) -> bool {
    match (&ours.build, &other.build) {
        (Some(ours), Some(other)) => ours.args != other.args || ours.replace != other.replace,
        _ => ours.image != other.image,
    }
}
