//! Checks that a machine and its runners are fit for jobs, and says how to mend what is not.

mod cards;
mod job;
mod runners;
mod verdict;

use std::{
    fs,
    sync::{Arc, Mutex},
};

use serde::Serialize;

use crate::{
    base::units::show_size,
    config::{Config, NamedRunner},
    github,
    home::{self, Home},
    model::event::Events,
    plan::secrets_of,
};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// Some jobs will not run, or will be slow.
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// None for the machine that jobrun is on.
    pub runner: Option<String>,
    pub check: String,
    pub status: Health,
    pub detail: String,
    pub remedy: Option<String>,
    /// What a program printed, for a bug report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

impl Finding {
    fn ok(check: &str, detail: impl ToString) -> Self {
        let detail = detail.to_string();
        Self { runner: None, check: check.into(), status: Health::Ok, detail, remedy: None, output: None }
    }

    fn with_output(self, output: impl ToString) -> Self {
        Self { output: Some(output.to_string()), ..self }
    }

    fn warning(check: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Health::Warning, remedy: Some(remedy.to_string()), ..Self::ok(check, detail) }
    }

    fn failed(check: &str, detail: impl ToString, remedy: impl ToString) -> Self {
        Self { status: Health::Failed, ..Self::warning(check, detail, remedy) }
    }
}

fn room(check: &str, folder: &std::path::Path, config: &Config, remedy: &str) -> Finding {
    match home::check_room(folder, config.limits.min_free) {
        Ok(()) => Finding::ok(
            check,
            format!("{} free in {}", home::free_bytes(folder).map_or("?".into(), show_size), folder.display()),
        ),
        Err(fault) => Finding::failed(check, fault, remedy),
    }
}

fn own_disk(home: &Home, config: &Config) -> Vec<Finding> {
    let check = |(name, folder): (&str, &std::path::PathBuf)| match fs::create_dir_all(folder)
        .and_then(|()| tempfile::tempfile_in(folder))
    {
        Ok(_) => room(
            name,
            folder,
            config,
            "run `jobrun gc`, lower limits.cache or limits.records, or set JOBRUN_HOME to a larger disk",
        ),
        Err(error) => Finding::failed(
            name,
            format!("cannot write in {}: {error}", folder.display()),
            "set JOBRUN_HOME to a folder of this user's",
        ),
    };
    [("records", &home.state), ("cache", &home.cache)].map(check).into()
}

fn git() -> Finding {
    match std::process::Command::new("git").arg("--version").output() {
        Ok(said) => Finding::ok("git", String::from_utf8_lossy(&said.stdout).trim()),
        Err(error) => {
            Finding::warning("git", format!("cannot run git: {error}"), "install it, for jobs with `git` sources")
        }
    }
}

async fn github_access(config: &Config) -> Finding {
    let events = Events::new(Arc::new(Mutex::new(())), secrets_of(None));
    let left = |allowance: &github::Allowance| {
        format!("{} of {} requests left this hour", allowance.remaining, allowance.limit)
    };
    match github::allowance(config.limits.idle, events).await {
        Ok(allowance) if !allowance.has_token => Finding::warning(
            "github",
            format!("no token; {}", left(&allowance)),
            "set GITHUB_TOKEN, for private repositories and a higher limit",
        ),
        Ok(allowance) if allowance.remaining == 0 => {
            Finding::warning("github", left(&allowance), "wait, or use a token that others do not share")
        }
        Ok(allowance) => Finding::ok("github", left(&allowance)),
        Err(fault) if fault.reason.contains("401") => {
            Finding::failed("github", fault, "renew GITHUB_TOKEN or GH_TOKEN")
        }
        Err(fault) => Finding::warning("github", fault, "for jobs with --pr, check https_proxy and GITHUB_API_URL"),
    }
}

fn versions() -> Finding {
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let system = format!("{} {} {}", std::env::consts::OS, kernel.trim(), std::env::consts::ARCH);
    Finding::ok("version", format!("jobrun {} on {system}", env!("CARGO_PKG_VERSION")))
}

/// With an `image`, a job runs in it on each kind of card.
pub async fn examine(home: &Home, config: &Config, runners: &[NamedRunner], image: Option<&str>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(image.map(|_| versions()));
    findings.extend(own_disk(home, config));
    let theirs = runners.iter().map(async |runner| {
        let findings = runners::examine(runner, home, config, image).await.into_iter();
        findings.map(|finding| Finding { runner: Some(runner.name.clone()), ..finding })
    });
    let (github, theirs) = tokio::join!(github_access(config), futures::future::join_all(theirs));
    findings.extend([git(), github].into_iter().chain(theirs.into_iter().flatten()));
    findings
}
