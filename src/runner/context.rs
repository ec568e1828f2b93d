//! What a runner gets from the run.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::queue_client::AvailableCards;
use crate::{
    base::{blocking::blocking, files},
    cards::{ids, queue::TicketInfo},
    model::{
        cancel::Cancel,
        clock::Clock,
        listener::Events,
        outcome::{Fault, FaultKind},
    },
    plan::{Plan, RunnerPlan},
    shell::{Mark, Program, scripts},
    store::home::Home,
};

#[derive(Clone)]
pub struct Context {
    pub plan: Arc<Plan>,
    pub home: Home,
    /// A folder that is this attempt's own, and is removed with the run.
    pub scratch: PathBuf,
    pub events: Events,
    pub cancel: Cancel,
    /// A runner pauses it while a scheduler keeps the job waiting.
    pub clock: Clock,
    /// The first mark of the series that this attempt's phases have.
    pub marks: Mark,
    /// The process group for helper programs, which ends with the run.
    pub helpers: i32,
}

impl Context {
    /// The program of the main process in the job's container.
    pub fn keeper(&self, site: &RunnerPlan, shares_pids: bool) -> Program {
        Program::new()
            .set("series", self.marks.series())
            .set("name", "jobrun")
            .set("shares_pids", shares_pids)
            .list("caches", site.caches.iter().map(|cache| &cache.path))
            .then(scripts::IDENTITY)
            .then(scripts::SETUP)
            .then(scripts::MARKED)
            .then(scripts::KEEPER)
    }

    /// What this run's tickets say, until a lease asks for something else.
    pub fn claimant(&self, cards: Option<&AvailableCards>) -> TicketInfo {
        let claimant = TicketInfo { run: self.plan.run_id.clone(), about: self.plan.about(), ..TicketInfo::default() };
        let Some(AvailableCards { plan, pool, .. }) = cards else { return claimant };
        TicketInfo {
            priority: plan.priority,
            timeout_seconds: self.plan.longest_run().map(|timeout| timeout.as_secs() + 1),
            ..claimant.with_demand(plan.count.into(), &ids(&pool.cards))
        }
    }
}

/// Leaves a file in a scratch folder, for whoever cleans up if the run is killed.
pub async fn write_marker(scratch: &Path, name: &str, content: impl Into<Vec<u8>>) -> Result<(), Fault> {
    let path = scratch.join(name);
    let content = content.into();
    let written = blocking(move || files::write_atomically(&path, &content)).await;
    written.map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))
}
