//! Whole runs on the fake runner, with paused time. `runner/fake/script.rs` lists what a script can do.
//!
//! A snapshot shows what the runner was asked to do, and in which second. `UPDATE_EXPECT=1` rewrites it.

mod cancels;
mod cards;
mod failed_first;
mod fallback;
mod items;
mod labels;
mod max_failures;
mod packing;
mod phases;
mod placement;
mod reuse;
mod shards;
mod simulation;

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use expect_test::expect;
use jiff::Timestamp;
use tempfile::TempDir;
use tokio::time::sleep;

use super::{RunContext, run};
use crate::{
    base::Environment,
    lang::yaml,
    model::{Event, FaultKind, Listener, NoListener, RunResult, Status, cancel::Cancel},
    plan::{Plan, Request},
    report::Destinations,
    runner::fake::FakeMachine,
    spec::job::Job,
    store::home::{Home, new_run_id},
};

const CONFIG: &str = "
limits: {min_free: 0}
device_kinds: {gpu: {check: check-cards}, pairs: {blocks: [2]}}
runners:
  one: {docker: ''}
  two: {docker: ''}
  down: {docker: ''}
  buggy: {docker: ''}
  stuck: {docker: ''}
  pod: {docker: ''}
  small: {docker: '', devices: {gpu: [0]}}";

struct Rig {
    machine: FakeMachine,
    home: TempDir,
    config: String,
    request: Request,
}

impl Rig {
    fn new() -> Self {
        Self::on("one")
    }

    /// `runners` is as for `--runner`.
    fn on(runners: &str) -> Self {
        let request = Request { runners: runners.split(',').map(str::to_owned).collect(), ..Request::default() };
        Self { machine: FakeMachine::new(), home: tempfile::tempdir().unwrap(), config: CONFIG.into(), request }
    }

    async fn run(&self, job: &str) -> RunResult {
        self.run_with(job, Cancel::default(), NoListener).await
    }

    /// Asks the run to end at each of these seconds.
    async fn run_and_cancel(&self, job: &str, seconds: &[u64]) -> RunResult {
        let cancel = Cancel::default();
        for second in seconds {
            let cancel = cancel.clone();
            let sleeping = sleep(Duration::from_secs(*second));
            tokio::spawn(async move {
                sleeping.await;
                cancel.insist("cancelled by the test");
            });
        }
        self.run_with(job, cancel, NoListener).await
    }

    async fn run_with(&self, job: &str, cancel: Cancel, listener: impl Listener) -> RunResult {
        let job = Job::sample(&format!("container: image\n{job}")).unwrap();
        let config = yaml::sample(&self.config).unwrap().decode().unwrap();
        let environment = Environment { working_directory: self.home.path().into(), ..Environment::default() };
        let plan = Plan::new(job.into(), config, self.request.clone(), &environment, new_run_id()).unwrap();
        let context = RunContext {
            home: self.home(),
            cancel,
            agent: None,
            listener: Box::new(listener),
            destinations: Destinations::default(),
            terminal: None,
            connector: Arc::new(self.machine.clone()),
        };
        let result = Box::pin(run(plan, context)).await;
        assert!(!self.home().work(&result.run).exists(), "the work directory is left");
        result
    }

    fn home(&self) -> Home {
        Home {
            state: self.home.path().join("state"),
            cache: self.home.path().join("cache"),
            history: None,
            published: None,
            parts: Default::default(),
        }
    }

    fn journal(&self) -> String {
        self.machine.journal()
    }

    fn log(&self, result: &RunResult) -> String {
        fs::read_to_string(self.home().record(&result.run).join("log")).unwrap()
    }
}

/// The run's verdict and each phase's status, in one line.
fn verdict(result: &RunResult) -> String {
    let statuses: Vec<String> = result.phases.iter().map(|phase| phase.status.to_string()).collect();
    let reason = result.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("{} {} [{}]{reason}", result.status, result.exit_code, statuses.join(" "))
}

/// Keeps every event.
#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Event>>>);

impl Listener for Collector {
    fn on_event(&mut self, event: &Event, _: Timestamp) {
        self.0.lock().unwrap().push(event.clone());
    }
}
