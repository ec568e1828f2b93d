//! The inputs of a run, each under its name, so that a rerun can say what has changed.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::json;

use super::{
    commit_match::CodePart,
    digest::digest,
    job_plan::Plan,
    request::{ImageIdentity, Inputs},
    runner_plan::RunnerPlan,
};
use crate::lang::docker_flags::RunOptions;

const IMAGE: &str = "the image";

impl Inputs {
    pub fn of(plan: &Plan) -> Self {
        let Plan { job, request, change, environment, secrets, .. } = plan;
        let masked = |value: Option<String>| digest(value.map(|value| secrets.mask(&value)));
        let mut call = BTreeMap::from([
            ("the job's text".to_owned(), digest(Vec::from_iter(job.texts.all()))),
            ("the commit".to_owned(), digest((&change.repo, change.number, &change.sha))),
            ("--docker-options".to_owned(), masked(Some(request.docker_options.join("\0")))),
        ]);
        for (name, value) in plan.params.texts() {
            call.insert(format!("the parameter {name}"), masked(Some(value)));
        }
        if change.number.is_some() && change.sha.is_none() && job.sources.is_empty() && job.users_of("pr").count() > 0 {
            // Its scripts fetch the pull request themselves, so no other run is known to test the same.
            call.insert("the commit, which is not known without --sha".into(), plan.run_id.clone());
        }
        for name in plan.names() {
            match name.split('.').collect::<Vec<_>>()[..] {
                ["host_env"] => {
                    let all = json!(environment.visible_to_jobs()).to_string();
                    call.insert("jobrun's environment".into(), masked(Some(all)));
                }
                ["host_env", name, ..] => _ = call.insert(format!("host_env.{name}"), masked(environment.get(name))),
                ["pr"] | ["pr", "base" | "head" | "title" | "body" | "author" | "labels", ..] => {
                    call.insert("the pull request".into(), masked(Some(json!(change.details).to_string())));
                }
                _ => {}
            }
        }
        let given = BTreeMap::from_iter(request.env.iter().map(|(name, value)| (name.to_string(), value.clone())));
        let of_secrets = job.all_secrets().map(|name| (name.to_string(), environment.get(name)));
        for (name, value) in of_secrets.chain(given) {
            call.insert(format!("the variable {name}"), masked(value));
        }
        Self { call, ..Self::default() }
    }

    /// `sources` are those that were found.
    pub fn with_runner_plan(
        mut self,
        plan: &Plan,
        runner_plan: &RunnerPlan,
        runner: &str,
        image: &ImageIdentity,
        sources: &[CodePart],
    ) -> Self {
        self.on_runner = sources.iter().filter_map(|part| Some((part.title.clone(), part.digest.clone()?))).collect();
        self.on_runner.insert(IMAGE.into(), image.id.clone());
        self.image.clone_from(&image.inputs);
        let container = plan.secrets.mask_json(container_of(runner_plan)).to_string().replace(&plan.run_id, "");
        self.runner = BTreeMap::from([(format!("the container's options on {runner}"), digest(container))]);
        self
    }

    /// `key` is the home's own, and `mounts` are the checkouts that the job mounts.
    pub fn in_home(mut self, key: &str, mounts: &[CodePart]) -> Self {
        self.home = Some(digest(("home", key)));
        self.mounts = mounts.iter().map(|part| part.digest.clone()).collect();
        self
    }

    /// Without the container, which [`container_of`] gives.
    pub(super) fn of_job_and_code(&self) -> impl Serialize {
        (&self.call, &self.on_runner)
    }

    /// A digest of what the caller has chosen, apart from the code.
    pub(super) fn settings(&self, plan: &Plan) -> String {
        let is_code =
            |name: &str| ["the job's text", "the commit", "the pull request"].iter().any(|code| name.starts_with(code));
        let chosen = Vec::from_iter(self.call.iter().filter(|(name, _)| !is_code(name)));
        digest((chosen, plan.request.image.as_ref().map(|image| plan.secrets.mask(image))))
    }

    /// Names what differs in the later `other`, as far as both know it.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let mut names = differing(&self.call, &other.call);
        if !self.on_runner.is_empty() && !other.on_runner.is_empty() {
            names.extend(differing(&self.on_runner, &other.on_runner));
        }
        if names.iter().any(|name| name == IMAGE) && !self.image.is_empty() && !other.image.is_empty() {
            names.retain(|name| name != IMAGE);
            names.extend(differing(&self.image, &other.image));
        }
        let is_other_home = self.home.is_some() && other.home.is_some() && self.home != other.home;
        if !is_other_home && self.runner.keys().eq(other.runner.keys()) {
            names.extend(differing(&self.runner, &other.runner));
        }
        if let Some((before, now)) = self.cards.zip(other.cards).filter(|(before, now)| before != now) {
            names.push(format!("the number of cards, from {before} to {now}"));
        }
        // In its own home, a run has the same directories again, with whatever the earlier one has left in them.
        let mut commits =
            self.mounts.iter().zip(&other.mounts).filter_map(|(ours, theirs)| ours.as_ref().zip(theirs.as_ref()));
        let has_other_commit = self.mounts.len() == other.mounts.len() && commits.any(|(ours, theirs)| ours != theirs);
        if has_other_commit || is_other_home && (self.mounts != other.mounts || self.mounts.contains(&None)) {
            names.push("the mounted checkouts".into());
        }
        names
    }
}

fn differing(ours: &BTreeMap<String, String>, theirs: &BTreeMap<String, String>) -> Vec<String> {
    let all = ours.keys().chain(theirs.keys().filter(|name| !ours.contains_key(*name)));
    all.filter(|name| ours.get(*name) != theirs.get(*name)).cloned().collect()
}

/// The container as it is run, with the options of the runner and the kind, and what their env files hold.
pub(super) fn container_of(runner_plan: &RunnerPlan) -> serde_json::Value {
    let container = &runner_plan.container;
    let RunOptions { host, env, labels: _, anonymous_volumes, hostname, user: _, workdir, given: _ } =
        &container.options;
    let user = container.user.as_ref().map(ToString::to_string);
    let kind = runner_plan.kind.as_ref().map(|kind| (&kind.name, &kind.setup, &kind.env, &kind.mounts));
    json!([host, env, container.hidden_env, anonymous_volumes, hostname, user, workdir, container.workdir, kind])
}
