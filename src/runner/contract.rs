//! What every runner can do: start a job, run programs in it, and give it cards.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::BoxFuture;
use indexmap::IndexMap;

use super::context::Context;
use crate::{
    base::{FromText, Identifier, Label},
    cards::{
        CardId, CardPool, Drain, Kind,
        placement::{Announcement, Backlog},
        queue::LeaseTerms,
    },
    machine::{Lease, Machine},
    model::{Fault, Outcome},
    plan::{DevicePlan, HostFacts, ImageIdentity, RunnerPlan},
    run::Run,
    shell::{Identity, Mark, Process, Program, Reply, Shell, Stopping, Terminal, scripts::CONTROL},
    source::Layer,
    spec::config::NamedRunner,
};

#[async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self, runner: &NamedRunner, context: Context) -> Result<Arc<dyn Runner>, Fault>;

    /// None for a cluster, which has its own scheduler.
    async fn reach_queue(&self, runner: &NamedRunner, run: &Arc<Run>) -> Result<Option<Arc<dyn QueueAccess>>, Fault>;
}

/// A look at a machine that a job may go to. Each call fails if the machine is dead or hung.
#[async_trait]
pub trait QueueAccess: Send + Sync {
    fn host(&self) -> HostFacts;

    /// `kind` is None for a job without cards.
    async fn backlog(&self, kind: Option<&Kind>) -> Result<Backlog, Fault>;

    async fn drains(&self, kind: &Kind) -> Result<Vec<Drain>, Fault>;

    /// Asks the vendor's tool, which may be slow. Drained and busy cards are marked.
    async fn cards(&self, plan: &DevicePlan) -> Result<CardPool, Fault>;

    /// Nobody counts it until it has a number.
    async fn announce(&self, announcement: &Announcement) -> Result<Box<dyn OwnAnnouncement>, Fault>;
}

/// Dropping it takes it back.
#[async_trait]
pub trait OwnAnnouncement: Send + Sync {
    /// `number` is a backlog's next one. Returns false if another run has come since that was read.
    async fn take_number(&self, number: u64) -> Result<bool, Fault>;
}

/// The job's sources, which may still be on their way.
pub type PendingSources<'a> = BoxFuture<'a, Result<Vec<Layer>, Outcome>>;

/// One attempt's use of a machine or a cluster.
///
/// If jobrun dies, all the job's processes must end without its help. If the place to run in goes away,
/// the runner declares that in its context's `loss`.
#[async_trait]
pub trait Runner: Send + Sync {
    /// What is known of the machine before the job has started.
    fn host(&self) -> HostFacts;

    /// Whether it is on another machine, although its address is on this one.
    fn is_behind_tunnel(&self) -> bool {
        false
    }

    /// Makes a place to run in, with a new workspace from `sources`, which it must not change.
    ///
    /// It should do what it can while the sources are fetched. When it returns, older runs in the
    /// site's concurrency group have ended.
    async fn start(&self, runner_plan: Arc<RunnerPlan>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome>;

    /// Ends all the job's processes, and returns whether they are known to be gone.
    ///
    /// It is always called, even if `start` failed or was dropped, and must deal with whatever exists by then.
    async fn halt(&self) -> bool;
}

pub struct StartedJob {
    pub executor: Arc<dyn Executor>,
    /// The machine that the job is on.
    pub host: HostFacts,
    pub image: ImageIdentity,
    /// Present if the job wants cards.
    pub cards: Option<JobCards>,
}

pub struct JobCards {
    /// The cards that the job may get.
    pub pool: CardPool,
    /// Where to ask about their health.
    pub shell: Arc<dyn Shell>,
    pub allocation: Allocation,
}

pub enum Allocation {
    /// The job takes cards when it needs them, and gives them back.
    OnRequest(Box<dyn CardSupply>),
    /// The cards came with the place to run in, and go with it.
    Fixed(Lease),
}

/// Nothing of the job runs during `lease` and `release`. They keep every file, and may end processes that it left running.
#[async_trait]
pub trait CardSupply: Send + Sync {
    /// Waits for cards, and makes them usable. After an error, the job has no cards and is out of the queue.
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault>;

    /// Gives back all cards but these, while scripts run on these. No process may be using the others.
    async fn keep_only(&self, lease: &Lease, cards: &[CardId]) -> Result<(), Fault> {
        lease.shrink(cards).await;
        Ok(())
    }

    /// Releases the lease once no process can be using its cards.
    async fn release(&self, lease: &Lease, after: AfterRelease) -> Result<(), Fault>;
}

/// The cards that a job wants, and those that its machine has for it.
#[derive(Clone)]
pub struct AvailableCards {
    pub plan: DevicePlan,
    pub pool: CardPool,
    pub machine: Machine,
}

impl AvailableCards {
    /// Fails if no amount of waiting would give the job its cards.
    pub async fn find(plan: &DevicePlan, machine: Machine) -> Result<Self, Fault> {
        let pool = CardPool::find_with_retries(&plan.kind, plan.listed.as_deref(), &*machine.shell).await?;
        plan.check(&pool)?;
        Ok(Self { plan: plan.clone(), pool, machine })
    }

    pub fn supplied_by(&self, supply: impl CardSupply + 'static) -> JobCards {
        JobCards {
            pool: self.pool.clone(),
            shell: self.machine.shell.clone(),
            allocation: Allocation::OnRequest(Box::new(supply)),
        }
    }
}

/// What the job will do once it has given its cards back. The less that is, the quicker the release can be.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AfterRelease {
    RunPhases,
    ReadFiles,
    Nothing,
}

#[async_trait]
pub trait Executor: Send + Sync {
    /// Where the job sees its workspace.
    fn workspace(&self) -> &str;

    /// Whether a path, as the job sees it and with no link in it, is a file of the host.
    fn is_host_path(&self, path: &str) -> bool;

    /// Why no program in the workspace can be run, if that is so.
    fn why_programs_cannot_run(&self) -> Option<&str> {
        None
    }

    /// Makes the workspace and the caches writable for a user (by default the job's).
    async fn exec_context(&self, user: Option<&str>) -> Result<ExecContext, Fault>;

    /// Starts a POSIX shell that waits for its program on stdin. `mark` is the one that the program will set.
    async fn shell(&self, who: &ExecUser, mark: Option<Mark>) -> Result<Process, Fault>;

    /// Runs a script file with the context's `sh`, on a terminal.
    async fn terminal(&self, exec: &ExecContext, script: &str) -> Result<Terminal, Fault>;

    /// Sends TERM to the processes with `mark`, and later KILL. Returns once they are gone.
    async fn stop(&self, exec: &ExecContext, mark: Mark, how: Stopping) -> Result<(), Fault>;

    /// Claims the block of ports that begins here, against runs that jobrun cannot see on its own machine.
    ///
    /// Returns false if one of them has it.
    async fn claim_ports(&self, _first: u16) -> Result<bool, Fault> {
        Ok(true)
    }

    /// The job ends by itself after this long, even if jobrun hangs. A later call replaces it.
    async fn set_deadline(&self, from_now: Duration);
}

impl dyn Executor {
    /// Runs a script that reads the job's files.
    pub async fn ask(&self, program: Program) -> Result<Reply, Fault> {
        Ok(Reply::to(program, self.shell(&ExecUser::Privileged, None).await?).await)
    }

    pub async fn spawn(&self, who: &ExecUser, program: &Program) -> Result<Process, Fault> {
        Ok(self.shell(who, None).await?.run(program).await)
    }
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
    /// A directory for scripts and the four files.
    pub control: String,
    pub sh: String,
    pub bash: Option<String>,
    pub caches: Vec<(Label, String)>,
    /// The runner's own variables, weaker than all of the job's.
    pub env: IndexMap<String, String>,
    /// If so, the job's processes have a cgroup to themselves, whose kills for memory are theirs.
    pub in_container: bool,
}

impl ExecContext {
    /// `image_env` is the image's `ENV`, as far as it is known.
    pub fn in_container(
        runner_plan: &RunnerPlan,
        image_env: &[String],
        user: Option<String>,
        identity: &Identity,
        sh: &str,
    ) -> Self {
        let plan = &runner_plan.container;
        let of_image = image_env.iter().filter_map(|pair| pair.split_once('='));
        let of_image = of_image.filter(|(name, _)| !plan.options.env.contains_key(*name));
        let of_options = plan.options.env.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
        // The container has these, but its shell may not pass them on.
        let unusual = of_image.chain(of_options).filter(|(name, _)| Identifier::from_text(name).is_err());
        Self {
            who: ExecUser::Named(user),
            uid: identity.uid,
            workspace: plan.workdir.clone(),
            workdir: plan.options.workdir.clone().unwrap_or(plan.workdir.clone()),
            control: CONTROL.into(),
            sh: sh.into(),
            bash: identity.bash.clone(),
            caches: runner_plan.caches.iter().map(|cache| (cache.name.clone(), cache.path.clone())).collect(),
            env: unusual.map(|(name, value)| (name.into(), value.into())).chain(plan.hidden_env.clone()).collect(),
            in_container: true,
        }
    }
}
