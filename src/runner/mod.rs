//! The seam between a run and the place where its phases execute.

pub mod docker;
pub mod host;

use std::{path::PathBuf, pin::Pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use indexmap::IndexMap;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::{
    cancel::Cancel,
    config::{Limits, Rewrite, RunnerKind},
    devices::{Card, CardId, queue::Claimant},
    event::Events,
    home::Home,
    names::Label,
    outcome::{Fault, Outcome},
    plan::{HostFacts, Site},
    shell::{Mark, Program},
    source::Layer,
};

/// What a runner needs from the run.
#[derive(Clone)]
pub struct Context {
    pub run_id: String,
    pub home: Home,
    /// A folder that is this attempt's own, and is removed with the run.
    pub scratch: PathBuf,
    pub events: Events,
    pub cancel: Cancel,
    pub limits: Limits,
    /// The first mark of the series that this attempt's phases have.
    pub marks: Mark,
    /// The job, and who started it where, for those who wait behind it.
    pub about: String,
    pub rewrite: Rewrite,
    /// The process group for helper programs, which ends with the run.
    pub helpers: i32,
    /// When the run began, which decides who is newer in a concurrency group.
    pub began: tokio::time::Instant,
}

impl Context {
    /// This run as a [`Claimant`], in JSON.
    fn claim(&self, wants: String, pool: Vec<CardId>) -> String {
        let claimant = Claimant { run: self.run_id.clone(), about: self.about.clone(), wants, pool };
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
    fn host(&self) -> &HostFacts;

    /// Does what can be done while the sources are still being fetched. By the end of `start`, older
    /// runs in the site's concurrency group must have let go.
    async fn prepare(&self, site: &Site) -> Result<(), Outcome>;

    /// Makes a pristine workspace from `layers`, which it must not change, and a place to run in.
    async fn start(&self, site: &Site, layers: &[Layer]) -> Result<(), Outcome>;

    /// The cards that the job may get, as `prepare` found them.
    fn pool(&self) -> &[Card];

    /// The same cards as they are now.
    async fn survey(&self) -> Result<Vec<Card>, Fault>;

    /// Waits for the site's cards, other than `shunned`, and makes them usable. This and `release`
    /// keep every file, and may end the job's processes.
    async fn lease(&self, shunned: &[Card]) -> Result<Lease, Fault>;

    /// Gives the cards back once no process can be using them, or leaves the queue for them. Says when.
    async fn release(&self) -> Result<tokio::time::Instant, Fault>;

    /// Makes the workspace and the caches writable for a user (by default the job's).
    async fn seat(&self, user: Option<&str>) -> Result<Seat, Fault>;

    /// Starts a POSIX shell that waits for its program on stdin.
    async fn shell(&self, who: &Who) -> Result<Process, Fault>;

    async fn spawn(&self, who: &Who, program: &Program) -> Result<Process, Fault> {
        Ok(self.shell(who).await?.run(program).await)
    }

    /// Sends TERM to the processes with `mark`, then KILL after `grace`. Returns once they are gone.
    async fn stop(&self, seat: &Seat, mark: Mark, grace: Duration) -> Result<(), Fault>;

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

#[derive(Debug, Clone)]
pub struct Lease {
    /// Each with the ordinal that the job's processes know it by.
    pub cards: Vec<Card>,
    /// Whether the job can open these cards and no others.
    pub confined: bool,
    pub since: tokio::time::Instant,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Who {
    /// A user in the runner's own terms; none is the job's.
    User(Option<String>),
    /// Whoever is best able to read the job's files.
    Caretaker,
}

/// What a phase needs to know of where, and as whom, it runs.
#[derive(Debug, Clone)]
pub struct Seat {
    pub who: Who,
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

pub enum Chunk {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// A running program. Dropping both halves closes its stdin.
pub struct Process {
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    /// An end says nothing of success: a program must print that it is done.
    pub output: BoxStream<'static, Chunk>,
    /// The exit code, for when the output ended early. None if the runner cannot tell.
    pub exit_code: futures::future::BoxFuture<'static, Option<u8>>,
}

impl Process {
    /// Gives a waiting shell its program. One that did not start says why in its output.
    pub async fn run(mut self, program: &Program) -> Self {
        if self.stdin.write_all(program.text().as_bytes()).await.is_ok() {
            self.stdin.flush().await.ok();
        }
        self
    }

    /// All of stdout and stderr of a program that says little.
    pub async fn finish(mut self) -> (String, String) {
        use futures::StreamExt;
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        while let Some(chunk) = self.output.next().await {
            match chunk {
                Chunk::Stdout(bytes) => stdout.extend(bytes),
                Chunk::Stderr(bytes) => stderr.extend(bytes),
            }
        }
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        (text(&stdout), text(&stderr))
    }
}

pub async fn connect(kind: &RunnerKind, context: Context) -> Result<Arc<dyn Runner>, Fault> {
    match kind {
        RunnerKind::Docker(config) => Ok(Arc::new(docker::DockerRunner::connect(config, context).await?)),
        RunnerKind::Host => Ok(Arc::new(host::HostRunner::new(context))),
    }
}
