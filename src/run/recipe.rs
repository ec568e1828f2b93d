//! Keeps what `jobrun rerun` needs in the run's record.

use super::Run;
use crate::{
    base::blocking::blocking,
    plan::{Inputs, Recipe, ShellMode},
    store::record::{Record, to_json},
};

/// Returns whether the run can be run again. `started` has the inputs and the runner, if the job has reached its phases.
///
/// A script can declare a secret at any time, so a later call may take back what an earlier one stored.
pub async fn save(run: &Run, started: Option<(&Inputs, &str)>) -> bool {
    let plan = run.plan.clone();
    if plan.request.gate || plan.request.shell == ShellMode::Only {
        return false;
    }
    let record = Record { folder: run.home.record(&plan.run_id) };
    let started = started.map(|(inputs, runner)| (inputs.clone(), runner.to_owned()));
    blocking(move || {
        let recipe = Recipe::of(&plan, started.as_ref().map(|(inputs, runner)| (inputs, runner.as_str())));
        record.set_request(recipe.as_ref().map(to_json)).is_ok() && recipe.is_some()
    })
    .await
}
