//! One attempt: the whole job on one runner.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures::future::try_join_all;

use super::{
    active_job::{ActiveJob, Reuse},
    cards::CardSession,
    exports::{self, Exporter},
    files::ArtifactCollector,
    github::status,
    job_run::{self, JobRun},
    passed_items::PassedItems,
    phases::PhaseRunner,
    scope::JobScope,
};
use crate::{
    base::blocking,
    cards::ids,
    model::{Coverage, Event, Fault, FaultKind, Grace, Outcome, PhaseResult, Status, Tested, cancel},
    plan::{Beginning, CodePart, CommitMatch, Digester, ExportPlan, Inputs, Precedent, RunnerPlan, ShellMode},
    runner::{Context, Runner, StartedJob},
    source::Layer,
    spec::config::NamedRunner,
    store::{exports::ExportJournal, home::digest_key},
};

/// How long after a cancel the run waits for the job's processes to end.
const HALT: Duration = cancel::LAST_ARTIFACTS.saturating_add(Duration::from_millis(700));

pub struct Attempt<'a> {
    pub run: &'a JobRun,
    pub named: &'a NamedRunner,
    pub runner: Arc<dyn Runner>,
    pub context: Context,
    /// Those of the run's earlier attempts.
    pub earlier_phases: &'a [PhaseResult],
    pub earlier_failures: &'a Precedent,
}

pub struct AttemptEnd {
    pub outcome: Outcome,
    /// Absent if it did not reach the phases.
    pub inputs: Option<Inputs>,
    pub phases: Vec<PhaseResult>,
    /// The phase under which a card became unhealthy.
    pub lost_card_in: Option<String>,
}

impl AttemptEnd {
    fn before_phases(outcome: Outcome) -> Self {
        Self { outcome, inputs: None, phases: Vec::new(), lost_card_in: None }
    }
}

/// A job that has its place to run in.
struct Ready {
    runner_plan: Arc<RunnerPlan>,
    layers: Vec<Layer>,
    started: StartedJob,
    inputs: AttemptInputs,
    passed_items: PassedItems,
}

/// The code that the phases run on.
struct UnderTest<'a> {
    layers: &'a [Layer],
    commit: CommitMatch,
    tested: Tested,
}

impl Attempt<'_> {
    /// Starts the job, runs its phases, collects its artifacts, stores its exports and halts it.
    pub async fn run(self) -> AttemptEnd {
        let interrupts = self.context.interrupts(self.context.loss.clone());
        let Ready { runner_plan, layers, started, inputs, passed_items } =
            match interrupts.guard(Grace::NONE, Box::pin(self.start())).await {
                Ok(started) => started,
                Err(outcome) => {
                    self.halt().await;
                    return AttemptEnd::before_phases(outcome);
                }
            };
        let AttemptInputs { inputs, commit, tested, digester, .. } = inputs;
        let reuse = Reuse { inputs: tested.inputs.clone(), digester, passed_items };
        let job = ActiveJob::new(self.context.clone(), runner_plan, started.executor, reuse);
        let mut cards = CardSession::new(&job, started.cards);
        let end = match cards.check_if_fixed().await {
            Ok(()) => {
                job.events.send(Event::JobStarted { cards: ids(cards.leased()) });
                job.events.send(Event::TestedKnown(tested.clone()));
                let mut scope = JobScope::new(&job, started.host, &layers);
                let under_test = UnderTest { layers: &layers, commit, tested };
                let outcome = Box::pin(self.work(&job, &mut cards, &mut scope, under_test)).await;
                let lost_card_in = job.lost_card_in.get().cloned();
                AttemptEnd { outcome, inputs: Some(inputs), phases: scope.phases, lost_card_in }
            }
            Err(outcome) => AttemptEnd::before_phases(outcome),
        };
        if self.halt().await {
            cards.release_after_halt().await;
        }
        end
    }

    async fn start(&self) -> Result<Ready, Outcome> {
        let JobRun { plan, sources, .. } = self.run;
        let runner_plan = Arc::new(RunnerPlan::new(plan, self.named, Some(&self.runner.host()))?);
        plan.check_leave(self.named, &runner_plan)?;
        let exports = ExportPlan::all(plan, &runner_plan.scope)?;
        if plan.coverage() == Coverage::Whole && plan.request.shell != ShellMode::Only {
            Box::pin(exports::try_stores(&exports, plan, &self.export_journal())).await?;
        }
        let fetching = async {
            let _pause = self.run.clock.pause(runner_plan.longest_source_wait());
            let layers = sources.fetch(&runner_plan.sources).await?;
            let checked = plan.check_sources_are_same(&code_of(&layers));
            checked.map_err(|error| FaultKind::Request.because(error.to_string()))?;
            Ok(layers)
        };
        let started = self.runner.start(runner_plan.clone(), Box::pin(fetching)).await?;
        // They have been fetched by now.
        let layers = sources.fetch(&runner_plan.sources).await?;
        let mut inputs = AttemptInputs::find(self.run, self.named, &runner_plan, &started, &layers).await?;
        status::check(self.run, &inputs.commit, &exports, &mut inputs.tested).await?;
        job_run::save(self.run, Some((&inputs.inputs, &self.named.name))).await;
        let passed_items = PassedItems::find(self.run, &inputs.tested, inputs.is_code_known, self.earlier_phases).await;
        Ok(Ready { runner_plan, layers, started, inputs, passed_items })
    }

    async fn work<'j>(
        &self,
        job: &'j ActiveJob,
        cards: &mut CardSession<'j>,
        scope: &mut JobScope<'j>,
        mut under_test: UnderTest<'_>,
    ) -> Outcome {
        let phases = PhaseRunner::new(job, cards, scope, self.run.terminal.as_deref(), self.earlier_phases);
        if job.plan.request.shell == ShellMode::Only {
            return phases.run_only_shell().await;
        }
        let (mut outcome, outputs) = phases.run_all().await;
        if outcome.is_success() {
            outcome = self.doubt_about_a_pass(&scope.phases).unwrap_or(outcome);
        }
        let tested = &mut under_test.tested;
        tested.outputs = outputs;
        let mut items = scope.phases.iter().flat_map(|phase| &phase.items);
        if tested.has_all_files() && items.any(|item| item.reused.is_some()) {
            tested.coverage = Coverage::Reused;
        }
        // Their values may name the cards, so they are filled in while the cards are held.
        let (outcome, mut exports) = match outcome {
            Outcome::Passed => match ExportPlan::all(&job.plan, &scope.current(cards)) {
                Ok(exports) => (outcome, exports),
                Err(invalid) => (invalid.into(), Vec::new()),
            },
            _ => (outcome, Vec::new()),
        };
        if !exports.is_empty() && !tested.has_all_files() {
            job.events.note("nothing is exported, since only a part of the job has run");
            exports.clear();
        }
        if tested.outdated {
            for export in exports.extract_if(.., |export| !export.names_the_commit) {
                job.events
                    .note(format!("the export {} is not made, since it could replace one of newer code", export.name));
            }
        }
        let collector = ArtifactCollector { job, directory: &self.run.artifacts, exports_follow: !exports.is_empty() };
        let collected = collector.release_and_collect(cards, scope).await;
        if let Err(outcome) = self.confirm(job, under_test, &outcome, &exports).await {
            return outcome;
        }
        match collected {
            Ok(()) => {
                let journal = self.export_journal();
                Box::pin(Exporter { job, journal }.export(&exports)).await.err().unwrap_or(outcome)
            }
            Err(trouble) if outcome.is_success() => trouble,
            Err(trouble) => {
                job.events.warn(format!("not all artifacts were collected: {}", trouble.reason().unwrap_or_default()));
                outcome
            }
        }
    }

    /// A job that has failed before must not pass by leaving out what failed.
    fn doubt_about_a_pass(&self, phases: &[PhaseResult]) -> Option<Outcome> {
        let plan = &self.run.plan;
        let of_rerun = plan.request.rerun.as_ref().and_then(|rerun| rerun.precedent.first_untested(&plan.job, phases));
        if let Some((run, what)) = of_rerun {
            let why = format!("run {run} cannot be repeated exactly: {what}, and has not run now");
            return Some(FaultKind::Request.because(why).into());
        }
        let (runner, what) = self.earlier_failures.first_untested(&plan.job, phases)?;
        Some(Outcome::failed(format!("the failure on {runner} stands: {what}, and has not run on {}", self.named.name)))
    }

    /// Fails if the phases did not run on the code that the verdict and the exports would be about.
    async fn confirm(
        &self,
        job: &ActiveJob,
        UnderTest { layers, commit, mut tested }: UnderTest<'_>,
        outcome: &Outcome,
        exports: &[ExportPlan],
    ) -> Result<(), Outcome> {
        // These checks do not need the runner.
        let interrupts = self.run.interrupts();
        // Also after a cancel or the loss of the runner, since the passes until then may be used again.
        let checking = try_join_all(layers.iter().map(Layer::check_intact));
        if let Err(trouble) = interrupts.guard(Grace::ARTIFACTS, checking).await {
            job.events.send(Event::TestedUnknown);
            return if outcome.status() == Status::Cancelled { Ok(()) } else { Err(trouble) };
        }
        let mut checked = Ok(());
        if outcome.status().is_verdict() {
            let checking = status::check(self.run, &commit, exports, &mut tested);
            checked = interrupts.guard(Grace::ARTIFACTS, checking).await;
        }
        job.events.send(Event::TestedKnown(tested));
        checked
    }

    fn export_journal(&self) -> ExportJournal {
        ExportJournal::in_directory(&self.run.home.work(&self.run.plan.run_id))
    }

    /// Returns whether the job's processes are known to be gone.
    async fn halt(&self) -> bool {
        self.run.until_after_cancel(HALT, self.runner.halt()).await.unwrap_or(false)
    }
}

pub struct AttemptInputs {
    pub inputs: Inputs,
    pub commit: CommitMatch,
    pub tested: Tested,
    pub digester: Digester,
    pub is_code_known: bool,
}

impl AttemptInputs {
    /// Fails if the run is a rerun, and they are not those of the run that it repeats.
    pub async fn find(
        run: &JobRun,
        named: &NamedRunner,
        runner_plan: &RunnerPlan,
        started: &StartedJob,
        layers: &[Layer],
    ) -> Result<Self, Fault> {
        let plan = &*run.plan;
        let runner = &named.name;
        let mut code = code_of(layers);
        let mounts = run.sources.mounted_code(mounted_directories(runner_plan)).await;
        let home = run.home.clone();
        let key = blocking(move || digest_key(&home)).await;
        let key = key.map_err(|error| FaultKind::Disk.io("cannot write in jobrun's home", &error))?;
        let mut inputs =
            Inputs::of(plan).with_runner_plan(plan, runner_plan, runner, &started.image, &code).in_home(&key, &mounts);
        let cards = started.cards.as_ref().map_or(0, |cards| cards.pool.cards.len());
        inputs.cards = runner_plan.devices.as_ref().and_then(|devices| plan.card_count_as_input(devices, cards));
        let commits = |layer: &Layer| Some((layer.name.to_string(), layer.git.as_ref()?.commits.clone()));
        inputs.commits = layers.iter().filter_map(commits).collect();
        plan.check_is_same(&inputs).map_err(|error| FaultKind::Request.because(error.to_string()))?;
        // Without a container, such a link leads to files that nothing keeps track of.
        for (part, _) in code.iter_mut().zip(layers).filter(|(_, layer)| layer.links_out && !started.host.container) {
            part.digest = None;
        }
        code.extend(mounts);

        let digester = Digester::new(plan, key);
        let commit = CommitMatch::of(plan, named, runner_plan, &code);
        for layer in layers.iter().filter(|layer| layer.is_outdated()) {
            run.events.note(format!("source {}: it has moved on, and this run has the recorded commits", layer.name));
        }
        let is_outdated = layers.iter().any(Layer::is_outdated);
        let beginning = Beginning {
            plan,
            runner_plan,
            runner,
            host: &started.host,
            inputs: &inputs,
            code: &code,
            commit: &commit,
            is_outdated,
        };
        let wants_reuse = plan.request.skip_passed || plan.request.rerun.iter().any(|rerun| !rerun.phases.is_empty());
        let is_code_known = beginning.is_code_known();
        if wants_reuse && !is_code_known {
            run.events.note(
                "all items run, since the code is not known to be the same; put it into `sources`, or give --sha",
            );
        }
        Ok(Self { tested: beginning.tested(&digester), inputs, commit, digester, is_code_known })
    }
}

fn code_of(layers: &[Layer]) -> Vec<CodePart> {
    let part = |layer: &Layer| CodePart {
        title: format!("the source {}", layer.name),
        digest: Some(layer.digest.clone()),
        version: layer.version.clone(),
        into: Some(layer.into.clone()),
    };
    layers.iter().map(part).collect()
}

fn mounted_directories(runner_plan: &RunnerPlan) -> Vec<PathBuf> {
    let host = &runner_plan.container.options.host;
    let binds = host.binds.iter().filter_map(|bind| bind.split(':').next());
    let mounts = host.mounts.iter().map(|mount| mount.source.as_str());
    binds.chain(mounts).filter(|source| source.starts_with('/')).map(PathBuf::from).collect()
}
