//! Works out `affected` when it is first needed, from the files that the job has by then.

use super::attempt::Attempt;
use crate::{
    lang::expr::to_value,
    model::{event::Event, outcome::Outcome},
    spec::{affected::Graph, job::Phase},
};

impl Attempt<'_> {
    /// A phase that uses the name must have it. If only the job's `env` does, it waits for the graph.
    pub async fn learn_affected(&self, phase: &Phase) -> Result<(), Outcome> {
        let (plan, is_needed) = (&self.run.plan, phase.uses("affected"));
        // A graph that came with the sources may have been written anew before a phase asks.
        let is_due = match self.state.lock().unwrap().affected {
            None => is_needed || plan.job.shared_values_use("affected"),
            Some((_, was_needed)) => is_needed && !was_needed,
        };
        let Some(rules) = plan.job.affected.as_ref().filter(|_| is_due) else { return Ok(()) };
        let graph = match &rules.graph {
            None => Graph::default(),
            Some((file, format)) => {
                match self
                    .read_files(vec![format!("{}/{file}", self.executor.workspace())], Graph::MAX_BYTES)
                    .await?
                    .remove(0)
                {
                    None if !is_needed => return Ok(()),
                    None => return Err(Outcome::failed(format!("the graph {file} does not exist"))),
                    Some(text) => Graph::parse(&text, *format)
                        .map_err(|why| Outcome::failed(format!("the graph {file} cannot be used: {why}")))?,
                }
            }
        };
        let selection = rules.select(&graph, plan.change.known_files(), &self.site.scope)?;
        selection.warnings.iter().for_each(|warning| self.run.events.warn(warning));
        let existing = self.existing(selection.paths_to_look_for().collect()).await?;
        selection.check_companions(|path| existing.contains(path)).map_err(Outcome::failed)?;
        for group in &selection.groups {
            self.run.events.send(Event::Affected {
                suite: group.suite.clone(),
                variant: group.variant.clone(),
                test: group.test.clone(),
                build: group.build.clone(),
            });
        }
        if selection.groups.is_empty() {
            self.run.events.send(Event::NothingAffected);
        }
        self.state.lock().unwrap().affected = Some((to_value(&selection.groups), is_needed));
        Ok(())
    }
}
