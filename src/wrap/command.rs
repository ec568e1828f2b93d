//! `jobrun wrap` around a plain command, which is one run.

use std::{path::Path, sync::Arc, time::Duration};

use super::{
    settings::WrapSettings,
    wrapped_run::{Subject, WrappedRun},
    wrapper::{GRACE, Wrapper},
};
use crate::{
    forge::ci_agent::Trigger,
    model::{Event, Fault, FaultKind, Grace, Outcome, cancel::Cancel},
    run::{LAST_MOMENT, Left, Run},
};

/// Gives the exit code.
pub async fn run_command(settings: WrapSettings, trigger: Trigger, cancel: Cancel) -> Result<u8, Fault> {
    let settings = Arc::new(settings);
    let program = Path::new(&settings.command[0]);
    let name = program.file_name().unwrap_or(program.as_os_str()).to_string_lossy().into_owned();
    let subject = Subject::new(settings.name.clone().unwrap_or(name), trigger);
    let work = async |run: Arc<Run>| match Wrapper::start(settings.clone(), &run.journal).await {
        Ok(wrapper) => {
            let wrapped = WrappedRun::begin(&wrapper, run, &subject, wrapper.loss.clone());
            let outcome = reach_verdict(&wrapper, &wrapped).await.unwrap_or_else(|outcome| outcome);
            wrapped.release().await;
            wrapped.conclude(outcome)
        }
        Err(fault) => Outcome::from(fault).into(),
    };
    Ok(Run::execute(subject.run_settings(&settings, cancel), work).await?.exit_code)
}

/// When it returns, the command's processes have been ended.
async fn reach_verdict(wrapper: &Wrapper, wrapped: &WrappedRun<'_>) -> Result<Outcome, Outcome> {
    let run = &wrapped.run;
    let values = wrapped.take_own_cards(None, std::future::pending()).await?;
    let run_id = ("JOBRUN_RUN_ID".into(), Some(run.id.clone()));
    let started = wrapper.start_command(&run.environment.clone().with_variables(values).with_variables([run_id])).await;
    let command = started.inspect_err(|outcome| run.events.warn(outcome.reason().unwrap_or_default()))?;
    let waiting = async {
        command.exit_code().await.ok_or_else(|| FaultKind::Engine.because("the supervisor of its processes was killed"))
    };
    let outcome = match wrapped.interrupts.guard(Grace::NONE, waiting).await {
        Ok(0) => Outcome::Passed,
        Ok(code) => failure(wrapped, code).await,
        Err(interrupt) => {
            if let Outcome::TimedOut(_) = interrupt {
                run.events.send(Event::CommandFailed { code: interrupt.exit_code() });
            }
            wrapped.blame.judge(interrupt)
        }
    };
    if wrapper.end_command(&command, GRACE, &run.cancel).await == Left::Stuck {
        run.events.warn("some of the command's processes could not be ended");
    }
    Ok(outcome)
}

async fn failure(wrapped: &WrappedRun<'_>, code: u8) -> Outcome {
    let run = &wrapped.run;
    // A signal to the whole process group may have ended the command before jobrun has heard of it.
    if code > 128
        && let Ok(cancelled) = tokio::time::timeout(LAST_MOMENT, run.cancel.after(Duration::ZERO)).await
    {
        return cancelled;
    }
    run.events.send(Event::CommandFailed { code });
    let reason = format!("the command exited with code {code}");
    match wrapped.blame.fault().await {
        Some(fault) => fault.kind.because(format!("{reason}: {}", fault.reason)).into(),
        None => Outcome::Failed { code, reason },
    }
}
