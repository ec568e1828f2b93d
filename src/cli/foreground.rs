//! Gives a run what only the process has: its signals, its stdout and its terminal.

use std::{
    fs::File,
    io::{self, IsTerminal},
    os::fd::AsFd,
    sync::Arc,
};

use super::{process::set_umask, signals::Signals, terminal::OwnTerminal};
use crate::{
    base::{
        blocking::Worker,
        environment::{Environment, USUAL_UMASK},
        mask::Secrets,
    },
    forge::ci_agent::{self, Agent},
    job::{self, RunContext},
    model::{
        cancel::{self, Cancel},
        listener::{Events, NoListener},
        result::RunResult,
    },
    plan::Plan,
    report::{Audience, Console, Destinations, Printer, StderrPrinter},
    runner::ConfigConnector,
    store::home::Home,
};

/// Where a run's output goes.
pub enum Sink {
    Stdout,
    /// It is shown on stdout later.
    File(Arc<File>),
}

/// Runs a job until it has ended and its output is written.
pub async fn run(plan: Plan, home: &Home, destinations: Destinations, sink: Sink) -> RunResult {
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
