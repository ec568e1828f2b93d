//! `jobrun affected`.

use std::path::PathBuf;

use serde_json::json;

use super::{
    foreground::with_events_on_stderr,
    inputs::Inputs,
    output::{print_error, print_line},
};
use crate::{
    base::{Environment, Invalid, Origin, text::plain},
    job::github::facts::GitHubFacts,
    model::EXIT_FAULT,
    plan::Plan,
    spec::{
        affected::{FileEffect, Graph, Selection},
        config::Config,
        job::{self, Job},
    },
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// The directory to use as the workspace
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: PathBuf,
    /// Say which rule took each changed file, and why each unit is tested
    #[arg(long)]
    explain: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn execute(arguments: &Arguments, config: Config, environment: &Environment) -> Result<u8, Invalid> {
    let job = Job::load(&job::find(&arguments.inputs.job, environment)?)?;
    let root = &arguments.root;
    let mut plan = Plan::for_selection(job, config, arguments.inputs.request(root, environment)?, environment)?;
    let secrets = plan.secrets.clone();
    let learning = async |events: &_| GitHubFacts::new(&plan, events).learn_for_selection(&mut plan).await;
    if let Err(fault) = with_events_on_stderr(secrets, learning).await {
        print_error(plan.secrets.mask(&fault.reason));
        return Ok(EXIT_FAULT);
    }
    let rules = plan.job.affected.as_ref().expect("the plan was checked");
    let graph = rules.graph.as_ref().map(|(file, format)| {
        let file = Origin::Disk(root.join(file.as_path()));
        Graph::parse(&file.read_up_to(Graph::MAX_BYTES)?, *format)
            .map_err(|why| Invalid::new(format!("the graph {file} cannot be used: {why}")))
    });
    let selection = rules.select(&graph.transpose()?.unwrap_or_default(), plan.change.files.as_ref(), &plan.scope())?;
    for warning in &selection.warnings {
        print_error(format!("warning: {}", plan.secrets.mask(warning)));
    }
    if let Err(why) = selection.check_companions(|path| root.join(path).exists()) {
        print_error(why);
        return Ok(1);
    }
    match (arguments.json, arguments.explain) {
        (true, false) => print_line(format!("{:#}", json!(selection.groups))),
        (true, true) => {
            let groups = selection.groups.iter().map(|group| {
                let mut explained = json!(group);
                explained["why"] = json!(group.reasons);
                explained
            });
            print_line(format!("{:#}", json!({"files": selection.verdicts, "groups": groups.collect::<Vec<_>>()})));
        }
        (false, explain) => {
            print_line(lines(&selection, explain).iter().map(|line| plain(line)).collect::<Vec<_>>().join("\n"))
        }
    }
    Ok(0)
}

fn explanation(verdict: &FileEffect) -> String {
    // No line begins with a name from outside, which a CI agent could take for a command.
    let file = format!("file {}", verdict.file);
    if let Some(rule) = &verdict.everything_by {
        return format!("{file}: affects everything by {rule}");
    }
    let units = verdict.units.join(", ");
    match (
        &verdict.ignored_by,
        &verdict.unit_rule,
        &verdict.suite_rule,
        verdict.suite.as_ref().zip(verdict.variant.as_ref()),
    ) {
        (Some(rule), ..) => format!("{file}: ignored by {rule}"),
        (_, Some(unit_rule), Some(rule), Some((suite, variant))) => {
            format!("{file}: {units} by {unit_rule}; {suite} ({variant}) by {rule}")
        }
        (_, Some(unit_rule), ..) => format!("{file}: {units} by {unit_rule}; no suite rule matches"),
        _ => format!("{file}: no unit rule matches"),
    }
}

fn lines(selection: &Selection, explain: bool) -> Vec<String> {
    let mut lines: Vec<String> =
        if explain { selection.verdicts.iter().map(explanation).collect() } else { Vec::new() };
    for group in &selection.groups {
        lines.push(format!("suite {} ({})", group.suite, group.variant));
        match explain {
            true => lines.extend(group.reasons.iter().map(|(unit, why)| format!("  test {unit}: {why}"))),
            false => lines.push(format!("  test: {}", group.test.join(" "))),
        }
        lines.push(format!("  build: {}", group.build.join(" ")));
    }
    lines.extend(selection.groups.is_empty().then(|| "nothing is affected".into()));
    lines
}
