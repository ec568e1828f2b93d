//! One run of `jobrun wrap`: its record, its cards, and the removal of what its command made.

use std::{sync::Arc, time::Duration};

use nix::unistd::Pid;
use tokio::time::{Instant, timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Wrapper,
    cards::{CommandCards, Grant},
    folder::SocketFolder,
    held_cards::Wanted,
    machine::WrapMachine,
    printer::{WaitingProcesses, WrapPrinter},
    proxy::Session,
    settings::WrapContext,
};
use crate::{
    cards::{Card, HELD_CARDS_VARIABLE, ids, joined},
    forge::ci_agent::Trigger,
    model::{
        Interrupts,
        cancel::{self, Cancel},
        clock::{Clock, Grace},
        event::Event,
        listener::Events,
        outcome::{Fault, FaultKind, Outcome},
        result::{AttemptResult, RunResult},
    },
    plan::secrets_of,
    report::RecordSettings,
    run::{NewRun, RunHistory, RunResources},
    store::home::{attempt_folder, new_run_id},
};

/// Stands for no timeout.
const FOR_EVER: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
/// How long the end of a run waits for the engine to remove things. The watchdog does the rest.
const MAX_REMOVAL: Duration = Duration::from_secs(30);

/// What a run is about.
pub struct Subject {
    pub name: String,
    pub trigger: Trigger,
    pub is_agents_job: bool,
}

pub struct WrappedRun {
    pub events: Events,
    pub interrupts: Interrupts,
    pub session: Arc<Session>,
    resources: RunResources,
    history: RunHistory,
    machine: Arc<WrapMachine>,
    cards: Arc<CommandCards>,
    waiting: WaitingProcesses,
    /// Reaches the engine while the command starts.
    connecting: Option<AbortOnDropHandle<()>>,
    /// False until all that the command made is gone.
    is_clean: bool,
}

/// Environment variables, with None for one that is unset.
pub type Variables = Vec<(String, Option<String>)>;

impl WrappedRun {
    /// From now on, the socket's calls belong to this run.
    pub async fn begin(wrapper: &Wrapper, subject: Subject, cancel: Cancel) -> Result<Self, Fault> {
        let settings = &wrapper.settings;
        let began = Instant::now();
        let secrets = secrets_of(None, &settings.environment);
        let mut result = first_result(wrapper, &subject);
        result.mask(&secrets);
        let run_id = result.run.clone();
        let waiting = WaitingProcesses::default();
        let listener = WrapPrinter::new(secrets.clone(), subject.is_agents_job.then(|| waiting.clone()));
        let record = RecordSettings {
            folder: settings.home.record(&run_id),
            max_log_bytes: settings.config.limits.log,
            secrets,
            destinations: wrapper.request.destinations.clone(),
            began,
        };
        let new_run = NewRun {
            result: result.clone(),
            title: subject.name.clone(),
            origin: "jobrun wrap".into(),
            limits: settings.config.limits,
            environment: &settings.environment,
        };
        let failed =
            |error| FaultKind::Disk.io(format!("cannot set up a run in {}", settings.home.state.display()), &error);
        let resources =
            RunResources::take(new_run, &settings.home, &cancel, record, Box::new(listener)).await.map_err(failed)?;
        let work = settings.home.work(&run_id);
        let scratch = attempt_folder(&work, 1);
        tokio::fs::create_dir(&scratch).await.and_then(|()| wrapper.folder.write_marker(&work)).map_err(failed)?;

        let events = resources.events.clone();
        let clock = Clock::start(began, settings.timeout.unwrap_or(FOR_EVER));
        let machine = Arc::new(WrapMachine::new(WrapContext {
            settings: settings.clone(),
            about: about(&result, wrapper),
            run_id,
            scratch,
            events: events.clone(),
            cancel: cancel.clone(),
            clock: clock.clone(),
            helpers: resources.watchdog.group(),
            watchdog: resources.watchdog.lifeline().map_err(failed)?,
        }));
        let cards = Arc::new(CommandCards::new(machine.clone()));
        let session = Arc::new(Session::new(machine.clone(), cards.clone(), waiting.clone()));
        wrapper.proxy.set_session(Some(session.clone()));
        let connecting = tokio::spawn({
            let machine = machine.clone();
            async move { _ = machine.engine().await }
        });
        Ok(Self {
            history: RunHistory::new(&settings.home, &events, &result),
            interrupts: Interrupts { cancel, clock, runner: None },
            connecting: Some(AbortOnDropHandle::new(connecting)),
            events,
            session,
            resources,
            machine,
            cards,
            waiting,
            is_clean: false,
        })
    }

    pub fn id(&self) -> &str {
        &self.machine.context.run_id
    }

    /// Waits for the cards of `--devices`, and gives the command's variables. `waiter` is told what the wait is for.
    pub async fn take_own_cards(
        &mut self,
        wrapper: &Wrapper,
        waiter: Option<Pid>,
        give_up: impl Future<Output = Outcome>,
    ) -> Result<Variables, Outcome> {
        let Some((kind, count)) = &wrapper.request.devices else { return Ok(wrapper.variables.values()) };
        let is_given_up = CancellationToken::new();
        let finding = async {
            match self.machine.engine().await {
                Err(fault) if wrapper.settings.endpoint.may_exist() => {
                    self.events.send(Event::OtherQueueLost { why: fault.reason })
                }
                _ => {}
            }
            self.machine.pool(kind).await
        };
        let taking = async {
            let pool = is_given_up.run_until_cancelled(finding).await.ok_or(Outcome::Passed)??;
            self.waiting.during(waiter, &self.events, self.cards.take(&pool, &Wanted::Own(*count), &is_given_up)).await
        };
        let mut taking = std::pin::pin!(taking);
        let interrupted = tokio::select! {
            grant = &mut taking => return Ok(card_variables(wrapper, Some(&grant?))),
            outcome = self.interrupts.wait(Grace::NONE) => outcome,
            outcome = give_up => outcome,
        };
        is_given_up.cancel();
        // It leaves the queue by itself.
        self.until_out_of_time(taking).await;
        Err(interrupted)
    }

    /// Removes what the command made, and then gives its cards back.
    pub async fn release(&mut self, are_processes_gone: bool) {
        self.connecting = None;
        if are_processes_gone {
            SocketFolder::remove_marker(&self.machine.context.settings.home.work(self.id()));
        } else {
            self.events.warn("some of the command's processes could not be ended");
        }
        let removing = async {
            self.session.close().await;
            let engine = self.machine.reached_engine();
            if let Some(engine) = engine {
                engine.remove_what_the_command_made().await?;
            }
            self.session.stop_watching().await;
            self.cards.give_back_all().await;
            match engine {
                Some(engine) => engine.clean().await,
                None => Ok(()),
            }
        };
        let removed = self.until_out_of_time(removing).await;
        if let Some(Err(fault)) = &removed {
            self.events.warn(format!("{fault}; the watchdog tries again"));
        }
        self.is_clean = removed == Some(Ok(()));
        if !self.is_clean {
            drop(self.session.stop_watching());
            self.cards.leave_to_watchdog();
        }
    }

    async fn until_out_of_time<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = timeout(MAX_REMOVAL, work) => done.ok(),
            _ = self.interrupts.cancel.strictly_after(cancel::HISTORY) => None,
        }
    }

    /// It follows [`Self::release`].
    pub async fn conclude(self, outcome: Outcome) -> RunResult {
        self.events.send(Event::AttemptEnded { result: self.attempt(&outcome), next_runner: None });
        let result = self.resources.recorder.call(|recorder| recorder.conclude(outcome, None, None)).await;
        let remembering = async {
            self.history.add(result.clone()).await;
            self.history.close().await;
        };
        tokio::select! {
            () = remembering => {}
            _ = self.interrupts.cancel.strictly_after(cancel::CLEANUP) => {}
        }
        if self.is_clean {
            self.resources.clean_up(&[]).await;
        } else {
            self.resources.leave_to_watchdog().await;
        }
        result
    }

    /// It says which machine the cards are in.
    fn attempt(&self, outcome: &Outcome) -> AttemptResult {
        let settings = &self.machine.context.settings;
        AttemptResult {
            runner: settings.runner.name.clone(),
            remote: !settings.endpoint.is_loopback(),
            status: outcome.status(),
            fault: outcome.fault(),
            reason: outcome.reason().map(str::to_owned),
            start: 0.0,
            seconds: self.interrupts.clock.offset(Instant::now()),
            phases: Vec::new(),
        }
    }
}

/// The command's words are not stored, since they may have a secret.
fn first_result(wrapper: &Wrapper, Subject { name, trigger, .. }: &Subject) -> RunResult {
    let account = &wrapper.settings.environment.account;
    RunResult {
        wrapped: true,
        repo: trigger.repo.as_deref().map(str::to_owned),
        pr: trigger.pr,
        sha: trigger.sha.as_deref().map(str::to_owned),
        user: Some(account.name.clone().unwrap_or(account.uid.to_string())),
        priority: Some(wrapper.settings.priority.to_string()),
        ..RunResult::begin(&new_run_id(), name)
    }
}

fn about(result: &RunResult, wrapper: &Wrapper) -> String {
    let pull_request = result.repo.as_ref().zip(result.pr).map(|(repo, number)| format!(" for {repo}#{number}"));
    format!("{}{} by {}", result.job, pull_request.unwrap_or_default(), wrapper.settings.environment.account)
}

/// The command's variables under `--devices`. Without a grant they say that it has no card.
pub fn card_variables(wrapper: &Wrapper, grant: Option<&Grant>) -> Variables {
    let Some((kind, _)) = &wrapper.request.devices else { return wrapper.variables.values() };
    let outside = &wrapper.settings.environment;
    let cards: Vec<Card> = grant.iter().flat_map(|grant| &grant.cards).map(|held| held.card.clone()).collect();
    let mut variables = wrapper.variables.clone();
    let own = ("JOBRUN_DEVICES".to_owned(), joined(&ids(&cards), ","));
    for (name, value) in kind.variables(&cards, false).into_iter().chain([own]) {
        variables.change(&name, Some(value), outside);
    }
    let held = cards.iter().map(|card| format!("{}:{}", kind.name, card.id)).chain(outside.get(HELD_CARDS_VARIABLE));
    let mut values = variables.values();
    values.push((HELD_CARDS_VARIABLE.into(), Some(Vec::from_iter(held).join(" "))));
    values
}
