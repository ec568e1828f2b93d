//! Counts the tests in the job's JUnit reports. They explain a verdict, and never change it.

use std::path::Path;

use super::attempt::Attempt;
use crate::{
    model::{event::Event, outcome::Outcome, result::Tests},
    plan::patterns,
};

/// For all reports together.
const MAX_BYTES: u64 = 64 << 20;

impl Attempt<'_> {
    fn came_with_sources(&self, name: &Path, text: &str) -> bool {
        self.layers.iter().map(|layer| layer.tree.join(name)).any(|path| {
            let may_be = path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == text.len() as u64);
            may_be && std::fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
        })
    }

    pub async fn read_test_reports(&self) -> Result<(), Outcome> {
        let (events, patterns) = (&self.run.events, patterns(&self.run.plan.job.junit, &self.scope())?);
        let reports = self.find("junit", &patterns).await?;
        let texts = self.read_files(reports.iter().map(|report| report.source.clone()).collect(), MAX_BYTES).await?;
        let mut tests = Tests::default();
        for (report, text) in reports.iter().zip(texts) {
            if text.as_ref().is_some_and(|text| self.came_with_sources(&report.name, text)) {
                events.note(format!("junit: {} is left out: it came with the sources", report.name.display()));
                continue;
            }
            let added = text
                .ok_or("it cannot be read".into())
                .and_then(|xml| tests.add_report(&xml, |text| events.secrets.mask(text)));
            added.unwrap_or_else(|why| events.warn(format!("the report {} is left out: {why}", report.name.display())));
        }
        if !reports.is_empty() {
            events.send(Event::TestsCounted(tests));
        }
        Ok(())
    }
}
