//! `doctor --image`: runs a real job of three phases on one card.

use std::fs;

use super::{finding::Finding, verdict};
use crate::{
    base::{
        environment::Environment,
        input::{Invalid, Origin},
    },
    cli::foreground,
    devices::{Card, Kind},
    model::{
        outcome::{Fault, Status},
        result::RunResult,
    },
    plan::{Plan, Request, Site},
    runner::fit,
    spec::{
        config::{Config, NamedRunner},
        job::Job,
    },
    store::home::{Home, new_run_id},
};

pub struct JobCheck<'a> {
    pub image: &'a str,
    pub runner: &'a NamedRunner,
    pub home: &'a Home,
    pub config: &'a Config,
    pub environment: &'a Environment,
}

impl JobCheck<'_> {
    /// `cards` are those that the machine is known to have. `remove_run` says how many things a run has left.
    pub async fn examine(
        &self,
        kind: &Kind,
        cards: &[Card],
        remove_run: impl AsyncFn(&str) -> Result<usize, Fault>,
    ) -> Vec<Finding> {
        let check = |what: &str| format!("{} {what}", kind.name);
        let (result, is_confined) = match self.run(kind).await {
            Ok(ran) => ran,
            Err(error) => return vec![Finding::failed(&check("job"), error, "correct the runner's config")],
        };
        let log = fs::read(self.home.record(&result.run).join("log")).unwrap_or_default();
        let mut findings = vec![job_finding(&check("job"), &result).with_output(String::from_utf8_lossy(&log))];
        if result.status == Status::Passed {
            let leased = cards.iter().find(|card| result.devices.contains(&card.id.to_string()));
            findings.extend(verdict::driver(&check("driver"), kind, &result.phases));
            findings.push(verdict::visibility(&check("lease"), kind, leased, &result.phases, is_confined));
            findings.extend(verdict::readiness(&check("check"), &result, self.config.limits.idle));
        }
        findings.push(match remove_run(&result.run).await {
            Ok(0) => Finding::ok(&check("cleanup"), "the job left nothing"),
            Ok(count) => {
                Finding::failed(&check("cleanup"), format!("the job left {count} resources"), verdict::REPORT_IT)
            }
            Err(fault) => Finding::failed(&check("cleanup"), fault, "run `jobrun gc`"),
        });
        findings
    }

    /// Also says whether the job should have only the card that it leases, and only while it does.
    async fn run(&self, kind: &Kind) -> Result<(RunResult, bool), Invalid> {
        let params = [
            ("kind", Some(kind.name.to_string())),
            ("library", kind.driver_library.clone()),
            ("nodes", kind.node("[0-9]*")),
            ("list_cards", kind.tool.map(|tool| tool.facts().list_command.to_owned())),
        ];
        let request = Request {
            params: params.map(|(name, value)| (name.to_owned(), value.unwrap_or_default())).into(),
            image: Some(self.image.to_owned()),
            runners: vec![self.runner.name.clone()],
            ..Request::default()
        };
        let job = Job::load(&Origin::Bundled("jobs/doctor/cards.yml".into()))?;
        let plan = Plan::new(job.into(), self.config.clone(), request, self.environment, new_run_id())?;
        fit::check_any_runner_fits(&plan)?;
        let site = Site::new(&plan, self.runner, None)?;
        Ok((foreground::run_silently(plan, self.home).await, site.is_confined() && !site.is_pod))
    }
}

fn job_finding(check: &str, result: &RunResult) -> Finding {
    let read_log = format!("see `jobrun logs {}`", result.run);
    match (&result.reason, result.warnings.first()) {
        (Some(reason), _) => Finding::failed(check, reason, read_log),
        (None, Some(warning)) => Finding::warning(check, format!("it passed, but {warning}"), read_log),
        (None, None) => Finding::ok(check, format!("it passed in {:.1} s, as run {}", result.seconds, result.run)),
    }
}
