//! A runner for tests with paused time. It starts no process: `script.rs` acts out each script.
//!
//! It checks the rules that real runners rely on, and writes down what it is asked to do.

mod queue;
mod script;

use std::{
    collections::{HashMap, HashSet},
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use queue::{Announcements, FakeQueue};
pub use script::Files;
use script::{FakeExecutor, Improviser};
use tokio::time::{Instant, sleep};

use super::{
    context::Context,
    contract::{
        AfterRelease, Allocation, CardSupply, Connector, JobCards, PendingSources, QueueAccess, Runner, StartedJob,
    },
};
use crate::{
    cards::{
        CardId, CardPool, ids, named,
        queue::{LeaseTerms, fake::FakeBoard},
    },
    machine::{Lease, Tenant},
    model::{Fault, FaultKind, Outcome},
    plan::{HostFacts, ImageIdentity, RunnerPlan},
    run::Run,
    shell::Shell,
    source::Layer,
    spec::config::NamedRunner,
};

const START: Duration = Duration::from_secs(2);

/// The machine behind all fake runners. A runner's name says how it behaves:
///
/// - `down` cannot be reached;
/// - `mute` never answers a question about its queue;
/// - `sleepy` has a vendor's tool that takes 10 s for such a question;
/// - `buggy` panics;
/// - `stuck` never gets its job started;
/// - `pod` gives the job its cards as it starts, for good;
/// - any other works.
#[derive(Clone)]
pub struct FakeMachine {
    /// That of all runners which have no cards of their own.
    pub board: FakeBoard,
    pub improviser: Option<Improviser>,
    began: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// What has happened, each with its moment.
    journal: Vec<(Duration, String)>,
    /// The cards that fail the kind's check.
    broken: HashSet<CardId>,
    /// How often each script has run for each item.
    runs: HashMap<(String, String), u32>,
    /// By the runner's name.
    own_boards: HashMap<String, FakeBoard>,
    announcements: HashMap<String, Announcements>,
}

impl FakeMachine {
    pub fn new() -> Self {
        Self { board: FakeBoard::new(4, 0), improviser: None, began: Instant::now(), state: Arc::default() }
    }

    /// Makes the runner a machine of its own.
    pub fn give_cards(&self, runner: &str, count: u32) -> FakeBoard {
        let board = FakeBoard::new(count, 0);
        self.state.lock().unwrap().own_boards.insert(runner.into(), board.clone());
        board
    }

    fn board_of(&self, runner: &NamedRunner) -> FakeBoard {
        self.state.lock().unwrap().own_boards.get(&runner.name).unwrap_or(&self.board).clone()
    }

    pub fn break_card(&self, id: CardId) {
        self.state.lock().unwrap().broken.insert(id);
    }

    /// One line for each thing that has happened, with its second.
    pub fn journal(&self) -> String {
        let mut journal = self.state.lock().unwrap().journal.clone();
        // Items that start at the same moment do so in any order.
        let is_item = |what: &str| what.contains(" on ") && what.ends_with(|last: char| last.is_ascii_digit());
        for same in journal.chunk_by_mut(|a, b| a.0 == b.0 && is_item(&a.1) && is_item(&b.1)) {
            same.sort_by_key(|(_, what)| what.rsplit(' ').next().map(str::to_owned));
        }
        journal.iter().map(|(at, what)| format!("{:<5}{what}\n", format!("{}s", at.as_secs()))).collect()
    }

    fn write_down(&self, what: impl Into<String>) {
        self.state.lock().unwrap().journal.push((self.began.elapsed(), what.into()));
    }
}

#[async_trait]
impl Connector for FakeMachine {
    async fn connect(&self, runner: &NamedRunner, context: Context) -> Result<Arc<dyn Runner>, Fault> {
        if runner.name == "down" {
            return Err(FaultKind::Engine.because("it cannot be reached"));
        }
        let machine = Self { board: self.board_of(runner), ..self.clone() };
        Ok(Arc::new(FakeRunner { name: runner.name.clone(), machine, context }))
    }

    async fn reach_queue(&self, runner: &NamedRunner, _: &Arc<Run>) -> Result<Option<Arc<dyn QueueAccess>>, Fault> {
        match runner.name.as_str() {
            "pod" => return Ok(None),
            "down" => return Err(FaultKind::Engine.because("it cannot be reached")),
            "mute" => std::future::pending().await,
            _ => {}
        }
        let announcements = self.state.lock().unwrap().announcements.entry(runner.name.clone()).or_default().clone();
        let tool_time = Duration::from_millis(if runner.name == "sleepy" { 10_000 } else { 100 });
        Ok(Some(Arc::new(FakeQueue { board: self.board_of(runner), announcements, tool_time, host: host_facts() })))
    }
}

struct FakeRunner {
    name: String,
    machine: FakeMachine,
    context: Context,
}

impl FakeRunner {
    async fn cards(&self, runner_plan: &RunnerPlan, executor: &Arc<FakeExecutor>) -> Option<JobCards> {
        let plan = runner_plan.devices.clone()?;
        let mut pool = self.machine.board.pool(&plan.kind).await;
        let shell: Arc<dyn Shell> = Arc::new(self.machine.board.clone());
        let tenant = self.context.tenant(None);
        let allocation = if self.name == "pod" {
            pool.cards.truncate(plan.count.least());
            let mut lease = Lease::of_pod(Instant::now(), Duration::ZERO, &shell, &tenant, &pool);
            lease.confined = true;
            Allocation::Fixed(lease)
        } else {
            Allocation::OnRequest(Box::new(FakeCards { pool: pool.clone(), tenant, executor: executor.clone() }))
        };
        Some(JobCards { pool, shell, allocation })
    }
}

fn host_facts() -> HostFacts {
    HostFacts { os: "linux".into(), arch: "x86_64".into(), cpus: 8, container: true }
}

/// Those at the top of each source.
fn files_of(layers: &[Layer]) -> Files {
    let entries = layers.iter().flat_map(|layer| fs::read_dir(&layer.tree).unwrap()).flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, fs::read_to_string(entry.path()).ok()?)))
        .collect()
}

#[async_trait]
impl Runner for FakeRunner {
    fn host(&self) -> HostFacts {
        host_facts()
    }

    async fn start(&self, runner_plan: Arc<RunnerPlan>, sources: PendingSources<'_>) -> Result<StartedJob, Outcome> {
        let files = files_of(&sources.await?);
        assert!(self.name != "buggy", "a slip");
        sleep(if self.name == "stuck" { Duration::MAX } else { START }).await;
        self.machine.write_down(format!("start on {}", self.name));
        let executor = Arc::new(FakeExecutor::new(
            &self.name,
            self.machine.clone(),
            runner_plan.clone(),
            self.context.loss.clone(),
            files,
        ));
        Ok(StartedJob {
            cards: self.cards(&runner_plan, &executor).await,
            executor,
            host: self.host(),
            image: ImageIdentity::by_id_alone(runner_plan.container.image.to_string()),
        })
    }

    async fn halt(&self) -> bool {
        self.machine.write_down(format!("halt on {}", self.name));
        true
    }
}

pub struct FakeCards {
    pub pool: CardPool,
    pub tenant: Tenant,
    pub executor: Arc<FakeExecutor>,
}

#[async_trait]
impl CardSupply for FakeCards {
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault> {
        self.executor.assert_nothing_runs();
        let board = &self.executor.machine.board;
        let shell: Arc<dyn Shell> = Arc::new(board.clone());
        let lease = Lease::acquire(vec![Arc::new(board.ledger())], &shell, &self.tenant, &self.pool, terms).await?;
        self.executor.machine.write_down(format!("lease {}", named(&ids(&lease.cards))));
        Ok(lease)
    }

    async fn keep_only(&self, lease: &Lease, cards: &[CardId]) -> Result<(), Fault> {
        lease.shrink(cards).await;
        self.executor.machine.write_down(format!("keep only {}", named(cards)));
        Ok(())
    }

    async fn release(&self, lease: &Lease, after: AfterRelease) -> Result<(), Fault> {
        self.executor.assert_nothing_runs();
        lease.release().await;
        self.executor.machine.write_down(format!("release, then {after:?}"));
        Ok(())
    }
}
