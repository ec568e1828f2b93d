//! A phase with every value filled in, at the moment it starts.

use std::{fmt::Debug, time::Duration};

use indexmap::IndexMap;
use minijinja::Value;
use serde_json::json;

use super::{
    job_plan::Plan,
    params::variables,
    runner_plan::{HostFacts, RunnerPlan},
};
use crate::{
    base::{FromText, Identifier, Invalid, Label, PathPattern},
    cards::Card,
    lang::expr::{Resolved, Scope, Template, to_value},
    model::{PhaseResult, cancel},
    spec::job::Phase,
};

#[derive(Debug, Clone)]
pub struct Step {
    /// Variables that `$JOBRUN_ENV` can override.
    pub weak_env: IndexMap<String, String>,
    pub strong_env: IndexMap<String, String>,
    /// Empty for the default shell.
    pub shell: Vec<String>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub timeout: Option<Duration>,
    pub silence: Option<Duration>,
    /// From TERM to KILL at a timeout.
    pub grace: Duration,
    pub attempts: u32,
    pub delay: Duration,
    pub allow_failure: bool,
}

/// What an attempt has found out so far.
pub struct Progress<'a> {
    pub host: &'a HostFacts,
    pub found: &'a [Label],
    pub phases: &'a [PhaseResult],
    pub affected: Option<&'a Value>,
    /// All that the job may get.
    pub pool: &'a [Card],
    /// Empty while the job holds none.
    pub leased: &'a [Card],
}

impl Progress<'_> {
    /// The names that are known as the next phase starts.
    pub fn scope(&self, plan: &Plan, runner_plan: &RunnerPlan) -> Scope {
        let job = &plan.job;
        let mut scope = runner_plan.scope.clone();
        plan.publish_history(job.phases.get(self.phases.len()).filter(|next| next.each.is_some()), &mut scope);
        scope.set("host", to_value(self.host));
        let sources = job.sources.keys().map(|name| (name, json!({"found": self.found.contains(name)})));
        scope.set("sources", to_value(sources.collect::<IndexMap<_, _>>()));
        let phases =
            self.phases.iter().map(|done| (&done.name, json!({"status": done.status, "outputs": done.outputs})));
        scope.set("phases", to_value(phases.collect::<IndexMap<_, _>>()));
        if let Some(groups) = self.affected {
            scope.set("affected", groups.clone());
        }
        scope.set("devices", to_value(runner_plan.device_facts(self.pool, self.leased)));
        for later in &job.phases[self.phases.len()..] {
            scope.postpone(format!("phases.{}", later.name));
        }
        scope
    }
}

impl Step {
    pub fn new(plan: &Plan, phase: &Phase, scope: &Scope) -> Result<Self, Invalid> {
        let secrets = |names: &[Identifier]| -> Vec<_> {
            names.iter().filter_map(|name| Some((name.to_string(), plan.environment.get(name)?))).collect()
        };
        // An empty variable counts as unset, here as it did when the parameter was read.
        let exported = plan
            .params
            .values
            .iter()
            .filter(|(_, value)| !value.text.is_empty())
            .filter_map(|(name, value)| Some((plan.job.params[name].env.as_ref()?, value)));
        let mut weak_env: IndexMap<_, _> = exported.map(|(env, value)| (env.to_string(), value.text.clone())).collect();
        weak_env.extend(secrets(&plan.job.secrets));
        // The job's `env` may use what a later phase gives. Until then that variable is unset.
        for (name, template) in &plan.job.env {
            if let Some(Resolved::Known(value)) = scope.resolve(template)? {
                weak_env.insert(name.to_string(), value);
            }
        }
        let mut strong_env: IndexMap<_, _> = secrets(&phase.secrets).into_iter().collect();
        strong_env.extend(variables(&phase.env, scope)?);
        strong_env.extend(plan.request.env.iter().filter_map(|(name, value)| Some((name.to_string(), value.clone()?))));
        Ok(Self {
            weak_env,
            strong_env,
            shell: scope.words(&phase.shell)?.iter().map(Resolved::to_string).collect(),
            workdir: scope.get_text(&phase.workdir)?,
            user: scope.get_text(&phase.user)?,
            timeout: scope.get(&phase.timeout)?,
            silence: scope.get(&phase.silence)?,
            grace: scope.get(&phase.grace)?.unwrap_or(cancel::GRACE),
            attempts: scope.get(&phase.retry.attempts)?.map_or(1, u32::from),
            delay: scope.get(&phase.retry.delay)?.unwrap_or_default(),
            allow_failure: scope.get(&phase.allow_failure)?.unwrap_or(false),
        })
    }
}

/// Those of the job's `artifacts` or `junit` that are known.
pub fn patterns(written: &[Template], scope: &Scope) -> Result<Vec<PathPattern>, Invalid> {
    let mut patterns = Vec::new();
    for template in written.iter().filter(|template| !scope.waits_for(template)) {
        let texts = scope.texts(std::slice::from_ref(template))?;
        // Workflows write one pattern on each line of a text.
        for line in texts.iter().flat_map(|text| text.lines()).map(str::trim).filter(|line| !line.is_empty()) {
            patterns.push(PathPattern::from_text(line).map_err(|why| template.span.error(why))?);
        }
    }
    if let Some(first) = written.first()
        && written.iter().all(|template| template.expressions().next().is_none())
        && !patterns.is_empty()
        && patterns.iter().all(|pattern| pattern.is_exclusion)
    {
        return Err(first.span.error("these patterns only leave files out").help("add `**`, or what you want to keep"));
    }
    Ok(patterns)
}

/// None if it has no timeout, or that is not known yet. `scripts` is how many items it has, or 1.
pub fn longest_time(phase: &Phase, scope: &Scope, scripts: usize) -> Option<Duration> {
    let retry = &phase.retry;
    let is_pending = retry.attempts.iter().any(|attempts| scope.waits_for(&attempts.template))
        || retry.delay.iter().any(|delay| scope.waits_for(&delay.template));
    if is_pending {
        return None;
    }
    let one_try = scope.get(&phase.timeout).ok()?? + scope.get(&retry.delay).ok()?.unwrap_or_default();
    let one_try = one_try + scope.get(&phase.grace).ok()?.unwrap_or_default();
    let attempts = scope.get(&retry.attempts).ok()?.map_or(1, u32::from);
    one_try.checked_mul(attempts)?.checked_mul(scripts.try_into().ok()?)
}
