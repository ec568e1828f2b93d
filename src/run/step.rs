//! Runs one phase's script: its variables, its time limit, its retries and its verdict.

use std::time::Duration;

use futures::FutureExt;
use indexmap::IndexMap;

use super::{
    attempt::Attempt,
    clock::Slack,
    env_file,
    launch::{Launch, Report, Running},
};
use crate::{
    cancel,
    event::Output,
    job::Phase,
    names::Identifier,
    outcome::{Fault, FaultKind, Outcome},
    plan::Step,
    result::PhaseResult,
    runner::Seat,
    shell::Mark,
    source::config_parameters,
    units::show_duration,
    yaml::FromText,
};

/// With less free than this after a failure, the disk is to blame.
const FULL_DISK: u64 = 1 << 20;
const MOST_SUMMARY: usize = 1 << 20;
/// How long a stopped script's last output may take to arrive.
const LAST_OUTPUT: Duration = Duration::from_millis(500);

/// How one try ended.
struct Try {
    outcome: Outcome,
    /// Whether the script or its own timeout ended it, so that another try makes sense.
    repeatable: bool,
}

impl Attempt<'_> {
    pub async fn run_step(&self, phase: &Phase, step: &Step, slack: Slack, result: &mut PhaseResult) -> Outcome {
        loop {
            result.attempts += 1;
            let Try { outcome, repeatable } = match self.try_step(phase, step, slack, result).await {
                Ok(ended) => ended,
                Err(outcome) => return outcome,
            };
            if outcome.is_success() || !repeatable || result.attempts >= step.attempts {
                return outcome;
            }
            let (reason, next) = (outcome.reason().unwrap_or_default(), result.attempts + 1);
            self.run.events.note(format!(
                "{reason}; attempt {next} of {} in {}",
                step.attempts,
                show_duration(step.delay)
            ));
            let pause = async {
                tokio::time::sleep(step.delay).await;
                Ok(())
            };
            if let Err(interrupted) = self.guarded(slack, pause).await {
                return interrupted;
            }
        }
    }

    async fn try_step(
        &self,
        phase: &Phase,
        step: &Step,
        slack: Slack,
        result: &mut PhaseResult,
    ) -> Result<Try, Outcome> {
        let mark = self.new_mark();
        let (seat, mut running) = self.guarded(slack, async { Ok(self.launch(phase, step, mark).await?) }).await?;
        let mut output = self.run.events.output();
        let own_timeout = futures::future::OptionFuture::from(step.timeout.map(tokio::time::sleep));
        let ended = tokio::select! {
            biased;
            outcome = self.run.interruption(Some(&*self.runner), slack) => Err(Try { outcome, repeatable: false }),
            report = running.report(&mut output) => {
                report.map_err(|outcome| Try { outcome: about(phase, outcome), repeatable: false })
            }
            Some(()) = own_timeout => {
                let reason = format!("ran past its timeout of {}", show_duration(step.timeout.unwrap_or_default()));
                Err(Try { outcome: about(phase, Outcome::TimedOut(reason)), repeatable: true })
            }
        };
        result.exit_code = ended.as_ref().ok().map(|report| report.code);
        let ended = match ended {
            Ok(report) => Try { outcome: about(phase, self.judge(phase, &report, result)), repeatable: true },
            Err(mut cut_short) => {
                cut_short.repeatable &= self.stop(&seat, mark, &mut running, &mut output).await;
                cut_short
            }
        };
        output.flush();
        running.detach(&self.run.events);
        Ok(ended)
    }

    async fn launch(&self, phase: &Phase, step: &Step, mark: Mark) -> Result<(Seat, Running), Fault> {
        let (seat, plan) = (self.runner.seat(step.user.as_deref()).await?, &self.run.plan);
        // A mirror's login must not reach the job.
        let mirrors = plan.config.rewrite.0.iter().filter(|(from, to)| from.contains(':') && !to.contains('@'));
        let git = mirrors.map(|(from, to)| format!("url.{to}.insteadOf={from}")).chain(["safe.directory=*".into()]);
        let path = self.state.lock().unwrap().path.clone();
        let launch = Launch {
            seat: &seat,
            mark,
            script: &phase.script.0,
            prelude: &plan.job.prelude.0,
            shell: &step.shell,
            workdir: step.workdir.as_deref(),
            env: self.variables(step, &seat),
            path: &path,
            git: &config_parameters(git),
        };
        let running = launch.start(&*self.runner).await?;
        Ok((seat, running))
    }

    /// The weakest first.
    fn variables(&self, step: &Step, seat: &Seat) -> IndexMap<String, String> {
        let mut env = IndexMap::from([("CI".to_owned(), "true".to_owned())]);
        for layer in [&seat.env, &step.weak_env, &self.state.lock().unwrap().env, &step.strong_env] {
            env.extend(layer.clone());
        }
        env.insert("JOBRUN_RUN_ID".into(), self.run.plan.run_id.clone());
        env.insert("JOBRUN_WORKSPACE".into(), seat.workspace.clone());
        env.insert("JOBRUN_DEVICES".into(), String::new());
        for (name, path) in &seat.caches {
            env.insert(format!("JOBRUN_CACHE_{}", name.to_uppercase().replace(['-', '.'], "_")), path.clone());
        }
        env
    }

    /// Ends a script's processes while still logging what they say. Returns whether they are gone.
    async fn stop(&self, seat: &Seat, mark: Mark, running: &mut Running, output: &mut Output) -> bool {
        let stopping = async {
            let stop = self.runner.stop(seat, mark, cancel::GRACE).shared();
            let last_output = async {
                tokio::select! {
                    _ = running.report(output) => {}
                    () = async { drop(stop.clone().await); tokio::time::sleep(LAST_OUTPUT).await } => {}
                }
            };
            Ok(tokio::join!(stop.clone(), last_output).0?)
        };
        let stopped = self.guarded(Slack { deadline: Slack::ARTIFACTS.deadline, ..Slack::LAST_PHASES }, stopping).await;
        self.state.lock().unwrap().unfit |= stopped.is_err();
        stopped.is_ok()
    }

    /// Takes in the four files, and says what the script's end means.
    fn judge(&self, phase: &Phase, report: &Report, result: &mut PhaseResult) -> Outcome {
        let (absorbed, code) = (self.absorb(report, result), report.code);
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
            FaultKind::Phase.because(format!("exited with {code}, which `fault_on` lays to the machine")).into()
        } else {
            let hint = if code == 128 + 7 { " (SIGBUS, often from a full /dev/shm; see --shm-size)" } else { "" };
            Outcome::Failed { code, reason: format!("exited with {code}{hint}") }
        }
    }

    fn absorb(&self, report: &Report, result: &mut PhaseResult) -> Result<(), String> {
        let mut summary = self.run.summary.lock().unwrap();
        if summary.len() + report.summary.len() > MOST_SUMMARY {
            self.run.events.warn("the summary is past its limit of 1 MiB, so this phase's part is left out");
        } else if !report.summary.is_empty() {
            *summary += &format!("{}\n", self.run.events.secrets.mask(report.summary.trim_end_matches('\n')));
        }
        let mut state = self.state.lock().unwrap();
        for folder in report.path.lines().filter(|line| !line.is_empty()) {
            state.path.retain(|earlier| earlier != folder);
            state.path.insert(0, folder.to_owned());
        }
        let bad = |file: &str, why: String| format!("left a bad {file}: {why}");
        result.outputs =
            env_file::parse(&report.output).map_err(|why| bad("$JOBRUN_OUTPUT", why))?.into_iter().collect();
        for (name, value) in env_file::parse(&report.env).map_err(|why| bad("$JOBRUN_ENV", why))? {
            state.env.insert(Identifier::from_text(&name).map_err(|why| bad("$JOBRUN_ENV", why))?.to_string(), value);
        }
        Ok(())
    }
}

/// Puts the phase's name before a reason that says what it did.
fn about(phase: &Phase, mut outcome: Outcome) -> Outcome {
    if let Outcome::Failed { reason, .. } | Outcome::TimedOut(reason) | Outcome::Fault(Fault { reason, .. }) =
        &mut outcome
    {
        *reason = format!("phase {} {reason}", phase.name);
    }
    outcome
}
