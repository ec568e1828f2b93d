//! `request.json`: what it takes to run a recorded run again. It holds no secret.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    change::PullDetails,
    job_plan::Plan,
    request::{Inputs, Request, Rerun},
};
use crate::{
    base::{
        environment::Environment,
        from_text::FromText,
        http,
        input::{Invalid, Origin},
    },
    cards::queue::Priority,
    model::{changed::Changed, result::RunResult},
    spec::{
        config::Config,
        job::{Job, JobTexts},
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

    inputs: Inputs,
}

/// What the command line of `rerun` adds.
pub struct RerunOptions {
    pub only_failed: bool,
    /// Of this, only `runners`, `priority`, `post_status` and `shell` count.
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
        let earlier_inputs = request.rerun.as_ref().map(|rerun| &rerun.inputs);
        let recipe = Self {
            version: VERSION,
            job: job.origin.clone(),
            texts: job.texts.clone(),
            working_directory: plan.environment.working_directory.clone(),
            repo: change.repo.as_ref().map(ToString::to_string),
            pr: change.number,
            sha: change.sha.clone(),
            branch: request.branch.clone(),
            details: change.details.clone(),
            base_commits: change.base_commits.clone(),
            changed: change.files.clone(),
            params: plan.params.texts().into_iter().filter(|(_, value)| !secrets.appear_in(value)).collect(),
            cell: request.cell.clone(),
            sources: request.sources.clone(),
            image: request.image.clone(),
            docker_options: request.docker_options.clone(),
            flags: request.as_given.iter().map(without_secret).collect(),
            runners: started.map_or(request.runners.clone(), |(_, runner)| vec![runner.to_owned()]),
            priority: request.priority,
            items: request.items.clone(),

            inputs: started.map(|(inputs, _)| inputs).or(earlier_inputs).cloned().unwrap_or_else(|| Inputs::of(plan)),
        };
        let has_login = recipe.sources.iter().any(|(_, location)| http::shown(location) != *location);
        let json = serde_json::to_value(&recipe).ok()?;
        (!has_login && secrets.mask_json(json.clone()) == json).then_some(recipe)
    }

    pub fn from_json(json: &[u8]) -> Result<Self, String> {
        let value: serde_json::Value = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        if value["version"] != json!(VERSION) {
            return Err(format!("it is not of version {VERSION}"));
        }
        serde_json::from_value(value).map_err(|error| error.to_string())
    }

    /// The file that `--config` named.
    pub fn config_file(&self) -> Option<PathBuf> {
        self.flags.iter().find(|(flag, _)| flag == "--config").map(|(_, file)| self.working_directory.join(file))
    }

    /// Fails if it is plain already that the run would not be the same as `earlier`.
    pub fn into_plan(
        self,
        earlier: RunResult,
        options: RerunOptions,
        config: Config,
        environment: &Environment,
        run_id: String,
    ) -> Result<Plan, Invalid> {
        let environment = Environment { working_directory: self.working_directory.clone(), ..environment.clone() };
        let rerun = Rerun {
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
            items: self.items.clone(),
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
