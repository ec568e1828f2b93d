//! A run's use of the history. Trouble with it is a warning, and the run then goes on as if it were empty.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use crate::{
    base::blocking,
    model::{Events, Finding, RunResult, Subject},
    store::{EarlierRun, History, HistoryError, home::Home, published::PublishedRun, series_of},
};

#[derive(Clone)]
pub struct RunHistory {
    home: Home,
    events: Events,
    series: String,
    project: Option<String>,
    /// It is opened at its first use.
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    history: Option<History>,
    has_failed: bool,
}

impl RunHistory {
    /// `result` has what is known as the run begins.
    pub fn new(home: &Home, events: &Events, result: &RunResult) -> Self {
        Self {
            home: home.clone(),
            events: events.clone(),
            series: series_of(result),
            project: result.project.clone(),
            state: Arc::default(),
        }
    }

    /// How many seconds each item of a phase has taken, by its masked name.
    pub async fn lengths(&self, phase: &str) -> HashMap<String, f64> {
        let series = self.series.clone();
        let phase = phase.to_owned();
        self.read(move |history| history.lengths(&series, &phase)).await
    }

    /// The masked names of a phase's items that have failed in this pull request, and have not passed in it since.
    pub async fn open_failures(&self, pr: u64, phase: &str) -> HashSet<String> {
        let Self { series, project, .. } = self.clone();
        let phase = phase.to_owned();
        self.read(move |history| history.open_failures(&series, project.as_deref(), pr, &phase)).await
    }

    /// The runs with these inputs, the newest first.
    pub async fn runs_with(&self, inputs: String) -> Vec<EarlierRun> {
        // A run that was killed has not added itself.
        self.read(move |history| history.catch_up().and_then(|()| history.runs_with(&inputs))).await
    }

    pub async fn flaky_items(&self, base: Option<String>) -> Vec<Subject> {
        let Self { series, project, .. } = self.clone();
        self.read(move |history| history.flaky_items(&series, project.as_deref(), base.as_deref())).await
    }

    pub async fn has_branch_runs(&self) -> bool {
        let series = self.series.clone();
        self.read(move |history| history.has_branch_runs(&series)).await
    }

    pub async fn findings(&self, result: RunResult) -> HashMap<Subject, Finding> {
        self.read(move |history| history.findings(&result)).await
    }

    /// Those of these runs that the history does not have.
    pub async fn unknown_runs(&self, runs: Vec<String>) -> Vec<String> {
        self.read(move |history| history.unknown_runs(runs)).await
    }

    pub async fn import(&self, runs: Vec<PublishedRun>) {
        self.with_history(move |history| history.import(runs)).await;
    }

    /// If this fails, the run is taken in later, from its record.
    pub async fn add(&self, result: RunResult) {
        self.with_history(move |history| history.add(&result)).await;
    }

    async fn read<T: Default + Send + 'static>(
        &self,
        question: impl FnOnce(&mut History) -> Result<T, HistoryError> + Send + 'static,
    ) -> T {
        self.with_history(|history| history.catch_up_on_recent().and_then(|()| question(history))).await
    }

    /// After one failure, the history is left alone.
    async fn with_history<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&mut History) -> Result<T, HistoryError> + Send + 'static,
    ) -> T {
        let Self { home, events, state, .. } = self.clone();
        blocking(move || {
            let state = &mut *state.lock().unwrap();
            if state.has_failed {
                return T::default();
            }
            let opened = state.history.take().map_or_else(|| History::open(&home), Ok);
            opened.and_then(|history| work(state.history.insert(history))).unwrap_or_else(|error| {
                state.has_failed = true;
                events.warn(error.explain(&home));
                T::default()
            })
        })
        .await
    }

    /// Closing it writes to the disk, which must not happen on the task that drives the run.
    pub async fn close(&self) {
        let state = self.state.clone();
        blocking(move || state.lock().unwrap().history = None).await;
    }
}
