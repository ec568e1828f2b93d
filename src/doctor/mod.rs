//! Checks that a machine and its runners are fit for jobs, and says how to mend what is not.

mod cards;
mod runners;

use std::{
    fs,
    sync::{Arc, Mutex},
};

use serde::Serialize;

use crate::{
    config::{Config, NamedRunner},
    event::Events,
    github,
    home::{self, Home},
    plan::secrets_of,
    units::show_size,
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
}

impl Finding {
    fn ok(check: &str, detail: impl ToString) -> Self {
        Self { runner: None, check: check.into(), status: Health::Ok, detail: detail.to_string(), remedy: None }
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

pub async fn examine(home: &Home, config: &Config, runners: &[NamedRunner]) -> Vec<Finding> {
    let mut findings = own_disk(home, config);
    let theirs = runners.iter().map(async |runner| {
        let findings = runners::examine(runner, home, config).await.into_iter();
        findings.map(|finding| Finding { runner: Some(runner.name.clone()), ..finding })
    });
    let (github, theirs) = tokio::join!(github_access(config), futures::future::join_all(theirs));
    findings.extend([git(), github].into_iter().chain(theirs.into_iter().flatten()));
    findings
}
