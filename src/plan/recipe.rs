//! How to run the same thing again: as a stored request, or as a command for any shell on this machine.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    change::PullDetails,
    commit_match::CodePart,
    job_plan::Plan,
    precedent::Precedent,
    request::{Inputs, Request, Rerun, ShellMode},
};
use crate::{
    base::{Environment, FromText, Invalid, Origin, http, raw},
    cards::queue::Priority,
    lang::expr::is_within,
    model::{Changed, RunResult, Shard, Subject},
    shell::quote_if_needed,
    spec::{
        config::Config,
        job::{Job, JobTexts, Source, SourceKind},
    },
};

const VERSION: u32 = 1;
/// The flags that [`Request::as_given`] can have.
const FLAGS: [&str; 5] = ["-e", "--docker-options", "--config", "--changed", "--changed-since"];

#[derive(Serialize, Deserialize)]
pub struct Recipe {
    version: u32,
    job: Origin,
    texts: JobTexts,
    #[serde(with = "raw::path")]
    working_directory: PathBuf,
    repo: Option<String>,
    pr: Option<u64>,
    sha: Option<String>,
    branch: Option<String>,
    details: Option<PullDetails>,
    base_commits: Option<Vec<String>>,
    changed: Option<Changed>,
    /// Without those that hold a secret.
    params: Vec<(String, String)>,
    cell: Vec<(String, String)>,
    sources: Vec<(String, String)>,
    image: Option<String>,
    docker_options: Vec<String>,
    /// A `-e` that holds a secret is there without its value.
    flags: Vec<(String, String)>,
    runners: Vec<String>,
    priority: Option<Priority>,
    items: Vec<String>,
    shard: Option<Shard>,

    inputs: Inputs,
    #[serde(default)]
    precedent: Precedent,
    /// Where the job came from, if it is foreign.
    pub link: Option<String>,
}

/// What the command line of `rerun` adds.
pub struct RerunOptions {
    pub only_failed: bool,
    /// Of this, only `runners`, `items`, `priority`, `post_status`, `shell` and `foreign` count.
    pub request: Request,
}

impl Recipe {
    /// None if a secret would be in it. `started` has the inputs and the runner, if the job has reached its phases.
    pub fn of(plan: &Plan, started: Option<(&Inputs, &str)>) -> Option<Self> {
        let Plan { job, request, change, secrets, .. } = plan;
        let without_secret = |(flag, value): &(&str, String)| match value.split_once('=') {
            Some((name, _)) if *flag == "-e" && is_secret(plan, name, value) => (flag.to_string(), name.to_owned()),
            _ => (flag.to_string(), value.clone()),
        };
        // A rerun reads a parameter's variable again. It has no such way to a secret that was given with `-p`.
        let comes_from_secret = |name: &str, value: &str| {
            secrets.appear_in(value) && !request.params.iter().chain(&request.cell).any(|(given, _)| given == name)
        };
        let earlier_inputs = request.rerun.as_ref().map(|rerun| &rerun.inputs);
        let first_directory = request.rerun.as_ref().map(|rerun| &rerun.working_directory);
        let recipe = Self {
            version: VERSION,
            job: job.origin.clone(),
            texts: job.texts.clone(),
            working_directory: first_directory.unwrap_or(&plan.environment.working_directory).clone(),
            repo: change.repo.as_ref().map(ToString::to_string),
            pr: change.number,
            sha: change.sha.clone(),
            branch: request.branch.clone(),
            details: change.details.clone(),
            base_commits: change.base_commits.clone(),
            changed: change.files.clone(),
            params: plan.params.texts().into_iter().filter(|(name, value)| !comes_from_secret(name, value)).collect(),
            cell: request.cell.clone(),
            sources: request.sources.clone(),
            image: request.image.clone(),
            docker_options: request.docker_options.clone(),
            flags: request.as_given.iter().map(without_secret).collect(),
            runners: started.map_or(request.runners.clone(), |(_, runner)| vec![runner.to_owned()]),
            priority: request.priority,
            items: request.items.clone(),
            shard: request.shard,

            inputs: started.map(|(inputs, _)| inputs).or(earlier_inputs).cloned().unwrap_or_else(|| Inputs::of(plan)),
            precedent: request.rerun.as_ref().map(|rerun| rerun.precedent.clone()).unwrap_or_default(),
            link: request.foreign.as_ref().map(|foreign| foreign.link.clone()),
        };
        let has_login = recipe.sources.iter().any(|(_, location)| http::shown(location) != *location);
        let json = serde_json::to_value(&recipe).ok()?;
        (!has_login && secrets.mask_json(json.clone()) == json).then_some(recipe)
    }

    pub fn from_json(json: &[u8]) -> Result<Self, String> {
        Self::from_value(serde_json::from_slice(json).map_err(|error| error.to_string())?)
    }

    pub fn from_value(value: serde_json::Value) -> Result<Self, String> {
        if value["version"] != json!(VERSION) {
            return Err(format!("it is not of version {VERSION}"));
        }
        let recipe: Self = serde_json::from_value(value).map_err(|error| error.to_string())?;
        for (source, commits) in &recipe.inputs.commits {
            commits.check_form().map_err(|why| format!("in the source {source:?}, {why}"))?;
        }
        Ok(recipe)
    }

    /// For one that came from `link`. It leaves out what belongs to the other machine.
    pub fn for_this_machine(mut self, link: String, environment: &Environment) -> Self {
        self.link = Some(link);
        self.working_directory = environment.working_directory.clone();
        self.flags.retain(|(flag, _)| flag != "--config");
        self.runners.clear();
        self.inputs.runner.clear();
        self.priority = None;
        self
    }

    /// The file that `--config` named.
    pub fn config_file(&self) -> Option<PathBuf> {
        self.flags
            .iter()
            .find(|(flag, _)| flag == "--config")
            .map(|(_, file)| self.working_directory.join(raw::on_disk(file)))
    }

    /// Fails if it is plain already that the run would not be the same as `earlier`.
    pub fn into_plan(
        mut self,
        earlier: RunResult,
        options: RerunOptions,
        config: Config,
        environment: &Environment,
        run_id: String,
    ) -> Result<Plan, Invalid> {
        let mut environment = environment.clone();
        if environment.is_directory(&self.working_directory).unwrap_or(false) {
            environment.working_directory.clone_from(&self.working_directory);
        }
        // Another machine has other runners.
        self.runners.retain(|name| config.runners(std::slice::from_ref(name)).is_ok());
        let items = &options.request.items;
        let with_cards = earlier.items().filter(|(_, item)| !item.devices.is_empty());
        let rerun = Rerun {
            card_counts: with_cards
                .map(|(phase, item)| (Subject::item(&phase.name, &item.name), item.devices.len()))
                .collect(),
            precedent: self.precedent.clone().with(&earlier).only_of_items(items),
            has_other_items: !items.is_empty() && *items != self.items,
            working_directory: self.working_directory.clone(),
            of: earlier.run,
            inputs: self.inputs.clone(),
            phases: if options.only_failed { earlier.phases } else { Vec::new() },
        };
        let request = Request { rerun: Some(Arc::new(rerun)), ..self.request(options.request, &environment)? };
        let job = Job::from_texts(&self.job, self.texts)?;
        let mut plan = Plan::new(job.into(), config, request, &environment, run_id)?;
        plan.change.details = self.details;
        plan.change.base_commits = self.base_commits;
        plan.change.files = self.changed;
        plan.check_is_same(&Inputs::of(&plan))?;
        Ok(plan)
    }

    fn request(&self, given: Request, environment: &Environment) -> Result<Request, Invalid> {
        let variable = |(_, text): &(String, String)| {
            let (name, value) = environment.assignment(text)?;
            Ok((name.parse()?, value))
        };
        let env: Result<_, String> = self.flags.iter().filter(|(flag, _)| flag == "-e").map(variable).collect();
        let known =
            |(flag, value): &(String, String)| Some((FLAGS.into_iter().find(|known| known == flag)?, value.clone()));
        Ok(Request {
            repo: parsed(&self.repo)?,
            pr: self.pr,
            sha: parsed(&self.sha)?,
            branch: self.branch.clone(),
            params: self.params.clone(),
            cell: self.cell.clone(),
            env: env.map_err(Invalid::new)?,
            sources: self.sources.clone(),
            changed: self.changed.clone().filter(|files| files.complete).map(|files| files.paths),
            image: self.image.clone(),
            docker_options: self.docker_options.clone(),
            runners: if given.runners.is_empty() { self.runners.clone() } else { given.runners.clone() },
            priority: given.priority.or(self.priority),
            // A rerun that was skipped would be green with nothing tested.
            no_skip: true,
            items: if given.items.is_empty() { self.items.clone() } else { given.items.clone() },
            shard: self.shard,
            as_given: self.flags.iter().filter_map(known).collect(),
            ..given
        })
    }
}

/// A secret may be too short to be masked.
fn is_secret(plan: &Plan, name: &str, text: &str) -> bool {
    plan.job.all_secrets().any(|secret| **secret == *name) || plan.secrets.appear_in(text)
}

fn parsed<T: FromText>(text: &Option<String>) -> Result<Option<T>, Invalid> {
    text.as_deref().map(T::from_text).transpose().map_err(Invalid::new)
}

/// What came from an agent's event, from GitHub or from a parameter's variable is spelled out.
pub fn repeat_command(plan: &Plan, runner: Option<&str>) -> String {
    let is_shell = plan.request.shell == ShellMode::Only;
    let mut words = vec!["jobrun".to_owned()];
    if is_shell {
        words.push("shell".into());
    }
    words.push(match &plan.job.origin {
        Origin::Disk(path) => raw::os_to_text(path),
        Origin::Bundled(_) => plan.job.name.clone(),
    });
    for (flag, value) in flags_with_values(plan, runner) {
        words.extend([flag.to_owned(), value]);
    }
    if plan.request.no_skip && !is_shell && plan.request.rerun.is_none() {
        words.push("--no-skip".into());
    }

    let quote = |word: &str| quote_if_needed(&plan.secrets.mask(word));
    let command = words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
    if !reads_working_directory(plan) {
        return command;
    }
    format!("cd {} && {command}", quote(&raw::os_to_text(&plan.environment.working_directory)))
}

/// The short way to run this run again: in this home, or anywhere if it has a link.
pub fn rerun_command(plan: &Plan, result: &RunResult, link: Option<&str>) -> String {
    let failed = if plan.may_leave_items_out() && result.items().next().is_some() { " --failed" } else { "" };
    let status = if plan.request.post_status && link.is_none() { " --post-status" } else { "" };
    format!("jobrun rerun {}{failed}{status}", quote_if_needed(link.unwrap_or(&plan.run_id)))
}

fn flags_with_values(plan: &Plan, runner: Option<&str>) -> Vec<(&'static str, String)> {
    let Plan { job, request, change, .. } = plan;
    let mut flags = Vec::new();
    if change.repo != job.repo {
        flags.extend(change.repo.as_ref().map(|repo| ("--repo", repo.to_string())));
    }
    flags.extend(change.number.map(|number| ("--pr", number.to_string())));
    flags.extend(change.sha.clone().map(|sha| ("--sha", sha)));
    flags.extend(request.branch.clone().map(|branch| ("--branch", branch)));
    for (name, value) in &plan.params.values {
        let param = &job.params[name];
        let default = param.default.as_ref().and_then(|text| param.read(text).ok());
        if default.as_ref() != Some(value) {
            flags.push(("-p", format!("{name}={}", value.text)));
        }
    }
    for (name, location) in &request.sources {
        flags.push(("--source", format!("{name}={}", http::shown(location))));
    }
    flags.extend(request.image.clone().map(|image| ("--image", image)));
    flags.extend(request.priority.map(|priority| ("--priority", priority.to_string())));
    flags.extend(request.items.iter().map(|pattern| ("--item", pattern.clone())));
    flags.extend(request.shard.map(|shard| ("--shard", shard.to_string())));
    flags.extend(request.as_given.clone());
    if let Some(name) = runner
        && (name != "docker" || plan.runners.len() > 1)
    {
        flags.push(("--runner", name.to_owned()));
    }
    flags
}

fn reads_working_directory(plan: &Plan) -> bool {
    let scope = plan.scope();
    let is_relative = |location: &str| !location.starts_with('/') && !location.contains("://");
    let is_local_source = |source: &Source| {
        source.kind == SourceKind::Path
            || source.locations.iter().flat_map(|one| scope.text(one)).any(|text| is_relative(&text))
    };
    let names_local_file = |word: String| word.starts_with('.') || word.contains("=.") || word.contains("--env-file");
    let options = plan.job.container.iter().flat_map(|container| &container.options.0);
    plan.job.sources.values().any(is_local_source)
        || options.flat_map(|word| scope.text(word)).any(names_local_file)
        || plan.request.sources.iter().any(|(_, location)| is_relative(location))
        || plan.request.as_given.iter().any(|(flag, _)| *flag != "-e")
}

impl Plan {
    /// A rerun must have the inputs of the run that it repeats.
    pub fn check_is_same(&self, inputs: &Inputs) -> Result<(), Invalid> {
        let Some(rerun) = &self.request.rerun else { return Ok(()) };
        let mut differences = rerun.inputs.differences(inputs);
        if self.is_foreign() {
            // Each machine has a config of its own, which may read variables that the job does not.
            differences
                .retain(|name| !name.starts_with("host_env.") || self.job.names().any(|used| is_within(used, name)));
        }
        self.refuse_changes(&rerun.of, &differences)
    }

    /// The same for the sources alone, as soon as they are fetched. A foreign job must never get other files than the
    /// recorded ones, and its image runs before all inputs are known.
    pub fn check_sources_are_same(&self, sources: &[CodePart]) -> Result<(), Invalid> {
        let is_known = |rerun: &&Arc<Rerun>| self.is_foreign() && !rerun.inputs.on_runner.is_empty();
        let Some(rerun) = self.request.rerun.as_ref().filter(is_known) else { return Ok(()) };
        let changed = sources.iter().filter(|part| rerun.inputs.on_runner.get(&part.title) != part.digest.as_ref());
        self.refuse_changes(&rerun.of, &Vec::from_iter(changed.map(|part| part.title.clone())))
    }

    fn refuse_changes(&self, run: &str, changes: &[String]) -> Result<(), Invalid> {
        if changes.is_empty() {
            return Ok(());
        }
        let error =
            Invalid::new(format!("run {run} cannot be repeated exactly; this has changed: {}", changes.join(", ")));
        if self.is_foreign() {
            return Err(error);
        }
        Err(error.help(format!("to test what is there now: {}", repeat_command(self, None))))
    }
}
