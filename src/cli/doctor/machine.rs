//! The checks of the machine that jobrun runs on.

use std::{cmp::Reverse, fs, path::Path};

use super::diagnosis::Diagnosis;
use crate::{
    base::{environment::Environment, files::disk_usage, units::show_size},
    forge::github::{self, GitHub},
    model::listener::Events,
    plan::secrets_of,
    spec::config::Config,
    store::{
        home::{self, Home},
        job_caches::JobCaches,
    },
};

pub fn git(environment: &Environment) -> Diagnosis {
    match environment.command("git").arg("--version").output() {
        Ok(output) => Diagnosis::ok("git", String::from_utf8_lossy(&output.stdout).trim()),
        Err(error) => {
            Diagnosis::warning("git", format!("cannot run git: {error}"), "install it, for jobs with `git` sources")
        }
    }
}

pub async fn github_access(config: &Config, environment: &Environment) -> Diagnosis {
    let events = Events::ignored(secrets_of(None, environment));
    let left = |allowance: &github::Allowance| {
        format!("{} of {} requests left this hour", allowance.remaining, allowance.limit)
    };
    match github::allowance(&GitHub::new(environment, config.limits.idle, events)).await {
        Ok(allowance) if !allowance.has_token => Diagnosis::warning(
            "github",
            format!("no token; {}", left(&allowance)),
            "set GITHUB_TOKEN, for private repositories and a higher limit",
        ),
        Ok(allowance) if allowance.remaining == 0 => {
            Diagnosis::warning("github", left(&allowance), "wait, or use a token that others do not share")
        }
        Ok(allowance) => Diagnosis::ok("github", left(&allowance)),
        Err(error) if error.cause == github::Cause::Unauthorized => {
            Diagnosis::failed("github", error.fault, "renew GITHUB_TOKEN or GH_TOKEN")
        }
        Err(error) => {
            Diagnosis::warning("github", error.fault, "for jobs with --pr, check https_proxy and GITHUB_API_URL")
        }
    }
}

pub fn versions() -> Diagnosis {
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let system = format!("{} {} {}", std::env::consts::OS, kernel.trim(), std::env::consts::ARCH);
    Diagnosis::ok("version", format!("jobrun {} on {system}", env!("CARGO_PKG_VERSION")))
}

/// How many of the largest caches are named.
const NAMED: usize = 3;

pub fn room(check: &str, directory: &Path, config: &Config, remedy: &str) -> Diagnosis {
    let free = home::free_bytes(directory).map_or("?".into(), show_size);
    match home::check_room(directory, config.limits.min_free) {
        Ok(()) => Diagnosis::ok(check, format!("{free} free in {}", directory.display())),
        Err(fault) => Diagnosis::failed(check, fault, remedy),
    }
}

pub fn own_disk(home: &Home, config: &Config) -> Vec<Diagnosis> {
    vec![own_directory("records", &home.state, home, config), own_directory("cache", &home.cache, home, config)]
}

fn own_directory(check: &str, directory: &Path, home: &Home, config: &Config) -> Diagnosis {
    if let Err(error) = fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory)) {
        let detail = format!("cannot write in {}: {error}", directory.display());
        return Diagnosis::failed(check, detail, "set JOBRUN_HOME to a directory of this user's");
    }
    let remedy = "run `jobrun gc`, lower limits.cache, job_caches or records, or set JOBRUN_HOME to a larger disk";
    let mut diagnosis = room(check, directory, config, remedy);
    // Measuring can take minutes, so it is done only when there is a lack.
    if diagnosis.remedy.is_some() {
        let size = |directory: &Path| show_size(disk_usage(directory));
        diagnosis.detail += &format!(
            "; records take {}, and sources and the caches of host jobs {}",
            size(&home.state.join("runs")),
            size(&home.cache)
        );
    }
    diagnosis
}

/// Nothing if the runner has no caches.
pub async fn job_caches(store: &dyn JobCaches, config: &Config) -> Option<Diagnosis> {
    const CHECK: &str = "job caches";
    let mut caches = match store.measure().await {
        Ok(caches) if caches.is_empty() => return None,
        Ok(caches) => caches,
        Err(fault) => return Some(Diagnosis::warning(CHECK, fault, "see whether `docker system df` works")),
    };
    caches.sort_by_key(|cache| Reverse(cache.bytes));
    let total = caches.iter().map(|cache| cache.bytes).sum();
    let largest = caches.iter().take(NAMED).map(|cache| format!("{} ({})", cache.name, show_size(cache.bytes)));
    let detail = format!(
        "the jobs' caches take {}, and limits.job_caches is {}; the largest: {}",
        show_size(total),
        show_size(config.limits.job_caches),
        Vec::from_iter(largest).join(", ")
    );
    if total > config.limits.job_caches {
        return Some(Diagnosis::warning(CHECK, detail, "run `jobrun gc`, which removes those that no job is using"));
    }
    Some(Diagnosis::ok(CHECK, detail))
}
