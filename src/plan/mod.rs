//! From a job, flags and facts to what will be done.
//!
//! Names become known in steps, and so does the plan: a [`Site`] once a runner is chosen, and a
//! [`Step`] as each phase starts. A dry run calls the same functions with the late names pending.

mod again;
mod cards;
mod container;
mod facts;

mod request;
mod site;
mod skip;
mod source;
mod step;

use std::{sync::Arc, time::Duration};

pub use cards::DevicePlan;
pub use container::{BuildContext, BuildPlan, ContainerPlan};
use indexmap::IndexMap;
use request::bind;
pub use request::{Request, ShellMode, secrets_of};
use serde_json::json;
pub use site::{Cache, Group, HostFacts, Site};
pub use source::{Fetch, GitFetch, SourcePlan};
pub use step::{Progress, Step};

use crate::{
    base::{
        environment::Environment,
        invalid::Invalid,
        mask::Secrets,
        names::{Identifier, Repo, Sha},
    },
    lang::expr::{PR_FIELDS, Scope, Truth, Value, to_value},
    model::changed::Changed,
    spec::{
        config::{Config, NamedRunner},
        job::{Job, ParamValue, SkipRule},
    },
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

pub struct Plan {
    pub job: Arc<Job>,
    pub config: Config,
    pub request: Request,
    pub environment: Environment,
    pub run_id: String,
    pub repo: Option<Repo>,
    pub runners: Vec<NamedRunner>,
    pub secrets: Secrets,
    pub timeout: Duration,
    /// When it was made, which for a matrix is before any of its runs began.
    pub made: jiff::Timestamp,
    pub made_at: tokio::time::Instant,
    pub changed: Changed,
    pub params: IndexMap<Identifier, ParamValue>,
    /// The fields of `pr` that are known so far.
    pr: IndexMap<&'static str, Value>,
    scope: Scope,
}

impl Plan {
    /// Checks all that can be checked without GitHub or an engine.
    pub fn new(
        job: Arc<Job>,
        config: Config,
        request: Request,
        environment: &Environment,
        run_id: String,
    ) -> Result<Self, Invalid> {
        if let Some((name, _)) = request.sources.iter().find(|(name, _)| !job.sources.contains_key(name.as_str())) {
            let error = Invalid::new(format!("--source: the job has no source named `{name}`"));
            return Err(error.suggest(name, job.sources.keys().map(|name| &**name)));
        }
        let params = bind(&job, &[&request.params[..], &request.cell].concat(), environment)?;
        let mut plan = Self::unchecked(job, config, request, environment, run_id, params)?;
        if !plan.names_image() && plan.runners.iter().any(NamedRunner::is_host) {
            plan.runners.retain(NamedRunner::is_host);
        }
        if plan.request.post_status {
            plan.check_status_can_be_posted()?;
        }
        if plan.may_run() {
            plan.rehearse()?;

            plan.job
                .users_of("affected")
                .next()
                .filter(|_| plan.request.shell != ShellMode::Only)
                .map_or(Ok(()), |user| plan.check_changes_are_given().map_err(|error| error.or_at(&user.span)))?;
        }
        Ok(plan)
    }

    /// A plan that serves only to work out `affected`.
    pub fn for_selection(
        job: Job,
        config: Config,
        request: Request,
        environment: &Environment,
    ) -> Result<Self, Invalid> {
        if job.affected.is_none() {
            return Err(Invalid::new(format!("{} has no `affected`", job.origin)));
        }
        let params = bind(&job, &request.params, environment)?;
        let plan = Self::unchecked(job.into(), config, request, environment, String::new(), params)?;
        plan.check_changes_are_given().map(|()| plan)
    }

    /// False if it is plain already that no phase will run.
    pub fn may_run(&self) -> bool {
        !self.request.gate && !self.is_skipped_offline()
    }

    fn check_changes_are_given(&self) -> Result<(), Invalid> {
        match self.request.pr.is_some() || self.request.changed.is_some() {
            true => Ok(()),
            false => Err(Invalid::new("`affected` needs --pr, --changed or --changed-since")),
        }
    }

    /// The names that are known before a runner is chosen.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// `name=value,name=value` for a run of a matrix, and otherwise empty.
    pub fn cell(&self) -> String {
        let value = |name: &String| &self.params[name.as_str()].text;
        self.request.cell.iter().map(|(name, _)| format!("{name}={}", value(name))).collect::<Vec<_>>().join(",")
    }

    /// The job's name, and its place in a matrix.
    pub fn title(&self) -> String {
        if self.request.cell.is_empty() {
            self.job.name.clone()
        } else {
            format!("{} ({})", self.job.name, self.cell())
        }
    }

    pub fn param_texts(&self) -> IndexMap<String, String> {
        self.params.iter().map(|(name, value)| (name.to_string(), value.text.clone())).collect()
    }

    /// Checks what holds of a job whatever its parameters, its pull request and its surroundings.
    pub fn check(job: Job, config: Config, environment: &Environment) -> Result<(), Invalid> {
        let mut plan =
            Self::unchecked(job.into(), config, Request::default(), environment, String::new(), IndexMap::new())?;
        for name in ["params", "host_env", "repo", "sha", "changed", "pr", "run"] {
            plan.scope.postpone(name);
        }
        if plan.job.container.is_none() {
            plan.runners = plan.config.runners(&["host".into()])?;
        }
        plan.rehearse()
    }

    fn check_status_can_be_posted(&self) -> Result<(), Invalid> {
        let needs = [
            (self.repo.is_none(), "a repository: give --repo"),
            (self.request.sha.is_none() && self.request.pr.is_none(), "a commit: give --sha or --pr"),
            (self.environment.github_token().is_none(), "GITHUB_TOKEN or GH_TOKEN"),
        ];
        needs
            .iter()
            .find(|(lacks, _)| *lacks)
            .map_or(Ok(()), |(_, what)| Err(Invalid::new(format!("--post-status needs {what}"))))
    }

    /// Text that whoever opened the pull request chose, as far as it is known.
    pub fn outside_text(&self) -> Vec<String> {
        ["title", "body", "head", "base", "labels"]
            .iter()
            .filter_map(|field| self.pr.get(field))
            .map(Value::to_string)
            .collect()
    }

    fn unchecked(
        job: Arc<Job>,
        config: Config,
        request: Request,
        environment: &Environment,
        run_id: String,
        params: IndexMap<Identifier, ParamValue>,
    ) -> Result<Self, Invalid> {
        if request.pr.is_some() && request.repo.is_none() && job.repo.is_none() {
            return Err(Invalid::new("--pr needs a repository").help("give --repo, or `repo` in the job file"));
        }
        let mut plan = Self {
            made: jiff::Timestamp::now(),
            made_at: tokio::time::Instant::now(),
            changed: Changed {
                paths: request.changed.clone().unwrap_or_default(),
                complete: request.changed.is_some(),
            },
            params,
            repo: request.repo.clone().or(job.repo.clone()),
            runners: config.runners(&request.runners)?,
            secrets: secrets_of(Some((&job, &request)), environment),
            environment: environment.clone(),
            timeout: DEFAULT_TIMEOUT,
            pr: IndexMap::new(),
            scope: Scope::default(),
            job,
            config,
            request,
            run_id,
        };
        plan.set_first_names();
        Ok(plan)
    }

    fn set_first_names(&mut self) {
        let Self { scope, request, .. } = self;
        scope.set("params", to_value(self.params.iter().map(|(k, v)| (k, &v.typed)).collect::<IndexMap<_, _>>()));
        for (name, value) in &self.params {
            scope.spell(format!("params.{name}"), value.text.clone());
        }
        scope.set("host_env", to_value(self.environment.visible_to_jobs()));
        scope.set("run", to_value(json!({"id": self.run_id})));
        scope.set("repo", to_value(&self.repo));
        scope.set("sha", to_value(&request.sha));
        scope.set("changed", request.changed.as_ref().map_or(Value::UNDEFINED, to_value));
        scope.set("pr", Value::from(()));
        for late in ["host", "sources", "phases", "devices", "item", "affected"] {
            scope.postpone(late);
        }
        let Some(number) = request.pr else { return };
        if request.changed.is_none() {
            scope.postpone("changed");
        }
        self.pr.insert("number", number.into());
        match &request.sha {
            Some(sha) => drop(self.pr.insert("sha", to_value(sha))),
            None => scope.postpone("sha"),
        }
        self.publish_pr();
    }

    fn publish_pr(&mut self) {
        self.scope.set("pr", Value::from_pairs(self.pr.clone()));
        for field in PR_FIELDS.into_iter().filter(|field| !self.pr.contains_key(field)) {
            self.scope.postpone(format!("pr.{field}"));
        }
    }

    /// A combination of parameters that the job skips need not make sense to the rest of it.
    fn is_skipped_offline(&self) -> bool {
        let holds = |rule: &SkipRule| match rule {
            SkipRule::If { condition, .. } => matches!(self.scope.holds(Some(condition)), Ok(Truth::True)),
            _ => false,
        };
        !self.request.no_skip && self.job.skip.iter().any(holds)
    }

    /// Works out everything that is known by now, to find mistakes before anything starts.
    fn rehearse(&self) -> Result<(), Invalid> {
        self.scope.get(&self.job.timeout)?;
        for runner in &self.runners {
            self.site(runner, None)?;
        }
        self.variables(&self.job.env, &self.scope)?;
        self.patterns(&self.job.artifacts, &self.scope)?;
        self.patterns(&self.job.junit, &self.scope)?;
        for phase in &self.job.phases {
            if self.scope.holds(phase.condition.as_ref())? == Truth::True {
                self.scope.items(phase.each.as_deref().unwrap_or_default())?;
                self.step(phase, &self.scope)?;
            }
        }
        Ok(())
    }

    /// The job, and who started it where.
    pub fn about(&self) -> String {
        let pr = self.repo.as_ref().zip(self.request.pr).map(|(repo, number)| format!(" for {repo}#{number}"));
        self.secrets.mask(&format!("{}{} by {}", self.title(), pr.unwrap_or_default(), self.environment.account))
    }

    /// The commit under test, if it is known by now.
    pub fn sha(&self) -> Option<String> {
        self.pr.get("sha").map(Value::to_string).or(self.request.sha.as_ref().map(Sha::to_string))
    }
}
