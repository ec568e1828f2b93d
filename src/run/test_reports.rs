//! Counts the tests in the job's JUnit reports. They explain a verdict, and never change it.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use super::{
    active_job::ActiveJob,
    job_files::{JobFiles, Match, Unread},
};
use crate::{
    base::blocking::blocking,
    lang::expr::Scope,
    model::{event::Event, listener::Events, outcome::Outcome},
    plan::patterns,
    report::junit::{TestCase, count, read_cases},
    source::Layer,
};

/// For all reports together.
const MAX_BYTES: u64 = 64 << 20;

pub struct TestReports {
    /// The job's sources.
    layers: Vec<Layer>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Each report as it was last read, with a digest of its text.
    reports: BTreeMap<PathBuf, (Vec<u8>, Vec<TestCase>)>,
    /// The cases of reports that a retry has since replaced or deleted, the oldest first.
    replaced: Vec<TestCase>,
}

impl TestReports {
    pub fn new(layers: &[Layer]) -> Self {
        Self { layers: layers.to_vec(), seen: Mutex::default() }
    }

    /// Reads the reports that a retry is about to write anew. Others may be half written, so it complains of nothing.
    pub async fn keep_before_retry(&self, job: &ActiveJob, names: &Scope) {
        if !job.plan.job.junit.is_empty() {
            self.read(job, names, &Events::ignored(job.events.secrets.clone())).await.ok();
        }
    }

    /// For the end of the job.
    pub async fn count(&self, job: &ActiveJob, names: &Scope) -> Result<(), Outcome> {
        let found_any = self.read(job, names, &job.events).await?;
        let Seen { reports, replaced } = std::mem::take(&mut *self.seen.lock().await);
        if found_any || !replaced.is_empty() {
            let latest = Vec::from_iter(reports.into_values().flat_map(|(_, cases)| cases));
            job.events.send(Event::TestsCounted(blocking(|| count(latest, replaced)).await));
        }
        Ok(())
    }

    /// Returns whether any file matches.
    async fn read(&self, job: &ActiveJob, names: &Scope, events: &Events) -> Result<bool, Outcome> {
        let mut seen = self.seen.lock().await;
        let files = JobFiles::of(job).telling(events);
        let reports = files.find("junit", &patterns(&job.plan.job.junit, names)?).await?;
        let texts = files.read(reports.iter().map(|report| report.source.clone()).collect(), MAX_BYTES).await?;
        let found_any = !reports.is_empty();
        let mut updated = std::mem::take(&mut *seen);
        let layers = self.layers.clone();
        let events = events.clone();
        *seen = blocking(move || {
            updated.update(reports.into_iter().zip(texts), &layers, &events);
            updated
        })
        .await;
        Ok(found_any)
    }
}

impl Seen {
    fn update(
        &mut self,
        reports: impl Iterator<Item = (Match, Result<Vec<u8>, Unread>)>,
        layers: &[Layer],
        events: &Events,
    ) {
        let mut present = HashSet::new();
        for (Match { name, .. }, text) in reports {
            let added = match text {
                Ok(xml) if came_with_sources(&name, &xml, layers) => {
                    events.note(format!("junit: {} is left out: it came with the sources", name.display()));
                    continue;
                }
                Ok(xml) => self.add(&name, &xml, events),
                Err(why) => Err(why.to_string()),
            };
            match added {
                Ok(()) => _ = present.insert(name),
                Err(why) => events.warn(format!("the report {} is left out: {why}", name.display())),
            }
        }
        let gone = self.reports.extract_if(.., |name, _| !present.contains(name));
        self.replaced.extend(gone.flat_map(|(_, (_, cases))| cases));
    }

    fn add(&mut self, name: &Path, xml: &[u8], events: &Events) -> Result<(), String> {
        let digest = Sha256::digest(xml).to_vec();
        if self.reports.get(name).is_none_or(|(known, _)| *known != digest) {
            let cases = read_cases(xml, |text| events.secrets.mask(text))?;
            let earlier = self.reports.insert(name.to_owned(), (digest, cases));
            self.replaced.extend(earlier.into_iter().flat_map(|(_, cases)| cases));
        }
        Ok(())
    }
}

fn came_with_sources(name: &Path, text: &[u8], layers: &[Layer]) -> bool {
    layers.iter().map(|layer| layer.tree.join(name)).any(|path| {
        let may_be = path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == text.len() as u64);
        may_be && fs::read(path).is_ok_and(|bytes| bytes == text)
    })
}
