//! What a job takes from the run's commit or pull request, and whether it would do the same for any other.
//!
//! It makes the plan again, for another commit and for another pull request, and looks at what changes. So flags, `if`
//! and the values of expressions all count. A value that is not known yet does not change.

use indexmap::IndexMap;

use super::{
    change::Change,
    container::ContainerPlan,
    items::text_of,
    job_plan::Plan,
    params::variables,
    runner_plan::RunnerPlan,
    source::{Fetch, GitFetch, SourcePlan},
};
use crate::{
    base::{Invalid, Label},
    lang::expr::Truth,
    spec::config::NamedRunner,
};

/// What a job does with one name: the commit, or the pull request's number and branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NameUse {
    Nothing,
    /// Its scripts are told of it, and may fetch by it.
    Tells,
    /// A source or the image is chosen by it.
    Fetches,
}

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
    /// For a watch, which must know this before any source is fetched. `Taken` only if that holds on each runner.
    pub fn pull_request_use(&self) -> Result<PullRequestUse, Invalid> {
        for runner in &self.runners {
            let runner_plan = RunnerPlan::new(self, runner, None)?;
            let is_pinned = |source: &SourcePlan| matches!(source.fetch, Fetch::Git(GitFetch { pin: Some(_), .. }));
            if runner_plan.sources.iter().any(|source| !source.optional && is_pinned(source)) {
                continue;
            }
            let own_code = runner_plan.sources.iter().find(|source| self.may_be_own_code(source));
            match (self.use_of_commit(runner, &runner_plan).max(self.use_of_number(runner, &runner_plan)), own_code) {
                (NameUse::Nothing, _) => return Ok(PullRequestUse::Nothing),
                (NameUse::Tells, Some(source)) => return Ok(PullRequestUse::OtherCode { source: source.name.clone() }),
                (NameUse::Tells, None) | (NameUse::Fetches, _) => {}
            }
        }
        Ok(PullRequestUse::Taken)
    }

    pub(super) fn use_of_commit(&self, runner: &NamedRunner, runner_plan: &RunnerPlan) -> NameUse {
        let other_in_each_digit =
            |sha: &String| sha.chars().map(|digit| if digit == '0' { '1' } else { '0' }).collect();
        let other = Change { sha: self.change.sha.as_ref().map(other_in_each_digit), ..self.change.clone() };
        self.compare_with(&other, runner, runner_plan)
    }

    pub(super) fn use_of_number(&self, runner: &NamedRunner, runner_plan: &RunnerPlan) -> NameUse {
        let mut other =
            Change { number: self.change.number.map(|number| number.saturating_add(1)), ..self.change.clone() };
        if let Some(details) = &mut other.details {
            details.head += "-other";
        }
        self.compare_with(&other, runner, runner_plan)
    }

    fn compare_with(&self, change: &Change, runner: &NamedRunner, ours: &RunnerPlan) -> NameUse {
        let mut scope = ours.scope.clone();
        change.publish(&mut scope);
        let Ok(other) = RunnerPlan::in_scope(self, runner, scope) else { return NameUse::Nothing };
        let has_other_source = ours.sources.iter().any(|source| differs_from_all(source, &other.sources));
        if has_other_source || has_other_image(&ours.container, &other.container) {
            NameUse::Fetches
        } else if self.variables_of_phases(ours) != self.variables_of_phases(&other) {
            NameUse::Tells
        } else {
            NameUse::Nothing
        }
    }

    /// For each phase that may run, as far as they can be evaluated now.
    fn variables_of_phases(&self, runner_plan: &RunnerPlan) -> Vec<IndexMap<String, String>> {
        let options = runner_plan.container.options.env.iter();
        let mut of_job = IndexMap::from_iter(options.filter_map(|(name, value)| Some((name.clone(), value.clone()?))));
        of_job.extend(variables(&self.job.env, &runner_plan.scope).unwrap_or_default());
        let by_flag = self.request.env.iter().filter_map(|(name, value)| Some((name.to_string(), value.clone()?)));
        let scope = self.scope();
        let mut all = Vec::new();
        for phase in &self.job.phases {
            // The same phases for both pull requests, since an `if` gives no phase any code.
            if !matches!(scope.holds(phase.condition.as_ref()), Ok(Truth::False)) {
                let mut of_phase = of_job.clone();
                of_phase.extend(variables(&phase.env, &runner_plan.scope).unwrap_or_default());
                of_phase.extend(by_flag.clone());
                let items = runner_plan.scope.items(phase.each.as_deref().unwrap_or_default()).unwrap_or_default();
                of_phase.insert("JOBRUN_ITEM".into(), items.iter().map(text_of).collect());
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
            Fetch::Git(_) => {
                self.change.repo.iter().any(|repo| source.locations.iter().any(|place| repo.may_be_at(place)))
            }
            Fetch::Archive { .. } | Fetch::File { .. } => {
                locations.any(|location| location.contains(&format!("/{repo}/")))
            }
        }
    }
}

/// `others` are the sources for another change. The job must not be able to go on without it, or with another mirror.
fn differs_from_all(source: &SourcePlan, others: &[SourcePlan]) -> bool {
    if source.optional {
        return false;
    }
    let Some(other) = others.iter().find(|other| other.name == source.name) else { return false };
    let has_other_ref =
        matches!((&source.fetch, &other.fetch), (Fetch::Git(ours), Fetch::Git(theirs)) if ours.name != theirs.name);
    let shares_a_location = source.locations.iter().any(|location| other.locations.contains(location));
    has_other_ref || (!source.locations.is_empty() && !shares_a_location)
}

fn has_other_image(ours: &ContainerPlan, other: &ContainerPlan) -> bool {
    match (&ours.build, &other.build) {
        (Some(ours), Some(other)) => {
            ours.args != other.args || ours.target != other.target || ours.replace != other.replace
        }
        _ => ours.image != other.image,
    }
}
