//! Tries one runner after another, until one gives a verdict that another could not change.

use std::{
    collections::{HashMap, HashSet},
    fs,
    time::Duration,
};

use tokio::{sync::watch, time::Instant};

use super::{
    attempt::{Attempt, AttemptEnd},
    job_run::JobRun,
    placement::{NoRunner, Placement, Placer},
};
use crate::{
    base::{Environment, blocking, seconds},
    model::{AttemptResult, Event, Fault, FaultKind, Grace, Loss, Outcome, PhaseResult},
    plan::{Inputs, Precedent},
    run::{Address, Backend},
    runner::{Context, fit},
    shell::Mark,
    spec::config::NamedRunner,
    store::home,
};

/// The attempts that a run has made so far.
#[derive(Default)]
pub struct Attempts {
    /// The name of the runner whose outcome is the run's.
    pub last_runner: Option<String>,
    /// The inputs and the runner of the last attempt that reached the phases.
    pub started: Option<(Inputs, String)>,
    /// How that attempt ended.
    started_outcome: Option<Outcome>,
    /// Those of all attempts.
    phases: Vec<PhaseResult>,
    failures: Precedent,
    /// For each phase under which a card became unhealthy, the runner of that card.
    lost_cards: HashMap<String, String>,
    /// Set once the change seems to break the cards that it runs on.
    is_harmful: bool,
    /// The names of the runners that have turned out to be behind a tunnel.
    tunnelled: HashSet<String>,
}

impl Attempts {
    /// Gives the outcome of the last attempt, unless that found no place to run in and an earlier one did.
    pub async fn make(&mut self, run: &JobRun) -> Outcome {
        if let Err(outcome) = run.interrupts().guard(Grace::NONE, ensure_room(run)).await {
            return outcome;
        }
        warn_of_unset_secrets(run);
        let mut placer = match usable_runners(run) {
            Ok(runners) => Placer::new(run, &runners),
            Err(fault) => return fault.into(),
        };
        let mut placement = match next_placement(run, &mut placer, false).await {
            Ok(Ok(placement)) => placement,
            Ok(Err(NoRunner { reasons })) => return FaultKind::Device.because(reasons.join("; ")).into(),
            Err(cancelled) => return cancelled,
        };
        let mut number = 0;
        loop {
            number += 1;
            let (outcome, result) = self.attempt(run, &mut placer, placement, number).await;
            if !self.could_go_better(run, &outcome) {
                run.events.send(Event::AttemptEnded { result, next_runner: None });
                return outcome;
            }
            if outcome.fault() == Some(FaultKind::Engine) {
                placer.note_lost();
            }
            let has_verdict = self.started_outcome.as_ref().is_some_and(|outcome| outcome.status().is_verdict());
            let next = next_placement(run, &mut placer, has_verdict).await;
            let next_runner = next.iter().flatten().next().map(|placement| placement.runner().name.clone());
            run.events.send(Event::AttemptEnded { result, next_runner });
            match next {
                Ok(Ok(next)) => placement = next,
                Ok(Err(_)) => return self.best_known(outcome),
                Err(cancelled) => return cancelled,
            }
        }
    }

    /// A runner on which the job could not even start says nothing about what happened on an earlier one.
    fn best_known(&mut self, last: Outcome) -> Outcome {
        if let Some((_, runner)) = &self.started {
            self.last_runner = Some(runner.clone());
        }
        self.started_outcome.take().unwrap_or(last)
    }

    fn could_go_better(&self, run: &JobRun, outcome: &Outcome) -> bool {
        match outcome {
            _ if self.is_harmful => false,
            // Sources, stores and GitHub are asked from this machine, whichever the runner.
            Outcome::Fault(fault) => {
                !matches!(fault.kind, FaultKind::Source | FaultKind::Export | FaultKind::Github | FaultKind::Request)
            }
            Outcome::Failed { .. } | Outcome::TimedOut(_) => {
                run.plan.request.fall_back_on_failure && self.started.is_some()
            }
            Outcome::Passed | Outcome::Skipped(_) | Outcome::Cancelled(_) => false,
        }
    }

    async fn attempt(
        &mut self,
        run: &JobRun,
        placer: &mut Placer<'_>,
        placement: Placement,
        number: usize,
    ) -> (Outcome, AttemptResult) {
        let runner = placement.runner().clone();
        let began = Instant::now();
        for reason in placement.skipped.iter().cloned() {
            run.events.send(Event::RunnerSkipped { reason });
        }
        run.events.send(Event::AttemptStarted { runner: runner.name.clone(), reason: placement.reason.clone() });
        self.last_runner = Some(runner.name.clone());
        run.clock.restart();
        let context = Context {
            run: run.run.clone(),
            plan: run.plan.clone(),
            scratch: home::attempt_directory(&run.home.work(&run.id), number),
            marks: Mark::random(),
            loss: Loss::default(),
            card_need: watch::Sender::default(),
        };
        let outcome = tokio::select! {
            outcome = self.run_on(run, &runner, context.clone()) => outcome,
            never = Box::pin(placer.accompany(placement, &context)) => match never {},
        };
        let result = AttemptResult {
            remote: is_remote(&runner, &run.plan.environment) || self.tunnelled.contains(&runner.name),
            drained: placer.take_drain().is_some_and(|drain| drain == outcome),
            runner: runner.name,
            status: outcome.status(),
            fault: outcome.fault(),
            reason: outcome.reason().map(str::to_owned),
            start: run.clock.offset(began),
            seconds: seconds(began.elapsed()),
            phases: Vec::new(),
        };
        (outcome, result)
    }

    async fn run_on(&mut self, run: &JobRun, named: &NamedRunner, context: Context) -> Outcome {
        let connecting = async {
            let scratch = context.scratch.clone();
            let created = blocking(|| fs::create_dir(scratch)).await;
            created.map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))?;
            run.connector.connect(named, context.clone()).await
        };
        let runner = match run.interrupts().guard(Grace::NONE, connecting).await {
            Ok(runner) => runner,
            Err(outcome) => return outcome,
        };
        if runner.is_behind_tunnel() {
            self.tunnelled.insert(named.name.clone());
        }
        let attempt =
            Attempt { run, named, runner, context, earlier_phases: &self.phases, earlier_failures: &self.failures };
        // This future is large, and each one that holds it would have it on its stack.
        let mut end = Box::pin(attempt.run()).await;
        if end.outcome.status().is_verdict() {
            self.failures.add_failure(&named.name, &end.phases);
        }
        if let Some(inputs) = end.inputs.take() {
            self.started = Some((inputs, named.name.clone()));
            self.started_outcome = Some(end.outcome.clone());
        }
        self.phases.append(&mut end.phases);
        self.blame_change_for_a_second_card(end, &named.name)
    }

    /// One card may fail by itself. Two in different machines, under the same phase, hardly do.
    fn blame_change_for_a_second_card(&mut self, end: AttemptEnd, runner: &str) -> Outcome {
        let AttemptEnd { outcome, lost_card_in, .. } = end;
        let (Outcome::Fault(fault), Some(phase)) = (&outcome, lost_card_in) else { return outcome };
        let Some(first) = self.lost_cards.insert(phase, runner.to_owned()) else { return outcome };
        self.is_harmful = true;
        Outcome::failed(format!(
            "{fault}; that happened on {first} too, so the change is the likely cause, and no other runner is tried"
        ))
    }
}

/// Choosing is not the job's time, so only a cancel ends it early.
async fn next_placement(
    run: &JobRun,
    placer: &mut Placer<'_>,
    has_verdict: bool,
) -> Result<Result<Placement, NoRunner>, Outcome> {
    tokio::select! {
        biased;
        placement = Box::pin(placer.next(has_verdict)) => Ok(placement),
        cancelled = run.cancel.after(Duration::ZERO) => Err(cancelled),
    }
}

fn is_remote(runner: &NamedRunner, environment: &Environment) -> bool {
    match Address::of(&runner.config.kind, environment) {
        Some(Ok(Address::Engine(endpoint))) => !endpoint.is_loopback(),
        address => address.is_some(),
    }
}

fn warn_of_unset_secrets(run: &JobRun) {
    let plan = &run.plan;
    for name in plan.job.all_secrets() {
        let is_given_by_flag = plan.request.env.iter().any(|(given, value)| given == name && value.is_some());
        if !is_given_by_flag && plan.environment.get(name).is_none() {
            run.events.warn(format!("the secret {name} is not set"));
        }
    }
}

/// The runners that may be able to run the job. Fails if there is none.
fn usable_runners(run: &JobRun) -> Result<Vec<&NamedRunner>, Fault> {
    let mut usable = Vec::new();
    let mut objections = Vec::new();
    for runner in &run.plan.runners {
        match fit::objection(&run.plan, runner) {
            None => usable.push(runner),
            Some(fault) => objections.push(fault.reason),
        }
    }
    if usable.is_empty() {
        return Err(FaultKind::Device.because(objections.join("; ")));
    }
    for reason in objections {
        run.events.send(Event::RunnerSkipped { reason });
    }
    Ok(usable)
}

/// If the disk is too full, caches that no job uses go first.
async fn ensure_room(run: &JobRun) -> Result<(), Fault> {
    let cache = run.home.cache.clone();
    let locking = blocking(move || home::check_locks(&cache)).await;
    locking.map_err(|error| FaultKind::Disk.io(format!("cannot use {}", run.home.cache.display()), &error))?;
    if check_room(run).await.is_ok() {
        return Ok(());
    }
    let plan = &run.plan;
    run.cleanup.tidy(true).await.ok();
    for runner in &plan.runners {
        // A local engine is often on the same disk.
        if let Some(Ok(address)) = Address::of(&runner.config.kind, &plan.environment)
            && matches!(&address, Address::Engine(endpoint) if endpoint.is_local())
            && let Ok(backend) = Backend::connect(address, plan.config.limits.idle, &plan.environment).await
        {
            run.cleanup.remember(backend);
        }
    }
    run.cleanup.evict_job_caches(&run.events).await;
    check_room(run).await
}

async fn check_room(run: &JobRun) -> Result<(), Fault> {
    let min_free = run.plan.config.limits.min_free;
    let directories = [run.home.state.clone(), run.home.cache.clone()];
    blocking(move || directories.iter().try_for_each(|directory| home::check_room(directory, min_free))).await
}
