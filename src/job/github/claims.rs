//! Keeps a run from giving a commit a status or an export, if it has tested other code.

use super::facts::GitHubFacts;
use crate::{
    job::job_run::JobRun,
    model::{
        outcome::{Fault, FaultKind},
        result::{Coverage, Tested},
    },
    plan::{CommitMatch, ExportPlan, Plan},
};

/// It is asked before the phases, so that no card is wasted, and again after them.
pub async fn check(
    run: &JobRun,
    commit: &CommitMatch,
    exports: &[ExportPlan],
    tested: &mut Tested,
) -> Result<(), Fault> {
    let plan = &run.plan;
    let claim = match exports.iter().find(|export| export.names_the_commit) {
        Some(export) => format!("the export {}", export.name),
        None if plan.request.post_status => "--post-status".into(),
        None => return Ok(()),
    };
    let Some(sha) = plan.change.sha.as_ref().filter(|_| tested.coverage != Coverage::Part) else { return Ok(()) };
    if *commit == CommitMatch::UntilNextPush {
        let head = GitHubFacts::new(plan, &run.events).head().await?;
        if let Some(head) = head.filter(|head| !head.starts_with(sha)) {
            tested.mismatch =
                Some(format!("the job fetches the pull request by its number, and that is now at {head:.12}"));
        }
    }
    match &tested.mismatch {
        Some(why) => Err(FaultKind::Request.because(format!("{claim} needs the commit {sha:.12}, but {why}"))),
        None => Ok(()),
    }
}

/// A skip or a selection of tests says nothing about the commit, if it comes from another commit's changes.
pub fn check_changed_files(plan: &Plan) -> Result<(), Fault> {
    match (&plan.request.changed_in, &plan.change.sha) {
        (Some(checkout), Some(sha)) if !checkout.commits.iter().any(|commit| commit.starts_with(sha)) => {
            Err(FaultKind::Request.because(format!(
                "--post-status needs the commit {sha:.12}, but --changed-since looks at a checkout of {:.12}",
                checkout.commits[0]
            )))
        }
        _ => Ok(()),
    }
}
