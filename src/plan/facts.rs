//! Fills in the names whose values come from GitHub.

use super::Plan;
use crate::{
    event::Events,
    expr::{is_within, to_value},
    github::PullRequest,
    outcome::{Fault, FaultKind, Outcome},
};

impl Plan {
    /// Gives the reason of the first skip rule that holds. If none does, learns every fact that the job uses.
    pub async fn consult_github(&mut self, events: &Events) -> Result<Option<String>, Outcome> {
        let github = self.repo.as_ref().zip(self.request.pr);
        let github =
            github.map(|(repo, number)| PullRequest::new(repo, number, self.config.limits.idle, events.clone()));
        if let Some(github) = github.as_ref().filter(|_| self.request.post_status) {
            self.learn(github, vec!["sha".into()]).await?;
        }
        if !self.request.no_skip
            && let Some(reason) = self.skip_reason(github.as_ref(), events).await
        {
            return Ok(Some(reason));
        }
        if self.request.gate {
            return Ok(None);
        }
        if let Some(github) = github {
            self.learn(&github, self.job.names().map(str::to_owned).collect()).await?;
        }
        self.timeout = self.scope.get(&self.job.timeout)?.unwrap_or(self.timeout);
        Ok(None)
    }

    /// Asks for those of `names` that only GitHub can tell.
    pub(super) async fn learn(&mut self, github: &PullRequest, names: Vec<String>) -> Result<(), Fault> {
        let uses = |prefix: &str| names.iter().any(|name| is_within(name, prefix));
        let lacks_sha = !self.pr.contains_key("sha") && ["sha", "pr.sha", "pr.base_commits"].into_iter().any(uses);
        if lacks_sha || ["pr.base", "pr.head", "pr.title", "pr.body", "pr.author", "pr.labels"].into_iter().any(uses) {
            let pull = github.pull().await?;
            let sha = self.pr.entry("sha").or_insert(to_value(&pull.head.sha));
            self.scope.set("sha", sha.clone());
            self.pr.extend([
                ("base", to_value(&pull.base.name)),
                ("head", to_value(&pull.head.name)),
                ("title", to_value(&pull.title)),
                ("body", to_value(pull.body.as_deref().unwrap_or_default())),
                ("author", to_value(pull.user.as_ref().map_or("", |user| &user.login))),
                ("labels", pull.labels.iter().map(|label| label.name.as_str()).collect()),
            ]);
        }
        if let Some(head) = self.sha().filter(|_| uses("pr.base_commits")) {
            self.pr.insert("base_commits", to_value(github.base_commits(&head).await?));
        }
        self.publish_pr();
        if uses("changed") && self.request.changed.is_none() {
            let changed = github.changed().await?;
            if !changed.complete {
                let reason = "GitHub lists only 3,000 of this pull request's files; give them all with --changed";
                return Err(FaultKind::Github.because(reason));
            }
            self.scope.set("changed", to_value(&changed.paths));
        }
        Ok(())
    }
}
