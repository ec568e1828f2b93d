//! Runs the host's git.
//!
//! It only ever runs in a directory that it made itself, and never in anything that came from an
//! archive, whose config could name commands.

use std::{path::PathBuf, process::Stdio};

use super::fetcher::{FetchError, Fetcher};
use crate::{
    base::{
        Backoff,
        http::{Proxy, ProxySettings},
        raw,
    },
    model::{FaultKind, SourceEvent},
    plan::SourcePlan,
    shell::quote,
};

/// Variables that would point git at the caller's repository, as in a hook.
pub(super) const REPOSITORY_VARIABLES: [&str; 6] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE"];

const HOW_TO_LOG_IN: &str =
    "give git a credential helper, or `rewrite` the URL to https://USER:TOKEN@HOST/ in the machine's config";

/// Settings as a value of `GIT_CONFIG_PARAMETERS`, which every version of git reads and which,
/// unlike `-c`, other users cannot see.
pub fn config_parameters(settings: impl IntoIterator<Item = String>) -> String {
    settings.into_iter().map(|setting| quote(&setting)).collect::<Vec<_>>().join(" ")
}

#[derive(Clone)]
pub struct Git<'a> {
    fetcher: &'a Fetcher,
    plan: &'a SourcePlan,
    pub directory: PathBuf,
    settings: String,
}

impl Fetcher {
    /// git in `directory`, with `url` as the remote `origin`.
    pub(super) fn git<'a>(&'a self, plan: &'a SourcePlan, url: &str, directory: PathBuf) -> Git<'a> {
        Git { fetcher: self, plan, directory, settings: self.git_settings(url, &plan.proxy) }
    }

    fn git_settings(&self, url: &str, proxy: &Proxy) -> String {
        let fixed = [
            "core.hooksPath=/dev/null",
            "core.fsmonitor=",
            "core.autocrlf=false",
            "core.quotePath=false",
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
        self.environment.get("GIT_CONFIG_PARAMETERS").map_or(String::new(), |theirs| theirs + " ")
            + &config_parameters(settings)
    }
}

impl Git<'_> {
    pub(super) fn with_settings(mut self, settings: &[&str]) -> Self {
        self.settings += &format!(" {}", config_parameters(settings.iter().map(|setting| (*setting).to_owned())));
        self
    }

    pub(super) async fn retried(&self, arguments: &[&str]) -> Result<String, FetchError> {
        let mut backoff = Backoff::new(self.fetcher.limits.idle);
        loop {
            let why = match self.run(arguments).await {
                Err(FetchError::Broken(why)) => why,
                done => return done,
            };
            let Some(pause) = backoff.after_failure() else { return Err(FetchError::Broken(why)) };
            self.fetcher.events.source(&self.plan.name, SourceEvent::Retrying { why, pause });
            tokio::time::sleep(pause).await;
        }
    }

    pub(super) async fn run(&self, arguments: &[&str]) -> Result<String, FetchError> {
        let mut command = tokio::process::Command::from(self.fetcher.environment.command("git"));
        command
            .args(arguments.iter().map(|word| raw::os_from_text(word)))
            .current_dir(&self.directory)
            .stdin(Stdio::null());
        command.process_group(self.fetcher.helpers).kill_on_drop(true);
        command.env("GIT_CONFIG_PARAMETERS", raw::os_from_text(&self.settings)).env("LC_ALL", "C");
        command.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
        command.envs(ProxySettings::new(&self.plan.proxy, &self.fetcher.environment).variables());
        for name in REPOSITORY_VARIABLES.into_iter().chain(["GIT_LFS_SKIP_SMUDGE", "GIT_LFS_SKIP_DOWNLOAD_ERRORS"]) {
            command.env_remove(name);
        }
        tracing::debug!("git {}", arguments.join(" "));
        let output = command.output().await.map_err(|error| {
            FetchError::Final(
                FaultKind::Source.because(format!("source {}: cannot run git: {error}", self.plan.name)).into(),
            )
        })?;
        if output.status.success() {
            return Ok(raw::to_text(&output.stdout).trim().to_owned());
        }
        Err(classify(arguments[0], &raw::to_text(&output.stderr)))
    }
}

/// git has no error codes, only its `message`.
fn classify(command: &str, message: &str) -> FetchError {
    let says = |any: &[&str]| any.iter().any(|words| message.contains(words));
    let line = message.lines().find(|line| line.starts_with("fatal:") || line.starts_with("error:"));
    let why = format!("git {command}: {}", line.or(message.lines().last()).unwrap_or("it failed"));
    if says(&["No space left on device", "Disk quota exceeded"]) {
        FaultKind::Disk.because(why).into()
    } else if says(&["could not read Username", "could not read Password"]) {
        FetchError::Refused(format!("the server wants a login; {HOW_TO_LOG_IN}"))
    } else if says(&["Authentication failed", "returned error: 401", "returned error: 403"]) {
        FetchError::Refused(format!("the server refuses access; if it needs another login, {HOW_TO_LOG_IN}"))
    } else if says(&["Permission denied (", "Host key verification failed"]) {
        let cause =
            message.lines().find(|line| line.contains("denied") || line.contains("Host key")).unwrap_or_default();
        FetchError::Refused(format!("{}; `ssh` must log in there without asking", cause.trim().trim_end_matches('.')))
    } else if says(&["not our ref", "unadvertised object", "couldn't find remote ref"]) {
        FetchError::Refused(why)
    } else if says(&["' not found", "does not appear to be a git repository"]) {
        FetchError::NotFound(why)
    } else {
        FetchError::Broken(why)
    }
}
