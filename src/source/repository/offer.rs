//! Asks a git server what it has, and decides what to fetch from it.

use crate::{
    model::Outcome,
    plan::{GitCommits, GitFetch, GitRef, Pin, PinRole, SourcePlan, is_whole_hash},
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
    /// A branch or another ref, with the hash that it had in the run that is repeated.
    Recorded(Box<Wanted>, String),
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
    /// Present if this is a rerun, and the source's refs have moved since. It has those that still exist.
    pub moved_refs: Option<Vec<Wanted>>,
    /// Where this repository has the run's pull request, if it has one with that number.
    pub pull_request_head: Option<String>,
    /// Every ref that the checkout depends on, with its hash. Tags count, as builds take versions from them.
    pub refs: Vec<(String, String)>,
}

impl Wanted {
    fn of_full_ref(name: &str) -> Self {
        match name.strip_prefix("refs/heads/") {
            Some(branch) => Self::Branch(branch.to_owned()),
            None => Self::Ref(name.to_owned()),
        }
    }

    /// `by_hash` is for a commit that had no ref.
    fn of_recorded(GitRef { name, hash }: &GitRef, by_hash: fn(String) -> Self) -> Self {
        match name {
            Some(name) => Self::Recorded(Self::of_full_ref(name).into(), hash.clone()),
            None => by_hash(hash.clone()),
        }
    }

    /// What the job is to see in its checkout.
    pub fn in_checkout(&self) -> &Self {
        if let Self::Recorded(original, _) = self { original } else { self }
    }

    fn at(&self, hash: &str) -> GitRef {
        let [on_server, ..] = self.in_checkout().names();
        GitRef { name: on_server.starts_with("refs/").then_some(on_server), hash: hash.to_owned() }
    }

    /// Its name on the server, in the mirror, and in the checkout.
    pub fn names(&self) -> [String; 3] {
        match self {
            Self::Branch(name) => ["heads", "heads", "remotes/origin"].map(|place| format!("refs/{place}/{name}")),
            Self::Ref(name) => [name.clone(), name.clone(), name.clone()],
            Self::EarlierHead(sha) => [sha.clone(), format!("refs/jobrun/{sha}"), "refs/jobrun/head".into()],
            Self::Commit(sha) => [sha.clone(), format!("refs/jobrun/{sha}"), "refs/jobrun/commit".into()],
            // git refuses to fetch it under the name of a tag that has moved.
            Self::Recorded(_, sha) => [sha.clone(), format!("refs/jobrun/{sha}"), format!("refs/jobrun/{sha}")],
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

impl Offer {
    fn new(wanted: Wanted, head: Option<Wanted>, Listing { refs, pull_request_head }: Listing) -> Self {
        Self { wanted, head, pull_request_head, refs, pin: None, is_behind_head: false, moved_refs: None }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Wanted> {
        [&self.wanted].into_iter().chain(&self.head)
    }

    /// The names of each thing to fetch.
    pub fn to_fetch(&self) -> impl Iterator<Item = [String; 3]> {
        self.parts().map(Wanted::names)
    }

    /// The hash of each thing to fetch, as the server has told it.
    pub fn hashes(&self) -> Vec<String> {
        let hash = |[on_server, ..]: [String; 3]| {
            // `HEAD` is listed once more, with the branch that it stands for.
            let found = self.refs.iter().find(|(name, value)| *name == on_server && is_whole_hash(value));
            found.map_or(on_server.clone(), |(_, hash)| hash.clone())
        };
        self.to_fetch().map(hash).collect()
    }

    /// `hashes` has one for each thing to fetch.
    pub fn commits(&self, hashes: &[String]) -> GitCommits {
        GitCommits {
            checked_out: self.wanted.at(&hashes[0]),
            merged: self.head.as_ref().map(|head| head.at(&hashes[1])),
        }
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
        if self.moved_refs.is_some() {
            // The record says what to fetch. That is checked against the pin once it is here.
            self.refs.push(("pinned".into(), pin.commit.clone()));
            return Ok(());
        }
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
    let listing = Listing::ask(git, fetch, pull_request).await?;
    let mut offer = match &fetch.recorded {
        Some(recorded) => listing.recorded_offer(plan, fetch, recorded)?,
        None => listing.current_offer(plan, fetch)?,
    };
    let is_branch = matches!(offer.wanted.in_checkout(), Wanted::Branch(_));
    if let Some(pin) = fetch.pin.as_ref().filter(|pin| is_branch || !pin.role.is_on_branch()) {
        offer.keep_to(pin)?;
        offer.pin = Some(pin.clone());
    }
    Ok(offer)
}

/// The server's answer to one question.
#[derive(Clone)]
struct Listing {
    refs: Vec<(String, String)>,
    pull_request_head: Option<String>,
}

fn head_of(pull_request: u64) -> String {
    format!("refs/pull/{pull_request}/head")
}

impl Listing {
    async fn ask(git: &Git<'_>, fetch: &GitFetch, pull_request: Option<u64>) -> Result<Self, FetchError> {
        let name = fetch.name.as_deref().unwrap_or("HEAD");
        let head = fetch.merge_pr.map(head_of);
        let of_run = pull_request.filter(|_| head.is_none() && !name.contains("pull/")).map(head_of);
        let mut question = vec!["ls-remote", "--symref", "--", "origin", name, "refs/tags/*"];
        question.extend(head.iter().chain(&of_run).map(String::as_str));
        let mut refs = listed(&git.retried(&question).await?);
        // The checkout does not depend on it.
        let pull_request_head =
            refs.extract_if(.., |(name, _)| Some(&*name) == of_run.as_ref()).next().map(|(_, hash)| hash);
        Ok(Self { refs, pull_request_head })
    }

    fn current_offer(mut self, plan: &SourcePlan, fetch: &GitFetch) -> Result<Offer, FetchError> {
        let name = fetch.name.as_deref().unwrap_or("HEAD");
        let refs = &mut self.refs;
        let head = fetch.merge_pr.map(head_of);
        // A pull request that is not there is the doing of whoever named it.
        if head.as_ref().is_some_and(|head| refs.iter().all(|(name, _)| name != head)) {
            return Err(pull_request_failure(plan, fetch, "does not exist"));
        }
        let head = head.map(Wanted::Ref);
        if is_whole_hash(name) {
            return Ok(Offer::new(Wanted::Commit(name.to_owned()), head, self));
        }
        let candidates = ["", "refs/heads/", "refs/tags/", "refs/"].map(|prefix| format!("{prefix}{name}"));
        let found =
            candidates.iter().find_map(|candidate| refs.iter().find(|(listed, _)| listed == candidate)).cloned();
        let (listed_as, value) =
            found.ok_or_else(|| FetchError::NotFound(format!("there is no branch, tag or ref `{name}`")))?;
        let full = value.strip_prefix("ref: ").unwrap_or(&listed_as);
        refs.iter_mut().filter(|(name, _)| *name == listed_as).for_each(|(name, _)| full.clone_into(name));
        let wanted = if full.starts_with("refs/") { Wanted::of_full_ref(full) } else { Wanted::Commit(value) };
        Ok(Offer::new(wanted, head, self))
    }

    /// The branch or the pull request may have moved since, or be gone.
    fn recorded_offer(
        mut self,
        plan: &SourcePlan,
        fetch: &GitFetch,
        recorded: &GitCommits,
    ) -> Result<Offer, FetchError> {
        if recorded.merged.is_some() != fetch.merge_pr.is_some() {
            return Err(FetchError::NotAsRecorded("the record's commits do not fit its `merge_pr`".into()));
        }
        let moved_refs = match self.clone().current_offer(plan, fetch) {
            Ok(offer) if offer.commits(&offer.hashes()) == *recorded => return Ok(offer),
            Ok(Offer { wanted, head, .. }) => [wanted].into_iter().chain(head).collect(),
            Err(_) => Vec::new(),
        };
        self.refs.retain(|(name, _)| name.starts_with("refs/tags/"));
        // A cached checkout of other commits, or under other names, must not pass for this one.
        self.refs.push(("recorded".into(), serde_json::json!(recorded).to_string()));
        let wanted = Wanted::of_recorded(&recorded.checked_out, Wanted::Commit);
        let head = recorded.merged.as_ref().map(|merged| Wanted::of_recorded(merged, Wanted::EarlierHead));
        Ok(Offer { moved_refs: Some(moved_refs), ..Offer::new(wanted, head, self) })
    }
}
