//! A source with every value filled in, and `--source` applied.

use std::{fmt::Debug, time::Duration};

use super::{digest::digest, git_commits::GitCommits, job_plan::Plan};
use crate::{
    base::{
        Environment, FromText, Invalid, Label, Sha256, Subpath,
        http::{self, Proxy},
        raw,
    },
    lang::expr::{Scope, Template, Truth},
    spec::job::{Source, SourceKind},
};

#[derive(Debug, Clone, PartialEq)]
pub struct SourcePlan {
    pub name: Label,
    pub fetch: Fetch,
    /// Mirrors in order, before `rewrite`.
    pub locations: Vec<String>,
    pub into: Subpath,
    pub timeout: Option<Duration>,
    /// How long to keep asking while it is not there.
    pub wait: Option<Duration>,
    pub optional: bool,
    pub proxy: Proxy,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Fetch {
    Git(GitFetch),
    Archive { strip: u32, sha256: Option<Sha256> },
    File { sha256: Option<Sha256> },
    Path,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GitFetch {
    /// A branch, a tag, a whole commit hash or a full ref. None is the default branch. The run's pull request is merged into its base.
    pub name: Option<String>,
    pub depth: Option<u32>,
    pub submodules: bool,
    /// Whether the files in Git LFS are needed, and not just their pointers.
    pub lfs: bool,
    pub merge_pr: Option<u64>,
    /// Whether its location ends in the name of the run's repository.
    pub is_own_repo: bool,
    /// Present if the source stands for the run's pull request or branch, and the commit that the run reports on is known.
    pub pin: Option<Pin>,
    /// In a rerun: what the earlier run had, which counts in place of what the refs have by now.
    pub recorded: Option<GitCommits>,
}

/// A pull request or a branch may be pushed to at any time. The source must have this commit of it, whatever its head is by now.
#[derive(Debug, Clone, PartialEq)]
pub struct Pin {
    /// Its hash, or the beginning of that.
    pub commit: String,
    pub role: PinRole,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PinRole {
    /// By `merge_pr`.
    Merged,
    /// By a `ref` that names the pull request's head.
    CheckedOut,
    /// By a `ref` that names GitHub's merge of the pull request.
    MergedByGitHub,
    /// By a `ref` that names the run's branch. A tag or a hash stays as it is.
    OnBranch,
    /// The same for a source that may be another repository. That gives its head if it does not have the commit.
    OnBranchIfThere,
}

impl PinRole {
    pub fn is_on_branch(self) -> bool {
        matches!(self, Self::OnBranch | Self::OnBranchIfThere)
    }
}

impl GitFetch {
    fn new(plan: &Plan, name: &Label, source: &Source, locations: &[String], scope: &Scope) -> Result<Self, Invalid> {
        let fetch = Self {
            name: scope.get_text(&source.git_ref)?,
            depth: scope.get(&source.depth)?.filter(|depth| *depth > 0),
            submodules: scope.get(&source.submodules)?.unwrap_or(false),
            lfs: scope.get(&source.lfs)?.unwrap_or(true),
            merge_pr: scope.get(&source.merge_pr)?.map(u64::from),
            is_own_repo: plan.change.repo.iter().any(|repo| locations.iter().any(|place| repo.is_at(place))),
            pin: None,
            recorded: plan.request.rerun.as_ref().and_then(|rerun| rerun.inputs.commits.get(&**name)).cloned(),
        };
        let role = match plan.change.number {
            Some(number) => fetch.role_of_pull_request(number, source),
            None => fetch.role_of_branch(plan),
        };
        let pin = role.zip(plan.change.sha.clone());
        let base = plan.base().filter(|_| role == Some(PinRole::Merged));
        Ok(Self { name: fetch.name.or(base), pin: pin.map(|(role, commit)| Pin { commit, role }), ..fetch })
    }

    fn role_of_branch(&self, plan: &Plan) -> Option<PinRole> {
        let job = &plan.job;
        let name = self.name.as_deref().map(|name| name.trim_start_matches("refs/heads/"));
        let is_the_runs_branch = match (name, plan.request.branch.as_deref()) {
            (Some(name), Some(branch)) => name == branch,
            // Another source may be the code under test, and this one what it is compared with.
            _ => !job.sources.values().any(|any| any.kind == SourceKind::Path || any.is_chosen_by("sha")),
        };
        if !is_the_runs_branch || self.merge_pr.is_some() {
            None
        } else if self.is_own_repo {
            Some(PinRole::OnBranch)
        } else {
            (job.sources.len() == 1).then_some(PinRole::OnBranchIfThere)
        }
    }

    fn role_of_pull_request(&self, number: u64, source: &Source) -> Option<PinRole> {
        // Another repository may have a pull request with the same number.
        let is_its_repo = self.is_own_repo;
        let is_just = |template: Option<&Template>, name: &str| {
            template.into_iter().flat_map(Template::expressions).any(|expression| expression.source == name)
        };
        let git_ref = source.git_ref.as_ref();
        let merge_pr = source.merge_pr.as_ref().map(|written| &written.template);
        let name = self.name.as_deref().unwrap_or_default().trim_start_matches("refs/");
        let names_its_ref =
            |ending: &str| name == format!("pull/{number}/{ending}") && (is_its_repo || is_just(git_ref, "pr.number"));
        let merges_by_number = merge_pr.into_iter().flat_map(Template::expressions).any(|any| any.uses("pr.number"));
        if self.merge_pr == Some(number) && (is_its_repo || merges_by_number) {
            Some(PinRole::Merged)
        } else if names_its_ref("head") || (is_its_repo && is_just(git_ref, "pr.head")) {
            Some(PinRole::CheckedOut)
        } else {
            names_its_ref("merge").then_some(PinRole::MergedByGitHub)
        }
    }
}

impl Plan {
    /// The pull request whose code the run has: that of `--pr`, or else one that a source names.
    pub fn pull_request(&self) -> Option<u64> {
        self.change.number.or_else(|| self.known_sources().find_map(|source| Some(source.pull_request()?.1)))
    }

    /// Whether a source merges the run's pull request, and only GitHub can tell into which branch.
    pub fn needs_base(&self) -> bool {
        let merges =
            |git: &GitFetch| git.name.is_none() && git.merge_pr.is_some() && git.merge_pr == self.change.number;
        self.known_sources().any(|source| matches!(&source.fetch, Fetch::Git(git) if merges(git)))
    }

    /// Tells apart the projects that have a job of one name and no `repo`: by the job's file, and where its code is.
    pub fn project(&self) -> Option<String> {
        let place = |text: &String| match http::is_url(text) {
            true => http::shown(text),
            false => raw::os_to_text(self.environment.absolute(text)),
        };
        let code = self.known_sources().filter(|source| matches!(source.fetch, Fetch::Git(_) | Fetch::Path));
        let places = code.flat_map(|source| source.locations).chain([self.job.origin.to_string()]);
        self.change.repo.is_none().then(|| digest(Vec::from_iter(places.map(|text| self.secrets.mask(&place(&text))))))
    }

    /// As far as they can be evaluated before a runner is chosen.
    pub(super) fn known_sources(&self) -> impl Iterator<Item = SourcePlan> {
        let scope = self.scope();
        self.job.sources.iter().filter_map(move |(name, source)| SourcePlan::new(self, name, source, &scope).ok()?)
    }
}

impl Fetch {
    /// Of a download: how many directories to strip if it is unpacked, and its checksum.
    pub fn strip_and_sum(&self) -> (Option<u32>, Option<&Sha256>) {
        match self {
            Self::Archive { strip, sha256 } => (Some(*strip), sha256.as_ref()),
            Self::File { sha256 } => (None, sha256.as_ref()),
            Self::Git(_) | Self::Path => (None, None),
        }
    }
}

impl SourcePlan {
    /// The location and the number of the pull request that it merges or checks out.
    pub(super) fn pull_request(&self) -> Option<(&str, u64)> {
        let Fetch::Git(git) = &self.fetch else { return None };
        let in_ref = |name: &str| match name.trim_start_matches("refs/").split('/').collect::<Vec<_>>()[..] {
            // As GitHub and GitLab name them.
            ["pull" | "merge-requests", number, _] => number.parse().ok(),
            _ => None,
        };
        Some((self.locations.first()?, git.merge_pr.or_else(|| in_ref(git.name.as_deref()?))?))
    }

    /// Nothing if the source's `if` is false.
    pub(super) fn new(plan: &Plan, name: &Label, source: &Source, scope: &Scope) -> Result<Option<Self>, Invalid> {
        let scope = &scope.for_utf8();
        let is_wanted = scope.holds(source.condition.as_ref())?;
        if is_wanted == Truth::False {
            return Ok(None);
        }
        let replacement = plan.request.sources.iter().rfind(|(key, _)| *key == **name).map(|(_, location)| location);
        let (kind, locations) = match replacement {
            Some(location) => (kind_of_replacement(source.kind, location, &plan.environment)?, vec![location.clone()]),
            // A source that may turn out not to be wanted may use names that only its `if` makes safe.
            None if is_wanted == Truth::Pending => (source.kind, scope.texts(&source.locations).unwrap_or_default()),
            None => (source.kind, scope.texts(&source.locations)?),
        };
        if let Some(written) = source.locations.first()
            && replacement.is_none()
            && locations.iter().any(|place| place.starts_with('~'))
        {
            return Err(written.span.error("no shell expands `~` here").help("write ${{ host_env.HOME }}"));
        }
        // The checksum is that of the file which was replaced.
        let sha256 = if replacement.is_some() { None } else { scope.get(&source.sha256)? };
        let fetch = match kind {
            SourceKind::Git => Fetch::Git(GitFetch::new(plan, name, source, &locations, scope)?),
            SourceKind::Archive => Fetch::Archive { strip: scope.get(&source.strip)?.unwrap_or(0), sha256 },
            SourceKind::File => Fetch::File { sha256 },
            SourceKind::Path => Fetch::Path,
        };
        let into = match scope.get(&source.into)?.filter(|into| !into.is_empty()) {
            None if source.into.iter().any(|into| scope.waits_for(&into.template)) => {
                let written =
                    scope.get_text(&source.into.as_ref().map(|into| into.template.clone()))?.unwrap_or_default();
                Subpath::from_text(&written).unwrap_or_else(|_| Subpath::root())
            }
            None if kind == SourceKind::File => file_name(&locations).ok_or_else(|| {
                source.span.error("this source's location ends in no file name").help("say where it goes with `into`")
            })?,
            into => into.unwrap_or_else(Subpath::root),
        };
        Ok(Some(Self {
            name: name.clone(),
            fetch,
            locations,
            into,
            timeout: scope.get(&source.timeout)?,
            wait: scope.get(&source.wait)?,
            optional: scope.get(&source.optional)?.unwrap_or(false),
            proxy: scope.get(&source.proxy)?.unwrap_or_default(),
        }))
    }
}

fn file_name(locations: &[String]) -> Option<Subpath> {
    let path = locations.first()?.split('?').next()?;
    Subpath::from_text(path.rsplit('/').next()?).ok().filter(|name| !name.is_empty())
}

/// What `--source NAME=location` turns a source into.
fn kind_of_replacement(original: SourceKind, location: &str, environment: &Environment) -> Result<SourceKind, Invalid> {
    let one_file = if original == SourceKind::File { SourceKind::File } else { SourceKind::Archive };
    let looks_packed = [".tar", ".tgz", ".txz", ".tzst"].iter().any(|ending| location.contains(ending));
    match environment.is_directory(location) {
        Ok(true) => Ok(SourceKind::Path),
        Ok(false) => Ok(one_file),
        Err(_) if location.contains(':') && original == SourceKind::Git && !looks_packed => Ok(SourceKind::Git),
        Err(_) if http::is_url(location) && location.ends_with(".git") => Ok(SourceKind::Git),
        Err(_) if location.contains("://") => Ok(one_file),
        Err(error) => Err(Invalid::new(format!("--source: cannot read {location}: {error}"))),
    }
}
