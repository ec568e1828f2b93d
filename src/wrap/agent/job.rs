//! One job of GitHub's agent, from its start hook to its result. It is one run.

use std::{io::Write, sync::Arc, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    hooks::{HookCall, HookEvent, Hooks},
    worker::{WorkerState, WorkerWatch},
};
use crate::{
    base::{Environment, blocking, processes},
    forge::ci_agent::{ENDED_ON_PURPOSE, JobResult, Trigger, WorkerLog},
    model::{FaultKind, Grace, Loss, Outcome, cancel::Cancel},
    report::actions::escape,
    run::{Left, Run, RunEnd, end, find, marked},
    wrap::{
        callers::write_to_stderr_of,
        wrapped_run::{Subject, Variables, WrappedRun, card_variables},
        wrapper::{GRACE, Wrapper},
    },
};

/// The worker writes the job's result a moment after the end hook.
const MAX_RESULT_WAIT: Duration = Duration::from_secs(30);
/// How long it may take the worker to read a step's output, or us to read the worker's log.
const WORKERS_DELAY: Duration = Duration::from_millis(250);
/// The agent gives it to all processes of a job, to find those that are left at its end.
const TRACKING_VARIABLE: &str = "RUNNER_TRACKING_ID";

struct AgentJob<'a> {
    wrapper: &'a Wrapper,
    wrapped: WrappedRun<'a>,
    worker: Pid,
    state: watch::Receiver<WorkerState>,
    /// The agent's processes when the job began.
    earlier: Vec<Pid>,
    /// The agent's variables for the job.
    job: Environment,
}

enum End {
    Hook(Box<HookCall>),
    /// The worker has ended the job without that hook, or has died.
    Worker,
    /// By the run's timeout, or by `jobrun cancel`.
    Interrupted(Outcome),
}

/// Returns when the job's run has been cleaned up.
pub async fn run_job(wrapper: &Wrapper, hooks: &mut Hooks, start: HookCall) {
    let name = wrapper.settings.name.clone().or(start.job.get("GITHUB_JOB")).unwrap_or("job".into());
    let subject = Subject::new(name, Trigger::under(Trigger::default(), &start.job).unwrap_or_default());
    let mut unanswered = Some(start);
    let work = async |run: Arc<Run>| {
        let start = unanswered.take().expect("the work is done once");
        let wrapped = WrappedRun::begin(wrapper, run, &subject, Loss::default());
        let (sender, state) = watch::channel(WorkerState::default());
        let watch = WorkerWatch {
            worker: start.worker,
            log: WorkerLog::follow(start.worker),
            callers: wrapped.callers.clone(),
            blame: wrapped.blame.clone(),
            state: sender,
        };
        let _watching = AbortOnDropHandle::new(tokio::spawn(watch.run()));
        let mark = wrapper.mark;
        let earlier = blocking(move || marked(mark)).await;
        AgentJob { wrapper, wrapped, worker: start.worker, state, earlier, job: start.job.clone() }
            .live(hooks, start)
            .await
    };
    let executed = Run::execute(subject.run_settings(&wrapper.settings, Cancel::default()), work).await;
    if let (Err(fault), Some(start)) = (executed, unanswered) {
        start.answer(Err(fault.reason)).await;
    }
}

impl AgentJob<'_> {
    async fn live(self, hooks: &mut Hooks, mut start: HookCall) -> RunEnd {
        let equipped = self.equip(&mut start).await;
        start.answer(equipped.clone().map_err(|outcome| outcome.reason().unwrap_or_default().into())).await;
        let end = self.wait_for_end(hooks).await;
        if let End::Interrupted(outcome) = &end {
            self.stop_worker(outcome).await;
        }
        let spared = if let End::Hook(call) = &end { call.processes.to_vec() } else { Vec::new() };
        if self.end_processes(spared).await == Left::Stuck {
            self.wrapped.run.events.warn("some of the command's processes could not be ended");
        }
        self.wrapped.release().await;
        let outcome = match end {
            End::Interrupted(outcome) => outcome,
            End::Worker => self.outcome("the agent's worker ended before the job did"),
            End::Hook(call) => {
                self.explain_end(&call).await;
                call.answer(Ok(())).await;
                tokio::time::timeout(MAX_RESULT_WAIT, self.until_over()).await.ok();
                self.outcome("the agent did not tell the job's result")
            }
        };
        self.wrapped.conclude(equipped.err().unwrap_or(outcome))
    }

    /// Takes the cards of `--devices`, and tells the job's steps of them.
    async fn equip(&self, hook: &mut HookCall) -> Result<(), Outcome> {
        self.export(vec![("JOBRUN_RUN_ID".into(), Some(self.wrapped.run.id.clone()))]).ok();
        if self.wrapper.settings.devices.is_none() {
            return Ok(());
        }
        // Steps with `if: always()` run even if the wait fails.
        self.export(card_variables(self.wrapper, None))?;
        let waiter = hook.processes[0];
        let mut state = self.state.clone();
        let give_up = async {
            tokio::select! {
                () = hook.hung_up() => {}
                _ = state.wait_for(|state| state.is_cancelled || state.is_gone) => {}
            }
            Outcome::Cancelled("the job was cancelled while it waited for cards".into())
        };
        let variables = self.wrapped.take_own_cards(Some(waiter), give_up).await?;
        self.export(variables)
    }

    fn export(&self, variables: Variables) -> Result<(), Outcome> {
        // The agent has the others already. They must not get into a job's container, which has no such socket.
        let of_agent = self.wrapper.variables.values();
        let new = variables.iter().filter(|variable| !of_agent.contains(variable));
        let lines: String = new.filter_map(|(name, value)| Some(format!("{name}={}\n", value.as_ref()?))).collect();
        let file = std::fs::File::options().append(true).open(self.job.get("GITHUB_ENV").unwrap_or_default());
        let written = file.and_then(|mut file| file.write_all(lines.as_bytes()));
        written.map_err(|error| FaultKind::Disk.io("cannot write to $GITHUB_ENV", &error).into())
    }

    async fn wait_for_end(&self, hooks: &mut Hooks) -> End {
        let end_hook = async {
            loop {
                match hooks.next_call().await {
                    call if call.worker == self.worker && call.event == HookEvent::Completed => return call,
                    call if call.event == HookEvent::Completed => call.answer(Ok(())).await,
                    call => {
                        call.answer(Err("another job is running; give each agent a `jobrun wrap` of its own".into()))
                            .await
                    }
                }
            }
        };
        tokio::select! {
            biased;
            () = self.until_over() => End::Worker,
            call = end_hook => End::Hook(call.into()),
            outcome = self.wrapped.interrupts.wait(Grace::NONE) => End::Interrupted(self.wrapped.blame.judge(outcome)),
        }
    }

    async fn until_over(&self) {
        self.state.clone().wait_for(|state| state.result.is_some() || state.is_gone).await.ok();
    }

    /// The agent would do the same, but only after the cards have gone, not if its worker was killed, and not for a
    /// process that has dropped its variable.
    async fn end_processes(&self, spared: Vec<Pid>) -> Left {
        let assignment = self.job.get(TRACKING_VARIABLE).map(|id| format!("{TRACKING_VARIABLE}={id}"));
        let (mark, earlier) = (self.wrapper.mark, self.earlier.clone());
        let is_of_job = move |process| {
            let is_tracked = assignment.as_ref().is_some_and(|assignment| processes::has_variable(process, assignment));
            let is_orphan = || {
                mark.is_in(&processes::limits(process))
                    && processes::lineage(process).all(|above| !earlier.contains(&above))
            };
            !spared.contains(&process) && (is_tracked || is_orphan())
        };
        let cancel = self.wrapped.run.cancel.clone();
        let began = std::time::Instant::now();
        blocking(move || end(|| find(&is_of_job), || began.elapsed() > GRACE || cancel.is_hurried())).await
    }

    /// The worker then fails the job and skips its other steps, which would use cards that are no longer theirs.
    async fn stop_worker(&self, outcome: &Outcome) {
        let opening = if outcome.fault().is_some() { "the machine has failed" } else { ENDED_ON_PURPOSE };
        let reason = self.wrapped.run.events.secrets.mask(outcome.reason().unwrap_or_default());
        let line = format!("\n::error::{opening}: {}\n", escape(&reason));
        for step in find(|process| processes::parent_of(process) == Some(self.worker)) {
            write_to_stderr_of(step, line.as_bytes());
        }
        tokio::time::sleep(WORKERS_DELAY).await;
        kill(self.worker, Signal::SIGTERM).ok();
    }

    /// The step that has ended the job could not say why, so the end hook's part of the log does.
    async fn explain_end(&self, hook: &HookCall) {
        tokio::time::sleep(WORKERS_DELAY).await;
        let state = self.state.borrow();
        let line = match (&state.fault, &state.time_lost) {
            (Some(fault), _) => format!("::error::jobrun: this is the machine's fault: {}", escape(&fault.reason)),
            (None, Some(lost)) => {
                format!("::warning::jobrun: the job was cancelled, and {lost}. That counts against timeout-minutes")
            }
            (None, None) => return,
        };
        write_to_stderr_of(hook.processes[0], (self.wrapped.run.events.secrets.mask(&line) + "\n").as_bytes());
    }

    /// A job has not passed unless the agent says so.
    fn outcome(&self, reason_if_unknown: &str) -> Outcome {
        let state = self.state.borrow();
        match (state.result, &state.fault, &state.time_lost) {
            (Some(JobResult::Succeeded), ..) => Outcome::Passed,
            (Some(JobResult::Failed), Some(fault), _) => fault.clone().into(),
            // The agent also fails a job when it is shut down.
            (Some(JobResult::Failed), None, _) if state.has_failed || !state.is_cancelled => {
                Outcome::failed("the agent's job failed")
            }
            (.., Some(lost)) => Outcome::Cancelled(format!("the agent's job was cancelled, and {lost}")),
            (Some(_), ..) => Outcome::Cancelled("the agent's job was cancelled".into()),
            (None, ..) => Outcome::Cancelled(reason_if_unknown.into()),
        }
    }
}
