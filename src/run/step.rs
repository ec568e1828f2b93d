//! Runs one script: its variables, its time limit, its retries and its verdict.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use indexmap::IndexMap;

use super::{
    attempt::Attempt,
    env_file,
    launch::{Launch, Report, Running},
};
use crate::{
    base::{from_text::FromText, names::Identifier, units::show_duration},
    devices::Card,
    model::{
        cancel,
        clock::Grace,
        event::Event,
        listener::{Events, Output},
        outcome::{Fault, FaultKind, Outcome},
    },
    plan::Step,
    runner::{ExecContext, ExecUser, Process},
    scripts::Mark,
    source::config_parameters,
    spec::job::Phase,
};

/// With less free than this after a failure, the disk is to blame.
const FULL_DISK: u64 = 1 << 20;

/// How long a stopped script's last output may take to arrive.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

/// One script to run: a phase, or one of its items.
pub struct Task<'a> {
    pub phase: &'a Phase,
    pub step: &'a Step,
    pub grace: Grace,
    pub title: &'a str,
    pub item: Option<&'a str>,
    /// The cards that it is told of.
    pub cards: &'a [Card],
    /// Where its part of the log goes.
    pub events: &'a Events,
}

pub struct Ended {
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    pub attempts: u32,
    pub outputs: IndexMap<String, String>,
    /// Whether it went wrong and `allow_failure` covers that.
    pub allowed: bool,
    pub last_lines: Vec<String>,
    /// Whether the script or its own timeout ended it, so that another try makes sense.
    repeatable: bool,
}

impl From<Outcome> for Ended {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            exit_code: None,
            attempts: 0,
            outputs: IndexMap::new(),
            allowed: false,
            last_lines: Vec::new(),
            repeatable: false,
        }
    }
}

impl Ended {
    pub fn is_flaky(&self) -> bool {
        self.attempts > 1 && self.outcome == Outcome::Passed
    }
}

impl Attempt<'_> {
    /// `spare` is a shell that was started ahead of time.
    pub async fn run_task(&self, task: &Task<'_>, mut spare: Option<(ExecUser, Process)>) -> Ended {
        let (step, mut attempts) = (task.step, 0);
        loop {
            attempts += 1;
            let mut ended = Ended { attempts, ..self.try_task(task, spare.take()).await.unwrap_or_else(Ended::from) };
            if ended.repeatable && !ended.outcome.is_success() && !task.cards.is_empty() {
                ended.outcome = self.blame_cards(ended.outcome, task.cards, task.grace).await;
                ended.repeatable = ended.outcome.fault() != Some(FaultKind::Device);
            }
            if ended.outcome.is_success() || !ended.repeatable || attempts >= step.attempts {
                return Ended { allowed: step.allow_failure && self.is_own_doing(&ended.outcome), ..ended };
            }
            let outcome = ended.outcome.clone();
            task.events.send(Event::Retrying {
                outcome,
                attempt: attempts + 1,
                attempts: step.attempts,
                delay: step.delay,
            });
            if let Err(outcome) = self.guarded(task.grace, tokio::time::sleep(step.delay).map(Ok)).await {
                return Ended { outcome, ..ended };
            }
        }
    }

    fn is_own_doing(&self, outcome: &Outcome) -> bool {
        let is_own = match outcome {
            Outcome::Failed { .. } => self.runner.lost().now_or_never().is_none(),
            Outcome::TimedOut(_) => self.run.clock.outcome().is_none(),
            other => other.fault() == Some(FaultKind::Phase),
        };
        is_own && !self.state.lock().unwrap().unfit
    }

    async fn try_task(&self, task: &Task<'_>, spare: Option<(ExecUser, Process)>) -> Result<Ended, Outcome> {
        let (mark, timeout) = (self.new_mark(), task.step.timeout);
        let (exec, mut running) = self.guarded(task.grace, async { Ok(self.launch(task, mark, spare).await?) }).await?;
        let mut output = task.events.output();
        let own_timeout = futures::future::OptionFuture::from(timeout.map(tokio::time::sleep));
        let report = tokio::select! {
            biased;
            outcome = self.run.interruption(Some(&*self.runner), task.grace) => Err(Ended::from(outcome)),
            report = running.report(&mut output) => report.map_err(|outcome| about(task, outcome).into()),
            Some(()) = own_timeout => {
                let reason = format!("ran past its timeout of {}", show_duration(timeout.unwrap_or_default()));
                Err(Ended { repeatable: true, ..about(task, Outcome::TimedOut(reason)).into() })
            }
        };
        let ended = match report {
            Ok(report) => {
                let mut outputs = IndexMap::new();
                let outcome = about(task, self.judge(task.phase, &report, &mut outputs));
                Ended { exit_code: Some(report.code), outputs, repeatable: true, ..outcome.into() }
            }
            Err(mut cut_short) => {
                cut_short.repeatable &= self.stop(&exec, mark, &mut running, &mut output).await;
                cut_short
            }
        };
        output.finish();
        running.detach(&self.run.events);
        Ok(Ended { last_lines: if ended.outcome.is_success() { Vec::new() } else { output.tail.lines() }, ..ended })
    }

    async fn launch(
        &self,
        task: &Task<'_>,
        mark: Mark,
        spare: Option<(ExecUser, Process)>,
    ) -> Result<(ExecContext, Running), Fault> {
        let exec = self.executor.exec_context(task.step.user.as_deref()).await?;
        // An item may have killed the spare shell, which then has something to say.
        let mut spare = spare.filter(|(who, _)| *who == exec.who).map(|(_, shell)| shell);
        let shell = match spare.take_if(|shell| shell.output.next().now_or_never().is_none()) {
            Some(shell) => shell,
            None => self.executor.shell(&exec.who).await?,
        };
        let running = self.launch_of(task, &exec, mark).start(shell).await?;
        Ok((exec, running))
    }

    pub fn launch_of<'a>(&self, task: &Task<'a>, exec: &'a ExecContext, mark: Mark) -> Launch<'a> {
        let (step, plan) = (task.step, &self.run.plan);
        // A mirror's login must not reach the job.
        let mirrors = plan.config.rewrite.0.iter().filter(|(from, to)| from.contains(':') && !to.contains('@'));
        let git = mirrors.map(|(from, to)| format!("url.{to}.insteadOf={from}")).chain(["safe.directory=*".into()]);
        let preludes = self.site.kind.iter().map(|kind| &kind.setup).chain([&plan.job.prelude.0]);
        let path = self.state.lock().unwrap().path.clone();
        Launch {
            exec,
            mark,
            script: &task.phase.script.0,
            prelude: preludes.filter(|part| !part.is_empty()).map(|part| format!("{part}\n")).collect(),
            shell: &step.shell,
            workdir: step.workdir.as_deref(),
            env: self.variables(task, exec),
            path,
            git: config_parameters(git),
        }
    }

    /// The weakest first.
    fn variables(&self, task: &Task, exec: &ExecContext) -> IndexMap<String, String> {
        let mut env = IndexMap::from([("CI".to_owned(), "true".to_owned())]);
        env.extend(self.site.without_cards());
        for layer in [&exec.env, &task.step.weak_env, &self.state.lock().unwrap().env, &task.step.strong_env] {
            env.extend(layer.clone());
        }
        if let Some(name) = self.site.devices.as_ref().and_then(|devices| devices.kind.visible_env.as_ref()) {
            env.shift_remove(&**name);
        }
        env.extend(self.card_variables(task.cards));
        env.extend(task.item.map(|item| ("JOBRUN_ITEM".into(), item.into())));
        env.insert("JOBRUN_RUN_ID".into(), self.run.plan.run_id.clone());
        env.insert("JOBRUN_WORKSPACE".into(), exec.workspace.clone());
        for (name, path) in &exec.caches {
            env.insert(format!("JOBRUN_CACHE_{}", name.to_uppercase().replace(['-', '.'], "_")), path.clone());
        }
        env
    }

    /// Ends a script's processes while still logging what they say. Returns whether they are gone.
    async fn stop(&self, exec: &ExecContext, mark: Mark, running: &mut Running, output: &mut Output) -> bool {
        let stopping = async {
            let stop = self.executor.stop(exec, mark, cancel::GRACE).shared();
            let last_output = async {
                tokio::select! {
                    _ = running.report(output) => {}
                    () = async { drop(stop.clone().await); tokio::time::sleep(LAST_OUTPUT).await } => {}
                }
            };
            Ok(tokio::join!(stop.clone(), last_output).0?)
        };
        let stopped = self.guarded(Grace { deadline: Grace::ARTIFACTS.deadline, ..Grace::LAST_PHASES }, stopping).await;
        self.state.lock().unwrap().unfit |= stopped.is_err();
        stopped.is_ok()
    }

    /// Takes in the four files, and says what the script's end means.
    fn judge(&self, phase: &Phase, report: &Report, outputs: &mut IndexMap<String, String>) -> Outcome {
        let (absorbed, code) = (self.absorb(report, outputs), report.code);
        if code == 0 {
            if report.killed_for_memory {
                let limit = self.site.memory_limit();
                self.run
                    .events
                    .warn(format!("a process was killed for lack of memory during phase {} ({limit})", phase.name));
            }
            return absorbed.map_or_else(Outcome::failed, |()| Outcome::Passed);
        }
        if report.killed_for_memory {
            let limit = self.site.memory_limit();
            Outcome::Failed { code, reason: format!("exited with {code} after a kill for lack of memory ({limit})") }
        } else if report.free.is_some_and(|free| free < FULL_DISK) {
            FaultKind::Disk.because(format!("exited with {code}, and the workspace's disk is full")).into()
        } else if phase.fault_on.iter().any(|fault| fault.get() == code) {
            FaultKind::Phase.because(format!("exited with {code}, which `fault_on` marks as a machine fault")).into()
        } else {
            let hint = if code == 128 + 7 { " (SIGBUS, often from a full /dev/shm; see --shm-size)" } else { "" };
            Outcome::Failed { code, reason: format!("exited with {code}{hint}") }
        }
    }

    fn absorb(&self, report: &Report, outputs: &mut IndexMap<String, String>) -> Result<(), String> {
        if !report.summary.is_empty() {
            self.run.events.send(Event::SummaryWritten(report.summary.clone()));
        }
        let mut state = self.state.lock().unwrap();
        for folder in report.path.lines().filter(|line| !line.is_empty()) {
            state.path.retain(|earlier| earlier != folder);
            state.path.insert(0, folder.to_owned());
        }
        let bad = |file: &str, why: String| format!("left a bad {file}: {why}");
        *outputs = env_file::parse(&report.output).map_err(|why| bad("$JOBRUN_OUTPUT", why))?.into_iter().collect();
        for (name, value) in env_file::parse(&report.env).map_err(|why| bad("$JOBRUN_ENV", why))? {
            state.env.insert(Identifier::from_text(&name).map_err(|why| bad("$JOBRUN_ENV", why))?.to_string(), value);
        }
        Ok(())
    }
}

/// Puts the phase's name before a reason that says what it did.
fn about(task: &Task, mut outcome: Outcome) -> Outcome {
    if let Outcome::Failed { reason, .. } | Outcome::TimedOut(reason) | Outcome::Fault(Fault { reason, .. }) =
        &mut outcome
    {
        *reason = format!("phase {} {reason}", task.title);
    }
    outcome
}
