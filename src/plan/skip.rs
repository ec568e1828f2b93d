//! Decides the skip rules. A rule that cannot be checked does not skip.

use super::Plan;
use crate::{
    forge::github::PullRequest,
    lang::expr::{Template, Truth, is_within},
    model::{event::Events, outcome::Outcome},
    spec::job::SkipRule,
};

/// The reason to skip, if the rule holds.
type Decision = Result<Option<String>, Outcome>;

/// GitHub ignores letter case in logins and labels.
fn among(list: &[String], name: &str) -> bool {
    list.iter().any(|item| item.to_lowercase() == name.to_lowercase())
}

impl Plan {
    pub(super) async fn skip_reason(&mut self, github: Option<&PullRequest>, events: &Events) -> Option<String> {
        let mut warned = false;
        for index in 0..self.job.skip.len() {
            match self.decide(index, github).await {
                Ok(None) => {}
                Ok(reason) => return reason,
                Err(_) if github.is_none() && self.needs_pull_request(index) => {}
                Err(why) if !std::mem::replace(&mut warned, true) => {
                    let why = why.reason().unwrap_or_default();
                    events.warn(format!("a skip rule cannot be checked, so it does not skip: {why}"));
                }
                Err(_) => {}
            }
        }
        None
    }

    fn needs_pull_request(&self, index: usize) -> bool {
        self.job.skip[index].names().any(|name| ["pr", "sha", "changed"].iter().any(|root| is_within(name, root)))
    }

    async fn decide(&mut self, index: usize, github: Option<&PullRequest>) -> Decision {
        if let Some(github) = github {
            self.learn(github, self.job.skip[index].names().map(str::to_owned).collect()).await?;
        }
        match (&self.job.skip[index], github) {
            (SkipRule::If { condition, reason }, _) => {
                if self.scope.holds(Some(condition))? != Truth::True {
                    return Ok(None);
                }
                Ok(self.scope.get_text(reason)?.or_else(|| Some(format!("`{}` holds", condition.0.source))))
            }
            (SkipRule::OnlyChanged(globs), _) => {
                let paths = match (&self.request.changed, github) {
                    (Some(paths), _) => Some(paths),
                    (None, Some(github)) => {
                        Some(github.changed().await?).filter(|all| all.complete).map(|all| &all.paths)
                    }
                    (None, None) => None,
                };
                let holds =
                    paths.is_some_and(|paths| !paths.is_empty() && paths.iter().all(|path| globs.is_match(path)));
                Ok(holds.then(|| "every changed file matches `only_changed`".into()))
            }
            (_, None) => Ok(None),
            (SkipRule::ApprovedBy { users, any_commit }, Some(github)) => {
                self.approval(github, users, *any_commit).await
            }
            (SkipRule::Label { labels, by }, Some(github)) => self.label(github, labels, by.as_deref()).await,
            (SkipRule::Comment { lines, by }, Some(github)) => self.comment(github, lines, by).await,
        }
    }

    async fn approval(&self, github: &PullRequest, users: &[Template], any_commit: bool) -> Decision {
        let users = self.scope.texts(users)?;
        for approval in github.approvals().await?.iter().filter(|approval| among(&users, approval.login)) {
            let counts = any_commit || {
                let head = match self.sha() {
                    Some(sha) => sha,
                    None => github.pull().await?.head.sha.clone(),
                };
                approval.commit.is_some_and(|commit| commit.starts_with(&head))
            };
            if counts {
                return Ok(Some(format!("approved by {}", approval.login)));
            }
        }
        Ok(None)
    }

    async fn label(&self, github: &PullRequest, labels: &[Template], by: Option<&[Template]>) -> Decision {
        let labels = self.scope.texts(labels)?;
        for label in github.pull().await?.labels.iter().filter(|label| among(&labels, &label.name)) {
            let Some(by) = by else { return Ok(Some(format!("the label `{}` is set", label.name))) };
            if let Some(Some(login)) = github.labellers().await?.get(&label.name.to_lowercase())
                && among(&self.scope.texts(by)?, login)
            {
                return Ok(Some(format!("{login} set the label `{}`", label.name)));
            }
        }
        Ok(None)
    }

    async fn comment(&self, github: &PullRequest, lines: &[Template], by: &[Template]) -> Decision {
        let (lines, by) = (self.scope.texts(lines)?, self.scope.texts(by)?);
        Ok(github.comments().await?.iter().find_map(|comment| {
            let login = &comment.user.as_ref().filter(|user| among(&by, &user.login))?.login;
            let line = comment.body.as_ref()?.lines().map(str::trim).find(|line| among(&lines, line))?;
            Some(format!("{login} commented `{line}`"))
        }))
    }
}
