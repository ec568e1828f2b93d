//! What a run has when its work is a wrapped command, or one job of a wrapped agent.

use std::{sync::Arc, time::Duration};

use nix::unistd::Pid;
use tokio::time::{Instant, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    blame::Blame,
    callers::Callers,
    cards::{CommandCards, Grant},
    held_cards::Wanted,
    machine::LazyMachine,
    printer::WrapPrinter,
    proxy::Session,
    settings::WrapSettings,
    wrapper::Wrapper,
};
use crate::{
    cards::{Card, HELD_CARDS_VARIABLE, ids, joined},
    forge::ci_agent::Trigger,
    machine::Tenant,
    model::{
        AttemptResult, Event, FOR_EVER, Grace, Interrupts, Loss, Outcome, RunResult,
        cancel::{self, Cancel},
    },
    plan::secrets_of,
    run::{Run, RunEnd, RunSettings},
    store::home::new_run_id,
};

/// How long the end of a run waits for the engine to remove things. The watchdog does the rest.
const MAX_REMOVAL: Duration = Duration::from_secs(30);

/// What a run is about.
pub struct Subject {
    name: String,
    trigger: Trigger,
    callers: Callers,
}

pub struct WrappedRun<'a> {
    pub run: Arc<Run>,
    pub interrupts: Interrupts,
    pub callers: Callers,
    pub blame: Arc<Blame>,
    session: Arc<Session>,
    wrapper: &'a Wrapper,
    machine: Arc<LazyMachine>,
    cards: Arc<CommandCards>,
    /// Reaches the engine while the command starts.
    connecting: AbortOnDropHandle<()>,
}

/// Environment variables, with None for one that is unset.
pub type Variables = Vec<(String, Option<String>)>;

impl Subject {
    pub fn new(name: String, trigger: Trigger) -> Self {
        Self { name, trigger, callers: Callers::default() }
    }

    /// The command's words are not stored, since they may have a secret.
    pub fn run_settings(&self, settings: &WrapSettings, cancel: Cancel) -> RunSettings {
        let Self { name, trigger, callers } = self;
        let account = &settings.environment.account;
        let secrets = secrets_of(None, &settings.environment);
        let mut result = RunResult {
            wrapped: true,
            runner: Some(settings.runner.name.clone()),
            repo: trigger.repo.as_deref().map(str::to_owned),
            pr: trigger.pr,
            sha: trigger.sha.as_deref().map(str::to_owned),
            user: Some(account.name.clone().unwrap_or(account.uid.to_string())),
            priority: Some(settings.priority.to_string()),
            ..RunResult::begin(&new_run_id(), name)
        };
        result.mask(&secrets);
        let pull_request = result.repo.as_ref().zip(result.pr).map(|(repo, number)| format!(" for {repo}#{number}"));
        RunSettings {
            about: format!("{}{} by {account}", result.job, pull_request.unwrap_or_default()),
            title: name.clone(),
            origin: "jobrun wrap".into(),
            config: settings.config.clone(),
            environment: settings.environment.clone(),
            home: settings.home.clone(),
            destinations: settings.destinations.clone(),
            listener: Box::new(WrapPrinter::new(secrets.clone(), settings.is_agent.then(|| callers.clone()))),
            result,
            secrets,
            cancel,
        }
    }
}

impl<'a> WrappedRun<'a> {
    /// From now on, the socket's calls belong to this run.
    pub fn begin(wrapper: &'a Wrapper, run: Arc<Run>, subject: &Subject, loss: Loss) -> Self {
        let settings = &wrapper.settings;
        run.clock.set_timeout(settings.timeout.unwrap_or(FOR_EVER));
        let machine = Arc::new(LazyMachine::new(settings.clone(), run.clone()));
        let wrapped_engine = Some(settings.endpoint.clone());
        let tenant = Tenant { run: run.clone(), mark: wrapper.mark, loss: loss.clone(), image: None, wrapped_engine };
        let cards = Arc::new(CommandCards::new(machine.clone(), tenant));
        let callers = subject.callers.clone();
        let blame = Arc::<Blame>::default();
        let session = Arc::new(Session::new(
            machine.clone(),
            cards.clone(),
            callers.clone(),
            blame.clone(),
            wrapper.proxy.sockets.clone(),
        ));
        wrapper.directory.fill(|| wrapper.builders.copy_in()).ok();
        wrapper.proxy.set_session(Some(session.clone()));
        let connecting = AbortOnDropHandle::new(tokio::spawn({
            let machine = machine.clone();
            async move { _ = machine.engine().await }
        }));
        Self { interrupts: run.interrupts(loss), run, session, wrapper, machine, cards, callers, blame, connecting }
    }

    /// Waits for the cards of `--devices`, and gives the command's variables. `waiter` is told what the wait is for.
    pub async fn take_own_cards(
        &self,
        waiter: Option<Pid>,
        give_up: impl Future<Output = Outcome>,
    ) -> Result<Variables, Outcome> {
        let wrapper = self.wrapper;
        let Some((kind, count)) = &wrapper.settings.devices else { return Ok(wrapper.variables.values()) };
        let _caller = self.callers.add(waiter);
        let is_given_up = CancellationToken::new();
        let finding = async {
            // Without it, the run stands in the queue as a `host` job does.
            self.machine.engine().await.ok();
            self.machine.pool(kind).await
        };
        let taking = async {
            let pool = is_given_up.run_until_cancelled(finding).await.ok_or(Outcome::Passed)??;
            let taken = self.blame.waiting(self.cards.take(&pool, &Wanted::Own(*count), &is_given_up)).await;
            self.run.events.flush().await;
            taken
        };
        let mut taking = std::pin::pin!(taking);
        let interrupted = tokio::select! {
            grant = &mut taking => return Ok(card_variables(wrapper, Some(&grant?))),
            outcome = self.interrupts.wait(Grace::NONE) => outcome,
            outcome = give_up => outcome,
        };
        is_given_up.cancel();
        taking.await.ok();
        Err(interrupted)
    }

    /// Removes what the command made, and with that its tickets. Its processes must have been ended.
    pub async fn release(&self) {
        self.connecting.abort();
        self.wrapper.builders.write_back();
        if !self.wrapper.settings.is_agent {
            self.wrapper.directory.give_up();
        }
        let removing = async {
            self.session.close().await;
            self.cards.abandon().await;
            self.run.undo().await
        };
        let removed = self.run.until_after_cancel(cancel::HISTORY, timeout(MAX_REMOVAL, removing)).await;
        if let Some(Ok(Err(fault))) = removed {
            self.run.events.warn(format!("{fault}; the watchdog tries again"));
        }
        self.cards.abandon().await;
        self.wrapper.proxy.set_session(None);
    }

    /// It follows [`Self::release`].
    pub fn conclude(self, outcome: Outcome) -> RunEnd {
        let settings = &self.wrapper.settings;
        // It says which machine the cards are in.
        let result = AttemptResult {
            runner: settings.runner.name.clone(),
            remote: !settings.endpoint.is_loopback(),
            drained: false,
            status: outcome.status(),
            fault: outcome.fault(),
            reason: outcome.reason().map(str::to_owned),
            start: 0.0,
            seconds: self.run.clock.offset(Instant::now()),
            phases: Vec::new(),
        };
        self.run.events.send(Event::AttemptEnded { result, next_runner: None });
        outcome.into()
    }
}

/// The command's variables under `--devices`. Without a grant they say that it has no card.
pub fn card_variables(wrapper: &Wrapper, grant: Option<&Grant>) -> Variables {
    let Some((kind, _)) = &wrapper.settings.devices else { return wrapper.variables.values() };
    let outside = &wrapper.settings.environment;
    let cards: Vec<Card> = grant.iter().flat_map(|grant| &grant.cards).map(|held| held.card.clone()).collect();
    let mut variables = wrapper.variables.clone();
    let own = ("JOBRUN_DEVICES".to_owned(), joined(&ids(&cards), ","));
    for (name, value) in kind.variables(&cards, false).into_iter().chain([own]) {
        variables.change(&name, Some(value), outside);
    }
    kind.narrowing_env.iter().for_each(|name| variables.change(name, None, outside));
    let held = cards.iter().map(|card| format!("{}:{}", kind.name, card.id)).chain(outside.get(HELD_CARDS_VARIABLE));
    let mut values = variables.values();
    values.push((HELD_CARDS_VARIABLE.into(), Some(Vec::from_iter(held).join(" "))));
    values
}
