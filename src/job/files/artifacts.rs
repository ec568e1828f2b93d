//! Ends a job's work: gives its cards back, and collects its test reports and artifacts.

use super::{JobFiles, matching::Match};
use crate::{
    base::PathPattern,
    job::{
        active_job::ActiveJob, cards::CardSession, job_run::ArtifactDirectory, scope::JobScope,
        test_reports::TestReports,
    },
    lang::expr::Scope,
    model::{Grace, Outcome},
    plan,
    runner::AfterRelease,
};

pub struct ArtifactCollector<'a> {
    pub job: &'a ActiveJob,
    pub directory: &'a ArtifactDirectory,
    /// Whether the job's files are needed afterwards.
    pub exports_follow: bool,
}

impl ArtifactCollector<'_> {
    /// Cards do not wait for large artifacts.
    pub async fn release_and_collect(&self, cards: &mut CardSession<'_>, scope: &JobScope<'_>) -> Result<(), Outcome> {
        // A pattern may name the cards, so the names are taken while the cards are held.
        let names = scope.current(cards);
        let patterns = plan::patterns(&self.job.plan.job.artifacts, &names)?;
        let reads_files = self.exports_follow || !patterns.is_empty() || !self.job.plan.job.junit.is_empty();
        let after = if reads_files { AfterRelease::ReadFiles } else { AfterRelease::Nothing };
        // The artifacts are worth trying for even if this fails.
        cards.give_back(after, Grace::ARTIFACTS).await.ok();
        self.save(&self.find(&patterns, &names, &scope.reports).await?).await
    }

    /// Also reads the test reports.
    async fn find(
        &self,
        patterns: &[PathPattern],
        names: &Scope,
        reports: &TestReports,
    ) -> Result<Vec<Match>, Outcome> {
        let ActiveJob { interrupts, events, plan, .. } = self.job;
        self.job.renew_deadline(Grace::ARTIFACTS).await;
        if !plan.job.junit.is_empty()
            && let Err(trouble) = interrupts.guard(Grace::ARTIFACTS, reports.count(self.job, names)).await
        {
            events.warn(format!("the test reports are left out: {}", trouble.reason().unwrap_or_default()));
        }
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        interrupts.guard(Grace::ARTIFACTS, JobFiles::of(self.job).find("artifacts", patterns)).await
    }

    async fn save(&self, artifacts: &[Match]) -> Result<(), Outcome> {
        if artifacts.is_empty() {
            return Ok(());
        }
        let saving = async {
            // By then the record has moved an earlier attempt's artifacts out of the way.
            self.job.events.flush().await;
            JobFiles::of(self.job).save(artifacts, &self.directory.path, self.directory.clear().await?).await
        };
        self.job.interrupts.guard(Grace::ARTIFACTS, saving).await
    }
}
