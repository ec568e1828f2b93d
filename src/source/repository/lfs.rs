//! Git LFS. Without it, a checkout has small pointers in place of the large files.

use std::path::Path;

use crate::source::git::Git;

/// As `git lfs install` writes them, which not every machine has run.
pub const SETTINGS: [&str; 4] = [
    "filter.lfs.process=git-lfs filter-process",
    "filter.lfs.smudge=git-lfs smudge -- %f",
    "filter.lfs.clean=git-lfs clean -- %f",
    "filter.lfs.required=true",
];

pub async fn is_installed(git: &Git<'_>) -> bool {
    git.run(&["lfs", "version"]).await.is_ok()
}

/// One of the checkout's files that are kept in LFS, if it has any.
pub async fn any_file(git: &Git<'_>) -> Option<String> {
    git.run(&["ls-files", "--", ":(attr:filter=lfs)"]).await.ok()?.lines().next().map(str::to_owned)
}

/// Whether a cached checkout may have pointers. The first release cached those too.
pub async fn was_left_out(checkout: &Path) -> bool {
    let attributes = tokio::fs::read_to_string(checkout.join(".gitattributes")).await.unwrap_or_default();
    attributes.contains("filter=lfs") && tokio::fs::metadata(checkout.join(".git/lfs")).await.is_err()
}
