//! Asks GitHub for the facts that a job uses, and puts them into its plan.

use std::time::Duration;

use crate::{
    forge::github::{GitHub, Pull, PullRequest},
    lang::expr::{Expression, is_within},
    model::{Changed, Events, Fault, FaultKind},
    plan::{Plan, PullDetails},
    run::RunHistory,
};

const DETAILS: [&str; 6] = ["pr.base", "pr.head", "pr.title", "pr.body", "pr.author", "pr.labels"];
const NEED_SHA: [&str; 3] = ["sha", "pr.sha", "pr.base_commits"];

pub struct GitHubFacts {
    /// Absent if the run is not about one. Then there is nothing to learn.
    pub pull_request: Option<PullRequest>,
}

impl GitHubFacts {
    pub fn new(plan: &Plan, events: &Events) -> Self {
        let github = GitHub::new(&plan.environment, plan.config.limits.idle, events.clone());
        let address = plan.change.repo.as_ref().zip(plan.change.number);
        Self { pull_request: address.map(|(repo, number)| PullRequest::new(&github, repo, number)) }
    }

    /// The branch that the pull request goes into, if GitHub tells it.
    pub async fn base(&self) -> Option<String> {
        Some(self.pull_request.as_ref()?.pull().await.ok()?.base.name.clone())
    }

    /// The commit that the pull request is at, when this value first asks.
    pub async fn head(&self) -> Result<Option<String>, Fault> {
        let Some(github) = &self.pull_request else { return Ok(None) };
        Ok(Some(github.pull().await?.head.sha.clone()))
    }

    /// Learns just what `affected` needs.
    pub async fn learn_for_selection(&self, plan: &mut Plan) -> Result<(), Fault> {
        let job = plan.job.clone();
        let conditions = job.affected.iter().flat_map(|rules| rules.conditions());
        let names = conditions.flat_map(|condition| &condition.0.names).map(String::as_str);
        self.learn(plan, &Vec::from_iter(names.chain(["affected"]))).await
    }

    /// Asks for those of `names` that only GitHub can tell. A rerun has them already.
    pub async fn learn(&self, plan: &mut Plan, names: &[&str]) -> Result<(), Fault> {
        let Some(github) = &self.pull_request else { return Ok(()) };
        let uses = |prefix: &str| names.iter().any(|name| is_within(name, prefix));
        let change = &mut plan.change;
        let needs_details = change.details.is_none() && DETAILS.into_iter().any(uses);
        if needs_details || (change.sha.is_none() && NEED_SHA.into_iter().any(uses)) {
            let pull = github.pull().await?;
            change.sha.get_or_insert(pull.head.sha.clone());
            change.details = Some(details_of(pull));
        }
        if uses("pr.base_commits")
            && change.base_commits.is_none()
            && let Some(head) = &change.sha
        {
            change.base_commits = Some(github.base_commits(head).await?.to_vec());
        }
        if (uses("changed") || uses("affected")) && plan.request.changed.is_none() {
            let files = match change.files.take().filter(|_| plan.request.rerun.is_some()) {
                Some(files) => files,
                None => changed_files(github, change.sha.as_deref()).await?,
            };
            // A part of the list would select too little.
            if !files.complete && uses("changed") && !plan.job.users_of("changed").all(Expression::tests_for_undefined)
            {
                let reason = "GitHub lists only 3,000 of this pull request's files, and 300 for an earlier commit; give them all with --changed";
                return Err(FaultKind::Github.because(reason));
            }
            change.files = Some(files);
        }
        Ok(())
    }
}

/// After a push, the pull request's list may lack files that the commit under test has changed.
pub async fn changed_files(github: &PullRequest, commit: Option<&str>) -> Result<Changed, Fault> {
    let mut files = github.changed().await?.clone();
    if let Some(commit) = commit
        && !github.pull().await?.head.sha.starts_with(commit)
    {
        let mut earlier = github.changed_at(commit).await?;
        earlier.paths.retain(|path| !files.paths.contains(path));
        files.paths.extend(earlier.paths);
        files.complete &= earlier.complete;
    }
    Ok(files)
}

fn details_of(pull: &Pull) -> PullDetails {
    PullDetails {
        base: pull.base.name.clone(),
        head: pull.head.name.clone(),
        title: pull.title.clone(),
        body: pull.body.clone().unwrap_or_default(),
        author: pull.user.as_ref().map(|user| user.login.clone()).unwrap_or_default(),
        labels: pull.labels.iter().map(|label| label.name.clone()).collect(),
    }
}

/// The verdict waits for the labels, so GitHub does not get long.
const GITHUB_TIMEOUT: Duration = Duration::from_secs(5);

/// GitHub is asked only if there may be runs of branches to choose from.
pub async fn base_branch(plan: &Plan, history: &RunHistory, events: &Events) -> Option<String> {
    if plan.base().is_some() || plan.change.number.is_none() {
        return plan.base();
    }
    if plan.config.publish.is_none() && !history.has_branch_runs().await {
        return None;
    }
    let github = GitHubFacts::new(plan, &Events::ignored(plan.secrets.clone()));
    let base = tokio::time::timeout(GITHUB_TIMEOUT, github.base()).await.unwrap_or_default();
    if base.is_none() {
        events.note("GitHub did not tell the pull request's base branch, so failures are not compared with it");
    }
    base
}
