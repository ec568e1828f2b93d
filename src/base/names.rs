//! Names that end up in paths, URLs and shell programs, checked once where they come in.

use std::{
    borrow::Borrow,
    fmt,
    ops::Deref,
    path::{Component, Path},
    str::FromStr,
};

use serde::Serialize;

use super::from_text::FromText;

// The labels by which runs know each other's things on an engine or a cluster.
pub const RUN_LABEL: &str = "jobrun.run";
pub const ROLE_LABEL: &str = "jobrun.role";
pub const GROUP_LABEL: &str = "jobrun.group";
pub const BEGAN_LABEL: &str = "jobrun.began";
pub const ABOUT_LABEL: &str = "jobrun.about";

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
        pub struct $name(String);

        impl FromText for $name {
            fn from_text(text: &str) -> Result<Self, String> {
                let check: fn(&str) -> Result<String, &str> = $check;
                check(text).map(Self).map_err(|rule| format!("`{text}` {rule}"))
            }
        }

        impl FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                Self::from_text(text)
            }
        }

        impl Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

fn is_made_of(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

checked_text!(
    /// The name of a variable or a parameter.
    Identifier,
    |text| match is_made_of(text, "_") && !text.starts_with(|c: char| c.is_ascii_digit()) {
        true => Ok(text.into()),
        false => Err("cannot be a name here: use letters, digits and `_`, and no digit first"),
    }
);

checked_text!(
    /// The name of a source, a cache or a runner.
    Label,
    |text| match is_made_of(text, "_-.") && !text.starts_with(['.', '-']) {
        true => Ok(text.into()),
        false => Err("cannot be a name here: use letters, digits, `_`, `-` and `.`"),
    }
);

checked_text!(
    /// A GitHub repository.
    Repo,
    |text| {
        let is_part = |part: &str| is_made_of(part, "_-.") && part != "." && part != "..";
        match text.split_once('/') {
            Some((owner, name)) if is_part(owner) && is_part(name) => Ok(text.into()),
            _ => Err("is not a repository; write it as OWNER/NAME"),
        }
    }
);

impl Repo {
    /// Whether a git URL or path ends in this repository's owner and name.
    pub fn is_at(&self, location: &str) -> bool {
        ends_in(location, self)
    }

    /// The same for its name alone, which a fork has too.
    pub fn may_be_at(&self, location: &str) -> bool {
        self.rsplit('/').next().is_some_and(|name| ends_in(location, name))
    }
}

fn ends_in(location: &str, name: &str) -> bool {
    let location = location.to_lowercase();
    let before = location.trim_end_matches('/').trim_end_matches(".git").strip_suffix(&name.to_lowercase());
    before.is_some_and(|before| before.is_empty() || before.ends_with(['/', ':']))
}

checked_text!(
    /// A commit's hash, whole or in part.
    Sha,
    |text| match (4..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit()) {
        true => Ok(text.to_lowercase()),
        false => Err("is not a commit hash"),
    }
);

checked_text!(
    /// A checksum, in lower case.
    Sha256,
    |text| match text.trim().trim_start_matches("sha256:") {
        hex if hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit()) => Ok(hex.to_lowercase()),
        _ => Err("is not a SHA-256 sum, which has 64 hexadecimal digits"),
    }
);

checked_text!(
    /// A place in the workspace, without `.` or `..`. It is empty for the workspace itself.
    Subpath,
    |text| {
        let parts = Path::new(text).components().filter(|part| *part != Component::CurDir).map(|part| match part {
            Component::Normal(name) => name.to_str().filter(|name| !name.contains('\0')),
            _ => None,
        });
        parts.collect::<Option<Vec<_>>>().map(|parts| parts.join("/")).ok_or("is not a path inside the workspace")
    }
);

impl Subpath {
    pub fn root() -> Self {
        Self(String::new())
    }

    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }
}

/// On a container in the queue for cards: what it tells others, as JSON.
pub const CLAIM_LABEL: &str = "jobrun.claim";
/// What a run that has chosen this machine will want, as JSON.
pub const ANNOUNCEMENT_LABEL: &str = "jobrun.announcement";
/// On what a wrapped command has made: the run's id, a dot, and digits that are used once.
pub const WRAP_LABEL: &str = "jobrun.wrap";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subpath_stays_inside() {
        assert_eq!(&*Subpath::from_text("./a//b/").unwrap(), "a/b");
        assert_eq!(Subpath::from_text(".").unwrap(), Subpath::root());
        assert!(Subpath::from_text("a/../../b").is_err());
        assert!(Subpath::from_text("/a").is_err());
    }

    #[test]
    fn a_repo_cannot_steer_a_url() {
        for text in ["a", "a/b/c", "../b", "a/..", "a/b?x", "a/"] {
            assert!(Repo::from_text(text).is_err(), "{text}");
        }
    }
}
