//! What the caller asks for, and what follows from that and the job alone.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    path::PathBuf,
    sync::{Arc, LazyLock},
};

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{git_commits::GitCommits, precedent::Precedent};
use crate::{
    base::{Environment, Identifier, Repo, Secrets, Sha, TOKEN_VARIABLES, raw},
    cards::queue::Priority,
    model::{PhaseResult, Shard, Subject},
    spec::job::Job,
    store::s3,
};

/// The checkout that git was asked about for the changed files.
#[derive(Debug, Clone)]
pub struct ChangedCheckout {
    /// Its head, and the commit that was merged if that is a merge.
    pub commits: Vec<String>,
    /// Whether files outside the directory have changed too.
    pub has_other_changes: bool,
}

/// What the command line asks for.
#[derive(Debug, Clone, Default)]
pub struct Request {
    pub repo: Option<Repo>,
    pub pr: Option<u64>,
    pub sha: Option<Sha>,
    /// The branch that the commit is on, or that the pull request goes into.
    pub branch: Option<String>,
    pub params: Vec<(String, String)>,
    /// The parameters that tell this run from the others of its matrix.
    pub cell: Vec<(String, String)>,
    pub env: Vec<(Identifier, Option<String>)>,
    pub sources: Vec<(String, String)>,
    pub changed: Option<Vec<String>>,
    /// Present if `changed` comes from `--changed-since`.
    pub changed_in: Option<ChangedCheckout>,
    pub image: Option<String>,
    pub docker_options: Vec<String>,
    pub runners: Vec<String>,
    pub priority: Option<Priority>,
    pub no_skip: bool,
    /// Whether to leave out the items that the history knows to have passed.
    pub skip_passed: bool,
    /// Patterns for the names of the only items to run. Empty for all.
    pub items: Vec<String>,
    pub shard: Option<Shard>,
    /// Only the skip rules are wanted.
    pub gate: bool,
    /// Whether a failing job moves to the next runner, as a failing machine does.
    pub fall_back_on_failure: bool,
    pub post_status: bool,
    pub shell: ShellMode,
    /// The flags that `command` can only repeat as they were given.
    pub as_given: Vec<(&'static str, String)>,
    pub rerun: Option<Arc<Rerun>>,
    /// Present if the job came from a link.
    pub foreign: Option<Foreign>,
}

/// The run that this one repeats.
#[derive(Debug)]
pub struct Rerun {
    /// Its id.
    pub of: String,
    pub inputs: Inputs,
    /// Those whose passed items are left out.
    pub phases: Vec<PhaseResult>,
    pub precedent: Precedent,
    /// Whether `--item` chooses other items than that run had.
    pub has_other_items: bool,
    /// How many cards each item had, of those that have run on any.
    pub card_counts: Vec<(Subject, usize)>,
    /// Where the first run was started. If that is gone, the current directory takes its place.
    pub working_directory: PathBuf,
}

/// Marks a job that came from a link.
#[derive(Debug, Clone)]
pub struct Foreign {
    /// Without a login.
    pub link: String,
    pub leave: Leave,
}

/// What the user lets the job have.
#[derive(Debug, Clone, PartialEq)]
pub enum Leave {
    /// These of the plan's demands.
    Only(Vec<String>),
    Everything,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum ShellMode {
    #[default]
    None,
    OnFailure,
    /// In place of the phases.
    Only,
}

/// A key for a test store may be a word like `test`, and masking that would spoil every log.
const SHORTEST_S3_SECRET: usize = 8;

/// The values to mask: the job's secrets, and the keys for GitHub and S3 even though the job does not get them.
pub fn secrets_of(job: Option<(&Job, &Request)>, environment: &Environment) -> Secrets {
    let names: Vec<&str> =
        job.iter().flat_map(|(job, _)| job.all_secrets()).map(|name| &**name).chain(TOKEN_VARIABLES).collect();
    let by_flag = job.iter().flat_map(|(_, request)| &request.env).filter(|(name, _)| names.contains(&&**name));
    let values =
        names.iter().filter_map(|name| environment.get(name)).chain(by_flag.filter_map(|(_, value)| value.clone()));
    let of_s3 = s3::SECRET_VARIABLES.into_iter().filter_map(|name| environment.get(name));
    let values = values.chain(of_s3.filter(|value| value.len() >= SHORTEST_S3_SECRET));
    let inherited = Vec::from_iter(environment.variables.values().map(raw::os_to_text));
    let in_flags = job.iter().flat_map(|(_, request)| {
        let variables = request.env.iter().flat_map(|(_, value)| value);
        variables.chain(request.params.iter().map(|(_, value)| value)).chain(&request.docker_options)
    });
    let in_job =
        job.iter().flat_map(|(job, _)| job.texts.all()).flat_map(logins_in).filter(|login| !is_stand_in(login));
    let logins =
        inherited.iter().chain(in_flags).map(String::as_str).flat_map(logins_in).chain(in_job).map(str::to_owned);
    Secrets::new(values.chain(logins).collect::<Vec<_>>().iter().map(String::as_str))
}

/// The logins of URLs that have a password or a token, and the signatures and tokens in their queries.
/// A login has its `@`, since a password alone may be a common word.
fn logins_in(text: &str) -> impl Iterator<Item = &str> {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"://(([^\s/:@]*:[^\s/?]+|[^\s/?]{16,})@)").unwrap());
    static IN_QUERY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?i-u)[?&][\w-]*(?:sig|signature|token)=([\w%.~+/=-]{16,})").unwrap());
    LOGIN.captures_iter(text).chain(IN_QUERY.captures_iter(text)).filter_map(|found| Some(found.get(1)?.as_str()))
}

/// Whether a login in a job's text has no real password, but a variable, a place to fill in, or the user's name again.
fn is_stand_in(login: &str) -> bool {
    let is_whole = |(user, _): &(&str, &str)| user.matches('{').count() == user.matches('}').count();
    let (user, password) = login.trim_end_matches('@').split_once(':').filter(is_whole).unwrap_or(("", login));
    password == user || password.starts_with(['$', '{', '`', '<', '"', '\'', '\\']) || password.starts_with("%s")
}

/// The image that a job runs in.
#[derive(Debug, Clone, Default)]
pub struct ImageIdentity {
    /// It is empty where there is no image. Another engine may give the same image another id.
    pub id: String,
    /// Digests that are the same on every engine, under the words by which a message names them. Empty if one is not known.
    pub inputs: BTreeMap<String, String>,
}

impl ImageIdentity {
    pub fn by_id_alone(id: String) -> Self {
        Self { id, ..Self::default() }
    }
}

/// A digest for each input, under the words by which a message names it. No secret goes into a digest.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Inputs {
    /// Those that are known before anything starts.
    pub call: BTreeMap<String, String>,
    /// The sources and the image. Empty until the job has started.
    #[serde(rename = "site")]
    pub on_runner: BTreeMap<String, String>,
    /// The container's options, which may differ on another runner.
    #[serde(default)]
    pub runner: BTreeMap<String, String>,
    /// What the image is made of. Where its id differs, these are compared.
    #[serde(default)]
    pub image: BTreeMap<String, String>,
    /// A digest that tells one home from another. A runner of the same name is another machine there.
    #[serde(default)]
    pub home: Option<String>,
    /// The commit of each mounted checkout. It is None for one with changes that are not committed.
    #[serde(default)]
    pub mounts: Vec<Option<String>>,
    /// How many cards the job takes on its machine, if what it tests depends on that.
    #[serde(default)]
    pub cards: Option<usize>,
    /// By the name of a `git` source. Empty until the job has started.
    #[serde(default)]
    pub commits: BTreeMap<String, GitCommits>,
}
