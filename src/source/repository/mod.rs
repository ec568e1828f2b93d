//! `git` sources.
//!
//! One question to the server tells whether the cached checkout is still right. If it is not, a
//! mirror fetches what is new, and a fresh checkout is made from that.

mod mirror;
mod offer;

use std::{fs, path::Path};

use mirror::{copy_from_mirror, size_of};
use offer::{Offer, Wanted, ask, moved_on, pull_request_failure};
use walkdir::WalkDir;

use super::{
    fetcher::{FetchError, Fetched, Fetcher, GitState, make_room, unreadable, unwritable},
    git::Git,
};
use crate::{
    base::{blocking, http, raw},
    plan::{GitFetch, GitRef, Pin, PinRole, SourcePlan, Version},
    store::{Content, Key},
};

impl Fetcher {
    pub(super) async fn fetch_repository(
        &self,
        plan: &SourcePlan,
        wanted: &GitFetch,
        location: &str,
    ) -> Result<Fetched, FetchError> {
        let may_lack_commit = wanted.pin.as_ref().is_some_and(|pin| pin.role == PinRole::OnBranchIfThere);
        match Box::pin(self.fetch_checkout(plan, wanted, location)).await {
            Err(FetchError::Refused(_) | FetchError::NotAsRecorded(_)) if may_lack_commit => {
                Box::pin(self.fetch_checkout(plan, &GitFetch { pin: None, ..wanted.clone() }, location)).await
            }
            fetched => fetched,
        }
    }

    /// What a checkout of `offer` is to the run's commit.
    fn version_of(&self, offer: &Offer, location: &str) -> Version {
        // A fork or a mirror has the repository's name, or its pull requests.
        let has_its_name = self.repo.iter().any(|repo| repo.may_be_at(location));
        match &self.commit {
            Some(commit) if offer.gives(commit) => Version::Commit,
            Some(commit) if has_its_name || offer.pull_request_head.iter().any(|head| head.starts_with(commit)) => {
                Version::Other(format!("has {}", offer.wanted.names()[0]))
            }
            _ => Version::Unrelated,
        }
    }

    async fn fetch_checkout(
        &self,
        plan: &SourcePlan,
        wanted: &GitFetch,
        location: &str,
    ) -> Result<Fetched, FetchError> {
        let is_local = !location.contains(':') && self.rewrite.apply(location) == location;
        let url = match is_local {
            true => tokio::fs::canonicalize(self.environment.absolute(location))
                .await
                .map_err(unreadable)?
                .display()
                .to_string(),
            false => location.to_owned(),
        };
        // A merge needs the history back to where the two branches parted.
        let depth = if wanted.merge_pr.is_none() { wanted.depth.map(|depth| format!("--depth={depth}")) } else { None };
        let origin = (&url, self.rewrite.apply(&url), &depth);
        let kind = if wanted.lfs { "checkout" } else { "checkout with pointers" };
        let key = Key::of((kind, &origin, &wanted.name, wanted.merge_pr, wanted.submodules, &plan.into));
        let cache = self.cache();
        let _lock = self.lock_for_fetch(plan, &key).await?;
        let entry = cache.begin(&key).await.map_err(unwritable)?;
        let git = self.git(plan, &url, make_room(&entry.tree(), plan).await?);
        tokio::fs::create_dir(&git.directory).await.map_err(unwritable)?;
        git.run(&["init", "--quiet", "--template="]).await?;
        let offer = ask(&git, plan, wanted, self.pull_request).await?;
        let version = Key::of((offer.wanted.names(), &offer.refs)).to_string();
        if let Some((entry, metadata)) =
            self.cached(plan, &key).await.filter(|(_, metadata)| metadata.version.as_ref() == Some(&version))
            && !(wanted.lfs && was_left_out(&entry.tree().join(plan.into.as_path())).await)
        {
            let git = Some(state_of(&offer, &offer.hashes()));
            return Ok(Fetched { version: self.version_of(&offer, location), git, ..Fetched::cached(entry, metadata) });
        }
        git.run(&["init", "--quiet"]).await?;
        let mirror_key = Key::of(("mirror", &origin));
        let mirror_turn = self.lock_for_fetch(plan, &mirror_key).await?;
        let mirror = match (self.update_mirror(plan, &url, &mirror_key, &offer, depth.as_deref()).await, &offer.pin) {
            (Err(FetchError::Refused(why)), Some(pin)) if offer.is_behind_head => {
                return Err(moved_on(pin, &format!("the server does not give that commit: {why}")));
            }
            (Err(FetchError::Refused(why)), _) if offer.moved_refs.is_some() => return Err(gone(&offer, &why)),
            (mirror, _) => mirror?,
        };
        let copied = copy_from_mirror(&git, &mirror, &offer, depth.as_deref()).await;
        if copied.is_err() {
            // A mirror that cannot be copied from is damaged, and the next run must not trust it.
            mirror.withdraw().await.ok();
        }
        let hashes = copied?;
        let is_as_offered = hashes == offer.hashes();
        drop((mirror, mirror_turn));
        if let Some(pin) = &offer.pin {
            check_pin(&git, pin, &offer).await?;
        }
        let fetches_lfs = wanted.lfs && is_installed(&git).await;
        let git = if fetches_lfs { fetching_files(git).await } else { git.with_settings(&KEEP_POINTERS) };
        let what = finish(&git, plan, wanted, &offer, depth.as_deref()).await?;
        if wanted.lfs && !fetches_lfs {
            refuse_pointers(&git, wanted.submodules).await?;
        }
        if wanted.submodules
            && http::is_url(&url)
            && let Some(login) = http::login_prefix(&url)
        {
            let directory = git.directory.join(".git");
            let login = login.to_owned();
            blocking(move || remove_login(&directory, &login)).await.map_err(unwritable)?;
        }
        let public_url = if http::is_url(&url) { http::shown(&url) } else { url };
        git.run(&["config", "--", "remote.origin.url", &public_url]).await?;
        git.run(&["config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"]).await?;
        // Without a version, it is never used again.
        let version = is_as_offered.then_some(version);
        // Not the commit: each merge makes a new one.
        let content = Content { what, digest: git.run(&["rev-parse", "HEAD^{tree}"]).await? };
        entry.publish(content.clone(), version, size_of(&entry).await).await.map_err(unwritable)?;
        let version = match self.version_of(&offer, location) {
            Version::Commit if !is_as_offered && offer.pin.is_none() => {
                Version::Other("has just been pushed to".into())
            }
            version => version,
        };
        Ok(Fetched { version, git: Some(state_of(&offer, &hashes)), ..Fetched::on(entry, content) })
    }
}

fn state_of(offer: &Offer, hashes: &[String]) -> GitState {
    GitState { commits: offer.commits(hashes), is_outdated: offer.moved_refs.is_some() }
}

/// Names the recorded commit that the server has refused with the words `why`.
fn gone(offer: &Offer, why: &str) -> FetchError {
    let commits = offer.commits(&offer.hashes());
    let GitRef { name, hash } = commits.all().find(|one| why.contains(&one.hash)).unwrap_or(&commits.checked_out);
    let place = name.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
    FetchError::NotAsRecorded(format!(
        "the earlier run had the commit {hash}{place}, which the server no longer gives ({why})"
    ))
}

/// Looks at what was really fetched, since a push may have come after the question.
async fn check_pin(git: &Git<'_>, pin: &Pin, offer: &Offer) -> Result<(), FetchError> {
    let [.., fetched] = match (pin.role, &offer.head) {
        (PinRole::Merged, Some(head)) => head.names(),
        _ => offer.wanted.names(),
    };
    let is_pinned = if pin.role == PinRole::MergedByGitHub {
        // `rev-parse` does not know the parents in a shallow clone.
        let commit = git.run(&["cat-file", "commit", &fetched]).await?;
        commit
            .lines()
            .take_while(|line| !line.is_empty())
            .any(|line| line.starts_with(&format!("parent {}", pin.commit)))
    } else {
        git.run(&["rev-parse", &fetched]).await?.starts_with(&pin.commit)
    };
    if is_pinned {
        Ok(())
    } else if offer.moved_refs.is_some() {
        Err(FetchError::NotAsRecorded(format!(
            "this run reports on {}, and the earlier run had another commit",
            pin.commit
        )))
    } else {
        Err(moved_on(pin, &format!("{fetched} has another commit")))
    }
}

/// Checks out and merges, and says what the tree holds.
async fn finish(
    git: &Git<'_>,
    plan: &SourcePlan,
    fetch: &GitFetch,
    offer: &Offer,
    depth: Option<&str>,
) -> Result<String, FetchError> {
    let [_, _, ours] = offer.wanted.in_checkout().names();
    match offer.wanted.in_checkout() {
        Wanted::Branch(name) => git.run(&["checkout", "--quiet", "-B", name, &ours, "--"]).await?,
        _ => git.run(&["checkout", "--quiet", "--detach", &ours, "--"]).await?,
    };
    let mut what = format!("at {}", git.run(&["rev-parse", "--short", "HEAD"]).await?);
    if let Some((head, number)) = offer.head.as_ref().zip(fetch.merge_pr) {
        let message = format!("Merge pull request #{number}");
        let [.., head] = &head.in_checkout().names();
        match git.run(&["merge", "--quiet", "--ff", "--no-edit", "-m", &message, head]).await {
            // If Git LFS cannot download a file, the pull request is not to blame.
            Err(FetchError::Broken(why)) if !why.contains("filter") => {
                let why = match git.run(&["diff", "--name-only", "--diff-filter=U"]).await? {
                    files if files.is_empty() => format!("cannot be merged: {why}"),
                    files => {
                        format!("has a merge conflict in {}", files.lines().take(20).collect::<Vec<_>>().join(", "))
                    }
                };
                return Err(pull_request_failure(plan, fetch, &why));
            }
            merged => merged?,
        };
        what += &format!(" with pull request #{number} merged");
    }
    if fetch.submodules {
        // Without `--force`, a second try takes a checkout that broke off for a whole one.
        let update = ["submodule", "--quiet", "update", "--init", "--recursive", "--force"];
        git.retried(&[&update, depth.as_slice()].concat()).await?;
    }
    Ok(what)
}

/// git gives a submodule with a relative URL the login of its parent, and writes that down.
fn remove_login(git_directory: &std::path::Path, prefix: &str) -> std::io::Result<()> {
    let scheme = &prefix[..prefix.find("//").map_or(0, |at| at + 2)];
    for entry in WalkDir::new(git_directory) {
        let entry = entry?;
        if entry.file_name() == "config" && entry.file_type().is_file() {
            let config = raw::to_text(&fs::read(entry.path())?).replace(prefix, scheme);
            fs::write(entry.path(), raw::from_text(&config))?;
        }
    }
    Ok(())
}

/// As `git lfs install` writes them, which not every machine has run.
const FETCH_FILES: [&str; 5] = [
    "filter.lfs.process=git-lfs filter-process",
    "filter.lfs.smudge=git-lfs smudge -- %f",
    "filter.lfs.clean=git-lfs clean -- %f",
    "filter.lfs.required=true",
    "lfs.skipDownloadErrors=false",
];

/// These undo what `git lfs install` may have written.
pub const KEEP_POINTERS: [&str; 4] =
    ["filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.clean=", "filter.lfs.required=false"];

pub async fn is_installed(git: &Git<'_>) -> bool {
    git.run(&["lfs", "version"]).await.is_ok()
}

/// Only the repository's own `.lfsconfig` may leave files out, and not the machine's config.
pub async fn fetching_files(git: Git<'_>) -> Git<'_> {
    let leaves_some_out = git.run(&["config", "--get-regexp", "^lfs[.]fetch(in|ex)clude$"]).await.is_ok();
    git.with_settings(&FETCH_FILES).with_settings(if leaves_some_out {
        &["lfs.fetchinclude=", "lfs.fetchexclude="]
    } else {
        &[]
    })
}

/// Fails if the checkout, or one of its submodules, has a file that is kept in LFS.
pub async fn refuse_pointers(git: &Git<'_>, has_submodules: bool) -> Result<(), FetchError> {
    let listing = ["ls-files", "--", ":(attr:filter=lfs)"];
    let mut files = git.run(&listing).await?;
    if files.is_empty() && has_submodules {
        files = git.run(&[&["submodule", "--quiet", "foreach", "--recursive", "git"], &listing[..]].concat()).await?;
    }
    let Some(file) = files.lines().next() else { return Ok(()) };
    Err(FetchError::Refused(format!(
        "files such as {file} are in Git LFS; install git-lfs where jobrun runs, or set `lfs: false` if pointers will do"
    )))
}

/// Whether a cached checkout may have pointers. 0.1.0 cached those too.
pub async fn was_left_out(checkout: &Path) -> bool {
    let attributes = raw::to_text(&tokio::fs::read(checkout.join(".gitattributes")).await.unwrap_or_default());
    attributes.contains("filter=lfs") && tokio::fs::metadata(checkout.join(".git/lfs")).await.is_err()
}
