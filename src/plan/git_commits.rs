//! The commits that a `git` source had in a run. A rerun fetches the same ones.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GitCommits {
    /// For `merge_pr`, this is the base.
    pub checked_out: GitRef,
    pub merged: Option<GitRef>,
}

/// A ref at one moment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GitRef {
    /// Its full name on the server. None for a commit that was asked for by its hash.
    #[serde(rename = "ref")]
    pub name: Option<String>,
    pub hash: String,
}

impl GitCommits {
    pub fn all(&self) -> impl Iterator<Item = &GitRef> {
        [&self.checked_out].into_iter().chain(&self.merged)
    }

    /// They become arguments of git, and a record may come from anywhere.
    pub(super) fn check_form(&self) -> Result<(), String> {
        for GitRef { name, hash } in self.all() {
            if !is_whole_hash(hash) {
                return Err(format!("{hash:?} is not the whole hash of a commit"));
            }
            if let Some(name) = name.as_ref().filter(|name| !is_full_ref(name)) {
                return Err(format!("{name:?} is not the full name of a ref"));
            }
        }
        Ok(())
    }
}

pub fn is_whole_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.chars().all(|c| c.is_ascii_hexdigit())
}

/// By the rules of `git check-ref-format`.
fn is_full_ref(name: &str) -> bool {
    let is_forbidden = |c: char| c.is_ascii_control() || " ~^:?*[\\".contains(c);
    let is_bad_part = |part: &str| part.is_empty() || part.starts_with('.') || part.ends_with(".lock");
    name.starts_with("refs/")
        && !name.ends_with('.')
        && !name.contains(is_forbidden)
        && !name.contains("..")
        && !name.contains("@{")
        && !name.split('/').any(is_bad_part)
}
