//! `git` sources.
//!
//! One question to the server tells whether the cached checkout is still right. If it is not, a
//! mirror fetches what is new, and a fresh checkout is made from that.

use std::{fs, io, path::Path};

use walkdir::WalkDir;

use super::{FetchError, Fetched, Fetcher, git::Git, make_room, unreadable, unwritable};
use crate::{
    base::{blocking::blocking, http},
    model::outcome::Outcome,
    plan::{GitFetch, SourcePlan},
    store::cache::{CacheEntry, Key},
};

/// What a `ref` turned out to be.
enum Wanted {
    Branch(String),
    /// A tag, or another full ref.
    Ref(String),
    Commit(String),
}

/// What the server has at one moment.
struct Offer {
    wanted: Wanted,
    /// The pull request to merge.
    head: Option<String>,
    /// Every ref that the checkout depends on, with its hash. Tags count, as builds take versions from them.
    refs: Vec<(String, String)>,
}

impl Wanted {
    /// Its name on the server, in the mirror, and in the checkout.
    fn names(&self) -> [String; 3] {
        match self {
            Self::Branch(name) => ["heads", "heads", "remotes/origin"].map(|place| format!("refs/{place}/{name}")),
            Self::Ref(name) => [name.clone(), name.clone(), name.clone()],
            Self::Commit(sha) => [sha.clone(), format!("refs/jobrun/{sha}"), "refs/jobrun/commit".into()],
        }
    }
}

fn pull_request_failure(plan: &SourcePlan, wanted: &GitFetch, why: &str) -> FetchError {
    FetchError::Final(Outcome::failed(format!(
        "source {}: pull request #{} {why}",
        plan.name,
        wanted.merge_pr.unwrap_or_default()
    )))
}

impl Fetcher {
    pub(super) async fn fetch_repository(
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
        let key = Key::of(("checkout", &origin, &wanted.name, wanted.merge_pr, wanted.submodules, &plan.into));
        let cache = self.cache();
        let _lock = self.lock_for_fetch(plan, &key).await?;
        let entry = cache.begin(&key).await.map_err(unwritable)?;
        let git = self.git(plan, &url, make_room(&entry.tree(), plan).await?);
        tokio::fs::create_dir(&git.folder).await.map_err(unwritable)?;
        git.run(&["init", "--quiet", "--template="]).await?;
        let offer = ask(&git, plan, wanted).await?;
        let version = Key::of((offer.wanted.names(), &offer.refs)).to_string();
        if let Some((entry, metadata)) =
            cache.newest(&key).await.filter(|(_, metadata)| metadata.version.as_ref() == Some(&version))
        {
            return Ok(Fetched::cached(entry, &metadata.what));
        }
        git.run(&["init", "--quiet"]).await?;
        let mirror_key = Key::of(("mirror", &origin));
        let mirror_turn = self.lock_for_fetch(plan, &mirror_key).await?;
        let mirror = self.update_mirror(plan, &url, &mirror_key, &offer, depth.as_deref()).await?;
        let copied = copy_from_mirror(&git, &mirror, &offer, depth.as_deref()).await;
        if copied.is_err() {
            // A mirror that cannot be copied from is damaged, and the next run must not trust it.
            mirror.withdraw().await.ok();
        }
        let is_as_offered = copied?;
        drop((mirror, mirror_turn));
        let what = finish(&git, plan, wanted, &offer, depth.as_deref()).await?;
        if wanted.submodules
            && http::is_url(&url)
            && let Some(login) = http::login_prefix(&url)
        {
            let folder = git.folder.join(".git");
            let login = login.to_owned();
            blocking(move || remove_login(&folder, &login)).await.map_err(unwritable)?;
        }
        let public_url = if http::is_url(&url) { http::shown(&url) } else { url };
        git.run(&["config", "--", "remote.origin.url", &public_url]).await?;
        git.run(&["config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"]).await?;
        entry.publish(&what, is_as_offered.then_some(version), size_of(&entry).await).await.map_err(unwritable)?;
        Ok(Fetched::on(entry, what))
    }

    async fn update_mirror(
        &self,
        plan: &SourcePlan,
        url: &str,
        key: &Key,
        offer: &Offer,
        depth: Option<&str>,
    ) -> Result<CacheEntry, FetchError> {
        let entry = match self.cache().newest(key).await {
            Some((entry, _)) => entry,
            None => self.cache().begin(key).await.map_err(unwritable)?,
        };
        entry.withdraw().await.map_err(unwritable)?;
        tokio::fs::create_dir_all(entry.tree()).await.map_err(unwritable)?;
        let git = self.git(plan, url, entry.tree());
        git.run(&["init", "--quiet", "--bare", "--template="]).await?;
        let [theirs, ours, _] = offer.wanted.names();
        // Only tags that the server still has, and as it has them now, may reach a checkout.
        for (name, hash) in
            listed(&git.run(&["for-each-ref", "--format=%(objectname)\t%(refname)", "refs/tags"]).await?)
        {
            if !offer.refs.contains(&(name.clone(), hash)) {
                git.run(&["update-ref", "-d", &name]).await?;
            }
        }
        let mut fetch = vec!["fetch", "--quiet", "--prune", "--update-head-ok", "--no-recurse-submodules"];
        let refspecs = [Some(format!("+{theirs}:{ours}")), offer.head.as_ref().map(|head| format!("+{head}:{head}"))];
        fetch.extend(depth.into_iter().chain(["--", "origin"]).chain(refspecs.iter().flatten().map(String::as_str)));
        let fetched = git.retried(&fetch).await;
        // Trouble with the network is no reason to lose the mirror, but any other may be the mirror's own.
        if fetched.is_ok() || git.run(&["fsck", "--connectivity-only", "--no-dangling"]).await.is_ok() {
            git.run(&["-c", "gc.auto=6700", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet"]).await?;
            entry.publish("a mirror", None, size_of(&entry).await).await.map_err(unwritable)?;
        }
        fetched.map(|_| entry)
    }
}

/// Each ref's name and value.
fn listed(listing: &str) -> Vec<(String, String)> {
    listing
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .map(|(value, name)| (name.to_owned(), value.to_owned()))
        .collect()
}

async fn ask(git: &Git<'_>, plan: &SourcePlan, fetch: &GitFetch) -> Result<Offer, FetchError> {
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

/// Returns whether the mirror had just what was offered: a push may have come in between.
async fn copy_from_mirror(
    git: &Git<'_>,
    mirror: &CacheEntry,
    offer: &Offer,
    depth: Option<&str>,
) -> Result<bool, FetchError> {
    let from = mirror.tree();
    let objects = git.folder.join(".git/objects");
    if depth.is_none() {
        // With the objects in place, the fetch has nothing to pack. git never changes such a file.
        blocking(move || link_files(&from.join("objects"), &objects)).await.map_err(unwritable)?;
    }
    let [theirs, mirrored, ours] = offer.wanted.names();
    let source = format!("file://{}", mirror.tree().display());
    let mut pairs = vec![(theirs, mirrored, ours)];
    pairs.extend(offer.head.iter().map(|head| (head.clone(), head.clone(), head.clone())));
    let mut is_as_offered = true;
    for (theirs, mirrored, ours) in pairs {
        let fetch = ["fetch", "--quiet", "--no-recurse-submodules"];
        git.run(&[&fetch[..], depth.as_slice(), &["--", &source, &format!("+{mirrored}:{ours}")]].concat()).await?;
        let hash = git.run(&["rev-parse", &ours]).await?;
        is_as_offered &= hash == theirs || offer.refs.contains(&(theirs, hash));
    }
    Ok(is_as_offered)
}

fn link_files(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
        if entry.file_type().is_dir() { fs::create_dir_all(target)? } else { fs::hard_link(entry.path(), target)? }
    }
    Ok(())
}

/// Checks out and merges, and says what the tree holds.
async fn finish(
    git: &Git<'_>,
    plan: &SourcePlan,
    fetch: &GitFetch,
    offer: &Offer,
    depth: Option<&str>,
) -> Result<String, FetchError> {
    let [_, _, ours] = offer.wanted.names();
    match &offer.wanted {
        Wanted::Branch(name) => git.run(&["checkout", "--quiet", "-B", name, &ours, "--"]).await?,
        _ => git.run(&["checkout", "--quiet", "--detach", &ours, "--"]).await?,
    };
    let mut what = format!("at {}", git.run(&["rev-parse", "--short", "HEAD"]).await?);
    if let Some((head, number)) = offer.head.as_ref().zip(fetch.merge_pr) {
        let message = format!("Merge pull request #{number}");
        match git.run(&["merge", "--quiet", "--ff", "--no-edit", "-m", &message, head]).await {
            Err(FetchError::Broken(why)) => {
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
        git.retried(&[&["submodule", "--quiet", "update", "--init", "--recursive"], depth.as_slice()].concat()).await?;
    }
    Ok(what)
}

/// git gives a submodule with a relative URL the login of its parent, and writes that down.
fn remove_login(git_folder: &std::path::Path, prefix: &str) -> std::io::Result<()> {
    let scheme = &prefix[..prefix.find("//").map_or(0, |at| at + 2)];
    for entry in WalkDir::new(git_folder) {
        let entry = entry?;
        if entry.file_name() == "config" && entry.file_type().is_file() {
            fs::write(entry.path(), fs::read_to_string(entry.path())?.replace(prefix, scheme))?;
        }
    }
    Ok(())
}

async fn size_of(entry: &CacheEntry) -> u64 {
    let walk = WalkDir::new(entry.tree());
    let size =
        |entry: walkdir::DirEntry| entry.path().symlink_metadata().ok().map(|found| found.len().next_multiple_of(4096));
    blocking(move || walk.into_iter().flatten().filter_map(size).sum()).await
}
