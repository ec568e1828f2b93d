//! The checks of a machine, and of its vendors' tools and cards.

use std::{cmp::Reverse, fs, path::Path};

use indexmap::IndexMap;

use super::diagnosis::Diagnosis;
use crate::{
    base::{Environment, files::disk_usage, show_size},
    cards::{Card, CardPool, Drain, Kind, ids, joined, named},
    forge::github::{self, GitHub},
    machine::Machine,
    model::Events,
    plan::secrets_of,
    shell::Shell,
    spec::config::{Config, NamedRunner},
    store::{
        JobCaches,
        home::{self, Home},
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
    if let Err(error) = home::check_locks(directory) {
        let detail = format!("cannot use {}: {error}", directory.display());
        return Diagnosis::failed(check, detail, "move the home, or mount its disk with locks");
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

/// Nothing if all is well.
pub fn host_workspace(home: &Home) -> Option<Diagnosis> {
    let why = home::check_programs_can_run(home).err()?;
    Some(Diagnosis::failed("workspace", why, "move the home, or mount its disk with `exec`"))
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

/// The diagnoses, and the pools that have cards. Their drained cards are marked.
pub async fn examine(runner: &NamedRunner, config: &Config, machine: &Machine) -> (Vec<Diagnosis>, Vec<CardPool>) {
    let mut diagnoses = Vec::new();
    let mut present = Vec::new();
    let drains = machine.drains().await.unwrap_or_else(|fault| {
        diagnoses.push(Diagnosis::warning("drains", fault, "see whether `docker volume ls` works"));
        Vec::new()
    });
    for kind in config.kinds.iter() {
        let listed = runner.config.listed(&kind.name);
        let name = kind.name.as_str();
        if listed.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        let mut cards = Vec::new();
        match CardPool::find(kind, listed.as_deref(), &*machine.shell).await {
            Ok(pool) if pool.cards.is_empty() => diagnoses.extend(of_empty_pool(&pool, runner)),
            Ok(mut pool) => {
                Drain::mark(&drains, kind, &mut pool.cards);
                diagnoses.extend(of_pool(pool.clone()));
                cards.clone_from(&pool.cards);
                present.push(pool);
            }
            Err(fault) => diagnoses.push(Diagnosis::failed(
                name,
                fault,
                "run the vendor's tool by hand; its driver may need to be loaded again",
            )),
        }
        diagnoses.extend(of_drains(&drains, kind, &cards, runner));
    }
    if diagnoses.is_empty() {
        diagnoses.push(Diagnosis::ok("cards", "none were found, so only jobs without cards run here"));
    }
    (diagnoses, present)
}

/// A machine may well have no cards, unless its runner's `devices` name their kind.
fn of_empty_pool(pool: &CardPool, runner: &NamedRunner) -> Option<Diagnosis> {
    let name = &pool.kind.name;
    if let Some(limit) = pool.limit() {
        let detail = format!("none of the machine's cards is within {limit}");
        return Some(Diagnosis::warning(name, detail, "change that, for jobs that need cards"));
    }
    runner.config.devices.as_ref()?;
    Some(Diagnosis::warning(
        name,
        "the runner's `devices` name this kind, and no card was found",
        "install the vendor's driver and tool, or list the cards' ids there",
    ))
}

/// One for each reason. `cards` are those of the runner that were found.
fn of_drains(drains: &[Drain], kind: &Kind, cards: &[Card], runner: &NamedRunner) -> Vec<Diagnosis> {
    let warning = |which: &str, ids: &str, why: &str| {
        let remedy =
            format!("when they are ready, run `jobrun devices undrain {}:{ids} --runner {}`", kind.name, runner.name);
        Diagnosis::warning(&kind.name, format!("{which}: {why}"), remedy)
    };
    let of_all = |drain: &&Drain| drain.is_of(kind) && drain.card == Drain::ALL_CARDS;
    let whole_kind = drains.iter().find(of_all);
    let mut diagnoses = Vec::from_iter(whole_kind.map(|drain| {
        let which = match drain.except.is_empty() {
            true => "all cards".to_owned(),
            false => format!("all but {}", named(&drain.except)),
        };
        warning(&which, "all", &drain.describe())
    }));

    let mut by_reason = IndexMap::<&String, Vec<_>>::new();
    for card in cards {
        let Some(why) = &card.drained else { continue };
        let is_told = whole_kind.is_some_and(|drain| drain.is_for(kind, card.id) && drain.describe() == *why);
        if !is_told {
            by_reason.entry(why).or_default().push(card.id);
        }
    }
    diagnoses.extend(by_reason.iter().map(|(why, ids)| warning(&named(ids), &joined(ids, ","), why)));
    diagnoses
}

fn of_pool(mut pool: CardPool) -> Vec<Diagnosis> {
    let kind = pool.kind.clone();
    let mut diagnoses = Vec::new();
    if let Some(tool) = kind.tool
        && !pool.is_surveyed()
    {
        let detail = format!("{} is missing or lists none of the cards, so their health is unknown", tool.program());
        diagnoses.push(Diagnosis::warning(
            &kind.name,
            detail,
            if kind.is_found_in_kernel() {
                format!("load the {} driver on the cards' machine", tool.program())
            } else {
                format!("put {} on the PATH of the cards' machine", tool.program())
            },
        ));
    }
    pool.require_nodes();
    // A broken card that is drained has been dealt with, and must not fail an agent's hook.
    let in_service = pool.cards.into_iter().filter(|card| card.drained.is_none());
    let (unhealthy, healthy): (Vec<_>, Vec<_>) = in_service.partition(|card| card.unhealthy.is_some());
    diagnoses.extend(
        (!healthy.is_empty()).then(|| Diagnosis::ok(&kind.name, format!("{} can be used", named(&ids(&healthy))))),
    );
    let remedy = "look at it with the vendor's tool, and reset it or reboot; jobs skip it until then";
    diagnoses.extend(unhealthy.iter().map(|card| Diagnosis::failed(&kind.name, card.health_message(), remedy)));
    diagnoses
}

/// What each vendor's tool on the machine prints.
pub async fn transcripts(config: &Config, machine: &dyn Shell) -> Vec<Diagnosis> {
    let mut diagnoses: Vec<Diagnosis> = Vec::new();
    for tool in config.kinds.iter().filter_map(|kind| kind.tool) {
        if diagnoses.iter().all(|diagnosis| diagnosis.check != tool.program())
            && let Some(transcript) = tool.transcript(machine).await
        {
            diagnoses.push(Diagnosis::ok(tool.program(), "--json has its output").with_output(transcript));
        }
    }
    diagnoses
}
