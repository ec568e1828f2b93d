//! jobrun's own environment. An empty variable counts as unset.

use std::collections::BTreeMap;

/// Where the GitHub token may be, in order. No job gets these unless it lists them as secrets.
pub const TOKEN_VARIABLES: [&str; 2] = ["GITHUB_TOKEN", "GH_TOKEN"];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `user@host`.
pub fn caller() -> String {
    let uid = nix::unistd::getuid();
    let user = nix::unistd::User::from_uid(uid).ok().flatten().map_or(uid.to_string(), |user| user.name);
    format!("{user}@{}", nix::unistd::gethostname().unwrap_or_default().display())
}

/// What expressions see as `host_env`.
pub fn visible_to_jobs() -> BTreeMap<String, String> {
    let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, value)| !value.is_empty() && !TOKEN_VARIABLES.contains(&name.as_str())).collect()
}

/// Reads `NAME=VALUE`, or a bare `NAME`, which takes its value from jobrun's environment.
pub fn assignment(text: &str) -> Result<(String, Option<String>), String> {
    match text.split_once('=') {
        Some((name, value)) => Ok((name.to_owned(), Some(value.to_owned()))),
        None if TOKEN_VARIABLES.contains(&text) => Err(format!("to give {text} to a job, list it under `secrets`")),
        None => Ok((text.to_owned(), std::env::var(text).ok())),
    }
}
