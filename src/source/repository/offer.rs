//! Asks a git server what it has, and decides what to fetch from it.

use crate::{
    model::Outcome,
    plan::{GitFetch, Pin, PinRole, SourcePlan},
    source::{fetcher::FetchError, git::Git},
};

/// What a `ref` turned out to be.
pub enum Wanted {
    Branch(String),
    /// A commit to merge, in place of a pull request's head.
    EarlierHead(String),
    /// A tag, or another full ref.
    Ref(String),
    Commit(String),
}

/// What the server has at one moment.
pub struct Offer {
    pub wanted: Wanted,
    /// The pull request to merge.
    pub head: Option<Wanted>,
    /// The source's pin, if it applies to what the `ref` turned out to be.
    pub pin: Option<Pin>,
    /// Whether the pull request or the branch has moved on, so that an earlier commit is asked for in place of its head.
    pub is_behind_head: bool,
    /// Where this repository has the run's pull request, if it has one with that number.
    pub pull_request_head: Option<String>,
    /// Every ref that the checkout depends on, with its hash. Tags count, as builds take versions from them.
    pub refs: Vec<(String, String)>,
}

impl Wanted {
    /// Its name on the server, in the mirror, and in the checkout.
    pub fn names(&self) -> [String; 3] {
        match self {
            Self::Branch(name) => ["heads", "heads", "remotes/origin"].map(|place| format!("refs/{place}/{name}")),
            Self::Ref(name) => [name.clone(), name.clone(), name.clone()],
            Self::EarlierHead(sha) => [sha.clone(), format!("refs/jobrun/{sha}"), "refs/jobrun/head".into()],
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

pub(super) fn moved_on(Pin { commit, role }: &Pin, why: &str) -> FetchError {
    let what = if role.is_on_branch() { "branch" } else { "pull request" };
    FetchError::Refused(format!("the {what} is no longer at {commit}, which this run reports on, and {why}"))
}

fn is_whole_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.chars().all(|c| c.is_ascii_hexdigit())
}

impl Offer {
    /// The names of each thing to fetch.
    pub fn to_fetch(&self) -> impl Iterator<Item = [String; 3]> {
        [&self.wanted].into_iter().chain(&self.head).map(Wanted::names)
    }

    /// Whether what is fetched is this commit, or is pinned to it.
    pub fn gives(&self, commit: &str) -> bool {
        let [on_server, ..] = self.wanted.names();
        // An annotated tag is listed once more, with its commit.
        let is_wanted = |name: &str| name.trim_end_matches("^{}") == on_server;
        let is_listed = self.refs.iter().any(|(name, hash)| is_wanted(name) && hash.starts_with(commit));
        self.pin.is_some() || self.head.is_none() && (is_listed || on_server.starts_with(commit))
    }

    /// Asks for the pinned commit, if the server's ref has another.
    fn keep_to(&mut self, pin: &Pin) -> Result<(), FetchError> {
        let (place, by_hash) = match (pin.role, &mut self.head) {
            (PinRole::Merged, Some(head)) => (head, Wanted::EarlierHead(pin.commit.clone())),
            (PinRole::CheckedOut | PinRole::OnBranch | PinRole::OnBranchIfThere, _) => {
                (&mut self.wanted, Wanted::Commit(pin.commit.clone()))
            }
            // Its parents can be checked only once it is here. A checkout for another commit must not pass for it.
            _ => {
                self.refs.push(("merged".into(), pin.commit.clone()));
                return Ok(());
            }
        };
        let [on_server, ..] = place.names();
        if self.refs.iter().any(|(name, hash)| *name == on_server && hash.starts_with(&pin.commit)) {
            return Ok(());
        }
        if !is_whole_hash(&pin.commit) {
            return Err(moved_on(pin, "only a whole hash can be fetched; give that with --sha"));
        }
        *place = by_hash;
        self.is_behind_head = true;
        self.refs.push(("pinned".into(), pin.commit.clone()));
        Ok(())
    }
}

/// `pull_request` is the run's.
pub(super) async fn ask(
    git: &Git<'_>,
    plan: &SourcePlan,
    fetch: &GitFetch,
    pull_request: Option<u64>,
) -> Result<Offer, FetchError> {
    let mut offer = ask_for_refs(git, plan, fetch, pull_request).await?;
    let is_branch = matches!(offer.wanted, Wanted::Branch(_));
    if let Some(pin) = fetch.pin.as_ref().filter(|pin| is_branch || !pin.role.is_on_branch()) {
        offer.keep_to(pin)?;
        offer.pin = Some(pin.clone());
    }
    Ok(offer)
}

async fn ask_for_refs(
    git: &Git<'_>,
    plan: &SourcePlan,
    fetch: &GitFetch,
    pull_request: Option<u64>,
) -> Result<Offer, FetchError> {
    let name = fetch.name.as_deref().unwrap_or("HEAD");
    let head_of = |number| format!("refs/pull/{number}/head");
    let head = fetch.merge_pr.map(head_of);
    let of_run = pull_request.filter(|_| head.is_none() && !name.contains("pull/")).map(head_of);
    let mut question = vec!["ls-remote", "--symref", "--", "origin", name, "refs/tags/*"];
    question.extend(head.iter().chain(&of_run).map(String::as_str));
    let mut refs = listed(&git.retried(&question).await?);
    // The checkout does not depend on it.
    let pull_request_head =
        refs.extract_if(.., |(name, _)| Some(&*name) == of_run.as_ref()).next().map(|(_, hash)| hash);
    // A pull request that is not there is the doing of whoever named it.
    if head.as_ref().is_some_and(|head| refs.iter().all(|(name, _)| name != head)) {
        return Err(pull_request_failure(plan, fetch, "does not exist"));
    }
    let head = head.map(Wanted::Ref);
    if is_whole_hash(name) {
        return Ok(Offer {
            wanted: Wanted::Commit(name.to_owned()),
            head,
            pull_request_head,
            refs,
            pin: None,
            is_behind_head: false,
        });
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
    Ok(Offer { wanted, head, pull_request_head, refs, pin: None, is_behind_head: false })
}
