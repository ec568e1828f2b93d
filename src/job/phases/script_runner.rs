//! Runs one script, with its time limit and its retries.

use std::time::Duration;

use futures::{FutureExt, future::OptionFuture};
use indexmap::IndexMap;
use tokio::time::{Instant, sleep};

use super::{
    env::{self, EnvInputs, PhaseEnv},
    hang,
    launch::{self, Launch, Report, Running},
    script::{Script, ScriptEnd},
};
use crate::{
    base::{seconds, show_duration},
    cards::{id_texts, ids, named},
    job::{active_job::ActiveJob, cards::CardSession, scope::JobScope},
    model::{Event, Fault, FaultKind, Grace, Outcome, Output, OutputSearch, Tail, TryResult, cancel},
    plan::{ShellMode, Step},
    runner::ExecContext,
    shell::{Mark, Stopping},
    source::config_parameters,
    spec::job::{FaultSign, When},
};

/// How long a stopped script's last output may take to arrive.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
/// From TERM to KILL, for what a script left running.
const LEFTOVERS_GRACE: Duration = Duration::from_millis(500);
/// How long the ending of a script's processes may go on once the run is ending.
const STOPPING: Grace = Grace { cancel: Grace::LAST_PHASES.cancel, deadline: Grace::ARTIFACTS.deadline };

/// How far past the job's deadline a script's `grace` may reach. With the search for stacks, it is within [`STOPPING`].
const LONGEST_OVERTIME: Duration = Duration::from_secs(100);

/// A C program holds back its output, unless that goes to a terminal.
const BUFFERING: &str = " (if a program buffers its output, run it with `stdbuf -oL`)";

#[derive(Clone, Copy)]
pub struct ScriptRunner<'a> {
    pub job: &'a ActiveJob,
    pub cards: &'a CardSession<'a>,
    pub scope: &'a JobScope<'a>,
    pub env: &'a PhaseEnv,
}

impl ScriptRunner<'_> {
    /// Runs it until it passes, has used its attempts, or must not be tried again.
    pub async fn run(&self, script: &Script<'_>) -> ScriptEnd {
        let Step { attempts, delay, .. } = *script.step;
        let mut tries = Vec::new();
        loop {
            let mut end = self.try_once(script).await;
            tries.append(&mut end.tries);
            end.tries = tries.clone();
            let attempt = tries.len() as u32 + 1;
            if !end.is_repeatable_failure() || attempt > attempts {
                return end;
            }
            self.keep_reports(script).await;
            script.events.send(Event::Retrying { outcome: end.outcome(), attempt, attempts, delay });
            tokio::select! {
                biased;
                outcome = self.job.interrupts.wait(script.grace) => {
                    return ScriptEnd { bare_outcome: outcome, subject: None, ..end };
                }
                () = sleep(delay) => {}
            }
        }
    }

    /// Keeps the JUnit results of a try that has failed, before the next one replaces them.
    pub async fn keep_reports(&self, script: &Script<'_>) {
        let names = self.scope.current(self.cards);
        tokio::select! {
            () = self.scope.reports.keep_before_retry(self.job, &names, script) => {}
            _ = self.job.interrupts.wait(script.grace) => {}
        }
    }

    pub async fn try_once(&self, script: &Script<'_>) -> ScriptEnd {
        let began = Instant::now();
        let mut end = self.run_once(script).await;
        let took = began.elapsed();
        if end.is_repeatable_failure() && !script.cards.is_empty() {
            self.blame_cards_if_unhealthy(script, &mut end).await;
        }
        self.scope.reports.read_after_try(self.job, || self.scope.current(self.cards), script, &end).await;
        end.allowed = !end.is_success() && script.step.allow_failure && self.may_be_allowed(&end.bare_outcome);
        end.tries.push(TryResult {
            status: end.bare_outcome.status(),
            start: self.job.clock.offset(began),
            seconds: seconds(took),
            devices: id_texts(script.cards),
            card_fault: !end.unhealthy.is_empty(),
            interrupted: end.subject.is_none(),
        });
        end
    }

    pub async fn launch<'a>(
        &self,
        script: &Script<'a>,
        exec: &'a ExecContext,
        mark: Mark,
    ) -> Result<Launch<'a>, Fault> {
        let ActiveJob { plan, runner_plan, .. } = self.job;
        let Script { step, item, .. } = *script;
        // A mirror's login must not reach the job.
        let mirrors = plan.config.rewrite.0.iter().filter(|(from, to)| from.contains(':') && !to.contains('@'));
        let git = mirrors.map(|(from, to)| format!("url.{to}.insteadOf={from}")).chain(["safe.directory=*".into()]);
        let preludes = runner_plan.kind.iter().map(|kind| &kind.setup).chain([&plan.job.prelude.0]);
        let cards = self.cards.variables(script.cards);
        let port = self.job.ports.for_slot(item.map(|item| item.slot), &*self.job.executor).await?;
        Ok(Launch {
            exec,
            mark,
            script: &script.phase.script.0,
            prelude: preludes.filter(|part| !part.is_empty()).map(|part| format!("{part}\n")).collect(),
            shell: &step.shell,
            workdir: step.workdir.as_deref(),
            env: self.env.variables(EnvInputs { run_id: &plan.run_id, runner_plan, exec, step, cards, item, port }),
            path: self.env.path(),
            git: config_parameters(git),
            // The next item gets the same cards.
            may_leave_processes: item.is_none() || script.cards.is_empty(),
        })
    }

    async fn run_once(&self, script: &Script<'_>) -> ScriptEnd {
        let interrupts = &self.job.interrupts;
        let mark = self.job.new_mark();
        let (exec, mut running) = match interrupts.guard(script.grace, self.start(script, mark)).await {
            Ok(started) => started,
            Err(outcome) => return ScriptEnd::caused_elsewhere(outcome),
        };
        let mut output = script.events.output();
        output.search = OutputSearch::new(script.phase.fault_on.iter().filter_map(FaultSign::pattern).collect());
        let Step { timeout, silence, .. } = *script.step;
        let silent = silence.map(|limit| output.silent_for(limit));
        let list_stop = script.item.and_then(|item| item.stop).map(|stop| stop.cancelled());
        let timed_out = |words: &str, limit: Option<Duration>, hint: &str| {
            let outcome = Outcome::TimedOut(format!("{words} of {}{hint}", show_duration(limit.unwrap_or_default())));
            ScriptEnd { is_repeatable: true, ..ScriptEnd::caused_by(script, outcome) }
        };
        let mut end = tokio::select! {
            biased;
            outcome = interrupts.wait(script.grace) => ScriptEnd::caused_elsewhere(outcome),
            report = running.report(&mut output) => match report {
                Ok(report) => self.end_from_report(script, &report, &output.tail),
                Err(outcome) => ScriptEnd::caused_by(script, outcome),
            },
            Some(()) = OptionFuture::from(list_stop) => ScriptEnd::cut_off(),
            Some(()) = OptionFuture::from(timeout.map(sleep)) => timed_out("ran past its timeout", timeout, ""),
            Some(()) = OptionFuture::from(silent) => timed_out("wrote nothing for its `silence`", silence, BUFFERING),
        };
        let stopped = match end.exit_code {
            None if matches!(end.bare_outcome, Outcome::TimedOut(_)) => {
                self.stop_after_timeout(script, &exec, mark, &mut running, &mut output).await
            }
            None => self.stop(&exec, mark, cancel::GRACE.into(), &mut running, &mut output).await,
            Some(_) if end.has_leftovers && !self.is_kept_for_a_shell(script, &end) => {
                interrupts.guard(STOPPING, self.job.executor.stop(&exec, mark, LEFTOVERS_GRACE.into())).await
            }
            Some(_) => Ok(()),
        };
        if let Err(outcome) = stopped {
            if end.is_success() {
                end = ScriptEnd::caused_elsewhere(outcome);
            }
            self.job.mark_unusable();
            end.is_repeatable = false;
        }
        output.finish();
        running.detach(&self.job.events);
        if end.subject.is_some() {
            end.bare_outcome = launch::blame_machine_for_output(end.bare_outcome, output.search.found());
        }
        if !end.is_success() {
            end.last_lines = output.tail.lines();
        }
        end
    }

    async fn start(&self, script: &Script<'_>, mark: Mark) -> Result<(ExecContext, Running), Outcome> {
        let exec = self.job.executor.exec_context(script.step.user.as_deref()).await?;
        let mut launch = self.launch(script, &exec, mark).await?;
        for why in env::remove_oversized(&mut launch.env) {
            // A phase that cleans up or explains a failure is worth running without it.
            if script.phase.when == When::Success {
                return Err(Outcome::failed(format!("phase {} cannot start: {why}", script.title)));
            }
            self.job.events.warn(format!("phase {} runs without a variable: {why}", script.title));
        }
        let running = launch.start(self.job.executor.shell(&exec.who, Some(launch.mark)).await?).await?;
        Ok((exec, running))
    }

    /// Whether a person is about to look at what the failed script left.
    fn is_kept_for_a_shell(&self, script: &Script, end: &ScriptEnd) -> bool {
        let ends_the_job = script.item.is_none() && script.step.attempts == 1 && !script.step.allow_failure;
        self.job.plan.request.shell == ShellMode::OnFailure && ends_the_job && !end.is_success()
    }

    async fn stop_after_timeout(
        &self,
        script: &Script<'_>,
        exec: &ExecContext,
        mark: Mark,
        running: &mut Running,
        output: &mut Output,
    ) -> Result<(), Outcome> {
        let job = self.job;
        let grace = script.step.grace.min(job.clock.left(LONGEST_OVERTIME));
        job.renew_deadline_for(script.grace, hang::TIME_LIMIT + grace).await;
        tokio::select! {
            () = hang::explain(job, exec, mark, script.events) => {}
            _ = job.interrupts.wait(Grace { cancel: Duration::ZERO, ..STOPPING }) => {}
        }
        let stopped = self.stop(exec, mark, Stopping { grace, wants_stacks: true }, running, output).await;
        if script.grace.deadline.is_zero() {
            job.clock.begin_grace_now();
        }
        stopped
    }

    /// Ends a script's processes, and meanwhile logs what they write.
    async fn stop(
        &self,
        exec: &ExecContext,
        mark: Mark,
        how: Stopping,
        running: &mut Running,
        output: &mut Output,
    ) -> Result<(), Outcome> {
        let mut stop_once = async || {
            let stopping = self.job.executor.stop(exec, mark, how).shared();
            let reading = async {
                tokio::select! {
                    _ = running.report(output) => true,
                    () = stopping.clone().then(|_| sleep(LAST_OUTPUT)) => false,
                }
            };
            let (stopped, has_reported) = tokio::join!(stopping.clone(), reading);
            stopped.map(|()| has_reported)
        };
        let stopping = async {
            // A script that has only just been started may not have had its mark the first time.
            // An interrupted job has no time to spare, and all its processes end with it.
            if !stop_once().await? && self.job.interrupts.now(Grace::NONE).is_none() {
                stop_once().await?;
            }
            Ok::<_, Fault>(())
        };
        self.job.interrupts.guard(STOPPING, stopping).await
    }

    fn end_from_report(&self, script: &Script, report: &Report, output: &Tail) -> ScriptEnd {
        let ActiveJob { runner_plan, events, .. } = self.job;
        let mut outputs = IndexMap::new();
        let files = self.take_in_files(report, &mut outputs);
        if report.code == 0 && report.killed_for_memory {
            let name = &script.phase.name;
            events.warn(format!(
                "a process was killed for lack of memory during phase {name} ({})",
                runner_plan.memory_limit()
            ));
        }
        let outcome = match (launch::outcome_of(report, output, script.phase, self.job), files) {
            (Outcome::Passed, Err(why)) => Outcome::failed(why),
            (outcome, _) => outcome,
        };
        ScriptEnd {
            exit_code: Some(report.code),
            outputs,
            is_repeatable: true,
            has_leftovers: report.has_leftovers,
            ..ScriptEnd::caused_by(script, outcome)
        }
    }

    /// Takes in the four files that a script can write.
    fn take_in_files(&self, report: &Report, outputs: &mut IndexMap<String, String>) -> Result<(), String> {
        if !report.summary.is_empty() {
            self.job.events.send(Event::SummaryWritten(report.summary.clone()));
        }
        self.env.add_path_file(&report.path);
        outputs.extend(env::parse(&report.output).map_err(|why| format!("left a bad $JOBRUN_OUTPUT: {why}"))?);
        self.env.add_env_file(&report.env).map_err(|why| format!("left a bad $JOBRUN_ENV: {why}"))
    }

    /// Turns a failure into a machine fault, if one of the script's cards turns out to be unhealthy.
    async fn blame_cards_if_unhealthy(&self, script: &Script<'_>, end: &mut ScriptEnd) {
        end.unhealthy = self.cards.diagnose(script.cards, script.grace).await;
        let Some(card) = end.unhealthy.first() else {
            let cards = named(&ids(script.cards));
            end.bare_outcome = end.bare_outcome.clone().map_reason(|reason| format!("{reason} (on {cards})"));
            return;
        };
        let reason = format!("{}, and {}", end.bare_outcome.reason().unwrap_or_default(), card.health_message());
        self.job.lost_card_in.get_or_init(|| script.phase.name.clone());
        end.bare_outcome = FaultKind::Device.because(reason).into();
        end.is_repeatable = false;
    }

    /// `allow_failure` covers only what the script itself did, and only if the job can go on.
    fn may_be_allowed(&self, outcome: &Outcome) -> bool {
        let is_the_scripts = match outcome {
            Outcome::Failed { .. } => !self.job.interrupts.loss.is_declared(),
            Outcome::TimedOut(_) => self.job.clock.outcome().is_none(),
            other => other.fault() == Some(FaultKind::Phase),
        };
        is_the_scripts && self.job.is_usable()
    }
}
