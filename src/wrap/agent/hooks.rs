//! The two job hooks of GitHub's runner agent, and how they reach the `jobrun wrap` around it.
//!
//! A hook sends one line of JSON, and waits for one. An upgrade may put a newer jobrun in the hook, so fields may only be added.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use nix::unistd::{Pid, getpid, getppid};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use crate::{
    base::{
        Environment, files,
        processes::{lineage, own_id},
    },
    model::Fault,
    shell::{Program, scripts},
    wrap::{
        directory::{Access, PrivateDirectory, REPAIR, Socket},
        variables::WrapVariables,
    },
};

const SOCKET: &str = "hooks.sock";
const MAX_CALL_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum HookEvent {
    Started,
    Completed,
}

impl HookEvent {
    pub const ALL: [Self; 2] = [Self::Started, Self::Completed];

    pub fn variable(self) -> &'static str {
        match self {
            Self::Started => "ACTIONS_RUNNER_HOOK_JOB_STARTED",
            Self::Completed => "ACTIONS_RUNNER_HOOK_JOB_COMPLETED",
        }
    }

    fn word(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Completed => "completed",
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Message {
    event: HookEvent,
    worker: i32,
    /// The hook's jobrun, and then its shell.
    processes: [i32; 2],
    /// Those of the agent's variables that tell of the job.
    variables: BTreeMap<String, String>,
}

/// The hook's side. An error is for the job's log.
pub async fn call_hook(socket: &Path, event: HookEvent, worker: i32, environment: &Environment) -> Result<(), String> {
    let of_job = environment
        .visible_to_jobs()
        .into_iter()
        .filter(|(name, _)| name.starts_with("GITHUB_") || name.starts_with("RUNNER_"));
    let variables = of_job.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let message = Message { event, worker, processes: [getpid().as_raw(), getppid().as_raw()], variables };
    let exchange = async {
        let mut stream = BufReader::new(UnixStream::connect(socket).await?);
        stream.write_all(format!("{}\n", serde_json::to_string(&message)?).as_bytes()).await?;
        let mut answer = String::new();
        stream.read_line(&mut answer).await?;
        io::Result::Ok(serde_json::from_str(&answer)?)
    };
    exchange.await.map_err(|error| format!("the `jobrun wrap` around this agent does not answer: {error}"))?
}

/// The side of `jobrun wrap`.
pub struct Hooks {
    socket: Socket,
    directory: Arc<PrivateDirectory>,
    /// Each with its text.
    scripts: [(PathBuf, String); 2],
}

impl Hooks {
    /// Writes the two scripts, and names them in `variables`.
    pub fn install(
        directory: &Arc<PrivateDirectory>,
        variables: &mut WrapVariables,
        outside: &Environment,
    ) -> Result<Self, Fault> {
        let socket = Socket::listen(directory, SOCKET, Access::OWNER)?;
        let scripts = HookEvent::ALL.map(|event| {
            let program = Program::new().set("program", outside.program.display()).set("event", event.word());
            let program = program.set("socket", socket.path.display());
            let program = program.set("own_hook", outside.get(event.variable()).unwrap_or_default());
            let script = directory.path.join(format!("{}.sh", event.word()));
            variables.change(event.variable(), Some(script.display().to_string()), outside);
            (script, program.then(scripts::AGENT_HOOK).text().to_owned())
        });
        let hooks = Self { socket, directory: directory.clone(), scripts };
        hooks.write_missing_scripts().map_err(|error| directory.fault(error))?;
        Ok(hooks)
    }

    fn write_missing_scripts(&self) -> io::Result<()> {
        let mut missing = self.scripts.iter().filter(|(path, _)| !path.exists());
        missing.try_for_each(|(path, text)| self.directory.fill(|| files::write_atomically(path, text.as_bytes())))
    }

    pub async fn next_call(&mut self) -> HookCall {
        loop {
            let Ok(stream) = tokio::time::timeout(REPAIR, self.socket.accept()).await else {
                self.socket.repair();
                self.write_missing_scripts().ok();
                continue;
            };
            let caller = stream.peer_cred().ok().and_then(|peer| peer.pid()).map(Pid::from_raw);
            // The hook tells the ids that the processes have in the agent's PID namespace.
            let ours = |id: i32| {
                let told = Pid::from_raw(id);
                caller.into_iter().flat_map(lineage).find(|process| own_id(*process) == told).or_else(|| {
                    // Without /proc there is no such namespace.
                    (!cfg!(target_os = "linux")).then_some(told)
                })
            };
            let mut stream = BufReader::new(stream);
            let mut line = String::new();
            (&mut stream).take(MAX_CALL_BYTES).read_line(&mut line).await.ok();
            if let Ok(Message { event, worker, processes, variables }) = serde_json::from_str(&line)
                && let (Some(worker), [Some(hook), Some(shell)]) = (ours(worker), processes.map(ours))
            {
                let variables = variables.into_iter().map(|(name, value)| (name, Some(value)));
                return HookCall {
                    event,
                    worker,
                    processes: [hook, shell],
                    job: Environment::default().with_variables(variables),
                    stream,
                };
            }
        }
    }
}

/// A hook that waits for its answer.
pub struct HookCall {
    pub event: HookEvent,
    pub worker: Pid,
    /// The hook's jobrun, and then its shell.
    pub processes: [Pid; 2],
    /// It has only the variables that tell of the job.
    pub job: Environment,
    stream: BufReader<UnixStream>,
}

impl HookCall {
    /// Resolves if the hook is killed.
    pub async fn hung_up(&mut self) {
        self.stream.read_u8().await.ok();
    }

    pub async fn answer(mut self, answer: Result<(), String>) {
        self.stream.write_all(format!("{}\n", serde_json::json!(answer)).as_bytes()).await.ok();
    }
}
