//! Works out what an attempt tests, and each of its items.

use serde_json::json;

use super::{
    commit_match::{CodePart, CommitMatch},
    digest::{Digester, digest},
    inputs::container_of,
    items::{CardUse, ItemList},
    job_plan::Plan,
    request::Inputs,
    runner_plan::{HostFacts, RunnerPlan},
    step::Step,
};
use crate::{
    lang::expr::Scope,
    model::{Coverage, Tested},
    spec::job::{Phase, When},
};

/// All that an attempt knows as its phases begin.
pub struct Beginning<'a> {
    pub plan: &'a Plan,
    pub runner_plan: &'a RunnerPlan,
    pub runner: &'a str,
    pub host: &'a HostFacts,
    pub inputs: &'a Inputs,
    pub code: &'a [CodePart],
    pub commit: &'a CommitMatch,
    /// Whether a source has recorded commits in place of its current ones.
    pub is_outdated: bool,
}

impl Beginning<'_> {
    pub fn tested(&self, digester: &Digester) -> Tested {
        Tested {
            inputs: self.digest(digester),
            settings: self.inputs.settings(self.plan),
            outputs: String::new(),
            runner: self.runner.to_owned(),
            mismatch: match self.commit {
                CommitMatch::No(why) => Some(why.clone()),
                CommitMatch::Yes | CommitMatch::UntilNextPush => None,
            },
            coverage: self.plan.coverage(),
            pr: self.plan.pull_request(),
            outdated: self.is_outdated,
            foreign: self.plan.is_foreign(),
        }
    }

    /// Whether another run can be known to have the same code.
    pub fn is_code_known(&self) -> bool {
        if self.code.is_empty() {
            return self.plan.change.sha.is_some() && *self.commit == CommitMatch::Yes;
        }
        self.code.iter().all(|part| part.digest.is_some())
    }

    fn digest(&self, digester: &Digester) -> String {
        let Self { plan, runner_plan, host, .. } = *self;
        let Plan { job, request, change, environment, .. } = plan;
        let uses = |root: &str| job.users_of(root).next().is_some();
        // The phases of the `host` runner find their programs through these.
        let inherited = ["PATH", "HOME"].into_iter().filter(|_| !host.container);
        let variables = job.all_secrets().map(|name| &**name).chain(inherited);
        let mut inputs = json!({
            "inputs": self.inputs.of_job_and_code(),
            "code": Vec::from_iter(self.code.iter().map(|part| &part.digest)),
            "this run alone": (!self.is_code_known()).then(|| digest(&plan.run_id)),
            "container": container_of(runner_plan),
            "host": (&host.os, &host.arch, host.container, uses("host.cpus").then_some(host.cpus)),
            "variables": (Vec::from_iter(variables.map(|name| environment.get(name))), &request.env),
            "changed": change.files.as_ref().filter(|_| uses("changed") || uses("affected")),
            "base commits": change.base_commits.as_ref().filter(|_| uses("pr.base_commits")),
            "items": request.items,
        });
        // An item may use or trip over the files of others, and a shard has other neighbours than a whole run.
        if let Some(shard) = request.shard {
            inputs["shard"] = json!(shard);
        }
        // Its passes must not stand in for those of the machine's own runs, nor make their failures look flaky.
        if plan.is_foreign() {
            inputs["foreign"] = json!(true);
        }
        digester.digest(inputs)
    }
}

/// What the items of one list have in common.
pub struct ListInputs<'a> {
    pub plan: &'a Plan,
    pub phase: &'a Phase,
    /// The names as a script without cards sees them, so that it does not matter which cards an item gets.
    pub names: Scope,
    pub workspace: String,
    pub before: InputDigests,
}

/// Of the inputs of an item, or of all that comes before its list.
#[derive(Clone)]
pub struct InputDigests {
    pub all: String,
    /// Without the run's inputs, the machine and the values of secrets. So it can be the same in another home.
    pub own: String,
}

impl ListInputs<'_> {
    /// For each item. It is None if the item's values cannot be worked out before it has its cards.
    pub fn of_items(mut self, list: &ItemList, digester: &Digester) -> Vec<Option<InputDigests>> {
        let devices = self.names.value_of("devices");
        let fact = |name: &str| devices.get_attr(name).map(|value| value.to_string()).unwrap_or_default();
        let cards = (fact("capability"), (list.card_use == CardUse::Whole).then(|| fact("count")));
        let mut digests = Vec::new();
        for item in &list.items {
            self.names.set("item", item.value.clone());
            digests.push(Step::new(self.plan, self.phase, &self.names).ok().map(|step| {
                let Step { weak_env, strong_env, shell, workdir, user, timeout, silence, attempts, .. } = step;
                let settings = (shell, workdir, user, timeout, silence, attempts);
                let is_public =
                    |(name, _): &(&String, _)| !self.plan.job.all_secrets().any(|secret| **secret == ***name);
                let public_env = Vec::from_iter(weak_env.iter().chain(&strong_env).filter(is_public));
                let own = (&self.before.own, &self.phase.name, &item.text, item.width, public_env, &settings);
                let own = digester.for_any_home(own, &self.workspace);
                let (shell, workdir, user, timeout, silence, attempts) = settings;
                let script = (weak_env, strong_env, shell, workdir, user, timeout, silence, attempts);
                let all = digester.digest((&self.before.all, &self.phase.name, &item.text, item.width, &cards, script));
                InputDigests { all, own }
            }));
        }
        digests
    }
}

impl Plan {
    /// As far as it is known before any item is left out.
    pub fn coverage(&self) -> Coverage {
        match self.request.shard {
            _ if !self.request.items.is_empty() => Coverage::Part,
            Some(_) => Coverage::Shard,
            None => Coverage::Whole,
        }
    }
}

impl Plan {
    /// An item that is left out makes no files. So all must run if anything after the list may use those.
    pub fn why_all_items_run(&self, phase: &Phase) -> Option<String> {
        let job = &self.job;
        if phase.run_all == Some(true) {
            return Some("it has `run_all: true`".into());
        } else if phase.when != When::Success {
            return Some("it has `when`".into());
        } else if !self.exports().is_empty() {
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
