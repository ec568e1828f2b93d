//! Keeps a job to the runners that have its labels.

use super::job_plan::Plan;
use crate::{base::Invalid, spec::config::NamedRunner};

impl Plan {
    /// Drops the runners that lack a label of `runs_on`, unless `--runner` names them. Fails if none is left.
    ///
    /// A label that waits for GitHub counts only when this is called again.
    pub fn apply_runs_on(&mut self) -> Result<(), Invalid> {
        let scope = self.scope();
        let known = Vec::from_iter(self.job.runs_on.iter().filter(|label| !scope.waits_for(label)).cloned());
        let texts = scope.texts(&known)?;
        let labels = Vec::from_iter(texts.iter().map(|label| label.trim()).filter(|label| !label.is_empty()));
        let suits = |runner: &&NamedRunner| {
            self.request.runners.contains(&runner.name) || labels.iter().all(|label| runner.config.has_label(label))
        };
        let suitable = Vec::from_iter(self.runners.iter().filter(suits).cloned());
        if suitable.is_empty() {
            return Err(no_runner_has(&labels, &self.runners).or_at(&known[0].span));
        }
        self.runners = suitable;
        Ok(())
    }
}

fn no_runner_has(labels: &[&str], runners: &[NamedRunner]) -> Invalid {
    let error = match labels {
        [label] => Invalid::new(format!("no runner has the label `{label}`")),
        _ => Invalid::new(format!("no runner has all the labels `{}`", labels.join("`, `"))),
    };
    let labelled = runners.iter().filter(|runner| !runner.config.labels.is_empty());
    let described = Vec::from_iter(labelled.map(|runner| {
        let labels = Vec::from_iter(runner.config.labels.iter().map(|label| &**label));
        format!("{} has {}", runner.name, labels.join(", "))
    }));
    match described[..] {
        [] => error.help("give a runner `labels` in the config, or name one with --runner"),
        _ => error.help(format!("{}; --runner overrides `runs_on`", described.join("; "))),
    }
}
