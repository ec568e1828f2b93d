//! Stops a list that has reached its `max_failures`.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::state::{ItemState, Progress};
use crate::{
    job::{
        phases::ScriptRunner,
        test_reports::{ReportStamps, TestReports},
    },
    model::Grace,
};

#[derive(Default)]
pub struct ListStop {
    /// Ends the items that run.
    pub signal: CancellationToken,
    has_begun: bool,
    /// The job's test reports just before the signal.
    reports_before: Arc<OnceLock<ReportStamps>>,
}

impl ListStop {
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// The future gives the signal.
    pub fn begin<'a>(&mut self, scripts: ScriptRunner<'a>, grace: Grace) -> impl Future<Output = ()> + use<'a> {
        self.has_begun = true;
        let signal = self.signal.clone();
        let reports_before = self.reports_before.clone();
        async move {
            let ScriptRunner { job, cards, scope, .. } = scripts;
            if let Ok(stamps) = job.interrupts.guard(grace, TestReports::stamps(job, &scope.current(cards))).await {
                reports_before.set(stamps).ok();
            }
            signal.cancel();
        }
    }

    /// For when no item runs any more.
    pub async fn finish(self, scripts: ScriptRunner<'_>, grace: Grace, states: &mut [ItemState]) {
        if !self.has_begun {
            return;
        }
        for state in states {
            if state.lacks_a_verdict() {
                state.cut_off();
            }
            state.progress = Progress::Ended;
        }
        let ScriptRunner { job, cards, scope, .. } = scripts;
        if let Some(before) = self.reports_before.get().cloned() {
            // Any trouble shows again when the reports are read.
            job.interrupts.guard(grace, scope.reports.note_ended_ones(job, &scope.current(cards), before)).await.ok();
        }
    }
}
