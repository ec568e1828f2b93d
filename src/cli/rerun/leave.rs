//! Shows what a job from elsewhere is about to do, and asks for leave.

use std::io::{self, IsTerminal, Write};

use indexmap::IndexSet;

use crate::{
    base::{
        Invalid, http,
        text::{first_names, plain},
    },
    model::Status,
    plan::{Leave, Plan, RunnerPlan},
};

/// Prints the job's outline and its demands. Unless the job is trusted, the user must allow those.
pub fn ask(plan: &mut Plan) -> Result<(), Invalid> {
    let on_runners = plan.runners.iter().filter_map(|runner| Some((runner, RunnerPlan::new(plan, runner, None).ok()?)));
    let on_runners = Vec::from_iter(on_runners);
    let demands = on_runners.iter().flat_map(|(runner, runner_plan)| plan.demands(runner, runner_plan));
    let demands = Vec::from_iter(IndexSet::<_>::from_iter(demands));

    let mut lines = outline(plan, on_runners.first().map(|(_, runner_plan)| runner_plan));
    if !demands.is_empty() {
        lines.push("jobrun: it takes this from your machine:".into());
        lines.extend(demands.iter().map(|demand| format!("  {demand}")));
    }
    let text: String = lines.iter().map(|line| plain(&plan.secrets.mask(line)) + "\n").collect();
    io::stderr().write_all(text.as_bytes()).ok();

    if !plan.is_trusted() && !demands.is_empty() {
        confirm()?;
        plan.request.foreign.iter_mut().for_each(|foreign| foreign.leave = Leave::Only(demands.clone()));
    }
    Ok(())
}

fn outline(plan: &Plan, runner_plan: Option<&RunnerPlan>) -> Vec<String> {
    let Plan { job, request, change, .. } = plan;
    let link = request.foreign.as_ref().map_or("", |foreign| &foreign.link);
    let mut lines = vec![format!("jobrun: about to run the job {} of {link}", plan.title())];
    let mut add = |name: &str, value: &str| lines.extend((!value.is_empty()).then(|| format!("  {name}: {value}")));
    add("repository", change.repo.as_deref().unwrap_or_default());
    add("pull request", &change.number.map(|number| number.to_string()).unwrap_or_default());
    add("commit", change.sha.as_deref().unwrap_or_default());
    for source in runner_plan.iter().flat_map(|runner_plan| &runner_plan.sources) {
        let locations = source.locations.iter().map(|location| http::shown(location));
        add(&format!("source {}", source.name), &first_names(locations, ", "));
    }
    add("runner", &first_names(plan.runners.iter().map(|runner| &runner.name), ", "));
    add("image", runner_plan.map_or("", |runner_plan| &runner_plan.container.image));
    for phase in &job.phases {
        let script = plan.secrets.brief(phase.script.0.trim()).replace('\n', "; ");
        add(&format!("phase {}", phase.name), &script);
    }
    let earlier_items = request.rerun.iter().flat_map(|rerun| &rerun.phases).flat_map(|phase| &phase.items);
    let not_passed = earlier_items.filter(|item| item.status != Status::Passed).map(|item| &item.name);
    add("not passed there", &first_names(not_passed, ", "));
    add("only the items", &first_names(&request.items, ", "));
    lines
}

fn confirm() -> Result<(), Invalid> {
    let refusal = |why: &str| Invalid::new(format!("the job is from elsewhere, and {why}"));
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(refusal("takes that only with your leave").help("read it with --dry-run, and then give --trust"));
    }
    write!(io::stderr(), "Allow that? [y/N] ").ok();
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).ok();
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        Ok(())
    } else {
        Err(refusal("has not been run"))
    }
}
