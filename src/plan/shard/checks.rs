//! Refuses a job whose shards might not agree on a list. An item could then be in none of them.

use std::collections::HashSet;

use crate::{
    base::Invalid,
    lang::expr::{Data, Expression, Template},
    spec::job::{Job, Phase, SkipRule},
};

/// The names that may have another value on another machine, or a minute later.
const UNSTABLE_NAMES: [&str; 9] =
    ["devices", "host", "host_env", "history", "run", "sources", "pr.title", "pr.body", "pr.labels"];

const SAME_PARAMETER: &str = "use a parameter in its place, and give every shard the same value";

pub fn check_job_can_be_sharded(job: &Job) -> Result<(), Invalid> {
    if !job.phases.iter().any(Phase::may_run_in_part) {
        let error = Invalid::new("--shard: the job has no list to divide, so each shard would run all of it");
        return Err(error.help("shards divide a phase with `each`, unless it has `run_all: true` or `when`"));
    }
    for rule in &job.skip {
        if let SkipRule::If { condition, .. } = rule
            && let Some(name) = ["host_env", "run"].into_iter().find(|name| condition.0.uses(name))
        {
            let error = format!("--shard: this rule uses `{name}`, so it could skip some shards and not others");
            return Err(condition.0.span.error(error).help(SAME_PARAMETER));
        }
    }
    let mut divided = job.phases.iter().enumerate().filter(|(_, phase)| phase.may_run_in_part());
    divided.try_for_each(|(index, list)| check_is_stable(job, index, list, &mut HashSet::new()))
}

/// Those that decide which items a list has, which of them run, and what they cost.
pub fn deciding_expressions(phase: &Phase) -> impl Iterator<Item = &Expression> {
    let each = phase.each.iter().flatten().flat_map(Data::templates);
    let estimate = phase.estimate.iter().map(|estimate| &estimate.template);
    let cards = phase.item_devices.iter().map(|cards| &cards.template);
    let condition = phase.condition.iter().map(|condition| &condition.0);
    each.chain(estimate).chain(cards).flat_map(Template::expressions).chain(condition)
}

/// For the phase with this index, which is `list` or one whose result `list` depends on.
fn check_is_stable(job: &Job, index: usize, list: &Phase, checked: &mut HashSet<usize>) -> Result<(), Invalid> {
    let phase = &job.phases[index];
    let uses_affected = deciding_expressions(phase).any(|expression| expression.uses("affected"));
    let rules = job.affected.iter().filter(|_| uses_affected);
    let in_rules = rules.flat_map(|rules| rules.conditions()).map(|condition| &condition.0);
    for expression in deciding_expressions(phase).chain(in_rules) {
        let refuse =
            |what: String| expression.span.error(format!("--shard: the items of phase {} depend on {what}", list.name));
        if let Some(name) = UNSTABLE_NAMES.iter().find(|name| expression.uses(name)) {
            return Err(refuse(format!("`{name}`, which may differ between the shards")).help(SAME_PARAMETER));
        }
        for (read, earlier) in job.phases[..index].iter().enumerate().filter(|(_, earlier)| reads(expression, earlier))
        {
            // Any phase after a divided list may use its files, outputs or variables.
            if let Some(divided) = job.phases[..=read].iter().rfind(|phase| phase.may_run_in_part()) {
                let between = if divided.name == earlier.name {
                    String::new()
                } else {
                    format!("phase {}, which follows ", earlier.name)
                };
                let error = refuse(format!("{between}phase {}, of which each shard runs another part", divided.name));
                return Err(error.help("make the list before that phase, or give that phase `run_all: true`"));
            }
            if checked.insert(read) {
                check_is_stable(job, read, list, checked)?;
            }
        }
    }
    Ok(())
}

/// With `phases['a-b']`, the names do not say which phase is meant.
fn reads(expression: &Expression, phase: &Phase) -> bool {
    expression.uses(&format!("phases.{}", phase.name))
        || expression.names.contains("phases") && expression.source.contains(&phase.name)
}
