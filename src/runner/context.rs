//! What a runner gets for one attempt.

use std::{ops::Deref, path::PathBuf, sync::Arc};

use tokio::sync::watch;

use crate::{
    cards::queue::LeaseTerms,
    machine::Tenant,
    model::Loss,
    plan::{Plan, RunnerPlan},
    run::Run,
    shell::{Mark, Program, scripts},
};

/// All that the run has can be reached through it.
#[derive(Clone)]
pub struct Context {
    pub run: Arc<Run>,
    pub plan: Arc<Plan>,
    /// A directory that is this attempt's own, and is removed with the run.
    pub scratch: PathBuf,
    /// The first mark of the series that this attempt's phases have.
    pub marks: Mark,
    pub loss: Loss,
    pub card_need: watch::Sender<CardNeed>,
}

/// Whether an attempt has yet to get cards.
#[derive(Debug, Clone, Default)]
pub enum CardNeed {
    /// It has not reached the first phase that may need them.
    #[default]
    Later,
    /// It is in the queue.
    Now(LeaseTerms),
    /// It has them, or needs none from here on.
    Met,
}

impl Deref for Context {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Context {
    /// The program of the main process in the job's container.
    pub fn keeper(&self, runner_plan: &RunnerPlan, shares_pids: bool) -> Program {
        Program::new()
            .set("series", self.marks.series())
            .set("name", "jobrun")
            .set("shares_pids", shares_pids)
            .list("caches", runner_plan.caches.iter().map(|cache| &cache.path))
            .then(scripts::IDENTITY)
            .then(scripts::SETUP)
            .then(scripts::MARKED)
            .then(scripts::KEEPER)
    }

    /// `image` is the job's, if it has one.
    pub fn tenant(&self, image: Option<&str>) -> Tenant {
        Tenant {
            run: self.run.clone(),
            mark: self.marks,
            loss: self.loss.clone(),
            image: image.map(str::to_owned),
            wrapped_engine: None,
        }
    }
}
