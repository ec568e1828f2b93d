//! The command that runs the same thing again, from any shell on this machine.

use super::{
    job_plan::Plan,
    request::{Inputs, ShellMode},
};
use crate::{
    base::{
        http,
        input::{Invalid, Origin},
    },
    shell::quote_if_needed,
    spec::job::{Source, SourceKind},
};

/// What came from an agent's event, from GitHub or from a parameter's variable is spelled out.
pub fn repeat_command(plan: &Plan, runner: Option<&str>) -> String {
    let is_shell = plan.request.shell == ShellMode::Only;
    let mut words = vec!["jobrun".to_owned()];
    if is_shell {
        words.push("shell".into());
    }
    words.push(match &plan.job.origin {
        Origin::Disk(path) => path.display().to_string(),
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
    format!("cd {} && {command}", quote(&plan.environment.working_directory.display().to_string()))
}

/// The short way to run this run again.
pub fn rerun_command(plan: &Plan) -> String {
    let failed = if plan.may_leave_items_out() { " --failed" } else { "" };
    let status = if plan.request.post_status { " --post-status" } else { "" };
    format!("jobrun rerun {}{failed}{status}", plan.run_id)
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
        let differences = rerun.inputs.differences(inputs);
        if differences.is_empty() {
            return Ok(());
        }
        let error =
            format!("run {} cannot be repeated exactly; this has changed: {}", rerun.of, differences.join(", "));
        Err(Invalid::new(error).help(format!("to test what is there now: {}", repeat_command(self, None))))
    }
}
