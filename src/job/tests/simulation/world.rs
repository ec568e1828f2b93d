//! Plays a project's history. The runs, their records, the history database and the exports are real.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
    sync::Arc,
    time::Duration,
};

use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use super::{
    Tally,
    case::{Call, Code, CodeFrom, JobShape, Luck, Move, NAMES, Packing, StrictnessFrom, Trouble},
    job_file::Scripts,
    oracle::{Claims, Oracle, Truth},
};
use crate::{
    base::{Environment, Origin},
    cards::queue::fake::FakeBoard,
    job::{RunContext, run},
    lang::yaml,
    model::{NoListener, RunResult, Shard, cancel::Cancel},
    plan::{Foreign, Leave, Plan, Recipe, Request, RerunOptions},
    report::Destinations,
    runner::fake::FakeMachine,
    spec::{config::Config, job::Job},
    store::{
        home::{Home, new_run_id},
        published::{self, PublishedRun},
        record::{Record, UnpostedStatus},
    },
};

pub struct World {
    job: JobShape,
    directory: TempDir,
    /// In the order of their pushes.
    commits: Vec<Commit>,
    working_code: Code,
    is_strict: bool,
    oracle: Oracle,
}

#[derive(Clone)]
pub struct Commit {
    pub sha: String,
    pub pr: Option<u64>,
    pub code: Code,
}

fn is_second(shard: Option<Shard>) -> bool {
    shard.is_some_and(|shard| shard.number == 2)
}

async fn drain_for_a_while(board: FakeBoard, second: u64) {
    for (pause, drained) in [(second, Some("drained".to_owned())), (200, None)] {
        sleep(Duration::from_secs(pause)).await;
        (0..4).for_each(|id| board.change_card(id, |card| card.drained.clone_from(&drained)));
    }
}

impl World {
    pub fn new(job: &JobShape) -> Self {
        let directory = tempfile::tempdir().unwrap();
        for name in ["work", "commits", "builds", "published"] {
            fs::create_dir(directory.path().join(name)).unwrap();
        }
        fs::write(directory.path().join("job.yml"), job.text()).unwrap();
        Self {
            job: *job,
            directory,
            commits: Vec::new(),
            working_code: Code::new(),
            is_strict: false,
            oracle: Oracle::new(*job),
        }
    }

    pub fn play(mut self, steps: &[Move], tally: &mut Tally) -> Result<(), String> {
        for (index, step) in steps.iter().enumerate() {
            match step {
                Move::Push(pr, code) => self.push(*pr, code),
                Move::Edit(code) => self.edit(code),
                Move::SetStrict(is_strict) => self.is_strict = *is_strict,
                Move::JobRun(call, luck) => {
                    self.run(*call, None, *luck, tally).map_err(|why| format!("step {index}: {why}"))?;
                }
                Move::Shards { count, skip_passed, luck } => {
                    self.run_shards(*count, *skip_passed, *luck, tally)
                        .map_err(|why| format!("step {index}: {why}"))?;
                }
            }
        }
        Ok(())
    }

    fn root(&self) -> &Path {
        self.directory.path()
    }

    fn home(&self, is_elsewhere: bool) -> Home {
        Home {
            state: self.root().join(if is_elsewhere { "other-state" } else { "state" }),
            cache: self.root().join("cache"),
            history: None,
            published: None,
            parts: Default::default(),
        }
    }

    /// The source cache knows a local file by its inode and times, and the simulation is quicker than their clock.
    fn edit(&mut self, code: &Code) {
        self.working_code = code.clone();
        let file = self.root().join("work/code");
        fs::rename(&file, self.root().join(format!("commits/old-{}", new_run_id()))).ok();
        fs::write(file, serde_json::to_string(code).unwrap()).unwrap();
    }

    fn push(&mut self, pr: Option<u64>, code: &Code) {
        self.edit(code);
        let mut sha = format!("{:x<40}", self.commits.len()).replace('x', "c");
        if self.job.code_from == CodeFrom::Checkout {
            let script = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm push --allow-empty; git rev-parse HEAD";
            let mut git = Command::new("sh");
            git.args(["-ec", script]).current_dir(self.root().join("work")).env("GIT_CONFIG_GLOBAL", "/dev/null");
            sha = String::from_utf8(git.output().unwrap().stdout).unwrap().trim().to_owned();
        }
        fs::copy(self.root().join("work/code"), self.root().join("commits").join(&sha)).unwrap();
        self.commits.push(Commit { sha, pr, code: code.clone() });
    }

    fn run_shards(&mut self, count: usize, skip_passed: bool, luck: Luck, tally: &mut Tally) -> Result<(), String> {
        let call = Call::Job { age: 0, skip_passed, only_item: None };
        let mut results = Vec::new();
        for number in 1..=count {
            let result = self.run(call, Some(Shard { number, count }), luck, tally);
            results.push(result.map_err(|why| format!("shard {number}: {why}"))?);
        }
        let Some(results) = results.into_iter().collect::<Option<Vec<_>>>() else { return Ok(()) };
        super::shards::check(&self.oracle, &results, tally)
    }

    /// None if the run has left no result.
    fn run(
        &mut self,
        call: Call,
        shard: Option<Shard>,
        luck: Luck,
        tally: &mut Tally,
    ) -> Result<Option<RunResult>, String> {
        let Some((plan, mut truth)) = self.plan(call, shard, luck) else { return Ok(None) };
        truth.is_store_down = luck.is_store_down;
        truth.trouble = luck.trouble;
        truth.is_second_larger = luck.is_second_larger;
        let home = self.home(truth.is_elsewhere);
        let record = Record { directory: home.record(&plan.run_id) };
        let [store, unmounted] = ["published", "unmounted"].map(|name| self.root().join(name));
        if luck.is_store_down {
            fs::rename(&store, &unmounted).unwrap();
        }
        let result = self.execute(plan, home, luck).or_else(|| record.read().ok());
        if luck.is_store_down {
            fs::rename(&unmounted, &store).unwrap();
        }
        let Some(result) = result else { return Ok(None) };
        let exports = fs::read_dir(self.root().join("builds")).unwrap().flatten().filter_map(|entry| {
            let text = zstd::decode_all(&fs::read(entry.path()).ok()?[..]).ok()?;
            Some((entry.file_name().into_string().ok()?, String::from_utf8(text).ok()?))
        });
        // GitHub cannot be reached, so the last status stays in the record.
        let status = UnpostedStatus::read(&record.directory);
        let published = self.published(&result.run).map(|run| run.result);
        let claims = Claims { result, status, exports: exports.collect(), published };
        self.oracle.check(truth, &claims, &self.commits, tally)?;
        Ok(Some(claims.result))
    }

    /// None unless the run has a page.
    fn published(&self, run: &str) -> Option<PublishedRun> {
        let directory = self.root().join("published").join(run);
        let read = || PublishedRun::from_json(&fs::read(directory.join(published::RUN)).unwrap()).unwrap();
        directory.join(published::PAGE).exists().then(read)
    }

    /// None if there is no run to repeat, or jobrun refuses the call.
    fn plan(&self, call: Call, shard: Option<Shard>, luck: Luck) -> Option<(Plan, Truth)> {
        match call {
            Call::Job { age, skip_passed, only_item } => {
                let commit =
                    self.commits.iter().rev().nth(age).filter(|_| self.job.names_commits()).or(self.commits.last())?;
                let items = only_item.map(|index| NAMES[index].to_owned()).into_iter().collect();
                let post_status = self.job.names_commits();
                let mut request = Request { post_status, skip_passed, shard, items, ..Request::default() };
                self.describe(commit, &mut request);
                let truth = Truth {
                    shard,
                    is_elsewhere: if shard.is_some() { is_second(shard) } else { luck.is_elsewhere },
                    ..self.truth(commit.clone(), self.is_strict, only_item.is_some())
                };
                let job = Job::load(&Origin::Disk(self.root().join("job.yml"))).unwrap();
                Some((Plan::new(job.into(), self.config(), request, &self.environment(), new_run_id()).unwrap(), truth))
            }
            Call::Rerun { age, only_failed } => {
                let (id, earlier) = self.oracle.runs().iter().rev().nth(age)?;
                let record = Record { directory: self.home(earlier.is_elsewhere).record(id) };
                let recipe = Recipe::from_json(&record.request().ok()?).unwrap();
                self.plan_rerun(recipe, record.read().ok()?, earlier, only_failed)
            }
            Call::Link { age, only_failed } => {
                let (id, earlier) = self.oracle.runs().iter().rev().nth(age)?;
                let PublishedRun { request, result, .. } = self.published(id)?;
                let recipe = Recipe::from_value(request?).unwrap().for_this_machine(id.clone(), &self.environment());
                let (plan, truth) = self.plan_rerun(recipe, result, earlier, only_failed)?;
                let has_lax_passes = only_failed && !earlier.is_strict;
                Some((plan, Truth { is_elsewhere: !earlier.is_elsewhere, has_lax_passes, ..truth }))
            }
        }
    }

    fn plan_rerun(
        &self,
        recipe: Recipe,
        result: RunResult,
        earlier: &Truth,
        only_failed: bool,
    ) -> Option<(Plan, Truth)> {
        use StrictnessFrom::{ChangedFiles, Flag, Parameter};
        let is_recorded = matches!(self.job.strictness_from, Flag | Parameter | ChangedFiles);
        let is_strict = if is_recorded { earlier.is_strict } else { self.is_strict };
        let foreign = recipe.link.clone().map(|link| Foreign { link, leave: Leave::Everything });
        let truth = Truth {
            is_rerun: true,
            is_foreign: foreign.is_some(),
            has_lax_passes: only_failed && earlier.has_lax_passes,
            is_elsewhere: earlier.is_elsewhere,
            shard: earlier.shard,
            ..self.truth(earlier.commit.clone(), is_strict, earlier.is_partial)
        };
        let post_status = self.job.names_commits() && foreign.is_none();
        let options = RerunOptions { only_failed, request: Request { post_status, foreign, ..Request::default() } };
        Some((recipe.into_plan(result, options, self.config(), &self.environment(), new_run_id()).ok()?, truth))
    }

    fn truth(&self, commit: Commit, is_strict: bool, is_partial: bool) -> Truth {
        let code = if self.job.code_from == CodeFrom::Commit { commit.code.clone() } else { self.working_code.clone() };
        let is_at_head = self.commits.last().is_some_and(|head| head.sha == commit.sha);
        let has_other_code = self.job.code_from == CodeFrom::Checkout && (!is_at_head || code != commit.code);
        Truth {
            commit,
            code,
            has_other_code,
            is_strict,
            is_partial,
            is_rerun: false,
            is_foreign: false,
            has_lax_passes: false,
            is_elsewhere: false,
            is_store_down: false,
            trouble: None,
            is_second_larger: false,
            shard: None,
            own_items: BTreeSet::new(),
        }
    }

    /// Adds the flags that say what is tested, and how strictly.
    fn describe(&self, commit: &Commit, request: &mut Request) {
        request.pr = commit.pr;
        request.branch = Some("main".into());
        request.sha = commit.sha.parse().ok().filter(|_| self.job.names_commits());
        let strict = self.is_strict.to_string();
        match self.job.strictness_from {
            StrictnessFrom::Flag => {
                request.as_given = vec![("-e", format!("STRICT={strict}"))];
                request.env = vec![("STRICT".parse().unwrap(), Some(strict))];
            }
            StrictnessFrom::Parameter => request.params = vec![("strict".into(), strict)],
            StrictnessFrom::ChangedFiles => request.changed = Some(vec![strict]),
            _ => {}
        }
    }

    fn environment(&self) -> Environment {
        fs::write(self.root().join("variables"), format!("STRICT={}", self.is_strict)).unwrap();
        let mut variables = BTreeMap::from([("GITHUB_API_URL", "nowhere"), ("GITHUB_TOKEN", "a-token-for-tests")]);
        if self.job.strictness_from == StrictnessFrom::Secret {
            variables.insert("STRICT", if self.is_strict { "a-strict-secret" } else { "a-lax-secret" });
        }
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        Environment {
            variables: Arc::new(variables.chain(std::env::var_os("PATH").map(|path| ("PATH".into(), path))).collect()),
            working_directory: self.root().into(),
            ..Environment::default()
        }
    }

    fn config(&self) -> Config {
        let [one, two] = match self.job.strictness_from {
            StrictnessFrom::RunnerOptions if self.is_strict => ["-e STRICT=true"; 2],
            StrictnessFrom::SecondRunner => ["", "-e STRICT=true"],
            _ => [""; 2],
        };
        let pool = if self.job.has_pool { ", pool: p" } else { "" };
        let publish = format!("publish: {{to: '{}/published', url: 'http://127.0.0.1:1'}}\n", self.root().display());
        let publish = if self.job.publishes { &publish } else { "" };
        let text = format!(
            "{publish}limits: {{min_free: 0}}\ndevice_kinds: {{gpu: {{check: check-cards}}}}
runners: {{one: {{docker: '', options: '{one}'{pool}}}, two: {{docker: '', options: '{two}'{pool}}}}}"
        );
        yaml::sample(&text).unwrap().decode().unwrap()
    }

    /// None if the run was killed. Its runtime is then dropped, with all its tasks.
    fn execute(&self, plan: Plan, home: Home, luck: Luck) -> Option<RunResult> {
        let lists_backwards = is_second(plan.request.shard) && self.job.packing != Packing::OneByOne;
        let scripts = Scripts {
            job: self.job,
            mounted_code: self.working_code.clone(),
            is_strict: self.is_strict,
            luck,
            lists_backwards,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let mut machine = FakeMachine::new();
            machine.improviser = Some(Arc::new(move |variables, files| scripts.commands(variables, files)));
            machine.give_cards("two", if luck.is_second_larger { 8 } else { 4 });
            if let Some(Trouble::DrainedAtSecond(second)) = luck.trouble {
                tokio::spawn(drain_for_a_while(machine.board.clone(), second));
            }
            let cancel = Cancel::default();
            if let Some(Trouble::CancelledAtSecond(second)) = luck.trouble {
                let cancel = cancel.clone();
                tokio::spawn(async move {
                    sleep(Duration::from_secs(second)).await;
                    cancel.insist("cancelled by the simulation");
                });
            }
            let context = RunContext {
                home,
                cancel,
                agent: None,
                listener: Box::new(NoListener),
                destinations: Destinations::default(),
                terminal: None,
                connector: Arc::new(machine),
            };
            let running = Box::pin(run(plan, context));
            match luck.trouble {
                Some(Trouble::KilledAtSecond(second)) => timeout(Duration::from_secs(second), running).await.ok(),
                _ => Some(running.await),
            }
        })
    }
}
