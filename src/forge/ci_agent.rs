//! The CI agent that jobrun runs under, if any, and what it says of the run.

use std::fmt::Debug;

use serde_json::Value;

use crate::base::{
    environment::Environment,
    input::{Invalid, Origin},
    names::{Repo, Sha},
};

const MAX_EVENT_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Agent {
    GitHub,
    GitLab,
    Buildkite,
}

impl Agent {
    pub fn detect(environment: &Environment) -> Option<Self> {
        let all = [("GITHUB_ACTIONS", Self::GitHub), ("GITLAB_CI", Self::GitLab), ("BUILDKITE", Self::Buildkite)];
        all.into_iter()
            .find(|(name, _)| environment.get(name).is_some_and(|value| value == "true"))
            .map(|(_, agent)| agent)
    }

    /// The page of the agent's own run.
    pub fn run_url(self, environment: &Environment) -> Option<String> {
        match self {
            Self::GitHub => Some(format!(
                "{}/{}/actions/runs/{}",
                environment.get("GITHUB_SERVER_URL")?,
                environment.get("GITHUB_REPOSITORY")?,
                environment.get("GITHUB_RUN_ID")?
            )),
            Self::GitLab => environment.get("CI_JOB_URL"),
            Self::Buildkite => environment.get("BUILDKITE_BUILD_URL"),
        }
    }
}

/// The payload of the event that started GitHub's workflow. It is null anywhere else.
fn event(environment: &Environment) -> Result<Value, Invalid> {
    let (Some(Agent::GitHub), Some(path)) = (Agent::detect(environment), environment.get("GITHUB_EVENT_PATH")) else {
        return Ok(Value::Null);
    };
    let text = Origin::Disk(path.into())
        .read_up_to(MAX_EVENT_BYTES)
        .map_err(|error| error.help("GITHUB_EVENT_PATH names it"))?;
    let text = if text.trim().is_empty() { "null" } else { &text };
    serde_json::from_str(text)
        .map_err(|error| Invalid::new(format!("the file in GITHUB_EVENT_PATH is not JSON: {error}")))
}

/// Text in the event that anyone can choose.
pub fn outside_text(environment: &Environment) -> Vec<String> {
    let event = event(environment).unwrap_or_default();
    let places = [
        "/pull_request/title",
        "/pull_request/body",
        "/pull_request/head/ref",
        "/issue/title",
        "/comment/body",
        "/ref",
    ];
    places
        .iter()
        .filter_map(|place| event.pointer(place)?.as_str())
        .map(str::to_owned)
        .chain(environment.get("GITHUB_HEAD_REF"))
        .collect()
}

/// What a run is about.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trigger {
    pub repo: Option<Repo>,
    pub pr: Option<u64>,
    pub sha: Option<Sha>,
    /// The branch that the commit is on, or that the pull request goes into.
    pub branch: Option<String>,
}

impl Trigger {
    /// Fills in `given` from GitHub's event, as far as the two are about the same thing.
    pub fn under(given: Self, environment: &Environment) -> Result<Self, Invalid> {
        if Agent::detect(environment) != Some(Agent::GitHub) {
            return Ok(given);
        }
        let event = event(environment)?;
        let repo =
            environment.get("GITHUB_REPOSITORY").or(event["repository"]["full_name"].as_str().map(str::to_owned));
        let is_about_pull_request = event["issue"]["pull_request"].is_object();
        let commented = if is_about_pull_request { event["issue"]["number"].as_u64() } else { None };
        // The payload can be empty for a pull request from a fork.
        let in_ref = || environment.get("GITHUB_REF")?.strip_prefix("refs/pull/")?.split('/').next()?.parse().ok();
        let earlier_run = &event["workflow_run"];
        let follows_pull_request = earlier_run["event"].as_str().is_some_and(|name| name.starts_with("pull_request"));
        let pull_request = if follows_pull_request { &earlier_run["pull_requests"][0] } else { &event["pull_request"] };
        let pr = pull_request["number"].as_u64().or(commented).or_else(in_ref);
        // For a pull request, GITHUB_SHA is a merge commit that its author never made.
        let sha = if follows_pull_request && pr.is_some() {
            earlier_run["head_sha"].as_str().map(str::to_owned)
        } else if pr.is_some() {
            pull_request["head"]["sha"].as_str().map(str::to_owned)
        } else {
            environment.get("GITHUB_SHA")
        };
        let branch = if pr.is_some() {
            pull_request["base"]["ref"].as_str().map(str::to_owned).or(environment.get("GITHUB_BASE_REF"))
        } else {
            environment.get("GITHUB_REF").and_then(|name| Some(name.strip_prefix("refs/heads/")?.to_owned()))
        };
        Ok(given.or(Self {
            branch,
            repo: repo.and_then(|repo| repo.parse().ok()),
            pr,
            sha: sha.and_then(|sha| sha.parse().ok()),
        }))
    }

    fn or(self, event: Self) -> Self {
        if self.repo.as_ref().zip(event.repo.as_ref()).is_some_and(|(ours, theirs)| !ours.eq_ignore_ascii_case(theirs))
        {
            return self;
        }
        let is_same_change = self.pr.is_none() || self.pr == event.pr;
        // A workflow on a branch may be told to test any commit, which then says nothing about that branch.
        let is_same_commit = self.sha.is_none() || self.sha == event.sha || event.pr.is_some();
        Self {
            branch: if is_same_change && is_same_commit { self.branch.or(event.branch) } else { self.branch },
            repo: self.repo.or(event.repo),
            pr: self.pr.or(event.pr),
            sha: if is_same_change { self.sha.or(event.sha) } else { self.sha },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_event_fills_in_only_what_is_about_the_same_change() {
        let trigger =
            |repo: &str, pr, sha: &str| Trigger { repo: repo.parse().ok(), pr, sha: sha.parse().ok(), branch: None };
        let event = trigger("o/r", Some(1), "abcd");
        assert_eq!(Trigger::default().or(event.clone()), event);
        assert_eq!(trigger("", Some(2), "").or(event.clone()), trigger("o/r", Some(2), ""));
        assert_eq!(trigger("o/other", None, "").or(event), trigger("o/other", None, ""));

        let push = Trigger { branch: Some("main".into()), ..trigger("o/r", None, "abcd") };
        let branch = |given: Trigger| given.or(push.clone()).branch;
        assert_eq!(branch(trigger("", None, "abcd")).as_deref(), Some("main"));
        assert_eq!([branch(trigger("", Some(2), "")), branch(trigger("", None, "ef01"))], [None, None]);
    }
}
