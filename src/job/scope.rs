//! What a job's expressions can see, as that grows during an attempt.

use minijinja::Value;

use super::{active_job::ActiveJob, cards::CardSession, test_reports::TestReports};
use crate::{
    base::Label,
    cards::Card,
    lang::expr::Scope,
    model::PhaseResult,
    plan::{HostFacts, Progress},
    source::Layer,
};

pub struct JobScope<'a> {
    job: &'a ActiveJob,
    host: HostFacts,
    found_sources: Vec<Label>,
    /// The phases so far, including those that were skipped.
    pub phases: Vec<PhaseResult>,
    pub affected: Option<Value>,
    pub reports: TestReports,
}

impl<'a> JobScope<'a> {
    pub fn new(job: &'a ActiveJob, host: HostFacts, layers: &[Layer]) -> Self {
        let found_sources = layers.iter().map(|layer| layer.name.clone()).collect();
        Self { job, host, found_sources, phases: Vec::new(), affected: None, reports: TestReports::new(layers) }
    }

    /// For a script that is assigned all the cards that the job holds.
    pub fn current(&self, cards: &CardSession) -> Scope {
        self.with_assigned(cards, cards.leased())
    }

    /// For a script that is assigned only some of them.
    pub fn with_assigned(&self, cards: &CardSession, assigned: &[Card]) -> Scope {
        let progress = Progress {
            host: &self.host,
            found: &self.found_sources,
            phases: &self.phases,
            affected: self.affected.as_ref(),
            pool: cards.pool(),
            leased: assigned,
        };
        progress.scope(&self.job.plan, &self.job.runner_plan)
    }
}
