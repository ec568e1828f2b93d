//! Opens an interactive shell where a phase runs, with all that the phase would have.

use tokio::time::Instant;

use super::{
    script::{Script, ScriptItem},
    script_runner::ScriptRunner,
};
use crate::{
    job::job_run::UserTerminal,
    model::{Event, FaultKind, Grace, ItemResult, Outcome, PhaseResult, Status},
    plan::{Step, text_of},
    shell::Program,
    spec::job::Phase,
};

/// What the log and `ps` call it.
const NAME: &str = "shell";

pub struct ShellOpener<'a> {
    pub scripts: ScriptRunner<'a>,

    pub terminal: Option<&'a dyn UserTerminal>,
}

impl ShellOpener<'_> {
    /// The shell's exit code is the verdict.
    pub async fn open_instead_of_phases(&self) -> Outcome {
        let job = self.scripts.job;
        job.events.note("shell: closing it ends the run");
        match self.open(&Phase::bare(NAME, &job.plan.job.phases[0].span), None).await {
            Ok(0) => Outcome::Passed,
            Ok(code) => Outcome::Failed { code, reason: format!("the shell exited with {code}") },
            Err(outcome) => outcome,
        }
    }

    /// Nothing that happens in it changes the verdict.
    pub async fn open_after_failure(&self, phase: &Phase, failed: &PhaseResult) {
        let events = &self.scripts.job.events;
        let item = failed.items.iter().find(|item| !matches!(item.status, Status::Passed | Status::Skipped));
        events.note(format!(
            "shell: phase {} failed here; its script is $JOBRUN_SCRIPT; `exit` ends the run",
            phase.name
        ));
        if let Err(outcome) = self.open(phase, item).await {
            events.warn(format!("the shell ended: {}", outcome.reason().unwrap_or_default()));
        }
    }

    /// Gives the shell's exit code.
    async fn open(&self, phase: &Phase, item: Option<&ItemResult>) -> Result<u8, Outcome> {
        let ScriptRunner { job, cards: session, scope, .. } = self.scripts;
        let mut cards = session.leased().to_vec();
        cards.retain(|card| item.is_none_or(|item| item.devices.contains(&card.id.to_string())));
        let item = item.map(|item| item.item.as_str());
        let mut names = scope.with_assigned(session, &cards);
        let items = scope.current(session).items(phase.each.as_deref().unwrap_or_default())?;
        if let Some(value) = items.into_iter().find(|value| Some(&*text_of(value)) == item) {
            names.set("item", value);
        }
        // A forgotten shell must not keep the cards for ever.
        job.clock.restart();
        job.renew_deadline(Grace::NONE).await;
        let step = Step::new(&job.plan, phase, &names)?;
        let item = item.map(|text| ScriptItem { text, slot: 0, stop: None });
        let script =
            Script { phase, step: &step, grace: Grace::NONE, title: NAME, item, cards: &cards, events: &job.events };

        let began = Instant::now();
        job.events.send(Event::PhaseStarted { name: NAME.into() });
        let code = job.interrupts.guard(Grace::NONE, self.attach(&script)).await;
        let status = match &code {
            Ok(0) => Status::Passed,
            Ok(_) => Status::Failed,
            Err(outcome) => outcome.status(),
        };
        job.events.send(Event::PhaseEnded { name: NAME.into(), status, took: began.elapsed() });
        code
    }

    async fn attach(&self, script: &Script<'_>) -> Result<u8, Outcome> {
        let job = self.scripts.job;
        let terminal = self.terminal.ok_or_else(|| Outcome::failed("there is no terminal for a shell"))?;
        let exec = job.executor.exec_context(script.step.user.as_deref()).await?;
        let launch = self.scripts.launch(script, &exec, job.new_mark()).await?;
        let file = format!("{}.shell", launch.files());
        let program = launch.interactive(terminal.size(), job.plan.environment.get("TERM"));
        let writer = Program::new()
            .set("file", &file)
            .set("text", program.text())
            .then(r#"umask 077; printf %s "$jr_text" >"$jr_file""#);
        job.executor.spawn(&exec.who, &writer).await?.finish().await;
        // What the run has said so far must be shown before the shell's prompt.
        job.events.flush().await;
        match terminal.attach(job.executor.terminal(&exec, &file).await?).await {
            Ok(Some(code)) => Ok(code),
            Ok(None) => Err(FaultKind::Engine.because("the shell ended with no exit code from the engine").into()),
            Err(error) => Err(Outcome::Cancelled(format!("cancelled, as the terminal has gone: {error}"))),
        }
    }
}
