//! Asks a git server what it has, and decides what to fetch from it.

use crate::{
    model::outcome::Outcome,
    plan::{GitFetch, SourcePlan},
    source::{FetchError, git::Git},
};

/// What a `ref` turned out to be.
pub enum Wanted {
    Branch(String),
    /// A tag, or another full ref.
    Ref(String),
    Commit(String),
}

/// What the server has at one moment.
pub struct Offer {
    pub wanted: Wanted,
    /// The pull request to merge.
    pub head: Option<String>,
    /// Every ref that the checkout depends on, with its hash. Tags count, as builds take versions from them.
    pub refs: Vec<(String, String)>,
}

impl Wanted {
    /// Its name on the server, in the mirror, and in the checkout.
    pub fn names(&self) -> [String; 3] {
        match self {
            Self::Branch(name) => ["heads", "heads", "remotes/origin"].map(|place| format!("refs/{place}/{name}")),
            Self::Ref(name) => [name.clone(), name.clone(), name.clone()],
            Self::Commit(sha) => [sha.clone(), format!("refs/jobrun/{sha}"), "refs/jobrun/commit".into()],
        }
    }
}

pub(super) fn pull_request_failure(plan: &SourcePlan, wanted: &GitFetch, why: &str) -> FetchError {
    FetchError::Final(Outcome::failed(format!(
        "source {}: pull request #{} {why}",
        plan.name,
        wanted.merge_pr.unwrap_or_default()
    )))
}

/// Each ref's name and value.
pub fn listed(listing: &str) -> Vec<(String, String)> {
    listing
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .map(|(value, name)| (name.to_owned(), value.to_owned()))
        .collect()
}

pub(super) async fn ask(git: &Git<'_>, plan: &SourcePlan, fetch: &GitFetch) -> Result<Offer, FetchError> {
    let name = fetch.name.as_deref().unwrap_or("HEAD");
    let head = fetch.merge_pr.map(|number| format!("refs/pull/{number}/head"));
    let question =
        [&["ls-remote", "--symref", "--", "origin", name, "refs/tags/*"], head.as_deref().as_slice()].concat();
    let mut refs = listed(&git.retried(&question).await?);
    // A pull request that is not there is the doing of whoever named it.
    if head.as_ref().is_some_and(|head| refs.iter().all(|(name, _)| name != head)) {
        return Err(pull_request_failure(plan, fetch, "does not exist"));
    }
    if matches!(name.len(), 40 | 64) && name.chars().all(|c| c.is_ascii_hexdigit()) {
        return Ok(Offer { wanted: Wanted::Commit(name.to_owned()), head, refs });
    }
    let candidates = ["", "refs/heads/", "refs/tags/", "refs/"].map(|prefix| format!("{prefix}{name}"));
    let found = candidates.iter().find_map(|candidate| refs.iter().find(|(listed, _)| listed == candidate)).cloned();
    let (listed_as, value) =
        found.ok_or_else(|| FetchError::NotFound(format!("there is no branch, tag or ref `{name}`")))?;
    let full = value.strip_prefix("ref: ").unwrap_or(&listed_as);
    refs.iter_mut().filter(|(name, _)| *name == listed_as).for_each(|(name, _)| full.clone_into(name));
    let wanted = match full.strip_prefix("refs/heads/") {
        Some(branch) => Wanted::Branch(branch.to_owned()),
        None if full.starts_with("refs/") => Wanted::Ref(full.to_owned()),
        None => Wanted::Commit(value),
    };
    Ok(Offer { wanted, head, refs })
}
