//! A run from its record to its exit code: attempts, the verdict, and the cleanup after it.

mod affected;
mod artifacts;
mod attempt;
mod cancel_pipe;
mod cards;
mod cleanup;
mod each;
mod env_file;
mod facts;
mod fallback;
mod job_files;
mod launch;
mod matching;
pub mod matrix;
mod phases;
mod skip;
mod terminal;

mod shell;
pub mod signals;
mod step;
pub mod sweep;
mod test_reports;
mod verdict;
mod watchdog;

use std::{
    fmt::Debug,
    io,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use cancel_pipe::CancelPipe;
pub use cancel_pipe::send_cancel;
pub use facts::{GitHubFacts, consult_github};
use tokio::time::Instant;
use verdict::deliver;
use watchdog::Watchdog;
pub use watchdog::WatchdogArguments;

use crate::{
    base::units::seconds,
    forge::ci_agent,
    model::{
        cancel::Cancel,
        clock::Clock,
        event::Event,
        listener::Events,
        outcome::{FaultKind, Outcome},
        result::RunResult,
    },
    plan::Plan,
    report::{Console, LogFile, Reporter, actions},
    runner::Runner,
    source::{Fetcher, Sources},
    store::{
        home::{Home, WorkLock},
        record::Record,
    },
};

/// Where the caller wants things put.
#[derive(Debug, Clone, Default)]
pub struct Destinations {
    pub result: Option<PathBuf>,
    pub artifacts: Option<PathBuf>,
    /// In place of stdout.
    pub console: Option<Arc<std::fs::File>>,
}

/// What the attempts of a run share.
struct Run {
    plan: Arc<Plan>,
    home: Home,
    record: Arc<Record>,
    events: Events,
    console: Console,
    cancel: Cancel,
    clock: Clock,
    sources: Sources,
    helpers: i32,
    began: Instant,
    artifacts: PathBuf,
    result: Mutex<RunResult>,
    /// What the phases wrote to `$JOBRUN_SUMMARY`, masked.
    summary: Mutex<String>,
    /// Every runner that was reached, to be cleaned.
    runners: Mutex<Vec<Arc<dyn Runner>>>,
}

/// What a run has on this machine from its first moment to its last.
struct RunResources {
    began: Instant,
    watchdog: Watchdog,
    claim: WorkLock,
    _cancel_pipe: CancelPipe,
    record: Arc<Record>,
    reporter: Arc<Mutex<Reporter>>,
    console: Console,
}

impl RunResources {
    fn take(
        plan: &Plan,
        home: &Home,
        cancel: &Cancel,
        result: &RunResult,
        destinations: &Destinations,
    ) -> io::Result<Self> {
        let began = Instant::now();
        signals::listen(cancel, &plan.environment)?;
        let watchdog = Watchdog::start(home, &plan.run_id, plan.config.limits, &plan.environment)?;
        let claim = home.claim_new(&plan.run_id)?;
        let _cancel_pipe = CancelPipe::open(&claim.folder, cancel.clone())?;
        let record = Arc::new(Record::create(home.record(&plan.run_id), result)?);
        let log = LogFile::create(&record.log(), plan.config.limits.log)?;
        let console = Console::open(
            destinations.console.clone(),
            record.folder.clone(),
            plan.config.limits.log,
            &plan.environment,
        );
        let reporter = Arc::new(Mutex::new(Reporter::new(log, console.clone(), &plan.environment, &plan.secrets)));
        Ok(Self { began, watchdog, claim, _cancel_pipe, record, reporter, console })
    }
}

/// Runs the job, reports it and cleans up. The result is masked.
pub async fn run(mut plan: Plan, home: Home, destinations: &Destinations) -> RunResult {
    let cancel = Cancel::default();
    let mut result = RunResult::begin(&plan.run_id, &plan.job.name);
    (result.repo, result.pr) = (plan.change.repo.as_deref().map(str::to_owned), plan.request.pr);
    (result.params, result.matrix) = (plan.params.texts(), plan.params.matrix_cell());
    result.mask(&plan.secrets);
    let resources = match RunResources::take(&plan, &home, &cancel, &result, destinations) {
        Ok(resources) => resources,
        Err(error) => {
            result.conclude(
                &FaultKind::Disk.because(format!("cannot set up a run in {}: {error}", home.state.display())).into(),
            );
            deliver(&result, destinations).and(actions::conclude(&result, "", &plan.environment)).ok();
            return result;
        }
    };
    let events = Events::new(resources.reporter.clone(), plan.secrets.clone());
    events.send(Event::RunStarted {
        run: plan.run_id.clone(),
        title: plan.title(),
        origin: plan.job.origin.to_string(),
    });
    events.send(Event::LogOpened { path: resources.record.log() });
    let planned = tokio::select! {
        outcome = cancel.after(Duration::ZERO) => Err(outcome),
        skip = consult_github(&mut plan, &events) => skip,
    };
    result.sha = plan.change.sha.clone();
    resources
        .reporter
        .lock()
        .unwrap()
        .distrust([ci_agent::outside_text(&plan.environment), plan.change.outside_text()].concat());
    let run = Run::new(plan, home, &resources, events, cancel, result, destinations);
    let sweeping = tokio::spawn({
        let home = run.home.clone();
        async move { sweep::sweep_home(&home).await }
    });
    let outcome = match planned {
        Ok(Some(reason)) => Outcome::Skipped(reason),
        Ok(None) if run.plan.request.gate => Outcome::Passed,
        Ok(None) => tokio::join!(run.attempts(), run.post_status(None)).0,
        Err(outcome) => outcome,
    };
    // A gate that lets the job through has not tested anything.
    run.post_status(Some(&outcome).filter(|_| !run.plan.request.gate || outcome != Outcome::Passed)).await;
    let result = run.conclude(outcome, &resources, destinations);
    run.clean_up(resources, sweeping).await;
    result
}

impl Run {
    fn new(
        plan: Plan,
        home: Home,
        resources: &RunResources,
        events: Events,
        cancel: Cancel,
        result: RunResult,
        destinations: &Destinations,
    ) -> Self {
        let (helpers, began) = (resources.watchdog.group(), resources.began);
        let sources = Sources::new(Fetcher {
            scratch: resources.claim.folder.clone(),
            home: home.clone(),
            since: plan.made,
            environment: plan.environment.clone(),
            rewrite: plan.config.rewrite.clone(),
            limits: plan.config.limits,
            events: events.clone(),
            helpers,
        });
        Self {
            artifacts: destinations.artifacts.clone().unwrap_or(resources.record.folder.join("artifacts")),
            record: resources.record.clone(),
            console: resources.console.clone(),
            result: Mutex::new(result),
            summary: Mutex::default(),
            runners: Mutex::default(),
            clock: Clock::start(plan.timeout().unwrap_or_default()),
            plan: Arc::new(plan),
            home,
            events,
            cancel,
            sources,
            helpers,
            began,
        }
    }

    /// Seconds from the run's start until `moment`.
    fn offset(&self, moment: Instant) -> f64 {
        seconds(moment - self.began)
    }

    /// Changes the result so far, and the record that stands if jobrun is killed.
    fn update(&self, change: impl FnOnce(&mut RunResult)) {
        let mut result = self.result.lock().unwrap();
        change(&mut result);
        result.seconds = seconds(self.began.elapsed());
        result.mask(&self.events.secrets);
        // On a full disk the earlier state stands, which is still true as far as it goes.
        self.record.update(&result).ok();
    }
}
