//! `doctor --image`: runs a real job of three phases on one card.

use std::{fs, time::Duration};

use super::diagnosis::Diagnosis;
use crate::{
    base::{Environment, Invalid, Origin, show_duration},
    cards::{Card, Kind},
    cli::foreground,
    model::{Fault, PhaseResult, RunResult, Status},
    plan::{Plan, Request, RunnerPlan},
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
    ) -> Vec<Diagnosis> {
        let check = |what: &str| format!("{} {what}", kind.name);
        let (result, is_confined) = match self.run(kind).await {
            Ok(ran) => ran,
            Err(error) => return vec![Diagnosis::failed(&check("job"), error, "correct the runner's config")],
        };
        let log = fs::read(self.home.record(&result.run).join("log")).unwrap_or_default();
        let mut diagnoses = vec![job_finding(&check("job"), &result).with_output(String::from_utf8_lossy(&log))];
        if result.status == Status::Passed {
            let leased = cards.iter().find(|card| result.devices.contains(&card.id.to_string()));
            diagnoses.extend(driver(&check("driver"), kind, &result.phases));
            diagnoses.push(visibility(&check("lease"), kind, leased, &result.phases, is_confined));
            diagnoses.extend(readiness(&check("check"), &result, self.config.limits.idle));
        }
        diagnoses.push(match remove_run(&result.run).await {
            Ok(0) => Diagnosis::ok(&check("cleanup"), "the job left nothing"),
            Ok(count) => Diagnosis::failed(&check("cleanup"), format!("the job left {count} resources"), REPORT_IT),
            Err(fault) => Diagnosis::failed(&check("cleanup"), fault, "run `jobrun gc`"),
        });
        diagnoses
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
        let runner_plan = RunnerPlan::new(&plan, self.runner, None)?;
        Ok((foreground::run_silently(plan, self.home).await, runner_plan.is_confined() && !runner_plan.is_pod))
    }
}

fn job_finding(check: &str, result: &RunResult) -> Diagnosis {
    let read_log = format!("see `jobrun logs {}`", result.run);
    match (&result.reason, result.warnings.first()) {
        (Some(reason), _) => Diagnosis::failed(check, reason, read_log),
        (None, Some(warning)) => Diagnosis::warning(check, format!("it passed, but {warning}"), read_log),
        (None, None) => Diagnosis::ok(check, format!("it passed in {:.1} s, as run {}", result.seconds, result.run)),
    }
}

pub const REPORT_IT: &str = "send jobrun's developers the output of this command with --json";

/// The phase that holds the card.
const LEASED: &str = "leased";

fn output<'a>(phase: &'a PhaseResult, name: &str) -> &'a str {
    phase.outputs.get(name).map_or("", |value| value.trim())
}

/// Nothing for a kind that names no library.
pub fn driver(check: &str, kind: &Kind, phases: &[PhaseResult]) -> Option<Diagnosis> {
    let library = kind.driver_library.as_ref()?;
    let Some(phase) = phases.iter().find(|phase| output(phase, "driver") != "loads") else {
        return Some(Diagnosis::ok(check, format!("{library} loads before, under and after the lease")));
    };
    Some(match output(phase, "driver") {
        "" => Diagnosis::warning(
            check,
            format!("the image has no program that could load {library}"),
            "use the image that the jobs use",
        ),
        output => Diagnosis::failed(
            check,
            format!("{library} does not load in the phase `{}`: {output}", phase.name),
            "use an image for this kind of card, and install the vendor's container toolkit",
        ),
    })
}

/// Whether the job had just the card `leased`, which is absent if nothing is known of it.
pub fn visibility(
    check: &str,
    kind: &Kind,
    leased: Option<&Card>,
    phases: &[PhaseResult],
    confined: bool,
) -> Diagnosis {
    let mistake = |phase: &PhaseResult| {
        let why = match phase.name == LEASED {
            true => wrong_under_lease(kind, leased, phase, confined)?,
            false if confined => format!("has {}", output(phase, "nodes").lines().next()?),
            false => return None,
        };
        Some(format!("the phase `{}` {why}", phase.name))
    };
    match phases.iter().find_map(mistake) {
        Some(mistake) => Diagnosis::failed(check, mistake, REPORT_IT),
        None if confined => Diagnosis::ok(check, "the job sees just its card, and only while it holds it"),
        None => Diagnosis::ok(check, "the job sees its card; on this runner it may see others too"),
    }
}

fn wrong_under_lease(kind: &Kind, leased: Option<&Card>, phase: &PhaseResult, confined: bool) -> Option<String> {
    let is_right_count = |count: usize| count == 1 || count > 1 && !confined;
    let nodes: Vec<&str> = output(phase, "nodes").lines().collect();
    if kind.node(0).is_some() && !is_right_count(nodes.len()) {
        return Some(format!("has {} device nodes for one card: {}", nodes.len(), nodes.join(" ")));
    }
    let own_node = leased.filter(|card| card.minor_is_known).and_then(|card| kind.node(card.minor));
    if let Some(node) = own_node.filter(|node| !nodes.contains(&node.as_str())) {
        return Some(format!("lacks its card's node, {node}"));
    }
    // An image need not have the vendor's tool.
    let listing = Some(output(phase, "listing")).filter(|listing| !listing.is_empty())?;
    let tool = kind.tool?;
    let listed = tool.read(listing);
    if !is_right_count(listed.len()) {
        return Some(format!("is shown {} cards by {}", listed.len(), tool.program()));
    }
    let uuid = leased?.uuid.as_ref()?;
    let is_another = |card: &Card| card.uuid.as_ref().is_some_and(|its| its != uuid);
    listed.iter().all(is_another).then(|| format!("is shown another card than its own, {uuid}"))
}

/// How long it took from the lease until its phase began. The health check is within that, and may take `limit`.
pub fn readiness(check: &str, result: &RunResult, limit: Duration) -> Option<Diagnosis> {
    let phase = result.phases.iter().find(|phase| phase.name == LEASED)?;
    let took = Duration::from_secs_f64((phase.start - result.leases.last()?.start).max(0.0));
    let detail = format!("the card was ready and checked in {}", show_duration(took));
    if took < limit / 2 {
        return Some(Diagnosis::ok(check, detail));
    }
    let detail = format!("{detail}; a check that takes over {} makes a card count as unhealthy", show_duration(limit));
    Some(Diagnosis::warning(check, detail, "raise limits.idle"))
}
