//! One attempt: the whole job on one runner.

use std::{
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use indexmap::IndexMap;

use super::Run;
use crate::{
    devices::{Card, ids},
    lang::expr::{Scope, Value},
    model::{cancel, clock::Grace, event::Event, outcome::Outcome, result::PhaseResult},
    plan::{HostFacts, Progress, ShellMode, Site},
    runner::{Context, Executor, JobCards, Lease, Runner, StartedJob},
    scripts::Mark,
    source::Layer,
    spec::config::NamedRunner,
};

/// The container outlasts jobrun's own deadline by this much, so that jobrun can act first.
const DEADLINE_MARGIN: Duration = Duration::from_secs(6);

pub struct Attempt<'a> {
    pub run: &'a Run,
    pub runner: Arc<dyn Runner>,
    pub executor: Arc<dyn Executor>,
    pub host: HostFacts,
    pub cards: Option<JobCards>,
    pub site: Arc<Site>,
    pub scratch: PathBuf,
    pub layers: Vec<Layer>,
    marks: Mark,
    launches: AtomicU64,
    pub state: Mutex<State>,
}

/// What the phases have left for later ones.
#[derive(Default)]
pub struct State {
    pub phases: Vec<PhaseResult>,
    pub env: IndexMap<String, String>,
    /// The newest first.
    pub path: Vec<String>,
    /// Set when a phase's processes could not be ended, after which no other may start.
    pub unfit: bool,
    pub lease: Option<Lease>,
    /// With whether a phase has asked for it, which makes it final.
    pub affected: Option<(Value, bool)>,
    /// Set when cards did not come, so that no later phase waits for them again.
    pub denied_cards: bool,
}

pub struct AttemptEnd {
    pub outcome: Outcome,
    pub has_reached_phases: bool,
}

impl Run {
    /// Gets the job ready on `runner`, runs its phases and collects its artifacts.
    pub(super) async fn attempt_on(
        &self,
        named: &NamedRunner,
        runner: Arc<dyn Runner>,
        context: &Context,
    ) -> AttemptEnd {
        let getting_ready = async {
            let site = Arc::new(Site::new(&self.plan, named, Some(&runner.host()))?);
            let fetching = async {
                let _pause = self.clock.pause(site.longest_source_wait());
                self.sources.fetch(&site.sources).await
            };
            let started = runner.start(site.clone(), Box::pin(fetching)).await?;
            let layers = self.sources.fetch(&site.sources).await?;
            Ok((site, layers, started))
        };
        let (site, layers, StartedJob { executor, host, cards }) =
            match self.guarded(Some(&*runner), Grace::NONE, getting_ready).await {
                Ok(ready) => ready,
                Err(outcome) => {
                    self.halt(&*runner).await;
                    return AttemptEnd { outcome, has_reached_phases: false };
                }
            };
        let (launches, state) = Default::default();
        let (marks, scratch) = (context.marks, context.scratch.clone());
        let attempt =
            Attempt { run: self, runner, executor, host, cards, site, scratch, layers, marks, launches, state };
        let is_early = attempt.cards.is_some() && attempt.supply().is_none();
        let seated = if is_early { attempt.take_cards(Grace::NONE).await } else { Ok(()) };
        let has_reached_phases = seated.is_ok();
        let (outcome, collected) = match seated {
            Ok(()) => {
                self.events.send(Event::JobStarted { cards: ids(&attempt.leased()) });
                match self.plan.request.shell {
                    ShellMode::Only => (attempt.only_shell().await.err().unwrap_or(Outcome::Passed), Ok(())),
                    _ => (attempt.run_phases().await, attempt.finish().await),
                }
            }
            Err(outcome) => (outcome, Ok(())),
        };
        self.halt(&*attempt.runner).await;
        attempt.close_lease(tokio::time::Instant::now());
        let outcome = match collected {
            Ok(()) => outcome,
            Err(trouble) if outcome.is_success() => trouble,
            Err(trouble) => {
                self.events.warn(format!("not all artifacts were collected: {}", trouble.reason().unwrap_or_default()));
                outcome
            }
        };
        AttemptEnd { outcome, has_reached_phases }
    }

    async fn halt(&self, runner: &dyn Runner) {
        tokio::select! {
            () = runner.halt() => {}
            _ = self.cancel.strictly_after(cancel::LAST_ARTIFACTS + Duration::from_millis(700)) => {}
        }
    }

    /// Resolves when work with this much grace must stop.
    pub(super) async fn interruption(&self, runner: Option<&dyn Runner>, grace: Grace) -> Outcome {
        tokio::select! {
            biased;
            outcome = self.cancel.after(grace.cancel) => outcome,
            outcome = self.clock.after(grace.deadline) => outcome,
            Some(outcome) = futures::future::OptionFuture::from(runner.map(Runner::lost)) => outcome,
        }
    }

    pub(super) async fn guarded<T>(
        &self,
        runner: Option<&dyn Runner>,
        grace: Grace,
        work: impl Future<Output = Result<T, Outcome>>,
    ) -> Result<T, Outcome> {
        tokio::select! {
            biased;
            outcome = self.interruption(runner, grace) => Err(outcome),
            done = work => done,
        }
    }
}

impl Attempt<'_> {
    pub async fn guarded<T>(&self, grace: Grace, work: impl Future<Output = Result<T, Outcome>>) -> Result<T, Outcome> {
        self.run.guarded(Some(&*self.runner), grace, work).await
    }

    /// Tells the runner how long work with this much grace may go on.
    pub async fn allow(&self, grace: Grace) {
        self.executor.set_deadline(self.run.clock.left(grace.deadline) + DEADLINE_MARGIN).await;
    }

    pub fn new_mark(&self) -> Mark {
        self.marks.nth(self.launches.fetch_add(1, Ordering::Relaxed))
    }

    pub fn scope(&self) -> Scope {
        self.scope_on(&self.leased())
    }

    /// The names as a script sees them that is told of `leased`.
    pub fn scope_on(&self, leased: &[Card]) -> Scope {
        let (state, found) =
            (self.state.lock().unwrap(), Vec::from_iter(self.layers.iter().map(|layer| layer.name.clone())));
        let (phases, affected) = (&state.phases, state.affected.as_ref().map(|(groups, _)| groups));
        Progress {
            host: &self.host,
            found: &found,
            phases,
            affected,
            pool: self.cards.as_ref().map_or(&[], |cards| &cards.pool.cards),
            leased,
        }
        .scope(&self.run.plan.job, &self.site)
    }
}
