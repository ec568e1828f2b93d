//! Refuses a job whose shards might not agree on a list. An item could then be in none of them.

use crate::{
    base::Invalid,
    lang::expr::{Data, Expression, Template},
    spec::job::{Job, Phase},
};

/// The names that may have another value on another machine, or a minute later.
const UNSTABLE_NAMES: [&str; 9] =
    ["devices", "host", "host_env", "history", "run", "sources", "pr.title", "pr.body", "pr.labels"];

pub fn check_job_can_be_sharded(job: &Job) -> Result<(), Invalid> {
    let lists = Vec::from_iter(job.phases.iter().filter(|phase| phase.may_run_in_part()));
    if lists.is_empty() {
        let error = Invalid::new("--shard: the job has no list to divide, so each shard would run all of it");
        return Err(error.help("shards divide a phase with `each`, unless it has `run_all: true` or `when`"));
    }
    for (index, phase) in lists.iter().enumerate() {
        let uses_affected = deciding_expressions(phase).any(|expression| expression.uses("affected"));
        let rules = job.affected.iter().filter(|_| uses_affected);
        let in_rules = rules.flat_map(|rules| rules.conditions()).map(|condition| &condition.0);
        for expression in deciding_expressions(phase).chain(in_rules) {
            check_is_stable(expression, phase, &lists[..index])?;
        }
    }
    Ok(())
}

/// Those that decide which items a list has, which of them run, and what they cost.
pub fn deciding_expressions(phase: &Phase) -> impl Iterator<Item = &Expression> {
    let each = phase.each.iter().flatten().flat_map(Data::templates);
    let estimate = phase.estimate.iter().map(|estimate| &estimate.template);
    let cards = phase.item_devices.iter().map(|cards| &cards.template);
    let condition = phase.condition.iter().map(|condition| &condition.0);
    each.chain(estimate).chain(cards).flat_map(Template::expressions).chain(condition)
}

fn check_is_stable(expression: &Expression, phase: &Phase, earlier_lists: &[&Phase]) -> Result<(), Invalid> {
    let refuse =
        |what: String| expression.span.error(format!("--shard: the items of phase {} depend on {what}", phase.name));
    if let Some(name) = UNSTABLE_NAMES.iter().find(|name| expression.uses(name)) {
        let error = refuse(format!("`{name}`, which may differ between the shards"));
        return Err(error.help("use a parameter in its place, and give every shard the same value"));
    }
    // With `phases['a-b']`, the names do not say which phase is meant.
    let reads = |list: &Phase| {
        expression.uses(&format!("phases.{}", list.name))
            || expression.names.contains("phases") && expression.source.contains(&list.name)
    };
    if let Some(list) = earlier_lists.iter().find(|list| reads(list)) {
        let error = refuse(format!("phase {}, of which each shard runs another part", list.name));
        return Err(error.help("give that phase `run_all: true`, so that every shard runs all of it"));
    }
    Ok(())
}
