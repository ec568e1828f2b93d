//! Decides the skip rules. A rule that cannot be checked does not skip.

use std::path::Path;

use super::{
    facts::{GitHubFacts, changed_files},
    status,
};
use crate::{
    base::{PathPattern, http, is_literal},
    forge::github::PullRequest,
    lang::expr::{Scope, Template, Truth, is_within},
    model::{Events, FaultKind, Outcome},
    plan::Plan,
    source,
    spec::job::SkipRule,
};

/// The reason to skip, if the rule holds.
type Decision = Result<Option<String>, Outcome>;

/// The reason of the first rule that holds.
pub async fn first_reason(plan: &mut Plan, facts: &GitHubFacts, events: &Events) -> Option<String> {
    let job = plan.job.clone();
    let mut has_warned = false;
    for rule in &job.skip {
        match decide(rule, plan, facts).await {
            Ok(Some(reason)) => return Some(reason),
            Ok(None) => {}
            Err(why) if why.fault().is_none() && facts.pull_request.is_none() && needs_pull_request(rule) => {}
            Err(_) if has_warned => {}
            Err(why) => {
                let why = why.reason().unwrap_or_default();
                events.warn(format!("a skip rule cannot be checked, so it does not skip: {why}"));
                has_warned = true;
            }
        }
    }
    None
}

fn needs_pull_request(rule: &SkipRule) -> bool {
    rule.names().any(|name| ["pr", "sha", "changed"].iter().any(|root| is_within(name, root)))
}

async fn decide(rule: &SkipRule, plan: &mut Plan, facts: &GitHubFacts) -> Decision {
    facts.learn(plan, &Vec::from_iter(rule.names())).await?;
    let scope = plan.scope();
    match (rule, &facts.pull_request) {
        (SkipRule::If { condition, reason }, _) => {
            if scope.holds(Some(condition))? != Truth::True {
                return Ok(None);
            }
            Ok(Some(scope.get_text(reason)?.unwrap_or_else(|| format!("`{}` holds", condition.0.source))))
        }
        (SkipRule::OnlyChanged(patterns), github) => {
            let files = match (&plan.change.files, github) {
                (Some(files), _) => files,
                (None, Some(github)) => &changed_files(github, plan.change.sha.as_deref()).await?,
                (None, None) => return Ok(None),
            };
            let holds =
                files.complete && !files.paths.is_empty() && files.paths.iter().all(|path| is_covered(path, patterns));
            Ok(holds.then(|| "every changed file matches `only_changed`".into()))
        }
        (SkipRule::Exists(locations), _) => all_exist(plan, &scope.texts(locations)?).await,
        (_, None) => Ok(None),
        (SkipRule::ApprovedBy { users, any_commit }, Some(github)) => {
            approval(github, &scope.texts(users)?, *any_commit, plan.change.sha.as_deref()).await
        }
        (SkipRule::Label { labels, by }, Some(github)) => {
            label(github, &scope.texts(labels)?, by.as_deref(), &scope).await
        }
        (SkipRule::Comment { lines, by }, Some(github)) => {
            comment(github, &scope.texts(lines)?, &scope.texts(by)?).await
        }
    }
}

async fn all_exist(plan: &Plan, locations: &[String]) -> Decision {
    for location in locations {
        if location.is_empty() || !source::exists(plan, location).await? {
            return Ok(None);
        }
    }
    let shown = Vec::from_iter(locations.iter().map(|location| http::shown(location)));
    Ok(match &shown[..] {
        [] => None,
        [one] => Some(format!("{one} exists")),
        several => Some(format!("{} exist", several.join(", "))),
    })
}

/// In doubt the job runs: a glob covers only what it matches itself, but an exclusion also all that is below that.
fn is_covered(path: &str, patterns: &[PathPattern]) -> bool {
    let matches = |pattern: &&PathPattern| {
        let levels = if pattern.is_exclusion || is_literal(pattern.glob()) { usize::MAX } else { 1 };
        let with_directories = Path::new(path).ancestors().filter(|path| path.file_name().is_some());
        with_directories.take(levels).any(|path| pattern.matcher.is_match(path))
    };
    let matching = Vec::from_iter(patterns.iter().filter(matches));
    !matching.is_empty() && matching.iter().all(|pattern| !pattern.is_exclusion)
}

/// GitHub ignores letter case in logins and labels.
fn is_among(list: &[String], name: &str) -> bool {
    list.iter().any(|item| item.to_lowercase() == name.to_lowercase())
}

/// Without `sha`, the commit under test is the pull request's head.
async fn approval(github: &PullRequest, users: &[String], any_commit: bool, sha: Option<&str>) -> Decision {
    for approval in github.approvals().await?.iter().filter(|approval| is_among(users, approval.login)) {
        if !any_commit {
            let head = match sha {
                Some(sha) => sha,
                None => &github.pull().await?.head.sha,
            };
            if !approval.commit.is_some_and(|commit| commit.starts_with(head)) {
                continue;
            }
        }
        return Ok(Some(format!("approved by {}", approval.login)));
    }
    Ok(None)
}

async fn label(github: &PullRequest, labels: &[String], by: Option<&[Template]>, scope: &Scope) -> Decision {
    for label in github.pull().await?.labels.iter().filter(|label| is_among(labels, &label.name)) {
        let Some(by) = by else { return Ok(Some(format!("the label `{}` is set", label.name))) };
        if let Some(Some(login)) = github.labellers().await?.get(&label.name.to_lowercase())
            && is_among(&scope.texts(by)?, login)
        {
            return Ok(Some(format!("{login} set the label `{}`", label.name)));
        }
    }
    Ok(None)
}

async fn comment(github: &PullRequest, lines: &[String], by: &[String]) -> Decision {
    Ok(github.comments().await?.iter().find_map(|comment| {
        let login = &comment.user.as_ref().filter(|user| is_among(by, &user.login))?.login;
        let line = comment.body.as_ref()?.lines().map(str::trim).find(|line| is_among(lines, line))?;
        Some(format!("{login} commented `{line}`"))
    }))
}

/// Gives the reason of the first skip rule that holds. If none does, the plan gets every fact that the job uses.
pub async fn consult_github(plan: &mut Plan, events: &Events) -> Result<Option<String>, Outcome> {
    let facts = GitHubFacts::new(plan, events);
    if plan.request.post_status {
        facts.learn(plan, &["sha"]).await?;
        status::check_changed_files(plan)?;
    }
    if !plan.request.no_skip
        && let Some(reason) = first_reason(plan, &facts, events).await
    {
        return Ok(Some(reason));
    }
    if !plan.request.gate {
        let names = plan.names();
        facts.learn(plan, &Vec::from_iter(names.iter().map(String::as_str))).await?;
        if plan.needs_base() {
            facts.learn(plan, &["pr.base"]).await?;
        }
        plan.timeout()?;
        plan.apply_runs_on().map_err(|error| FaultKind::Request.because(error.to_string()))?;
    }
    Ok(None)
}
