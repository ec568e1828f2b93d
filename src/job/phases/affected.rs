//! Works out `affected` when it is first needed, from the files that the job has by then.

use crate::{
    base::{blocking, raw},
    job::{
        active_job::ActiveJob,
        files::{JobFiles, Unread},
        scope::JobScope,
    },
    lang::expr::to_value,
    model::{Event, Outcome},
    spec::{
        affected::{Graph, Rules, Selection},
        job::Phase,
    },
};

const NAME: &str = "affected";

#[derive(Clone, Copy)]
pub enum AffectedState {
    Unknown,
    /// It was worked out for the job's `env`. A phase may still write the graph anew.
    Provisional,
    /// A phase has used it.
    Final,
}

impl AffectedState {
    /// A phase that uses the name must have it. If only the job's `env` does, it waits for the graph.
    pub async fn learn_for(&mut self, phase: &Phase, job: &ActiveJob, scope: &mut JobScope<'_>) -> Result<(), Outcome> {
        let Some(rules) = &job.plan.job.affected else { return Ok(()) };
        let is_needed = phase.uses(NAME);
        let is_due = match self {
            Self::Unknown => is_needed || job.plan.job.shared_values_use(NAME),
            Self::Provisional => is_needed,
            Self::Final => false,
        };
        if is_due && let Some(graph) = read_graph(job, rules, is_needed).await? {
            scope.affected = Some(to_value(&select(job, graph).await?.groups));
            *self = if is_needed { Self::Final } else { Self::Provisional };
        }
        Ok(())
    }
}

/// None if its file does not exist yet, and that is no error.
async fn read_graph(job: &ActiveJob, rules: &Rules, must_exist: bool) -> Result<Option<Graph>, Outcome> {
    let Some((file, format)) = rules.graph.clone() else { return Ok(Some(Graph::default())) };
    let path = format!("{}/{file}", job.executor.workspace());
    match JobFiles::of(job).read(vec![path], Graph::MAX_BYTES).await?.remove(0) {
        Ok(content) => match blocking(move || Graph::parse(&raw::to_text(&content), format)).await {
            Ok(graph) => Ok(Some(graph)),
            Err(why) => Err(Outcome::failed(format!("the graph {file} cannot be used: {why}"))),
        },
        Err(Unread::Unreadable) if must_exist => Err(Outcome::failed(format!("the graph {file} does not exist"))),
        Err(Unread::Unreadable) => Ok(None),
        Err(why) => Err(Outcome::failed(format!("the graph {file} cannot be used: {why}"))),
    }
}

async fn select(job: &ActiveJob, graph: Graph) -> Result<Selection, Outcome> {
    let plan = job.plan.clone();
    let runner_plan = job.runner_plan.clone();
    let selecting = blocking(move || {
        let rules = plan.job.affected.as_ref().expect("the graph came from them");
        // That is what `--changed-since main` gives on main itself.
        let changed = plan.change.files.as_ref().filter(|files| !files.paths.is_empty());
        rules.select(&graph, changed, &runner_plan.scope)
    });
    let selection = selecting.await?;
    selection.warnings.iter().for_each(|warning| job.events.warn(warning));
    let existing = JobFiles::of(job).existing(selection.paths_to_look_for().collect()).await?;
    selection.check_companions(|path| existing.contains(path)).map_err(Outcome::failed)?;
    for group in &selection.groups {
        job.events.send(Event::Affected {
            suite: group.suite.clone(),
            variant: group.variant.clone(),
            test: group.test.clone(),
            build: group.build.clone(),
        });
    }
    if selection.groups.is_empty() {
        job.events.send(Event::NothingAffected);
    }
    Ok(selection)
}
