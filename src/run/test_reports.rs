//! Counts the tests in the job's JUnit reports. They explain a verdict, and never change it.

use std::{fs, path::Path};

use super::{
    active_job::ActiveJob,
    job_files::{JobFiles, Match, Unread},
};
use crate::{
    base::blocking::blocking,
    lang::expr::Scope,
    model::{event::Event, listener::Events, outcome::Outcome, result::Tests},
    plan::patterns,
    source::Layer,
};

/// For all reports together.
const MAX_BYTES: u64 = 64 << 20;

pub async fn read(job: &ActiveJob, layers: &[Layer], names: &Scope) -> Result<(), Outcome> {
    let files = JobFiles::of(job);
    let reports = files.find("junit", &patterns(&job.plan.job.junit, names)?).await?;
    if reports.is_empty() {
        return Ok(());
    }
    let texts = files.read(reports.iter().map(|report| report.source.clone()).collect(), MAX_BYTES).await?;
    let layers = layers.to_vec();
    let events = job.events.clone();
    let tests = blocking(move || count(reports.into_iter().zip(texts), &layers, &events)).await;
    job.events.send(Event::TestsCounted(tests));
    Ok(())
}

fn count(reports: impl Iterator<Item = (Match, Result<Vec<u8>, Unread>)>, layers: &[Layer], events: &Events) -> Tests {
    let mut tests = Tests::default();
    for (Match { name, .. }, text) in reports {
        let added = match text {
            Ok(xml) if came_with_sources(&name, &xml, layers) => {
                events.note(format!("junit: {} is left out: it came with the sources", name.display()));
                continue;
            }
            Ok(xml) => tests.add_report(&xml, |text| events.secrets.mask(text)),
            Err(why) => Err(why.to_string()),
        };
        if let Err(why) = added {
            events.warn(format!("the report {} is left out: {why}", name.display()));
        }
    }
    tests
}

fn came_with_sources(name: &Path, text: &[u8], layers: &[Layer]) -> bool {
    layers.iter().map(|layer| layer.tree.join(name)).any(|path| {
        let may_be = path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == text.len() as u64);
        may_be && fs::read(path).is_ok_and(|bytes| bytes == text)
    })
}
