//! Counts the tests in the job's JUnit reports. They explain a verdict, and never change it.

use super::attempt::Attempt;
use crate::{outcome::Outcome, result::Tests};

/// For all reports together.
const MOST_BYTES: u64 = 64 << 20;

impl Attempt<'_> {
    pub async fn read_test_reports(&self) -> Result<(), Outcome> {
        let (events, patterns) = (&self.run.events, self.run.plan.patterns(&self.run.plan.job.junit, &self.scope())?);
        let reports = self.find("junit", &patterns).await?;
        let texts = self.read_files(reports.iter().map(|report| report.source.clone()).collect(), MOST_BYTES).await?;
        let mut tests = Tests::default();
        for (report, text) in reports.iter().zip(texts) {
            let added = text
                .ok_or("it cannot be read".into())
                .and_then(|xml| tests.add_report(&xml, |text| events.secrets.mask(text)));
            added.unwrap_or_else(|why| events.warn(format!("the report {} is left out: {why}", report.name.display())));
        }
        self.run.update(|result| result.tests = (!reports.is_empty()).then_some(tests));
        Ok(())
    }
}
