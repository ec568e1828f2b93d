//! Opens an interactive shell where a phase runs, with all that the phase would have.

use super::{attempt::Attempt, clock::Slack, step::Task};
use crate::{
    expr::to_value,
    job::Phase,
    outcome::{FaultKind, Outcome, Status},
    result::PhaseResult,
    shell::Program,
    terminal,
};

impl Attempt<'_> {
    /// In place of the phases. The shell's exit code is the verdict.
    pub async fn only_shell(&self) -> Result<(), Outcome> {
        if self.site.devices.is_some() {
            self.take_cards(Slack::NONE).await?;
        }
        self.run.events.note("shell: closing it ends the run");
        match self.shell(&Phase::bare("shell", &self.run.plan.job.phases[0].span), None).await? {
            0 => Ok(()),
            code => Err(Outcome::Failed { code, reason: format!("the shell exited with {code}") }),
        }
    }

    /// Nothing that happens in it changes the verdict.
    pub async fn shell_after(&self, phase: &Phase, failed: &PhaseResult) {
        let item = failed.items.iter().find(|item| !matches!(item.status, Status::Passed | Status::Skipped));
        self.run
            .events
            .note(format!("shell: where {} failed; its script is $JOBRUN_SCRIPT; closing it ends the run", phase.name));
        if let Err(outcome) = self.shell(phase, item.map(|item| item.item.as_str())).await {
            self.run.events.warn(format!("the shell ended: {}", outcome.reason().unwrap_or_default()));
        }
    }

    async fn shell(&self, phase: &Phase, item: Option<&str>) -> Result<u8, Outcome> {
        let (run, cards, mut scope) = (self.run, self.leased(), self.scope());
        if let Some(item) = item {
            let structured = serde_json::from_str(item)
                .ok()
                .filter(|value: &serde_json::Value| value.is_object() || value.is_array());
            scope.set("item", structured.map_or(item.into(), to_value));
        }
        // A forgotten shell must not keep the cards for ever.
        run.clock.restart();
        self.allow(Slack::NONE).await;
        let step = run.plan.step(phase, &scope)?;
        let task = Task {
            phase,
            step: &step,
            slack: Slack::NONE,
            title: &phase.name,
            item,
            cards: &cards,
            events: &run.events,
        };
        let opening = async {
            let seat = self.runner.seat(step.user.as_deref()).await?;
            let launch = self.launch_of(&task, &seat, self.new_mark());
            let file = format!("{}.shell", launch.files());
            let writer = Program::new().set("file", &file).set("text", launch.interactive(terminal::size()).text());
            let writer = writer.then(r#"umask 077; printf %s "$jr_text" >"$jr_file""#);
            self.runner.spawn(&seat.who, &writer).await?.finish().await;
            let _screen = run.console.step_aside().await;
            let lent = terminal::lend(self.runner.terminal(&seat, &file).await?).await;
            let code =
                lent.map_err(|error| Outcome::Cancelled(format!("cancelled, as the terminal has gone: {error}")))?;
            Ok(code.ok_or(FaultKind::Engine.because("the shell ended with no exit code from the engine"))?)
        };
        self.guarded(Slack::NONE, opening).await
    }
}
