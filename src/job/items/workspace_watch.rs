//! Notices when the items of a list change the workspace.
//!
//! In a list that keeps its order, an item may use what an earlier one has made. From the first change on, no item's
//! pass says anything about a run that leaves items out.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    job::active_job::ActiveJob,
    lang::expr::Scope,
    model::{Fault, Grace},
    plan::patterns,
    shell::{Program, scripts},
};

/// The default one watches nothing, and never sees a change.
#[derive(Default)]
pub struct WorkspaceWatch {
    /// The program that describes the workspace, and its answer as the list began.
    before: Option<(Program, String)>,
    has_changed: AtomicBool,
}

impl WorkspaceWatch {
    /// The job's test reports do not count as changes.
    pub async fn start(job: &ActiveJob, names: &Scope, grace: Grace) -> Self {
        let reports = patterns(&job.plan.job.junit, names).unwrap_or_default();
        // For `find`, a `*` matches across directories.
        let reports = reports.iter().filter(|pattern| !pattern.is_exclusion);
        let reports = Vec::from_iter(reports.map(|pattern| format!("./{}", pattern.glob().replace("**/", "*"))));
        let parents = reports.iter().flat_map(|report| Path::new(report).ancestors().skip(1)).filter_map(Path::to_str);
        let parents = parents.filter(|parent| parent.starts_with("./") && !parent.contains('*'));
        let program = Program::new().set("directory", job.executor.workspace());
        let program =
            program.list("reports", &reports).list("report_directories", parents).then(scripts::DESCRIBE_FILES);
        let before = describe(job, &program, grace).await.map(|answer| (program, answer));
        Self { has_changed: before.is_none().into(), before }
    }

    /// Whether a change has been seen, or the workspace could not be looked at.
    pub fn has_changed(&self) -> bool {
        self.has_changed.load(Ordering::Relaxed)
    }

    pub async fn look(&self, job: &ActiveJob, grace: Grace) {
        if let Some((program, before)) = self.before.as_ref().filter(|_| !self.has_changed())
            && describe(job, program, grace).await.as_ref() != Some(before)
        {
            self.has_changed.store(true, Ordering::Relaxed);
        }
    }
}

async fn describe(job: &ActiveJob, program: &Program, grace: Grace) -> Option<String> {
    let asking = async { Ok::<_, Fault>(job.executor.ask(program.clone()).await?.text().await.ok()) };
    job.interrupts.guard(grace, asking).await.ok()?.filter(|answer| !answer.is_empty())
}
