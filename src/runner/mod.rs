//! The seam between a run and the place where its phases execute.

mod admin;
pub mod docker;
pub mod fit;
mod group;
pub mod host;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
mod loss;
pub mod manifest;
mod process;
mod pull;

use std::{fmt::Debug, path::PathBuf, sync::Arc, time::Duration};

pub use admin::{Address, AttemptMarker, BackendAdmin, RunListing, markers_in};
use async_trait::async_trait;
use indexmap::IndexMap;
use loss::{Loss, silence, until_failure};
use process::first_line;
pub use process::{Chunk, KEEP_ALIVE, Process, Terminal, WindowSize};

use crate::{
    base::names::Label,
    devices::{Card, CardId, queue::Claimant},
    model::{
        cancel::Cancel,
        listener::Events,
        outcome::{Fault, Outcome},
    },
    plan::{HostFacts, Plan, Site},
    scripts::{self, Identity, Mark, Program},
    source::Layer,
    spec::config::RunnerKind,
    store::home::Home,
};

/// What a runner needs from the run.
#[derive(Clone)]
pub struct Context {
    pub plan: Arc<Plan>,
    pub home: Home,

    /// A folder that is this attempt's own, and is removed with the run.
    pub scratch: PathBuf,
    pub events: Events,
    pub cancel: Cancel,

    /// The first mark of the series that this attempt's phases have.
    pub marks: Mark,

    /// The process group for helper programs, which ends with the run.
    pub helpers: i32,
}

impl Context {
    /// The program of the main process in the job's container.
    fn keeper(&self, site: &Site, shares_pids: bool) -> Program {
        let program =
            Program::new().set("series", self.marks.series()).set("name", "jobrun").set("shares_pids", shares_pids);
        let program = program.list("caches", site.caches.iter().map(|cache| &cache.path));
        program.then(scripts::IDENTITY).then(scripts::SETUP).then(scripts::MARKED).then(scripts::KEEPER)
    }

    /// This run as a [`Claimant`], in JSON.
    fn claim(&self, wants: String, pool: Vec<CardId>) -> String {
        let claimant = Claimant { run: self.plan.run_id.clone(), about: self.plan.about(), wants, pool };
        serde_json::to_string(&claimant).expect("a claimant is plain data")
    }
}

/// One attempt's hold on a machine.
///
/// The calls come in this order: `prepare`, `start`, any number of the others, then `halt` and
/// `clean`. Nothing runs during `lease` and `release`. The last two always come, whatever failed or was dropped midway, and must
/// deal with whatever exists by then. If jobrun dies instead, all the job's processes must end
/// without its help.
#[async_trait]
pub trait Runner: Send + Sync {
    fn host(&self) -> HostFacts;

    /// Does what can be done while the sources are still being fetched. By the end of `start`, older
    /// runs in the site's concurrency group must have let go.
    async fn prepare(&self, site: &Site) -> Result<(), Outcome>;

    /// Makes a pristine workspace from `layers`, which it must not change, and a place to run in.
    async fn start(&self, site: &Site, layers: &[Layer]) -> Result<(), Outcome>;

    /// How long the place to run in may be queued for, which is not the job's time.
    fn longest_queue(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether cards come with the place to run in, and go with it. If so, `lease` follows `start` at
    /// once, and `release` ends the job.
    fn holds_cards_throughout(&self) -> bool {
        false
    }

    /// The cards that the job may get, as `prepare` found them.
    fn pool(&self) -> &[Card];

    /// The same cards as they are now.
    async fn survey(&self) -> Result<Vec<Card>, Fault>;

    /// Comes before each `lease`, for work that should not count as waiting for cards.
    async fn prepare_lease(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Waits for the site's cards, other than `excluded`, and makes them usable. This and `release`
    /// keep every file, and may end the job's processes.
    async fn lease(&self, excluded: &[Card]) -> Result<Lease, Fault>;

    /// Whether the job's files can still be read after a `release` with [`AfterRelease::Finish`].
    fn releases_in_place(&self) -> bool {
        true
    }

    /// Gives the cards back once no process can be using them, or leaves the queue for them. Says when.
    async fn release(&self, after: AfterRelease) -> Result<tokio::time::Instant, Fault>;

    /// Makes the workspace and the caches writable for a user (by default the job's).
    async fn exec_context(&self, user: Option<&str>) -> Result<ExecContext, Fault>;

    /// Starts a POSIX shell that waits for its program on stdin.
    async fn shell(&self, who: &ExecUser) -> Result<Process, Fault>;

    async fn spawn(&self, who: &ExecUser, program: &Program) -> Result<Process, Fault> {
        Ok(self.shell(who).await?.run(program).await)
    }

    /// Runs a script file with the context's `sh`, on a terminal.
    async fn terminal(&self, exec: &ExecContext, script: &str) -> Result<Terminal, Fault>;

    /// Sends TERM to the processes with `mark`, then KILL after `grace`. Returns once they are gone.
    async fn stop(&self, exec: &ExecContext, mark: Mark, grace: Duration) -> Result<(), Fault>;

    /// Where the job sees its workspace.
    fn workspace(&self) -> String;

    /// Whether a path, as the job sees it and with no link in it, is a file of the host.
    fn is_host_path(&self, path: &str) -> bool;

    /// The job ends by itself after this long, even if jobrun hangs. A later call replaces it.
    async fn set_deadline(&self, from_now: Duration);

    /// Resolves, with the cause, if the machine or the place to run in goes away.
    async fn lost(&self) -> Outcome;

    /// Ends all the job's processes, and then gives back its cards.
    async fn halt(&self);

    /// Removes all that the attempt made. This may be slow, so the verdict does not wait for it.
    async fn clean(&self) -> Result<(), Fault>;
}

/// What the job does once it has given its cards back.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AfterRelease {
    /// It needs a place to run in that has all its files and no cards.
    Continue,
    /// It only reads files, and none of them is in `/dev/shm` or on a tmpfs.
    ReadFromDisk,
    /// It runs no more phases.
    Finish,
}

#[derive(Debug, Clone)]
pub struct Lease {
    /// Each with the ordinal that the job's processes know it by.
    pub cards: Vec<Card>,
    /// Whether the job can open these cards and no others.
    pub confined: bool,
    pub since: tokio::time::Instant,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ExecUser {
    /// A user in the runner's own terms; none is the job's.
    Named(Option<String>),
    /// Whoever is best able to read the job's files.
    Privileged,
}

/// What a phase needs to know of where, and as whom, it runs.
#[derive(Debug, Clone)]
pub struct ExecContext {
    pub who: ExecUser,
    pub uid: u32,
    pub workspace: String,
    /// Where phases start, unless they say otherwise.
    pub workdir: String,
    /// A folder for scripts and the four files.
    pub control: String,
    pub sh: String,
    pub bash: Option<String>,
    pub caches: Vec<(Label, String)>,
    /// The runner's own variables, weaker than all of the job's.
    pub env: IndexMap<String, String>,
    /// Whether the job's processes have a cgroup to themselves, whose kills for memory are theirs.
    pub own_cgroup: bool,
}

impl ExecContext {
    fn in_container(site: &Site, user: Option<String>, identity: &Identity, sh: &str) -> Self {
        let plan = &site.container;
        Self {
            who: ExecUser::Named(user),
            uid: identity.uid,
            workspace: plan.workdir.clone(),
            workdir: plan.options.workdir.clone().unwrap_or(plan.workdir.clone()),
            control: scripts::CONTROL.into(),
            sh: sh.into(),
            bash: identity.bash.clone(),
            caches: site.caches.iter().map(|cache| (cache.name.clone(), cache.path.clone())).collect(),
            env: plan.hidden_env.clone(),
            own_cgroup: true,
        }
    }
}

#[cfg(not(feature = "kubernetes"))]
pub fn without_kubernetes() -> Fault {
    crate::model::outcome::FaultKind::Engine.because("this jobrun was built without the `kubernetes` feature")
}

pub async fn connect(kind: &RunnerKind, context: Context) -> Result<Arc<dyn Runner>, Fault> {
    match kind {
        RunnerKind::Docker(config) => Ok(Arc::new(docker::DockerRunner::connect(config, context).await?)),
        #[cfg(feature = "kubernetes")]
        RunnerKind::Kubernetes(config) => Ok(Arc::new(kubernetes::KubernetesRunner::connect(config, context).await?)),
        #[cfg(not(feature = "kubernetes"))]
        RunnerKind::Kubernetes(_) => Err(without_kubernetes()),
        RunnerKind::Host => Ok(Arc::new(host::HostRunner::new(context))),
    }
}
