//! `jobrun wrap --agent`: the life of GitHub's runner agent, from job to job.

mod gate;
mod hooks;
mod job;
mod worker;

use std::time::{Duration, Instant};

use hooks::Hooks;
pub use hooks::{HookEvent, call_hook};
use job::run_job;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio_util::sync::CancellationToken;

use super::{settings::WrapSettings, wrapper::Wrapper};
use crate::{
    base::processes,
    model::{Fault, FaultKind, cancel::Cancel},
    run::{Cleanup, Guard, Journal, Order, Supervised, is_watchdog},
    store::home::new_run_id,
};

/// How long the agent gets to end its job and tell GitHub: after we have asked it, and again for what it leaves running.
const AGENT_GRACE: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(100);

/// Runs the agent until it ends, and gives its exit code.
pub async fn run_agent(settings: WrapSettings, stop: Cancel) -> Result<u8, Fault> {
    let cleanup = Cleanup::new(settings.home.clone(), settings.config.limits, settings.environment.clone());
    // The agent's last life may have been killed in a job, together with its watchdogs.
    let sweeping = async { tokio::join!(cleanup.sweep_board(|seen| !seen.is_alive), cleanup.sweep_home()) };
    let id = new_run_id();
    let failed = |error| FaultKind::Disk.io(format!("cannot write in {}", cleanup.home.state.display()), &error);
    let guard = Guard::new(&id, &cleanup).await.map_err(failed)?;
    let (code, _) = tokio::join!(live(settings, &guard.journal, &stop), tokio::time::timeout(AGENT_GRACE, sweeping));
    cleanup.undo(&id, &guard.journal.entries().await, nix::unistd::geteuid()).await?;
    let watchdog = guard.discard_work(&cleanup.home).await.map_err(failed)?;
    cleanup.tidy(false).await.ok();
    watchdog.dismiss().await;
    code
}

async fn live(settings: WrapSettings, journal: &Journal, stop: &Cancel) -> Result<u8, Fault> {
    tokio::select! {
        () = gate::until_nobody_waits(&settings) => {}
        outcome = stop.after(Duration::ZERO) => return Ok(outcome.exit_code()),
    }
    let outside = settings.environment.clone();
    let mut wrapper = Wrapper::start(settings.into(), journal).await?;
    let mut hooks = Hooks::install(&wrapper.directory, &mut wrapper.variables, &outside)?;
    let started = wrapper.start_command(&outside.with_variables(wrapper.variables.values())).await;
    let agent = started.map_err(|outcome| FaultKind::Request.because(outcome.reason().unwrap_or_default()))?;
    let has_ended = CancellationToken::new();
    let living = async {
        let code = wait_for_agent(&agent, stop).await;
        stop_listener(&agent, stop).await;
        wrapper.end_command(&agent, AGENT_GRACE, stop).await;
        has_ended.cancel();
        code
    };
    let serving = async {
        while let Some(call) = has_ended.run_until_cancelled(hooks.next_call()).await {
            match call.event {
                HookEvent::Started => run_job(&wrapper, &mut hooks, call).await,
                // Its run has ended already, or never began.
                HookEvent::Completed => call.answer(Ok(())).await,
            }
        }
    };
    Ok(tokio::join!(living, serving).0)
}

/// Only the first process gets a signal. One to a step's processes would look like a failed test.
async fn wait_for_agent(agent: &Supervised, stop: &Cancel) -> u8 {
    tokio::select! {
        code = agent.exit_code() => return code.unwrap_or(1),
        _ = stop.after(Duration::ZERO) => agent.send(Order::AskToEnd).await,
    }
    tokio::select! {
        code = agent.exit_code() => code.unwrap_or(1),
        outcome = stop.after(AGENT_GRACE) => outcome.exit_code(),
    }
}

/// `run.sh` dies without passing a signal on. The listener then ends its job in order, once it is asked.
async fn stop_listener(agent: &Supervised, stop: &Cancel) {
    let is_listener = |process: &Pid| processes::command_line(*process).contains("bin/Runner.Listener");
    let below = processes::descendants(&[agent.supervisor], is_watchdog);
    let Some(listener) = below.into_iter().find(is_listener) else { return };
    kill(listener, Signal::SIGTERM).ok();
    let began = Instant::now();
    while processes::parent_of(listener).is_some() && began.elapsed() < AGENT_GRACE && !stop.is_hurried() {
        tokio::time::sleep(POLL).await;
    }
}
