//! What the attempts of a job share.

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;

use crate::{
    base::blocking,
    model::{Fault, FaultKind, Interrupts, Loss},
    plan::{Inputs, Plan, Recipe, ShellMode},
    run::Run,
    runner::Connector,
    shell::{Terminal, WindowSize},
    source::Sources,
    store::{
        SavedArtifacts,
        home::Home,
        record::{Record, to_json},
    },
};

/// All that the run has can be reached through it.
pub struct JobRun {
    pub run: Arc<Run>,
    pub plan: Arc<Plan>,
    pub sources: Sources,
    pub artifacts: ArtifactDirectory,
    pub connector: Arc<dyn Connector>,
    pub terminal: Option<Arc<dyn UserTerminal>>,
}

impl std::ops::Deref for JobRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl JobRun {
    /// For work that does not need the runner.
    pub fn interrupts(&self) -> Interrupts {
        self.run.interrupts(Loss::default())
    }
}

#[derive(Clone)]
pub struct ArtifactDirectory {
    pub path: PathBuf,
    /// Whether it may hold other files than this run's.
    pub is_shared: bool,
    pub home: Home,
    pub run: String,
}

impl ArtifactDirectory {
    /// Clears a shared directory of earlier runs' artifacts, and gives its list.
    pub async fn clear(&self) -> Result<Option<SavedArtifacts>, Fault> {
        if !self.is_shared {
            return Ok(None);
        }
        let Self { path, home, run, .. } = self.clone();
        let opened = blocking(move || SavedArtifacts::open(&path, &run, |run| home.is_alive(run) == Some(true))).await;
        let doing = format!("cannot remove an earlier run's artifacts from {}", self.path.display());
        opened.map(Some).map_err(|error| FaultKind::Disk.io(doing, &error))
    }
}

/// Returns whether the run can be run again. `started` has the inputs and the runner, if the job has reached its phases.
///
/// A script can declare a secret at any time, so a later call may take back what an earlier one stored.
pub async fn save(run: &JobRun, started: Option<(&Inputs, &str)>) -> bool {
    let plan = run.plan.clone();
    if plan.request.gate || plan.request.shell == ShellMode::Only {
        return false;
    }
    let record = Record { directory: run.home.record(&plan.run_id) };
    let started = started.map(|(inputs, runner)| (inputs.clone(), runner.to_owned()));
    blocking(move || {
        let recipe = Recipe::of(&plan, started.as_ref().map(|(inputs, runner)| (inputs, runner.as_str())));
        record.set_request(recipe.as_ref().map(to_json)).is_ok() && recipe.is_some()
    })
    .await
}

/// The terminal of the person who started the run.
#[async_trait]
pub trait UserTerminal: Send + Sync {
    fn size(&self) -> WindowSize;

    /// Joins it to `shell` until that ends, and gives the exit code if the runner can tell.
    async fn attach(&self, shell: Terminal) -> std::io::Result<Option<u8>>;
}
