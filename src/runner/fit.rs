//! Whether a runner can run a job, as far as that is plain without asking the runner.

use super::kubernetes::manifest;
use crate::{
    base::Invalid,
    model::{Fault, FaultKind},
    plan::{Plan, RunnerPlan},
    spec::config::{NamedRunner, RunnerKind},
};

/// What the job asks for that this runner can never do.
fn unsupported(plan: &Plan, runner: &NamedRunner) -> Option<String> {
    let RunnerKind::Kubernetes(cluster) = &runner.config.kind else { return None };
    let runner_plan = RunnerPlan::new(plan, runner, None).ok()?;
    let why = manifest::JobManifest::new(plan, &runner_plan, cluster).err()?;
    Some(format!("the runner {} cannot run this job: {why}", runner.name))
}

/// Why the runner should be skipped, if it should.
pub fn objection(plan: &Plan, runner: &NamedRunner) -> Option<Fault> {
    if let Some(why) = unsupported(plan, runner) {
        return Some(FaultKind::Engine.because(why));
    }
    let devices = RunnerPlan::new(plan, runner, None).ok()?.devices?;
    let listed = devices.listed.as_ref()?.len();
    if listed >= devices.least_to_start {
        return None;
    }
    Some(FaultKind::Device.because(format!(
        "the job wants {} of the {} cards, and the runner {} lists {listed}",
        devices.terms_to_start().demand.fewest(),
        devices.kind.name,
        runner.name
    )))
}

/// Refuses a job that asks for something that none of its runners can do.
pub fn check_any_runner_fits(plan: &Plan) -> Result<(), Invalid> {
    let reasons: Vec<String> = plan.runners.iter().filter_map(|runner| unsupported(plan, runner)).collect();
    if !plan.may_run() || reasons.len() < plan.runners.len() {
        return Ok(());
    }
    Err(Invalid::new(reasons.join("; "))
        .help("flags that only Docker knows can go in the `options` of the Docker runners"))
}
