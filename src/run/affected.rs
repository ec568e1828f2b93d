//! Works out `affected` when it is first needed, from the files that the job has by then.

use futures::StreamExt;

use super::attempt::Attempt;
use crate::{
    affected::Graph,
    expr::to_value,
    job::Phase,
    outcome::{FaultKind, Outcome},
    report::brief,
    runner::{Chunk, Who},
    shell::{self, Fence, Program},
    units::show_size,
};

impl Attempt<'_> {
    /// A phase that uses the name must have it. If only the job's `env` does, it waits for the graph.
    pub async fn learn_affected(&self, phase: &Phase) -> Result<(), Outcome> {
        let (plan, is_needed) = (&self.run.plan, phase.uses("affected"));
        let is_due =
            (is_needed || plan.job.shared_values_use("affected")) && self.state.lock().unwrap().affected.is_none();
        let Some(rules) = plan.job.affected.as_ref().filter(|_| is_due) else { return Ok(()) };
        let graph = match &rules.graph {
            None => Graph::default(),
            Some((file, format)) => {
                match self.read_file(&format!("{}/{file}", self.runner.workspace()), Graph::MOST_BYTES).await? {
                    None if !is_needed => return Ok(()),
                    None => return Err(Outcome::failed(format!("the graph {file} does not exist"))),
                    Some(text) => Graph::parse(&text, *format)
                        .map_err(|why| Outcome::failed(format!("the graph {file} cannot be used: {why}")))?,
                }
            }
        };
        let selection = rules.select(&graph, plan.changed.as_deref(), &self.site.scope)?;
        selection.warnings.iter().for_each(|warning| self.run.events.warn(warning));
        let existing = self.existing(selection.paths_to_look_for().collect()).await?;
        selection.check_companions(|path| existing.contains(path)).map_err(Outcome::failed)?;
        for group in &selection.groups {
            let (test, build) = (group.test.len(), group.build.len());
            let units = brief(&group.test.join(" "));
            self.run.events.note(format!(
                "affected: {} ({}): {test} to test, {build} to build: {units}",
                group.suite, group.variant
            ));
        }
        if selection.groups.is_empty() {
            self.run.events.note("affected: nothing");
        }
        self.state.lock().unwrap().affected = Some(to_value(&selection.groups));
        Ok(())
    }

    /// Runs a program that ends its output with `fields` markers, and gives what stands before each.
    async fn fields_of(&self, program: Program, fields: usize, most: u64) -> Result<Vec<String>, Outcome> {
        let fence = Fence::random();
        let mut process =
            self.runner.spawn(&Who::Caretaker, &Program::new().set("fence", fence.word()).and(program)).await?;
        let mut said = Vec::new();
        while !said.ends_with(fence.word().as_bytes()) || fence.fields(&said).len() < fields {
            match process.output.next().await {
                Some(Chunk::Stdout(bytes)) => said.extend(bytes),
                Some(Chunk::Stderr(_)) => {}
                None => return Err(FaultKind::Engine.because("reading the job's files broke off").into()),
            }
            if said.len() as u64 > most {
                return Err(Outcome::failed(format!(
                    "a file that jobrun must read is larger than the limit of {}",
                    show_size(most)
                )));
            }
        }
        Ok(fence.fields(&said).into_iter().map(|field| String::from_utf8_lossy(field).into_owned()).collect())
    }

    /// Nothing if it cannot be read.
    pub async fn read_file(&self, path: &str, most: u64) -> Result<Option<String>, Outcome> {
        let mut fields = self.fields_of(Program::new().list("paths", [path]).then(shell::SEND_FILES), 2, most).await?;
        Ok((fields[1] == "0").then(|| fields.swap_remove(0)))
    }

    async fn existing<'a>(&self, paths: Vec<&'a String>) -> Result<std::collections::HashSet<&'a str>, Outcome> {
        if paths.is_empty() {
            return Ok(Default::default());
        }
        let program =
            Program::new().set("folder", self.runner.workspace()).list("paths", &paths).then(shell::WHICH_EXIST);
        let answers = self.fields_of(program, 1, u64::MAX).await?.swap_remove(0);
        Ok(paths
            .into_iter()
            .zip(answers.chars())
            .filter(|(_, answer)| *answer == 'y')
            .map(|(path, _)| path.as_str())
            .collect())
    }
}
