//! Finds mistakes before anything starts.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    change::Change,
    container,
    export::ExportPlan,
    items::{ItemChoice, ItemList},
    job_plan::Plan,
    params::{Params, variables},
    request::{Request, ShellMode, secrets_of},
    runner_plan::RunnerPlan,
    shard::check_job_can_be_sharded,
    source::Fetch,
    step::{Step, patterns},
};
use crate::{
    base::{Environment, Invalid},
    cards::Count,
    lang::expr::{Data, Scope, Truth},
    spec::{
        affected::WithoutChanges,
        config::{Config, NamedRunner},
        job::{Export, Job, Phase},
    },
};

pub(super) fn source_flags(job: &Job, request: &Request) -> Result<(), Invalid> {
    let Some((name, _)) = request.sources.iter().find(|(name, _)| !job.sources.contains_key(name.as_str())) else {
        return Ok(());
    };
    let error = Invalid::new(format!("--source: the job has no source named `{name}`"));
    Err(error.suggest(name, job.sources.keys().map(|name| &**name)))
}

pub(super) fn before_run(plan: &Plan) -> Result<(), Invalid> {
    if plan.request.post_status {
        status_can_be_posted(plan)?;
    }
    no_change_is_dropped(plan)?;
    if plan.request.shard.is_some() {
        check_job_can_be_sharded(&plan.job)?;
    }
    // A combination of parameters that the job skips need not make sense to the rest of it.
    if !plan.may_run() {
        return Ok(());
    }
    evaluate_all(plan, &plan.scope())?;
    if !plan.request.items.is_empty() {
        item_flags(plan)?;
    }
    if plan.request.shell != ShellMode::Only
        && let Some(expression) = plan.job.users_of("affected").next()
    {
        changes_are_given(plan).map_err(|error| error.or_at(&expression.span))?;
    }
    Ok(())
}

/// Checks what holds of a job whatever its parameters, its pull request and its surroundings.
pub fn check_job(job: Job, config: Config, environment: &Environment) -> Result<(), Invalid> {
    let mut plan = Plan::unchecked(job.into(), config, Request::default(), environment, Params::default())?;
    if plan.job.container.is_none() {
        plan.runners = plan.config.runners(&["host".into()])?;
    }
    let mut scope = plan.scope();
    for name in ["params", "host_env", "repo", "sha", "changed", "pr", "run"] {
        scope.postpone(name);
    }
    evaluate_all(&plan, &scope)
}

pub(super) fn changes_are_given(plan: &Plan) -> Result<(), Invalid> {
    let needs_them = plan.job.affected.iter().any(|rules| rules.without_changes == WithoutChanges::Refuse);
    if needs_them && plan.request.pr.is_none() && plan.request.changed.is_none() {
        let error = Invalid::new("`affected` needs --pr, --changed or --changed-since");
        return Err(error.help("to test everything instead, give it `without_changes: everything`"));
    }
    Ok(())
}

/// `--changed-since` gives only the changes in the current directory. That is enough if the job has nothing else.
fn no_change_is_dropped(plan: &Plan) -> Result<(), Invalid> {
    if !plan.request.changed_in.iter().any(|checkout| checkout.has_other_changes) {
        return Ok(());
    }
    let is_inside = |location: &String| {
        !location.contains("..") && plan.environment.absolute(location).starts_with(&plan.environment.working_directory)
    };
    let directories = plan.known_sources().filter(|source| source.fetch == Fetch::Path);
    let directories = Vec::from_iter(directories.flat_map(|source| source.locations));
    if !directories.is_empty() && directories.iter().all(is_inside) {
        return Ok(());
    }
    let error =
        Invalid::new("--changed-since: files outside the current directory have changed, and the job may use them");
    Err(error.help("call jobrun at the top of the checkout, or give the files with --changed"))
}

/// If a list is not known yet, the run checks this.
fn item_flags(plan: &Plan) -> Result<(), Invalid> {
    let mut choice = ItemChoice::new(&plan.request);
    for phase in plan.job.phases.iter().filter(|phase| phase.may_run_in_part()) {
        let Some(mut list) = plan.known_list(phase) else { return Ok(()) };
        choice.apply(phase, &mut list);
    }
    choice.check_all_matched()
}

fn status_can_be_posted(plan: &Plan) -> Result<(), Invalid> {
    let missing = if plan.change.repo.is_none() {
        "a repository: give --repo"
    } else if plan.request.sha.is_none() && plan.request.pr.is_none() {
        "a commit: give --sha or --pr"
    } else if plan.environment.github_token().is_none() {
        "GITHUB_TOKEN or GH_TOKEN"
    } else {
        return Ok(());
    };
    Err(Invalid::new(format!("--post-status needs {missing}")))
}

/// For a list that is known before the job starts.
fn check_items(plan: &Plan, phase: &Phase, scope: &Scope) -> Result<(), Invalid> {
    if phase.each.iter().flatten().flat_map(Data::templates).any(|template| scope.waits_for(template)) {
        return Ok(());
    }
    let count = match plan.job.devices.as_ref().map(|devices| &devices.count) {
        Some(None) => Some(Count::Exactly(1)),
        Some(written) => scope.get(written)?.filter(|count| count.least() > 0),
        None => None,
    };
    ItemList::new(phase, scope, count, &plan.secrets).map(drop)
}

/// Evaluates every expression whose names are known in `scope`.
fn evaluate_all(plan: &Plan, scope: &Scope) -> Result<(), Invalid> {
    let job = &plan.job;
    scope.get(&job.timeout)?;
    scope.get(&job.priority)?;
    scope.texts(&job.runs_on)?;
    for expression in plan.config_expressions() {
        let too_late = ["sources", "phases", "devices", "item", "affected", "history"];
        if let Some(name) = too_late.into_iter().find(|name| expression.uses(name)) {
            return Err(expression.span.error(format!("`{name}` is not known yet when a container is made")));
        }
    }
    for runner in &plan.runners {
        RunnerPlan::in_scope(plan, runner, scope.clone())?;
    }
    variables(&job.env, scope)?;
    patterns(&job.artifacts, scope)?;
    patterns(&job.junit, scope)?;
    ExportPlan::all(plan, scope)?;
    for phase in &job.phases {
        if scope.holds(phase.condition.as_ref())? == Truth::True {
            scope.items(phase.each.as_deref().unwrap_or_default())?;
            check_items(plan, phase, scope)?;
            Step::new(plan, phase, scope)?;
        }
    }
    Ok(())
}

/// Otherwise one run of a matrix would replace another's export, or be skipped because that exists.
pub fn check_exports_differ(plans: &[Plan]) -> Result<(), Invalid> {
    let mut first_users = HashMap::new();
    for plan in plans.iter().filter(|plan| plan.may_run()) {
        let scope = plan.scope();
        for (_, Export { to, .. }) in plan.exports() {
            let may_differ = ["phases", "devices", "sources", "host"];
            if to.expressions().any(|expression| may_differ.iter().any(|name| expression.uses(name))) {
                continue;
            }
            let Some(place) = scope.optional_text(to)?.filter(|place| !place.trim().is_empty()) else {
                continue;
            };
            // An expression that waits for GitHub is still as it was written.
            let is_open = to.expressions().any(|expression| expression.uses("params") && scope.is_pending(expression));
            if let Some(other) =
                first_users.insert(plan.config.rewrite.apply(place.trim()), plan.title()).filter(|_| !is_open)
            {
                let error = to.span.error(format!("{other} and {} export to the same place", plan.title()));
                return Err(error.help("put the matrix's parameters into `to`"));
            }
        }
    }
    Ok(())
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
        source_flags(&job, &request)?;
        let params = Params::bind(&job, &request, environment)?;
        let mut plan = Self { run_id, ..Self::unchecked(job, config, request, environment, params)? };
        if plan.may_run() {
            plan.apply_runs_on()?;
        }
        if !container::names_image(&plan) && plan.runners.iter().any(NamedRunner::is_host) {
            plan.runners.retain(NamedRunner::is_host);
        }
        before_run(&plan)?;
        Ok(plan)
    }

    /// None if the list needs a name that only a run learns.
    pub(super) fn known_list(&self, phase: &Phase) -> Option<ItemList> {
        let late_names = ["phases", "affected", "history", "devices", "host", "sources", "pr", "sha", "changed"];
        if late_names.iter().any(|name| phase.list_uses(name)) {
            return None;
        }
        ItemList::new(phase, &self.scope(), None, &self.secrets).ok()
    }

    /// A plan that serves only to compute `affected`.
    pub fn for_selection(
        job: Job,
        config: Config,
        request: Request,
        environment: &Environment,
    ) -> Result<Self, Invalid> {
        if job.affected.is_none() {
            return Err(Invalid::new(format!("{} has no `affected`", job.origin)));
        }
        let params = Params::bind(&job, &request, environment)?;
        let plan = Self::unchecked(job.into(), config, request, environment, params)?;
        changes_are_given(&plan)?;
        Ok(plan)
    }

    fn unchecked(
        job: Arc<Job>,
        config: Config,
        request: Request,
        environment: &Environment,
        params: Params,
    ) -> Result<Self, Invalid> {
        Ok(Self {
            change: Change::new(&job, &request)?,
            runners: config.runners(&request.runners)?,
            secrets: secrets_of(Some((&job, &request)), environment),
            environment: environment.clone(),
            run_id: String::new(),
            flaky_items: None,
            made: Timestamp::now(),
            made_at: Instant::now(),
            params,
            job,
            config,
            request,
        })
    }
}
