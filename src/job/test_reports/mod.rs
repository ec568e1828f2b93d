//! Counts the tests in the job's JUnit reports. They explain a verdict, and never change it.

mod versions;

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};
use tokio::{sync::Mutex, time::Instant};
use versions::{Cause, FINE_STEP, ScriptId, Stamps, Version, Versions};

use super::{
    active_job::ActiveJob,
    files::{JobFiles, Match, Unread},
    phases::{Script, ScriptEnd},
};
use crate::{
    base::{blocking, raw},
    lang::expr::Scope,
    model::{Event, Events, Outcome},
    plan::patterns,
    report::junit::{count, read_cases},
    source::Layer,
};

/// For all reports together.
const MAX_BYTES: u64 = 64 << 20;

pub struct TestReports {
    /// The job's sources.
    layers: Vec<Layer>,
    /// The reports that do not count until they are written anew, by the path at which the job sees them.
    void: std::sync::Mutex<HashMap<String, VoidReport>>,
    /// Held for a whole look at the reports.
    files: Mutex<KnownFiles>,
    versions: std::sync::Mutex<Versions>,
}

#[derive(Clone)]
struct VoidReport {
    stamp: String,
    why: &'static str,
}

/// The stamp of each report at one moment, by the path at which the job sees it.
pub type ReportStamps = HashMap<String, String>;

#[derive(Default)]
struct KnownFiles {
    stamps: Stamps,
    /// Those that were no report of this job when they were last read.
    left_out: HashSet<PathBuf>,
}

fn id_of(script: &Script) -> ScriptId {
    (script.phase.name.clone(), script.item.map(|item| item.text.to_owned()))
}

impl TestReports {
    pub fn new(layers: &[Layer]) -> Self {
        Self {
            layers: layers.to_vec(),
            void: Default::default(),
            files: Mutex::default(),
            versions: Default::default(),
        }
    }

    /// Call it before the phases. A cache or a mount may have the reports of an earlier run.
    pub async fn note_older_ones(&self, job: &ActiveJob, names: &Scope) -> Result<(), Outcome> {
        let has_older_files =
            !job.runner_plan.caches.is_empty() || job.runner_plan.container.options.mount_points().next().is_some();
        if has_older_files {
            self.make_void(Self::stamps(job, names).await?, "it was there before this run");
        }
        Ok(())
    }

    /// Call it after jobrun has ended some items. A test runner that is ended may report its tests as failed.
    pub async fn note_ended_ones(&self, job: &ActiveJob, names: &Scope, before: ReportStamps) -> Result<(), Outcome> {
        let mut changed = Self::stamps(job, names).await?;
        changed.retain(|path, stamp| before.get(path) != Some(stamp));
        self.make_void(changed, "it was written while jobrun ended the items of a list");
        Ok(())
    }

    pub async fn stamps(job: &ActiveJob, names: &Scope) -> Result<ReportStamps, Outcome> {
        if job.plan.job.junit.is_empty() {
            return Ok(ReportStamps::new());
        }
        let quiet = Events::ignored(job.events.secrets.clone());
        let files = JobFiles::of(job).telling(&quiet);
        let reports = files.find("junit", &patterns(&job.plan.job.junit, names)?).await?;
        Ok(files.stamps(&reports).await?)
    }

    fn make_void(&self, reports: ReportStamps, why: &'static str) {
        self.void.lock().unwrap().extend(reports.into_iter().map(|(path, stamp)| (path, VoidReport { stamp, why })));
    }

    /// Without those that are void.
    async fn find(&self, job: &ActiveJob, names: &Scope, events: &Events) -> Result<Vec<Match>, Outcome> {
        let files = JobFiles::of(job).telling(events);
        let mut reports = files.find("junit", &patterns(&job.plan.job.junit, names)?).await?;
        let void = self.void.lock().unwrap().clone();
        if !void.is_empty() {
            let stamps = files.stamps(&reports).await?;
            let is_void = |report: &mut Match| {
                void.get(&report.source).is_some_and(|void| stamps.get(&report.source) == Some(&void.stamp))
            };
            for report in reports.extract_if(.., is_void) {
                events.note(format!("junit: {} is left out: {}", report.name.display(), void[&report.source].why));
            }
        }
        Ok(reports)
    }

    /// Reads the reports that a retry is about to write anew.
    pub async fn keep_before_retry(&self, job: &ActiveJob, names: &Scope, script: &Script<'_>) {
        if job.plan.job.junit.is_empty() {
            return;
        }
        let mut known = self.files.lock().await;
        if self.read_changed(job, names, &mut known).await.is_ok() {
            self.versions.lock().unwrap().begin_retry(id_of(script), Cause::Failure);
        }
    }

    /// Reads the reports of a retry before another script can replace them, and those of a try on an unhealthy card.
    pub async fn read_after_try(
        &self,
        job: &ActiveJob,
        names: impl FnOnce() -> Scope,
        script: &Script<'_>,
        end: &ScriptEnd,
    ) {
        let id = id_of(script);
        let is_of_interest = end.blames_a_card() || self.versions.lock().unwrap().is_retrying(&id);
        if !is_of_interest || end.is_cut_off() || job.plan.job.junit.is_empty() {
            return;
        }
        let reading = async {
            let mut known = self.files.lock().await;
            self.read_changed(job, &names(), &mut known).await.ok();
            let mut versions = self.versions.lock().unwrap();
            versions.end_retry(&id, end.is_success());
            if end.blames_a_card() {
                versions.begin_retry(id, Cause::UnhealthyCard);
            }
        };
        tokio::select! {
            () = reading => {}
            _ = job.interrupts.wait(script.grace) => {}
        }
    }

    /// For the end of the job. It reads every report, and says what is wrong with any.
    pub async fn count(&self, job: &ActiveJob, names: &Scope) -> Result<(), Outcome> {
        let files = JobFiles::of(job);
        let reports = self.find(job, names, &job.events).await?;
        let found_any = !reports.is_empty();
        let read = self.read(&files, reports, &job.events).await?;
        let mut versions = std::mem::take(&mut *self.versions.lock().unwrap());
        if found_any || !versions.is_empty() {
            let counting = move || {
                versions.add_look(read.into_iter().filter(|(_, version)| version.is_some()).collect());
                count(versions.into_cases())
            };
            job.events.send(Event::TestsCounted(blocking(counting).await));
        }
        Ok(())
    }

    /// Other scripts' reports may be half written, so it complains of nothing.
    async fn read_changed(&self, job: &ActiveJob, names: &Scope, known: &mut KnownFiles) -> Result<(), Outcome> {
        let quiet = Events::ignored(job.events.secrets.clone());
        let files = JobFiles::of(job).telling(&quiet);
        let reports = self.find(job, names, &quiet).await?;
        known.stamps.update(files.stamps(&reports).await?);
        let (changed, unchanged): (Vec<_>, Vec<_>) =
            reports.into_iter().partition(|report| known.stamps.may_have_changed(&report.source));
        if !changed.is_empty() {
            tokio::time::sleep(FINE_STEP).await;
        }
        let began = Instant::now();
        let mut found = self.read(&files, changed.clone(), &quiet).await?;
        for (report, (_, version)) in changed.into_iter().zip(&found) {
            known.stamps.note_read(&report.source, began);
            if version.is_some() {
                known.left_out.remove(&report.name);
            } else {
                known.left_out.insert(report.name);
            }
        }
        found.extend(unchanged.into_iter().map(|report| (report.name, None)));
        found.retain(|(name, _)| !known.left_out.contains(name));
        self.versions.lock().unwrap().add_look(found);
        Ok(())
    }

    /// Gives None for a file that is left out.
    async fn read(
        &self,
        files: &JobFiles<'_>,
        reports: Vec<Match>,
        events: &Events,
    ) -> Result<Vec<(PathBuf, Option<Version>)>, Outcome> {
        let texts = files.read(reports.iter().map(|report| report.source.clone()).collect(), MAX_BYTES).await?;
        let layers = self.layers.clone();
        let events = events.clone();
        let parse_one = move |(report, text): (Match, _)| {
            let version = parse(&report.name, text, &layers, &events);
            (report.name, version)
        };
        Ok(blocking(move || reports.into_iter().zip(texts).map(parse_one).collect()).await)
    }
}

fn parse(name: &Path, text: Result<Vec<u8>, Unread>, layers: &[Layer], events: &Events) -> Option<Version> {
    let parsed = match text {
        Ok(xml) if came_with_sources(name, &xml, layers) => {
            events.note(format!("junit: {} is left out: it came with the sources", name.display()));
            return None;
        }
        Ok(xml) => read_cases(&xml, |text| events.secrets.mask(text))
            .map(|cases| Version { digest: Sha256::digest(&xml).to_vec(), cases }),
        Err(why) => Err(why.to_string()),
    };
    parsed.inspect_err(|why| events.warn(format!("the report {} is left out: {why}", name.display()))).ok()
}

fn came_with_sources(name: &Path, text: &[u8], layers: &[Layer]) -> bool {
    layers.iter().map(|layer| layer.tree.join(raw::on_disk(name))).any(|path| {
        let may_be = path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == text.len() as u64);
        may_be && fs::read(path).is_ok_and(|bytes| bytes == text)
    })
}
