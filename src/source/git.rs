//! `git` sources, through the host's git.
//!
//! Each is cloned into a fresh folder of its own. git never runs on the host in anything that came
//! from an archive, whose config could name commands.

use std::{path::Path, process::Stdio};

use super::{Fetcher, Miss};
use crate::{
    environment::variable,
    http::{self, Proxy},
    outcome::{FaultKind, Outcome},
    plan::{GitFetch, SourcePlan},
    shell::quote,
};

/// Variables that would point git at the caller's repository, as in a hook.
const REPOSITORY_VARIABLES: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE"];

/// Settings as a value of `GIT_CONFIG_PARAMETERS`, which every version of git reads and which,
/// unlike `-c`, other users cannot see.
pub fn config_parameters(settings: impl IntoIterator<Item = String>) -> String {
    settings.into_iter().map(|setting| quote(&setting)).collect::<Vec<_>>().join(" ")
}

struct Git<'a> {
    fetcher: &'a Fetcher,
    plan: &'a SourcePlan,
    folder: &'a Path,
    settings: String,
}

/// What a `ref` turned out to be.
enum Wanted {
    Branch(String),
    /// A tag, or another full ref.
    Ref(String),
    Commit(String),
}

impl Fetcher {
    pub(super) async fn clone_repository(
        &self,
        plan: &SourcePlan,
        wanted: &GitFetch,
        location: &str,
        folder: &Path,
    ) -> Result<String, Miss> {
        let is_local = !self.rewrite.apply(location).contains(':') && self.rewrite.apply(location) == location;
        let url = match is_local {
            true => Path::new(location).canonicalize().map_err(super::unreadable)?.display().to_string(),
            false => location.to_owned(),
        };
        std::fs::create_dir(folder).map_err(|error| FaultKind::Disk.io("cannot make a folder for git", &error))?;
        let git = Git { fetcher: self, plan, folder, settings: self.git_settings(&url, &plan.proxy) };
        git.run(&["init", "--quiet"]).await?;
        // A merge needs the history back to where the two branches parted.
        let depth = wanted.depth.filter(|_| wanted.merge_pr.is_none()).map(|depth| format!("--depth={depth}"));
        git.check_out(&git.resolve(wanted.name.as_deref()).await?, depth.as_deref()).await?;
        let mut what = format!("at {}", git.run(&["rev-parse", "--short", "HEAD"]).await?);
        if let Some(number) = wanted.merge_pr {
            git.merge(number).await?;
            what += &format!(" with pull request #{number} merged");
        }
        if wanted.submodules {
            let update = ["submodule", "--quiet", "update", "--init", "--recursive"];
            git.retried(&[&update[..], depth.as_deref().as_slice()].concat()).await?;
        }
        let public_url = if http::is_url(&url) { http::shown(&url) } else { url };
        git.run(&["config", "--", "remote.origin.url", &public_url]).await?;
        git.run(&["config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*"]).await?;
        Ok(what)
    }

    fn git_settings(&self, url: &str, proxy: &Proxy) -> String {
        let fixed = [
            "core.hooksPath=/dev/null",
            "core.fsmonitor=",
            "core.autocrlf=false",
            "protocol.ext.allow=never",
            "gc.auto=0",
            "maintenance.auto=false",
            "commit.gpgSign=false",
            "user.name=jobrun",
            "user.email=jobrun@localhost",
            "http.lowSpeedLimit=1",
        ];
        let mut settings = fixed.map(str::to_owned).to_vec();
        // A server says little while it packs a large repository.
        settings.push(format!("http.lowSpeedTime={}", self.limits.idle.as_secs().max(1) * 3));
        settings.push(format!("remote.origin.url={url}"));
        settings.extend(self.rewrite.0.iter().map(|(from, to)| format!("url.{to}.insteadOf={from}")));
        settings.extend(match proxy {
            Proxy::Environment => None,
            Proxy::Off => Some("http.proxy=".into()),
            Proxy::Url(url) => Some(format!("http.proxy={url}")),
        });
        variable("GIT_CONFIG_PARAMETERS").map_or(String::new(), |theirs| theirs + " ") + &config_parameters(settings)
    }
}

impl Git<'_> {
    async fn resolve(&self, name: Option<&str>) -> Result<Wanted, Miss> {
        let name = name.unwrap_or("HEAD");
        if matches!(name.len(), 40 | 64) && name.chars().all(|c| c.is_ascii_hexdigit()) {
            return Ok(Wanted::Commit(name.to_owned()));
        }
        let listing = self.retried(&["ls-remote", "--symref", "--", "origin", name]).await?;
        let rows: Vec<(&str, &str)> = listing.lines().filter_map(|line| line.split_once('\t')).collect();
        let candidates = ["", "refs/heads/", "refs/tags/", "refs/"].map(|prefix| format!("{prefix}{name}"));
        let found = candidates.iter().find_map(|candidate| rows.iter().find(|(_, listed)| listed == candidate));
        let (value, full) = found.ok_or_else(|| Miss::NotFound(format!("there is no branch, tag or ref `{name}`")))?;
        let full = value.strip_prefix("ref: ").unwrap_or(full);
        Ok(match full.strip_prefix("refs/heads/") {
            Some(branch) => Wanted::Branch(branch.to_owned()),
            None if full.starts_with("refs/") => Wanted::Ref(full.to_owned()),
            None => Wanted::Commit((*value).to_owned()),
        })
    }

    async fn check_out(&self, wanted: &Wanted, depth: Option<&str>) -> Result<(), Miss> {
        let (theirs, ours) = match wanted {
            Wanted::Branch(name) => (format!("refs/heads/{name}"), format!("refs/remotes/origin/{name}")),
            Wanted::Ref(name) => (name.clone(), name.clone()),
            Wanted::Commit(sha) => (sha.clone(), "refs/jobrun/commit".to_owned()),
        };
        self.fetch(&format!("+{theirs}:{ours}"), depth).await?;
        match wanted {
            Wanted::Branch(name) => self.run(&["checkout", "--quiet", "-B", name, &ours, "--"]).await.map(drop),
            _ => self.run(&["checkout", "--quiet", "--detach", &ours, "--"]).await.map(drop),
        }
    }

    async fn fetch(&self, refspec: &str, depth: Option<&str>) -> Result<(), Miss> {
        let fetch = ["fetch", "--quiet", "--no-recurse-submodules"];
        self.retried(&[&fetch[..], depth.as_slice(), &["--", "origin", refspec]].concat()).await.map(drop)
    }

    /// A pull request that is not there, or does not merge, is the doing of whoever named it.
    async fn merge(&self, number: u64) -> Result<(), Miss> {
        let failed = |why: &str| {
            Miss::Final(Outcome::failed(format!("source {}: pull request #{number} {why}", self.plan.name)))
        };
        let head = format!("refs/pull/{number}/head");
        match self.resolve(Some(&head)).await {
            Err(Miss::NotFound(_)) => return Err(failed("does not exist")),
            found => found?,
        };
        self.fetch(&format!("+{head}:{head}"), None).await?;
        let message = format!("Merge pull request #{number}");
        match self.run(&["merge", "--quiet", "--ff", "--no-edit", "-m", &message, &head]).await {
            Err(Miss::Broken(why)) => match self.run(&["diff", "--name-only", "--diff-filter=U"]).await? {
                files if files.is_empty() => Err(failed(&format!("cannot be merged: {why}"))),
                files => Err(failed(&format!(
                    "has a merge conflict in {}",
                    files.lines().take(20).collect::<Vec<_>>().join(", ")
                ))),
            },
            merged => merged.map(drop),
        }
    }

    async fn retried(&self, arguments: &[&str]) -> Result<String, Miss> {
        for failures in 1..http::TRIES {
            match self.run(arguments).await {
                Err(Miss::Broken(why)) => {
                    self.fetcher.events.note(format!("source {}: {why}; trying again", self.plan.name))
                }
                done => return done,
            }
            tokio::time::sleep(http::pause(failures)).await;
        }
        self.run(arguments).await
    }

    async fn run(&self, arguments: &[&str]) -> Result<String, Miss> {
        let mut command = tokio::process::Command::new("git");
        command.args(arguments).current_dir(self.folder).stdin(Stdio::null());
        command.process_group(self.fetcher.helpers).kill_on_drop(true);
        command.env("GIT_CONFIG_PARAMETERS", &self.settings).env("LC_ALL", "C");
        command.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        tracing::debug!("git {}", arguments.join(" "));
        let output = command.output().await.map_err(|error| {
            Miss::Final(FaultKind::Source.because(format!("source {}: cannot run git: {error}", self.plan.name)).into())
        })?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let line = said.lines().find(|line| line.starts_with("fatal:") || line.starts_with("error:"));
        let why = format!("git {}: {}", arguments[0], line.or(said.lines().last()).unwrap_or("it failed"));
        Err(if said.contains("No space left on device") || said.contains("Disk quota exceeded") {
            FaultKind::Disk.because(why).into()
        } else if said.contains("' not found") || said.contains("does not appear to be a git repository") {
            Miss::NotFound(why)
        } else {
            Miss::Broken(why)
        })
    }
}
