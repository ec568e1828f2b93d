//! Notices that files of a fetched tree were deleted or changed, as by a cleaner of old files on this machine.

use std::path::Path;

use super::{fetcher::Fetcher, layers::Layer};
use crate::{
    base::blocking,
    model::{Fault, FaultKind},
    plan::SourcePlan,
    store::{CacheEntry, EntryMetadata, Key, Seal},
};

impl Fetcher {
    /// The newest version of a source in the cache, if all its files are as they were stored.
    pub(super) async fn cached(&self, plan: &SourcePlan, key: &Key) -> Option<(CacheEntry, EntryMetadata)> {
        let (entry, metadata) = self.cache().newest_unchecked(key).await?;
        if entry.is_unchanged().await {
            return Some((entry, metadata));
        }
        self.tell_of_damage(plan);
        None
    }

    pub(super) fn tell_of_damage(&self, plan: &SourcePlan) {
        let name = &plan.name;
        self.events.note(format!("source {name}: its cached files have changed; fetching it again"));
    }
}

/// What a tree that has just been fetched must still be at the end of the run.
pub(super) async fn seal_of(tree: &Path, entry: Option<&CacheEntry>) -> Option<Seal> {
    let tree = tree.to_owned();
    let entry = entry.cloned();
    blocking(move || match entry {
        Some(entry) => entry.stored_seal(),
        None => Some(Seal::of(&tree)),
    })
    .await
}

impl Layer {
    /// Fails if the tree has changed since it was fetched. A job that ran on it then says nothing about the code.
    pub async fn check_intact(&self) -> Result<(), Fault> {
        let tree = self.tree.clone();
        let now = blocking(move || Seal::of(&tree)).await;
        if self.seal.is_some_and(|seal| seal.has_same_files(now)) {
            return Ok(());
        }
        Err(FaultKind::Source.because(format!(
            "source {}: files in {} were deleted or changed during the run; does a cleaner of old files run there?",
            self.name,
            self.tree.display()
        )))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::plan::Version;

    async fn is_intact_after(change: &str) -> bool {
        let top = tempfile::tempdir().unwrap();
        let sh = |script: &str| {
            assert!(Command::new("sh").args(["-ec", script]).current_dir(top.path()).status().unwrap().success());
        };
        sh("mkdir -p tree/d tree/objects tree/.git/objects/ab; ln -s d tree/link
            for file in d/f objects/f .git/HEAD .git/objects/ab/cd; do echo one >tree/$file; done");
        let tree = top.path().join("tree");
        let seal = seal_of(&tree, None).await;
        let name = "s".parse().unwrap();
        let layer = Layer {
            name,
            tree,
            into: ".".parse().unwrap(),
            digest: String::new(),
            version: Version::Unrelated,
            links_out: false,
            git: None,
            seal,
            _cache_entry: None,
        };
        // A file system's clock moves in steps.
        sh("touch before; until [ -n \"$(touch after; find after -newer before)\" ]; do :; done");
        sh(change);
        layer.check_intact().await.is_ok()
    }

    #[tokio::test]
    async fn any_change_to_a_tree_is_noticed() {
        for change in [
            "rm tree/d/f",
            "rm -r tree",
            "touch tree/d/new",
            "chmod +x tree/d/f",
            "rm tree/link; ln -s e tree/link",
            "mv tree/d away; mv away tree/d",
            "touch -r tree/d/f time; echo two >tree/d/f; touch -r time tree/d/f",
            "touch -r tree/objects/f time; echo two >tree/objects/f; touch -r time tree/objects/f",
            "rm tree/.git/objects/ab/cd",
        ] {
            assert!(!is_intact_after(change).await, "{change}");
        }
    }

    #[tokio::test]
    async fn what_other_runs_do_to_a_tree_is_no_damage() {
        assert!(is_intact_after("cp -R tree copy; ln tree/.git/objects/ab/cd linked; touch linked").await);
    }
}
