//! A job with its parameters and flags, before a runner is chosen.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::{
    change::Change,
    params::Params,
    request::{Request, ShellMode},
};
use crate::{
    base::{Environment, Invalid, Secrets},
    cards::queue::Priority,
    lang::expr::{Expression, Scope, Template, Truth, to_value},
    model::{Subject, title_of},
    spec::{
        config::{Config, NamedRunner},
        job::{Job, Phase, SkipRule},
    },
    store::s3,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

/// A job with its parameters and flags, before a runner is chosen.
pub struct Plan {
    pub job: Arc<Job>,
    pub config: Config,
    pub request: Request,
    pub environment: Environment,
    pub run_id: String,
    pub params: Params,
    pub change: Change,
    /// What `history.flaky` is made from, once a run that uses it has asked.
    pub flaky_items: Option<Vec<Subject>>,
    /// Those to try, in order.
    pub runners: Vec<NamedRunner>,
    pub secrets: Secrets,
    /// When the plan was made, which for a matrix is before any of its runs began.
    pub made: Timestamp,
    pub made_at: Instant,
}

impl Plan {
    /// The names that are known before a runner is chosen.
    pub fn scope(&self) -> Scope {
        let mut scope = Scope::default();
        self.params.publish(&mut scope);
        self.change.publish(&mut scope);
        scope.set("host_env", to_value(self.environment.visible_to_jobs()));
        scope.set("run", to_value(json!({"id": self.run_id})));
        self.publish_history(None, &mut scope);
        for later in ["host", "sources", "phases", "devices", "item", "affected"] {
            scope.postpone(later);
        }
        scope
    }

    /// A list sees only its own flaky items, since another may have an item of the same name.
    pub fn publish_history(&self, list: Option<&Phase>, scope: &mut Scope) {
        let Some(items) = &self.flaky_items else { return scope.postpone("history") };
        let own = items.iter().filter(|item| list.is_none_or(|phase| phase.name == item.phase));
        scope.set("history", to_value(json!({"flaky": BTreeSet::from_iter(own.map(|item| &item.name))})));
    }

    /// The names that running the job reads: its own, and those in the config's `options` that apply to it.
    pub fn names(&self) -> Vec<String> {
        let in_config = self.config_expressions().flat_map(|expression| &expression.names).cloned();
        self.job.names().map(str::to_owned).chain(in_config).collect()
    }

    pub fn config_expressions(&self) -> impl Iterator<Item = &Expression> {
        // The job's kind may depend on what is not known yet.
        let kinds = self.job.devices.iter().flat_map(|_| self.config.kinds.iter()).map(|kind| &kind.options);
        let options = self.runners.iter().map(|runner| &runner.config.options).chain(kinds);
        options.flat_map(|words| &words.0).flat_map(Template::expressions)
    }

    /// It may depend on facts from GitHub. Until those are known, it is the default.
    pub fn s3_access(&self) -> s3::Access<'_> {
        s3::Access { environment: &self.environment, settings: self.config.s3, idle: self.config.limits.idle }
    }

    pub fn timeout(&self) -> Result<Duration, Invalid> {
        Ok(self.scope().get(&self.job.timeout)?.unwrap_or(DEFAULT_TIMEOUT))
    }

    /// How long the job may wait for cards. That does not count towards its timeout.
    pub fn card_wait(&self) -> Result<Duration, Invalid> {
        let Some(devices) = &self.job.devices else { return Ok(Duration::ZERO) };
        Ok(self.scope().get(&devices.wait)?.unwrap_or(DEFAULT_CARD_WAIT))
    }

    /// The job's timeout, unless a shell may begin it anew.
    pub fn longest_run(&self) -> Option<Duration> {
        if self.request.shell == ShellMode::None { self.timeout().ok() } else { None }
    }

    /// It may depend on facts from GitHub. Until those are known, it is the default.
    pub fn priority(&self) -> Result<Priority, Invalid> {
        self.priority_in(&self.scope())
    }

    pub fn priority_in(&self, scope: &Scope) -> Result<Priority, Invalid> {
        Ok(self.request.priority.or(scope.get(&self.job.priority)?).unwrap_or_default())
    }

    /// False if it is plain already that no phase will run.
    pub fn may_run(&self) -> bool {
        let scope = self.scope();
        let holds = |rule: &SkipRule| match rule {
            SkipRule::If { condition, .. } => matches!(scope.holds(Some(condition)), Ok(Truth::True)),
            _ => false,
        };
        let is_skipped = !self.request.no_skip && self.job.skip.iter().any(holds);
        !self.request.gate && !is_skipped
    }

    /// The branch whose runs this one is compared with, as far as that is known.
    pub fn base(&self) -> Option<String> {
        self.request.branch.clone().or(self.change.details.as_ref().map(|details| details.base.clone()))
    }

    pub fn title(&self) -> String {
        title_of(&self.job.name, self.params.matrix_cell().as_deref(), self.request.shard)
    }

    /// The name of the commit status that the run posts.
    pub fn status_context(&self) -> String {
        format!("jobrun/{}", self.secrets.mask(&self.title()))
    }

    /// The job, and who started it where. Those who wait behind the run see this.
    pub fn about(&self) -> String {
        let pull_request = match (&self.change.repo, self.change.number) {
            (Some(repo), Some(number)) => format!(" for {repo}#{number}"),
            _ => String::new(),
        };
        self.secrets.mask(&format!("{}{pull_request} by {}", self.title(), self.environment.account))
    }
}

pub const DEFAULT_CARD_WAIT: Duration = Duration::from_secs(6 * 3600);
