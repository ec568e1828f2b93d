//! A run from its record to its exit code: attempts, the verdict, and the cleanup after it.

mod artifacts;
mod attempt;
mod cards;
mod clock;
mod each;
mod env_file;
mod launch;
mod phases;
mod record;
pub mod signals;
mod step;
pub mod sweep;
mod watchdog;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use clock::{Clock, Slack};
use record::Record;
use tokio::time::Instant;
use watchdog::Watchdog;

use crate::{
    cancel::{self, Cancel},
    config::NamedRunner,
    environment::variable,
    event::{Event, Events},
    files,
    home::{self, Claim, Home},
    outcome::{FaultKind, Outcome},
    plan::Plan,
    report::{Console, LogFile, Reporter},
    result::{AttemptResult, RunResult},
    runner::{self, Context, Runner},
    shell::Mark,
    source::{Fetcher, Sources},
    units::seconds,
};

/// After this long, what is still to be removed is left to the watchdog.
const LONGEST_CLEANUP: Duration = Duration::from_secs(600);

/// Where the caller wants things put.
#[derive(Debug, Clone, Default)]
pub struct Destinations {
    pub result: Option<PathBuf>,
    pub artifacts: Option<PathBuf>,
}

/// What the attempts of a run share.
struct Run {
    plan: Plan,
    home: Home,
    record: Arc<Record>,
    events: Events,
    cancel: Cancel,
    clock: Clock,
    sources: Sources,
    helpers: i32,
    artifacts: PathBuf,
    result: Mutex<RunResult>,
    /// What the phases wrote to `$JOBRUN_SUMMARY`, masked.
    summary: Mutex<String>,
    /// Every runner that was reached, to be cleaned.
    runners: Mutex<Vec<Arc<dyn Runner>>>,
}

/// What a run has on this machine from its first moment to its last.
struct Footing {
    watchdog: Watchdog,
    claim: Claim,
    record: Arc<Record>,
    reporter: Arc<Mutex<Reporter>>,
    console: Console,
}

impl Footing {
    fn take(plan: &Plan, home: &Home, cancel: &Cancel, result: &RunResult) -> io::Result<Self> {
        signals::listen(cancel)?;
        let watchdog = Watchdog::start(home, &plan.run_id)?;
        let claim = home.claim_new(&plan.run_id)?;
        signals::listen_for_command(&claim.folder, cancel)?;
        let record = Arc::new(Record::create(home.record(&plan.run_id), result)?);
        let log = LogFile::create(&record.log(), plan.config.limits.log)?;
        let console = Console::open(record.folder.clone(), plan.config.limits.log);
        let reporter = Arc::new(Mutex::new(Reporter::new(log, console.clone())));
        Ok(Self { watchdog, claim, record, reporter, console })
    }
}

/// Runs the job, reports it and cleans up. The result is masked.
pub async fn run(mut plan: Plan, home: Home, destinations: &Destinations) -> RunResult {
    let (began, cancel) = (Instant::now(), Cancel::default());
    let mut result = RunResult::begin(&plan.run_id, &plan.job.name);
    (result.repo, result.pr) = (plan.repo.as_deref().map(str::to_owned), plan.request.pr);
    let footing = match Footing::take(&plan, &home, &cancel, &result) {
        Ok(footing) => footing,
        Err(error) => {
            result.conclude(
                &FaultKind::Disk.because(format!("cannot set up a run in {}: {error}", home.state.display())).into(),
            );
            deliver(&result, destinations).ok();
            return result;
        }
    };
    let events = Events::new(footing.reporter.clone(), plan.secrets.clone());
    events.note(format!("run {} of {} ({})", plan.run_id, plan.job.name, plan.job.origin));
    events.note(format!("log: {}", footing.record.log().display()));
    let planned = tokio::select! {
        outcome = cancel.after(Duration::ZERO) => Err(outcome),
        skip = plan.consult_github(&events) => skip,
    };
    result.sha = plan.sha();
    let run = Run::new(plan, home, &footing, events, cancel, result, destinations);
    let sweeping = tokio::spawn({
        let home = run.home.clone();
        async move { sweep::sweep_home(&home).await }
    });
    let outcome = match planned {
        Ok(Some(reason)) => Outcome::Skipped(reason),
        Ok(None) if run.plan.request.gate => Outcome::Passed,
        Ok(None) => run.attempts().await,
        Err(outcome) => outcome,
    };
    let result = run.conclude(outcome, began.elapsed(), &footing, destinations);
    run.clean_up(footing, sweeping).await;
    result
}

fn deliver(result: &RunResult, destinations: &Destinations) -> io::Result<()> {
    let Some(path) = &destinations.result else { return Ok(()) };
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    files::write_atomically(path, &record::to_json(result))
}

impl Run {
    fn new(
        plan: Plan,
        home: Home,
        footing: &Footing,
        events: Events,
        cancel: Cancel,
        result: RunResult,
        destinations: &Destinations,
    ) -> Self {
        let helpers = footing.watchdog.group();
        let sources = Sources::new(Fetcher {
            scratch: footing.claim.folder.clone(),
            state: home.state.clone(),
            rewrite: plan.config.rewrite.clone(),
            limits: plan.config.limits,
            events: events.clone(),
            helpers,
        });
        Self {
            artifacts: destinations.artifacts.clone().unwrap_or(footing.record.folder.join("artifacts")),
            record: footing.record.clone(),
            result: Mutex::new(result),
            summary: Mutex::default(),
            runners: Mutex::default(),
            clock: Clock::start(plan.timeout),
            plan,
            home,
            events,
            cancel,
            sources,
            helpers,
        }
    }

    /// Seconds from the run's start until `moment`.
    fn offset(&self, moment: Instant) -> f64 {
        let age = jiff::Timestamp::now().as_millisecond() - self.result.lock().unwrap().started.as_millisecond();
        (age - moment.elapsed().as_millis() as i64).max(0) as f64 / 1000.0
    }

    /// Changes the result so far, and the record that stands if jobrun is killed.
    fn update(&self, change: impl FnOnce(&mut RunResult)) {
        let mut result = self.result.lock().unwrap();
        change(&mut result);
        result.seconds =
            (jiff::Timestamp::now().as_millisecond() - result.started.as_millisecond()).max(0) as f64 / 1000.0;
        result.mask(&self.events.secrets);
        // On a full disk the earlier state stands, which is still true as far as it goes.
        self.record.update(&result).ok();
    }

    async fn attempts(&self) -> Outcome {
        if let Err(fault) = home::check_room(&self.home.state, self.plan.config.limits.min_free) {
            return fault.into();
        }
        for name in self.plan.job.all_secrets().filter(|name| variable(name).is_none()) {
            self.events.warn(format!("the secret {name} is not set"));
        }
        let (named, began) = (&self.plan.runners[0], Instant::now());
        let outcome = self.attempt(named, 1).await;
        self.update(|result| {
            result.attempts.push(AttemptResult {
                runner: named.name.clone(),
                status: outcome.status(),
                fault: outcome.fault(),
                reason: outcome.reason().map(str::to_owned),
                seconds: seconds(began.elapsed()),
            });
        });
        outcome
    }

    async fn attempt(&self, named: &NamedRunner, number: usize) -> Outcome {
        self.events.note(format!("runner: {}", named.name));
        let context = Context {
            run_id: self.plan.run_id.clone(),
            home: self.home.clone(),
            scratch: home::attempt_folder(&self.home.work(&self.plan.run_id), number),
            events: self.events.clone(),
            cancel: self.cancel.clone(),
            limits: self.plan.config.limits,
            marks: Mark::random(),
            about: self.plan.about(),
            rewrite: self.plan.config.rewrite.clone(),
            helpers: self.helpers,
        };
        let connecting = async {
            std::fs::create_dir(&context.scratch)
                .map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))?;
            Ok(runner::connect(&named.config.kind, context.clone()).await?)
        };
        let runner = match self.guarded(None, Slack::NONE, connecting).await {
            Ok(runner) => runner,
            Err(outcome) => return outcome,
        };
        self.runners.lock().unwrap().push(runner.clone());
        self.attempt_on(named, runner, &context).await
    }

    /// Gives the verdict, to the record, the caller and the log.
    fn conclude(
        &self,
        mut outcome: Outcome,
        took: Duration,
        footing: &Footing,
        destinations: &Destinations,
    ) -> RunResult {
        let (lost, truncated) = {
            let log = &footing.reporter.lock().unwrap().log;
            (log.error.as_ref().map(|error| FaultKind::Disk.io("cannot write the log", error)), log.is_over_limit())
        };
        match lost {
            Some(fault) if outcome.is_success() => outcome = fault.into(),
            Some(fault) => self.events.warn(fault.reason),
            None if truncated => {
                self.events.warn("the log grew past limits.log, so its file keeps only the head and the tail")
            }
            None => {}
        }
        let (mut result, summary) = (self.result.lock().unwrap().clone(), self.summary.lock().unwrap().clone());
        result.conclude(&outcome);
        result.seconds = seconds(took);
        result.warnings = footing.reporter.lock().unwrap().warnings.clone();
        result.mask(&self.events.secrets);
        if !result.artifacts.is_empty() {
            self.events.note(format!("artifacts: {} in {}", result.artifacts.len(), self.artifacts.display()));
        }
        for (saved, place) in
            [(self.record.conclude(&result, &summary), "its record"), (deliver(&result, destinations), "--result")]
        {
            saved.unwrap_or_else(|error| self.events.warn(format!("cannot write the result to {place}: {error}")));
        }
        self.events.send(Event::Finished { result: &result, summary: &summary });
        footing.reporter.lock().unwrap().log.settle();
        result
    }

    /// Trouble here is reported beside the verdict, never in its place.
    async fn clean_up(self, footing: Footing, sweeping: tokio::task::JoinHandle<impl Sized>) {
        let Footing { watchdog, claim, reporter, console, .. } = footing;
        let Self { sources, runners, events, cancel, .. } = self;
        drop(sources);
        watchdog.end_helpers();
        let cleaning = async {
            let runners = runners.into_inner().unwrap();
            let cleaned = futures::future::join_all(runners.iter().map(|runner| runner.clean())).await;
            for fault in cleaned.into_iter().filter_map(Result::err) {
                events.warn(format!("{fault}; the next run on that engine, or `jobrun gc`, will remove what is left"));
            }
            let removed = sweep::remove_work(claim).await;
            sweeping.await.ok();
            removed.inspect_err(|error| events.warn(format!("cannot remove the run's work folder: {error}"))).is_ok()
        };
        let clean = tokio::select! {
            clean = tokio::time::timeout(LONGEST_CLEANUP, cleaning) => clean.unwrap_or(false),
            _ = cancel.strictly_after(cancel::CLEANUP) => false,
        };
        if clean {
            watchdog.dismiss();
        } else {
            events.note("the rest of the cleanup goes on in the background");
        }
        reporter.lock().unwrap().log.settle();
        tokio::select! {
            () = console.finish() => {}
            _ = cancel.strictly_after(cancel::EXIT) => {}
        }
    }
}
