//! Works out what an attempt tests, and each of its items.

use serde_json::json;

use super::{
    Plan,
    commit_match::{CodePart, CommitMatch},
    digest::{Digester, digest},
    inputs::{Inputs, container_of},
    items::{CardUse, ItemList},
    site::{HostFacts, Site},
    step::Step,
};
use crate::{
    lang::expr::Scope,
    model::result::{Coverage, Tested},
    spec::job::Phase,
};

/// All that an attempt knows as its phases begin.
pub struct Beginning<'a> {
    pub plan: &'a Plan,
    pub site: &'a Site,
    pub runner: &'a str,
    pub host: &'a HostFacts,
    pub inputs: &'a Inputs,
    pub code: &'a [CodePart],
    pub commit: &'a CommitMatch,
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
        let Self { plan, site, host, .. } = *self;
        let Plan { job, request, change, environment, .. } = plan;
        let uses = |root: &str| job.users_of(root).next().is_some();
        // The phases of the `host` runner find their programs through these.
        let inherited = ["PATH", "HOME"].into_iter().filter(|_| !host.container);
        let variables = job.all_secrets().map(|name| &**name).chain(inherited);
        digester.digest(json!({
            "inputs": self.inputs.of_job_and_code(),
            "code": Vec::from_iter(self.code.iter().map(|part| &part.digest)),
            "this run alone": (!self.is_code_known()).then(|| digest(&plan.run_id)),
            "container": container_of(site),
            "host": (&host.os, &host.arch, host.container, uses("host.cpus").then_some(host.cpus)),
            "variables": (Vec::from_iter(variables.map(|name| environment.get(name))), &request.env),
            "changed": change.files.as_ref().filter(|_| uses("changed") || uses("affected")),
            "base commits": change.base_commits.as_ref().filter(|_| uses("pr.base_commits")),
            "items": request.items,
        }))
    }
}

/// What the items of one list have in common.
pub struct ListInputs<'a> {
    pub plan: &'a Plan,
    pub phase: &'a Phase,
    /// The names as a script without cards sees them, so that it does not matter which cards an item gets.
    pub names: Scope,
    /// A digest of the run's inputs, and of what earlier phases have handed on.
    pub before: String,
}

impl ListInputs<'_> {
    /// A digest for each item. It is None if the item's values cannot be worked out before it has its cards.
    pub fn of_items(mut self, list: &ItemList, digester: &Digester) -> Vec<Option<String>> {
        let devices = self.names.value_of("devices");
        let fact = |name: &str| devices.get_attr(name).map(|value| value.to_string()).unwrap_or_default();
        let cards = (fact("capability"), (list.card_use == CardUse::Whole).then(|| fact("count")));
        let mut digests = Vec::new();
        for item in &list.items {
            self.names.set("item", item.value.clone());
            digests.push(Step::new(self.plan, self.phase, &self.names).ok().map(|step| {
                let Step { weak_env, strong_env, shell, workdir, user, timeout, silence, attempts, .. } = step;
                let script = (weak_env, strong_env, shell, workdir, user, timeout, silence, attempts);
                digester.digest((&self.before, &self.phase.name, &item.text, item.width, &cards, script))
            }));
        }
        digests
    }
}

impl Plan {
    /// As far as it is known before any item is left out.
    pub fn coverage(&self) -> Coverage {
        if self.request.items.is_empty() { Coverage::Whole } else { Coverage::Part }
    }
}
