//! Decides from which lists a run may leave out the items that have passed.

use super::Plan;
use crate::spec::job::{Phase, When};

impl Plan {
    /// An item that is left out makes no files. So all must run if anything after the list may use those.
    pub fn why_all_items_run(&self, phase: &Phase) -> Option<String> {
        let job = &self.job;
        if phase.run_all == Some(true) {
            return Some("it has `run_all: true`".into());
        } else if phase.when != When::Success {
            return Some("it has `when`".into());
        } else if !job.exports.is_empty() {
            return Some("an export may need their files".into());
        } else if phase.run_all == Some(false) {
            return None;
        }
        let mut later = job.phases.iter().skip_while(|other| other.name != phase.name).skip(1);
        let user = match later.find(|later| later.when != When::Failure) {
            Some(later) => format!("phase {}", later.name),
            None if self.has_artifacts_beside_reports() => "`artifacts`".into(),
            None => return None,
        };
        Some(format!("{user} may use their files; if it does not, give the list `run_all: false`"))
    }

    pub fn may_leave_items_out(&self) -> bool {
        self.job.phases.iter().any(|phase| phase.each.is_some() && self.why_all_items_run(phase).is_none())
    }

    fn has_artifacts_beside_reports(&self) -> bool {
        let scope = self.scope();
        match (scope.texts(&self.job.artifacts), scope.texts(&self.job.junit)) {
            (Ok(artifacts), Ok(reports)) => artifacts.iter().any(|pattern| !reports.contains(pattern)),
            _ => true,
        }
    }
}
