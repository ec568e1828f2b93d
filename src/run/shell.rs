//! Opens an interactive shell where a phase runs, with all that the phase would have.

use async_trait::async_trait;

use super::{attempt::Attempt, each::text_of, step::Task};
use crate::{
    model::{
        clock::Grace,
        event::Event,
        outcome::{FaultKind, Outcome, Status},
        result::{ItemResult, PhaseResult},
    },
    plan::Step,
    runner::{Terminal, WindowSize},
    scripts::Program,
    spec::job::Phase,
};

/// What the log and `ps` call it.
const NAME: &str = "shell";

/// The terminal of the person who started the run.
#[async_trait]
pub trait UserTerminal: Send + Sync {
    fn size(&self) -> WindowSize;

    /// Joins it to `shell` until that ends, and gives the exit code if the runner can tell.
    async fn attach(&self, shell: Terminal) -> std::io::Result<Option<u8>>;
}

impl Attempt<'_> {
    /// In place of the phases. The shell's exit code is the verdict.
    pub async fn only_shell(&self) -> Result<(), Outcome> {
        if self.site.devices.is_some() {
            self.take_cards(Grace::NONE).await?;
        }
        self.run.events.note("shell: closing it ends the run");
        match self.shell(&Phase::bare(NAME, &self.run.plan.job.phases[0].span), None).await? {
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
        if let Err(outcome) = self.shell(phase, item).await {
            self.run.events.warn(format!("the shell ended: {}", outcome.reason().unwrap_or_default()));
        }
    }

    async fn shell(&self, phase: &Phase, item: Option<&ItemResult>) -> Result<u8, Outcome> {
        let (run, mut cards) = (self.run, self.leased());
        cards.retain(|card| item.is_none_or(|item| item.devices.contains(&card.id.to_string())));
        let (mut scope, item) = (self.scope_on(&cards), item.map(|item| item.item.as_str()));
        let items = self.scope().items(phase.each.as_deref().unwrap_or_default())?;
        items.into_iter().filter(|value| Some(&*text_of(value)) == item).for_each(|value| scope.set("item", value));
        // A forgotten shell must not keep the cards for ever.
        run.clock.restart();
        self.allow(Grace::NONE).await;
        let step = Step::new(&run.plan, phase, &scope)?;
        let task = Task {
            phase,
            step: &step,
            grace: Grace::NONE,
            title: &phase.name,
            item,
            cards: &cards,
            events: &run.events,
        };
        let terminal = run.terminal.as_ref().ok_or_else(|| Outcome::failed("there is no terminal for a shell"))?;
        let opening = async {
            let exec = self.executor.exec_context(step.user.as_deref()).await?;
            let launch = self.launch_of(&task, &exec, self.new_mark());
            let file = format!("{}.shell", launch.files());
            let writer = Program::new()
                .set("file", &file)
                .set("text", launch.interactive(terminal.size(), run.plan.environment.get("TERM")).text());
            let writer = writer.then(r#"umask 077; printf %s "$jr_text" >"$jr_file""#);
            self.executor.spawn(&exec.who, &writer).await?.finish().await;
            run.events.flush().await;
            let lent = terminal.attach(self.executor.terminal(&exec, &file).await?).await;
            let code =
                lent.map_err(|error| Outcome::Cancelled(format!("cancelled, as the terminal has gone: {error}")))?;
            Ok(code.ok_or(FaultKind::Engine.because("the shell ended with no exit code from the engine"))?)
        };
        let began = tokio::time::Instant::now();
        run.events.send(Event::PhaseStarted { name: NAME.into() });
        let code = self.guarded(Grace::NONE, opening).await;
        let status =
            code.as_ref().map_or_else(Outcome::status, |code| if *code == 0 { Status::Passed } else { Status::Failed });
        run.events.send(Event::PhaseEnded { name: NAME.into(), status, took: began.elapsed() });
        code
    }
}
