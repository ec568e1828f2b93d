//! `jobrun watch`.

use std::{ffi::OsString, num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use clap::Parser;
use jiff::Timestamp;

use super::{
    output::{print_error, print_line},
    run,
    signals::Signals,
};
use crate::{
    base::{Environment, Invalid, Repo, Secrets, Worker, parse_duration, text::plain},
    forge::github::GitHub,
    model::{EXIT_FAULT, Event, Events, Listener, cancel::Cancel},
    plan::{Plan, PullRequestUse},
    watch::{Mode, Watch, WatchSettings},
};

/// The flags of a run that have no place after `--`, and why.
const REFUSED_FLAGS: [(&[&str], &str); 5] = [
    (&["--pr", "--sha", "--post-status"], "the watch gives that to each run"),
    (&["--repo", "--config", "--dry-run", "--parallel"], "give it before the `--`"),
    (&["--matrix", "--item", "--shard", "--gate"], "each run must give one verdict on the whole job"),
    (&["--changed", "--changed-since"], "each pull request has its own changed files"),
    (&["--shell-on-failure"], "its runs have no terminal"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A path that ends in .yml or .yaml, or a name from `jobrun list`
    job: String,
    /// The name of the primary job on GitHub Actions; it may be repeated
    #[arg(long = "check", value_name = "GLOB", required = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    checks: Vec<String>,
    /// The repository, in place of the job's
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<Repo>,
    /// How long the primary job may be queued
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = parse_duration)]
    queued_for: Duration,
    /// How often to ask GitHub
    #[arg(long, value_name = "TIME", default_value = "1m", value_parser = interval)]
    every: Duration,
    /// The most runs at once
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZeroUsize,
    /// Look once, wait for the runs that this starts, and exit
    #[arg(long)]
    once: bool,
    /// Look once, print what would be run, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// More flags for each run
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<String>,
}

#[derive(Parser)]
#[command(
    name = "jobrun watch JOB --check GLOB --",
    override_usage = "jobrun watch JOB --check GLOB -- [FLAGS OF A RUN]"
)]
struct RunArguments {
    #[command(flatten)]
    arguments: run::Arguments,
}

fn interval(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        Duration::ZERO => Err("it must be longer than zero".into()),
        interval => Ok(interval),
    }
}

pub async fn execute(
    arguments: Arguments,
    config: Option<PathBuf>,
    secrets: &mut Secrets,
    environment: &Environment,
) -> Result<u8, Invalid> {
    let environment = &outside_actions(environment);
    let run_words = arguments.run_words()?;
    let plan = trial_plan(&run_words, config.clone(), secrets, environment)?;
    if !arguments.dry_run && environment.github_token().is_none() {
        return Err(Invalid::new("`jobrun watch` needs GITHUB_TOKEN or GH_TOKEN, to post statuses"));
    }
    let config_words = config.into_iter().flat_map(|file| ["--config".into(), file.into_os_string()]);
    let events = Events::new(Worker::start(Log(secrets.clone())), secrets.clone());
    let settings = WatchSettings {
        github: GitHub::new(environment, plan.config.limits.idle, events.clone()),
        repo: plan.change.repo.clone().expect("a plan with a pull request has one"),
        patterns: arguments.checks,
        queued_for: arguments.queued_for,
        every: arguments.every,
        parallel: arguments.parallel.get(),
        mode: if arguments.once || arguments.dry_run { Mode::Once } else { Mode::Forever },
        context: plan.status_context(),
        longest_run: plan.timeout()? + plan.card_wait()?,
        arguments: run_words.into_iter().chain(config_words).chain(["--post-status".into()]).collect(),
        environment: environment.clone(),
        home: plan.config.home(environment)?,
    };
    let greeting = format!("watching {} for {}", settings.repo, settings.patterns.join(", "));
    let watch = Watch::new(settings, events.clone());
    let cancel = Cancel::default();
    let watched = if arguments.dry_run {
        watch.preview().await.map(|lines| lines.iter().for_each(|line| print_line(plain(line))))
    } else {
        let _signals = Signals::listen(&cancel, None);
        events.note(greeting);
        watch.run(&cancel).await
    };
    events.flush().await;
    Ok(match (watched, cancel.outcome()) {
        (Err(fault), _) => {
            print_error(secrets.mask(&fault.reason));
            EXIT_FAULT
        }
        (Ok(()), Some(cancelled)) => cancelled.exit_code(),
        (Ok(()), None) => 0,
    })
}

impl Arguments {
    /// The part of a run's command line that the user has chosen.
    fn run_words(&self) -> Result<Vec<OsString>, Invalid> {
        for flag in self.flags.iter().filter_map(|word| word.split('=').next()) {
            if let Some((_, why)) = REFUSED_FLAGS.iter().find(|(flags, _)| flags.contains(&flag)) {
                return Err(Invalid::new(format!("{flag} cannot follow `--` in `jobrun watch`")).help(*why));
            }
        }
        let repo = self.repo.iter().flat_map(|repo| ["--repo", repo]);
        let words = ["run", &self.job].into_iter().chain(repo).chain(self.flags.iter().map(String::as_str));
        Ok(words.map(OsString::from).collect())
    }
}

/// Finds mistakes in the job and its flags now, and not on the day when the primary fails.
fn trial_plan(
    run_words: &[OsString],
    config: Option<PathBuf>,
    secrets: &mut Secrets,
    environment: &Environment,
) -> Result<Plan, Invalid> {
    let words = run_words.iter().cloned().chain(["--pr", "1", "--sha", &"1".repeat(40)].map(OsString::from));
    let RunArguments { arguments } = RunArguments::parse_from(words);
    let plan = run::checked_plan(&arguments, config, secrets, environment)?;
    check_tests_pull_request(&plan)?;
    Ok(plan)
}

/// Otherwise each pull request would get the verdict of some other code.
fn check_tests_pull_request(plan: &Plan) -> Result<(), Invalid> {
    let why = match plan.pull_request_use()? {
        PullRequestUse::Taken => return Ok(()),
        PullRequestUse::Nothing => "it takes nothing from the pull request".into(),
        PullRequestUse::OtherCode { source } => {
            format!("the source `{source}` is not the pull request's code, and only a variable names the pull request")
        }
    };
    let error = Invalid::new(format!("`jobrun watch` cannot post the verdict of {}: {why}", plan.job.name));
    Err(error.help(
        "give the job a `git` source with `merge_pr: ${{ pr.number }}`, or use `${{ sha }}` in a source's location; \
         that source must not be optional, or be replaced by --source",
    ))
}

/// A workflow may start the watch on a schedule. The runs are not about that workflow's commit, nor are they its steps.
fn outside_actions(environment: &Environment) -> Environment {
    let mut environment = environment.clone();
    Arc::make_mut(&mut environment.variables).remove(std::ffi::OsStr::new("GITHUB_ACTIONS"));
    environment
}

/// Prints the watch's own messages. They go to stderr, since stdout has the runs' output.
struct Log(Secrets);

impl Listener for Log {
    fn on_event(&mut self, event: &Event, _: Timestamp) {
        match event {
            Event::Note(text) => print_error(self.0.mask(text)),
            Event::Warning(text) => print_error(format!("warning: {}", self.0.mask(text))),
            _ => {}
        }
    }
}
