//! Git LFS. Without it, a checkout has small pointers in place of the large files.

use std::path::Path;

use crate::source::{fetcher::FetchError, git::Git};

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
    let attributes = tokio::fs::read_to_string(checkout.join(".gitattributes")).await.unwrap_or_default();
    attributes.contains("filter=lfs") && tokio::fs::metadata(checkout.join(".git/lfs")).await.is_err()
}
