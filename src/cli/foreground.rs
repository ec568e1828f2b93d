//! Gives a run what only the process has: its signals, its stdout and its terminal.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Write},
    os::fd::AsFd,
    sync::Arc,
};

use async_trait::async_trait;
use futures::StreamExt;
use rustix::termios::{OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::{
    io::AsyncWriteExt,
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::{process::set_umask, signals::Signals};
use crate::{
    base::{Environment, Secrets, USUAL_UMASK, Worker, blocking},
    forge::ci_agent::{self, Agent},
    job::{self, RunContext, UserTerminal},
    model::{
        Events, NoListener, RunResult,
        cancel::{self, Cancel},
    },
    plan::Plan,
    report::{Audience, Console, Destinations, Printer, StderrPrinter},
    runner::ConfigConnector,
    shell::{Chunk, Terminal, WindowSize},
    store::home::Home,
};

/// Where a run's output goes.
pub enum Sink {
    Stdout,
    /// It is shown on stdout later.
    File(Arc<File>),
}

/// Runs a job until it has ended and its output is written.
pub async fn run(plan: Plan, home: &Home, mut destinations: Destinations, sink: Sink) -> RunResult {
    // Shards that are given one directory must not remove or replace each other's files.
    if let (Some(directory), Some(shard)) = (&mut destinations.artifacts, plan.request.shard) {
        directory.push(format!("shard-{}-of-{}", shard.number, shard.count));
    }
    set_umask(USUAL_UMASK);
    let audience = audience(&plan.environment);
    // Some agents give a job a terminal, and keep all that is drawn on it.
    let is_watched = audience.can_draw && io::stderr().is_terminal() && audience.agent.is_none();
    let (file, has_live_line) = match sink {
        Sink::Stdout => (io::stdout().as_fd().try_clone_to_owned().map(|own| Arc::new(own.into())), is_watched),
        Sink::File(file) => (Ok(file), false),
    };
    let console = Console::open(file, has_live_line, home.record(&plan.run_id), plan.config.limits.log);
    let cancel = Cancel::default();
    let _signals = Signals::listen(&cancel, audience.agent);
    let context = RunContext {
        listener: Box::new(Printer::new(console.clone(), &audience, plan.secrets.clone())),
        terminal: Some(Arc::new(OwnTerminal { console: console.clone() })),
        agent: audience.agent,
        connector: Arc::new(ConfigConnector),
        home: home.clone(),
        cancel: cancel.clone(),
        destinations,
    };
    let result = job::run(plan, context).await;
    tokio::select! {
        () = console.finish() => {}
        _ = cancel.strictly_after(cancel::EXIT) => {}
    }
    result
}

/// Runs a job that shows nothing, and leaves only its record.
pub async fn run_silently(plan: Plan, home: &Home) -> RunResult {
    let cancel = Cancel::default();
    let _signals = Signals::listen(&cancel, Agent::detect(&plan.environment));
    let context = RunContext {
        listener: Box::new(NoListener),
        terminal: None,
        agent: None,
        connector: Arc::new(ConfigConnector),
        home: home.clone(),
        cancel,
        destinations: Destinations::default(),
    };
    job::run(plan, context).await
}

/// Shows the events of `work` on stderr, for a command whose stdout is its answer.
pub async fn with_events_on_stderr<T>(secrets: Secrets, work: impl AsyncFnOnce(&Events) -> T) -> T {
    let events = Events::new(Worker::start(StderrPrinter::new(secrets.clone())), secrets);
    let answer = work(&events).await;
    events.flush().await;
    answer
}

fn audience(environment: &Environment) -> Audience {
    let is_terminal = io::stdout().is_terminal();
    let can_draw = is_terminal && environment.get("TERM").is_none_or(|name| name != "dumb");
    Audience {
        agent: Agent::detect(environment),
        outside_text: ci_agent::outside_text(environment),
        is_terminal,
        can_draw,
        wants_colour: can_draw && environment.get("NO_COLOR").is_none(),
    }
}

pub struct OwnTerminal {
    /// It writes nothing while the terminal is lent.
    pub console: Console,
}

#[async_trait]
impl UserTerminal for OwnTerminal {
    fn size(&self) -> WindowSize {
        size()
    }

    async fn attach(&self, shell: Terminal) -> io::Result<Option<u8>> {
        let _screen = self.console.step_aside().await;
        lend(shell).await
    }
}

fn size() -> WindowSize {
    let found = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    found.map_or(WindowSize { rows: 24, columns: 80 }, |size| WindowSize { rows: size.ws_row, columns: size.ws_col })
}

/// Every key passes through as it is, Ctrl-C too, until this is dropped.
struct Raw(Termios);

impl Raw {
    fn enter() -> io::Result<Self> {
        let usual = tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        // A read gives up after 0.1 s, so that none is left waiting for a key that is no longer ours.
        raw.special_codes[SpecialCodeIndex::VMIN] = 0;
        raw.special_codes[SpecialCodeIndex::VTIME] = 1;
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}

fn keys() -> mpsc::Receiver<Vec<u8>> {
    let (sender, keys) = mpsc::channel(16);
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(length) = io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..length].to_vec()).is_ok()
        {}
    });
    keys
}

/// Joins our terminal to the job's until its program ends, and gives the exit code.
async fn lend(Terminal { mut process, resize }: Terminal) -> io::Result<Option<u8>> {
    let _raw = Raw::enter()?;
    let mut keys = keys();
    let mut changes = signal(SignalKind::window_change())?;
    let typing = async {
        while let Some(typed) = keys.recv().await {
            if !typed.is_empty() && process.stdin.write_all(&typed).await.is_ok() {
                process.stdin.flush().await.ok();
            }
        }
        std::future::pending().await
    };
    let resizing = async {
        loop {
            resize(size()).await;
            changes.recv().await;
        }
    };
    let showing = async {
        while let Some(Chunk::Stdout(bytes) | Chunk::Stderr(bytes)) = process.output.next().await {
            blocking(move || io::stdout().write_all(&bytes).and_then(|()| io::stdout().flush())).await?;
        }
        Ok(process.exit_code.await)
    };
    tokio::select! {
        code = showing => code,
        never = typing => never,
        never = resizing => never,
    }
}
