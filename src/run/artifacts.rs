//! Ends a job's work: gives its cards back, and collects its test reports and artifacts.

use std::{path::Path, time::Duration};

use tokio::time::{Instant, timeout_at};

use super::{
    active_job::ActiveJob,
    artifact_folder::ArtifactFolder,
    card_session::CardSession,
    job_files::{JobFiles, Match},
    job_scope::JobScope,
};
use crate::{
    base::path_pattern::PathPattern,
    lang::expr::Scope,
    model::{clock::Grace, outcome::Outcome},
    plan,
    runner::AfterRelease,
};

/// How long cards may wait for artifacts, where giving them back first would take a new container.
const QUICK_COLLECTION: Duration = Duration::from_millis(1200);

pub struct ArtifactCollector<'a> {
    pub job: &'a ActiveJob,
    pub folder: &'a ArtifactFolder,
    /// Whether the job's files are needed afterwards.
    pub exports_follow: bool,
}

impl ArtifactCollector<'_> {
    /// Cards do not wait for large artifacts.
    pub async fn release_and_collect(&self, cards: &mut CardSession<'_>, scope: &JobScope<'_>) -> Result<(), Outcome> {
        // A pattern may name the cards, so the names are taken while the cards are held.
        let names = scope.current(cards);
        let patterns = plan::patterns(&self.job.plan.job.artifacts, &names)?;
        if self.exports_follow || !cards.is_slow_to_keep_files() {
            give_back(cards, AfterRelease::ReadFiles).await;
            return self.collect(&patterns, &names).await;
        }
        let deadline = Instant::now() + QUICK_COLLECTION;
        let Ok(found) = timeout_at(deadline, self.find(&patterns, &names)).await else {
            give_back(cards, AfterRelease::ReadFiles).await;
            return self.collect(&patterns, &names).await;
        };
        let artifacts = found?;
        if let Ok(saved) = timeout_at(deadline, self.save(&artifacts)).await {
            give_back(cards, AfterRelease::Nothing).await;
            return saved;
        }
        let needs_memory = artifacts.iter().any(|artifact| self.is_in_memory(artifact));
        give_back(cards, if needs_memory { AfterRelease::ReadFiles } else { AfterRelease::ReadFilesOnDisk }).await;
        self.save(&artifacts).await
    }

    fn is_in_memory(&self, artifact: &Match) -> bool {
        let mut paths = artifact.real_path.iter().chain([&artifact.source]).map(Path::new);
        paths.any(|path| self.job.site.memory_folders().any(|folder| path.starts_with(folder)))
    }

    async fn collect(&self, patterns: &[PathPattern], names: &Scope) -> Result<(), Outcome> {
        self.save(&self.find(patterns, names).await?).await
    }

    /// Also reads the test reports.
    async fn find(&self, patterns: &[PathPattern], names: &Scope) -> Result<Vec<Match>, Outcome> {
        let ActiveJob { interrupts, events, plan, .. } = self.job;
        self.job.renew_deadline(Grace::ARTIFACTS).await;
        if !plan.job.junit.is_empty()
            && let Err(trouble) = interrupts.guard(Grace::ARTIFACTS, self.job.reports.count(self.job, names)).await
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
            JobFiles::of(self.job).save(artifacts, &self.folder.path, self.folder.clear().await?).await
        };
        self.job.interrupts.guard(Grace::ARTIFACTS, saving).await
    }
}

/// The artifacts are worth trying for even if this fails.
async fn give_back(cards: &mut CardSession<'_>, after: AfterRelease) {
    cards.give_back(after, Grace::ARTIFACTS).await.ok();
}
