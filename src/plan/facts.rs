//! Fills in the names whose values come from GitHub.

use super::Plan;
use crate::{
    forge::github::{GitHub, PullRequest},
    lang::expr::{Value, is_within, to_value},
    model::{
        event::Events,
        outcome::{Fault, FaultKind, Outcome},
    },
};

impl Plan {
    /// Gives the reason of the first skip rule that holds. If none does, learns every fact that the job uses.
    pub async fn consult_github(&mut self, events: &Events) -> Result<Option<String>, Outcome> {
        let github = self.pull_request(events);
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

    fn pull_request(&self, events: &Events) -> Option<PullRequest> {
        let github = GitHub::new(&self.environment, self.config.limits.idle, events.clone());
        Some(PullRequest::new(&github, self.repo.as_ref()?, self.request.pr?))
    }

    pub async fn learn_for_selection(&mut self, events: &Events) -> Result<(), Fault> {
        let Some(github) = self.pull_request(events) else { return Ok(()) };
        let conditions = self.job.affected.iter().flat_map(|rules| rules.conditions());
        let names = conditions.flat_map(|condition| condition.0.names.clone()).chain(["affected".into()]).collect();
        self.learn(&github, names).await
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
        if (uses("changed") || uses("affected")) && self.request.changed.is_none() {
            let changed = github.changed().await?;
            // Part of the list would select too little. Only an expression that asks whether there is one can do without.
            let can_do_without = |user: &crate::lang::expr::Expression| {
                ["is defined", "is undefined", "is not defined"].iter().any(|test| user.source.contains(test))
            };
            if !changed.complete && uses("changed") && !self.job.users_of("changed").all(can_do_without) {
                let reason = "GitHub lists only 3,000 of this pull request's files; give them all with --changed";
                return Err(FaultKind::Github.because(reason));
            }
            self.changed = changed.clone();
            self.scope.set("changed", if changed.complete { to_value(&changed.paths) } else { Value::UNDEFINED });
        }
        Ok(())
    }
}
