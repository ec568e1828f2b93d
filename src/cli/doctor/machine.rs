//! The checks of the machine that jobrun runs on.

use std::fs;

use super::finding::Finding;
use crate::{
    base::environment::Environment,
    forge::github::{self, GitHub},
    model::listener::Events,
    plan::secrets_of,
    spec::config::Config,
};

pub fn git(environment: &Environment) -> Finding {
    match environment.command("git").arg("--version").output() {
        Ok(said) => Finding::ok("git", String::from_utf8_lossy(&said.stdout).trim()),
        Err(error) => {
            Finding::warning("git", format!("cannot run git: {error}"), "install it, for jobs with `git` sources")
        }
    }
}

pub async fn github_access(config: &Config, environment: &Environment) -> Finding {
    let events = Events::ignored(secrets_of(None, environment));
    let left = |allowance: &github::Allowance| {
        format!("{} of {} requests left this hour", allowance.remaining, allowance.limit)
    };
    match github::allowance(&GitHub::new(environment, config.limits.idle, events)).await {
        Ok(allowance) if !allowance.has_token => Finding::warning(
            "github",
            format!("no token; {}", left(&allowance)),
            "set GITHUB_TOKEN, for private repositories and a higher limit",
        ),
        Ok(allowance) if allowance.remaining == 0 => {
            Finding::warning("github", left(&allowance), "wait, or use a token that others do not share")
        }
        Ok(allowance) => Finding::ok("github", left(&allowance)),
        Err(error) if error.cause == github::Cause::Unauthorized => {
            Finding::failed("github", error.fault, "renew GITHUB_TOKEN or GH_TOKEN")
        }
        Err(error) => {
            Finding::warning("github", error.fault, "for jobs with --pr, check https_proxy and GITHUB_API_URL")
        }
    }
}

pub fn versions() -> Finding {
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let system = format!("{} {} {}", std::env::consts::OS, kernel.trim(), std::env::consts::ARCH);
    Finding::ok("version", format!("jobrun {} on {system}", env!("CARGO_PKG_VERSION")))
}
