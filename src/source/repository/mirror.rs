//! A bare copy of a repository in the cache, so that a run fetches only what is new.

use std::{fs, io, path::Path};

use walkdir::WalkDir;

use super::offer::{Offer, Wanted, listed};
use crate::{
    base::blocking,
    plan::SourcePlan,
    source::{
        fetcher::{FetchError, Fetcher, unwritable},
        git::Git,
    },
    store::{CacheEntry, Content, Key},
};

impl Fetcher {
    pub(super) async fn update_mirror(
        &self,
        plan: &SourcePlan,
        url: &str,
        key: &Key,
        offer: &Offer,
        depth: Option<&str>,
    ) -> Result<CacheEntry, FetchError> {
        let entry = match self.cached_mirror(plan, url, key).await? {
            Some(entry) => entry,
            None => self.cache().begin(key).await.map_err(unwritable)?,
        };
        tokio::fs::create_dir_all(entry.tree()).await.map_err(unwritable)?;
        let git = self.git(plan, url, entry.tree());
        if let Err(error) = prepare(&git, offer).await {
            entry.withdraw().await.ok();
            return Err(error);
        }

        let mut fetched = fetch(&git, offer.to_fetch().collect(), depth).await;
        // Some servers give no commit by its hash, but it may be in the history of a ref.
        if let (Err(FetchError::Refused(_)), Some(moved @ [_, ..]), None) =
            (&fetched, offer.moved_refs.as_deref(), depth)
        {
            fetch(&git, moved.iter().map(Wanted::names).collect(), depth).await.ok();
            fetched = fetch(&git, offer.to_fetch().collect(), depth).await;
        }
        // Trouble with the network is no reason to lose the mirror, but any other may be the mirror's own.
        if fetched.is_ok() || git.run(&["fsck", "--connectivity-only", "--no-dangling"]).await.is_ok() {
            git.run(&["-c", "gc.auto=6700", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet"]).await?;
            entry
                .publish(Content::described("a mirror".into()), None, size_of(&entry).await)
                .await
                .map_err(unwritable)?;
        } else {
            entry.withdraw().await.map_err(unwritable)?;
        }
        fetched.map(|_| entry)
    }

    /// The mirror in the cache, unless it is damaged.
    async fn cached_mirror(&self, plan: &SourcePlan, url: &str, key: &Key) -> Result<Option<CacheEntry>, FetchError> {
        let Some((entry, metadata)) = self.cache().newest_unchecked(key).await else { return Ok(None) };
        // A fetch that was killed has changed it too. A check by git costs less than fetching all of it again.
        if !entry.is_unchanged().await && !is_whole(&self.git(plan, url, entry.tree())).await? {
            self.tell_of_damage(plan);
            entry.withdraw().await.map_err(unwritable)?;
            return Ok(None);
        }
        let directory = entry.tree();
        blocking(move || remove_what_a_kill_left(&directory)).await.map_err(unwritable)?;
        // git keeps a repository whole through a kill, but not through a power cut.
        entry.publish(metadata.content, None, metadata.bytes).await.map_err(unwritable)?;
        Ok(Some(entry))
    }
}

async fn fetch(git: &Git<'_>, names: Vec<[String; 3]>, depth: Option<&str>) -> Result<String, FetchError> {
    let mut words = vec!["fetch", "--quiet", "--prune", "--update-head-ok", "--no-recurse-submodules"];
    let refspecs = Vec::from_iter(names.iter().map(|[theirs, ours, _]| format!("+{theirs}:{ours}")));
    words.extend(depth.into_iter().chain(["--", "origin"]).chain(refspecs.iter().map(String::as_str)));
    git.retried(&words).await
}

/// Reads every object of a mirror.
async fn is_whole(git: &Git<'_>) -> Result<bool, FetchError> {
    // Without `--git-dir`, git would go on to a repository above a mirror that has lost its HEAD.
    match git.run(&["--git-dir=.", "fsck", "--no-dangling"]).await {
        Err(error @ FetchError::Final(_)) => Err(error),
        checked => Ok(checked.is_ok()),
    }
}

/// Only tags that the server still has, and as it has them now, may reach a checkout.
async fn prepare(git: &Git<'_>, offer: &Offer) -> Result<(), FetchError> {
    git.run(&["init", "--quiet", "--bare", "--template="]).await?;
    for (name, hash) in listed(&git.run(&["for-each-ref", "--format=%(objectname)\t%(refname)", "refs/tags"]).await?) {
        if !offer.refs.contains(&(name.clone(), hash)) {
            git.run(&["update-ref", "-d", &name]).await?;
        }
    }
    Ok(())
}

/// Locks would stop the next git, and half a pack only takes room.
fn remove_what_a_kill_left(mirror: &Path) -> io::Result<()> {
    for entry in WalkDir::new(mirror) {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let is_half_a_pack = name.starts_with("tmp_") && entry.path().starts_with(mirror.join("objects"));
        if entry.file_type().is_file() && (name.ends_with(".lock") || is_half_a_pack) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Gives the hash of each thing that it has copied. A push may have come since the offer.
pub(super) async fn copy_from_mirror(
    git: &Git<'_>,
    mirror: &CacheEntry,
    offer: &Offer,
    depth: Option<&str>,
) -> Result<Vec<String>, FetchError> {
    let from = mirror.tree();
    let objects = git.directory.join(".git/objects");
    if depth.is_none() {
        // With the objects in place, the fetch has nothing to pack. git never changes such a file.
        blocking(move || link_files(&from.join("objects"), &objects)).await.map_err(unwritable)?;
    }

    let source = format!("file://{}", mirror.tree().display());

    let mut hashes = Vec::new();
    for part in Vec::from_iter(offer.parts()) {
        let [_, mirrored, ours] = part.names();
        let fetch = ["fetch", "--quiet", "--no-recurse-submodules"];
        git.run(&[&fetch[..], depth.as_slice(), &["--", &source, &format!("+{mirrored}:{ours}")]].concat()).await?;
        let hash = git.run(&["rev-parse", &ours]).await?;
        if let Wanted::Recorded(original, _) = part {
            let [.., name] = original.names();
            git.run(&["update-ref", &name, &hash]).await?;
        }
        hashes.push(hash);
    }
    Ok(hashes)
}

fn link_files(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
        if entry.file_type().is_dir() { fs::create_dir_all(target)? } else { fs::hard_link(entry.path(), target)? }
    }
    Ok(())
}

pub async fn size_of(entry: &CacheEntry) -> u64 {
    let walk = WalkDir::new(entry.tree());
    let size =
        |entry: walkdir::DirEntry| entry.path().symlink_metadata().ok().map(|found| found.len().next_multiple_of(4096));
    blocking(move || walk.into_iter().flatten().filter_map(size).sum()).await
}
