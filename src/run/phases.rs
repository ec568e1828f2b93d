//! Decides which phases run, and what their ends mean for the job.

use tokio::time::Instant;

use super::{
    active_job::ActiveJob,
    affected::AffectedState,
    card_session::CardSession,
    items::ItemRunner,
    job_scope::JobScope,
    phase_env::PhaseEnv,
    script::{Script, ScriptRunner},
    shell::{ShellOpener, UserTerminal},
};
use crate::{
    base::{invalid::Invalid, units::seconds},
    devices::id_texts,
    lang::expr::{Data, Scope, Truth, Value},
    model::{clock::Grace, event::Event, outcome::Outcome, result::PhaseResult},
    plan::{ShellMode, Step},
    runner::AfterRelease,
    spec::job::{Phase, When},
};

/// The name that is known only while the job holds cards.
const CARD_IDS: &str = "devices.ids";

pub struct PhaseRunner<'a, 'j> {
    job: &'j ActiveJob,
    cards: &'a mut CardSession<'j>,
    scope: &'a mut JobScope<'j>,
    terminal: Option<&'a dyn UserTerminal>,
    env: PhaseEnv,
    affected: AffectedState,
    /// The first thing that went wrong, or a cancel.
    outcome: Outcome,
}

/// What a phase is to do, once the cards and names that it needs are there.
enum Work {
    /// Its condition does not hold.
    Skip,
    Script,
    Items(Vec<Value>),
}

impl<'a, 'j> PhaseRunner<'a, 'j> {
    pub fn new(
        job: &'j ActiveJob,
        cards: &'a mut CardSession<'j>,
        scope: &'a mut JobScope<'j>,
        terminal: Option<&'a dyn UserTerminal>,
    ) -> Self {
        Self {
            job,
            cards,
            scope,
            terminal,
            env: PhaseEnv::default(),
            affected: AffectedState::Unknown,
            outcome: Outcome::Passed,
        }
    }

    pub async fn run_all(mut self) -> Outcome {
        let job = self.job;
        job.renew_deadline(Grace::NONE).await;
        for (index, phase) in job.plan.job.phases.iter().enumerate() {
            self.notice_interruption();
            let mut result = PhaseResult::skipped(&phase.name);
            if let Some(grace) = self.grace_for(index) {
                let outcome = self.run_phase(index, grace, &mut result).await;
                if self.outcome.is_success() && !outcome.is_success() && !result.allowed {
                    self.offer_shell(phase, &result, &outcome).await;
                    self.outcome = outcome;
                }
            }
            self.scope.phases.push(result.clone());
            job.events.send(Event::PhaseConcluded(result.into()));
        }
        job.interrupts.cancel.outcome().unwrap_or(self.outcome)
    }

    /// In place of the phases.
    pub async fn run_only_shell(self) -> Outcome {
        match self.cards.take(Grace::NONE).await {
            Ok(()) => self.shell_opener().open_instead_of_phases().await,
            Err(outcome) => outcome,
        }
    }

    fn notice_interruption(&mut self) {
        let interrupts = &self.job.interrupts;
        if let Some(cancelled) = interrupts.cancel.outcome() {
            self.outcome = cancelled;
        } else if self.outcome.is_success()
            && let Some(interruption) = interrupts.now(Grace::NONE)
        {
            self.outcome = interruption;
        }
    }

    /// How long a phase may go on once the run is ending. None if it is not to run.
    fn grace_for(&self, index: usize) -> Option<Grace> {
        let when = self.job.plan.job.phases[index].when;
        let cancel = if when == When::Always { Grace::LAST_PHASES } else { Grace::NONE }.cancel;
        if self.outcome.is_success() {
            return (when != When::Failure).then_some(Grace { cancel, ..Grace::NONE });
        }
        let is_cancelled = matches!(self.outcome, Outcome::Cancelled(_));
        if when == When::Success || when == When::Failure && is_cancelled {
            return None;
        }
        let grace = Grace { cancel, ..Grace::LAST_PHASES };
        if self.job.interrupts.now(grace).is_some() || !self.job.is_usable() {
            return None;
        }
        let may_wait_for_cards =
            !is_cancelled && !matches!(self.outcome, Outcome::TimedOut(_)) && !self.cards.was_denied();
        if self.needs_cards(index) && self.cards.leased().is_empty() && !may_wait_for_cards {
            return None;
        }
        Some(grace)
    }

    async fn run_phase(&mut self, index: usize, grace: Grace, result: &mut PhaseResult) -> Outcome {
        let job = self.job;
        let phase = &job.plan.job.phases[index];
        let items = match self.prepare(index, grace).await {
            Ok(Work::Skip) => return Outcome::Passed,
            Ok(Work::Script) => None,
            Ok(Work::Items(items)) => Some(items),
            Err(outcome) => {
                result.status = outcome.status();
                job.events.send(Event::PhaseFailed { outcome: outcome.clone() });
                return outcome;
            }
        };
        let began = Instant::now();
        result.start = job.clock.offset(began);
        result.devices = id_texts(self.cards.leased());
        job.events.send(Event::PhaseStarted { name: phase.name.clone() });
        let outcome = match items {
            Some(items) => self.run_items(phase, &items, grace, result).await,
            None => self.run_script(phase, grace, result).await,
        };
        let outcome = outcome.unwrap_or_else(Outcome::from);
        result.status = outcome.status();
        result.seconds = seconds(began.elapsed());
        if !outcome.is_success() {
            job.events.send(Event::PhaseFailed { outcome: outcome.clone() });
        }
        job.events.send(Event::PhaseEnded { name: phase.name.clone(), status: result.status, took: began.elapsed() });
        outcome
    }

    /// Learns the names that a phase uses, and takes or gives back the cards.
    ///
    /// Its condition is asked after each step, so that a skipped phase costs as little as it can.
    async fn prepare(&mut self, index: usize, grace: Grace) -> Result<Work, Outcome> {
        let job = self.job;
        let phase = &job.plan.job.phases[index];
        let needs_cards = self.needs_cards(index);
        let condition_needs_cards = needs_cards && phase.condition.iter().any(|condition| condition.0.uses(CARD_IDS));
        if !condition_needs_cards && self.is_ruled_out(phase)? {
            return Ok(Work::Skip);
        }
        job.interrupts.guard(grace, self.affected.learn_for(phase, job, self.scope)).await?;
        if !condition_needs_cards && self.is_ruled_out(phase)? {
            return Ok(Work::Skip);
        }
        if needs_cards && !self.has_empty_list(phase)? {
            self.cards.take(grace).await?;
            if self.is_ruled_out(phase)? {
                return Ok(Work::Skip);
            }
        } else if !self.may_need_cards_from(index + 1) {
            self.cards.give_back(AfterRelease::RunPhases, grace).await?;
        }
        if !grace.deadline.is_zero() {
            job.renew_deadline(grace).await;
        }
        Ok(match &phase.each {
            Some(each) => Work::Items(self.names().items(each)?),
            None => Work::Script,
        })
    }

    async fn run_script(&self, phase: &Phase, grace: Grace, result: &mut PhaseResult) -> Result<Outcome, Invalid> {
        let step = Step::new(&self.job.plan, phase, &self.names())?;
        let cards = self.cards.leased();
        let script =
            Script { phase, step: &step, grace, title: &phase.name, item: None, cards, events: &self.job.events };
        let end = self.scripts().run(&script, None).await;
        let outcome = end.outcome();
        result.flaky = end.is_flaky();
        result.attempts = end.attempts;
        result.allowed = end.allowed;
        result.exit_code = end.exit_code;
        result.outputs = end.outputs;
        result.last_lines = end.last_lines;
        Ok(outcome)
    }

    async fn run_items(
        &self,
        phase: &Phase,
        items: &[Value],
        grace: Grace,
        result: &mut PhaseResult,
    ) -> Result<Outcome, Invalid> {
        Ok(ItemRunner::new(self.scripts(), self.scope, phase, grace, items)?.run_all(result).await)
    }

    /// Opens a shell if one was asked for, and there is still a place to open it in.
    async fn offer_shell(&self, phase: &Phase, result: &PhaseResult, outcome: &Outcome) {
        let is_wanted =
            self.job.plan.request.shell == ShellMode::OnFailure && !matches!(outcome, Outcome::Cancelled(_));
        if is_wanted && self.job.is_usable() && !self.job.interrupts.is_runner_lost() {
            self.shell_opener().open_after_failure(phase, result).await;
        }
    }

    /// A condition that is still pending does not rule a phase out. One about `item` is asked again for each.
    fn is_ruled_out(&self, phase: &Phase) -> Result<bool, Invalid> {
        Ok(self.names().holds(phase.condition.as_ref())? == Truth::False)
    }

    /// Whether it is known, without the cards, that the phase has `each` and no item.
    fn has_empty_list(&self, phase: &Phase) -> Result<bool, Invalid> {
        let Some(each) = &phase.each else { return Ok(false) };
        let mut expressions = each.iter().flat_map(Data::templates).flat_map(|template| template.expressions());
        Ok(!expressions.any(|expression| expression.uses(CARD_IDS)) && self.names().items(each)?.is_empty())
    }

    fn needs_cards(&self, index: usize) -> bool {
        self.job.site.devices.as_ref().is_some_and(|devices| devices.needed[index])
    }

    /// Whether the phase with this index or a later one may yet need the cards.
    fn may_need_cards_from(&self, first: usize) -> bool {
        let may_run = |phase: &Phase| {
            let is_due = self.outcome.is_success() || phase.when != When::Success;
            is_due && !self.is_ruled_out(phase).unwrap_or(false)
        };
        let mut later = self.job.plan.job.phases.iter().enumerate().skip(first);
        later.any(|(index, phase)| self.needs_cards(index) && may_run(phase))
    }

    fn names(&self) -> Scope {
        self.scope.current(self.cards)
    }

    fn scripts(&self) -> ScriptRunner<'_> {
        ScriptRunner { job: self.job, cards: self.cards, env: &self.env }
    }

    fn shell_opener(&self) -> ShellOpener<'_> {
        ShellOpener { scripts: self.scripts(), scope: self.scope, terminal: self.terminal }
    }
}
