//! `jobrun run` and `jobrun shell`.

use std::{
    io::IsTerminal,
    num::NonZeroUsize,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexSet;

use super::{
    dry_run,
    foreground::{self, Sink},
    inputs::{any_bytes, pair},
    matrix,
    output::{self, print_error},
    run_flags::{DestinationFlags, RunFlags},
};
use crate::{
    base::{Environment, FromText, Invalid, Secrets},
    model::{RunResult, Shard, Status},
    plan::{Plan, Request, ShellMode, check_exports_differ, secrets_of},
    report::{Destinations, headline},
    runner::fit,
    spec::{
        config::Config,
        job::{self, Job},
    },
    store::home::{Home, new_run_id},
};

const MAX_COMBINATIONS: usize = 256;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run_flags: RunFlags,

    /// One run for each combination of these values of parameters
    #[arg(long, value_name = "NAME=A,B", value_parser = pair)]
    matrix: Vec<(String, String)>,
    /// The most runs of the matrix at once
    #[arg(long, value_name = "N", default_value = "1", requires = "matrix")]
    parallel: NonZeroUsize,
    /// Open a shell where a phase failed, and clean up when it closes
    #[arg(long, conflicts_with_all = ["matrix", "gate"])]
    shell_on_failure: bool,
    /// When to move on to the next runner
    #[arg(long, value_name = "WHEN", value_parser = ["fault", "failure"], default_value = "fault")]
    fallback_on: String,
    /// Post the run's status on its commit on GitHub
    #[arg(long)]
    post_status: bool,
    /// Leave out the items that have passed with the same job, commit, sources, parameters and image
    #[arg(long)]
    skip_passed: bool,
    /// Run only the items with such a name; it may be repeated
    #[arg(long = "item", value_name = "GLOB", value_parser = any_bytes(), conflicts_with = "gate")]
    items: Vec<String>,
    /// Run only the K-th of N parts of each list, counted from 1
    #[arg(long, value_name = "K/N", value_parser = Shard::from_text)]
    shard: Option<Shard>,
    /// Ignore the skip rules
    #[arg(long, conflicts_with = "gate")]
    no_skip: bool,
    /// Check only the skip rules, with no engine: the status is skipped or passed
    #[arg(long)]
    gate: bool,
    /// Print the plan and the equivalent `docker run` line, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the dry run as JSON
    #[arg(long, requires = "dry_run")]
    json: bool,
    #[command(flatten)]
    destinations: DestinationFlags,
}

impl Arguments {
    fn request(&self, config: Option<&Path>, environment: &Environment) -> Result<Request, Invalid> {
        Ok(Request {
            fall_back_on_failure: self.fallback_on == "failure",
            post_status: self.post_status,
            no_skip: self.no_skip,
            skip_passed: self.skip_passed,
            items: self.items.clone(),
            shard: self.shard,
            gate: self.gate,
            shell: if self.shell_on_failure { ShellMode::OnFailure } else { ShellMode::None },
            ..self.run_flags.request(config, environment)?
        })
    }
}

/// The plan of a run without a matrix. It is checked, and nothing is started.
pub fn checked_plan(
    arguments: &Arguments,
    config: Option<PathBuf>,
    secrets: &mut Secrets,
    environment: &Environment,
) -> Result<Plan, Invalid> {
    let request = arguments.request(config.as_deref(), environment)?;
    let job = load(&arguments.run_flags, &request, secrets, environment)?;
    let plan = Plan::new(job, Config::load(config, environment)?, request, environment, new_run_id())?;
    fit::check_any_runner_fits(&plan)?;
    Ok(plan)
}

/// Every combination, with the first parameter changing slowest. No matrix gives one that is empty.
fn combinations(matrix: &[(String, String)]) -> Result<Vec<Vec<(String, String)>>, Invalid> {
    let mut all = vec![Vec::<(String, String)>::new()];
    for (name, values) in matrix {
        let values: IndexSet<&str> = values.split(',').map(str::trim).collect();
        if all[0].iter().any(|(earlier, _)| earlier == name) {
            return Err(
                Invalid::new(format!("--matrix names `{name}` twice")).help("give all its values at once, with commas")
            );
        }
        if all.len() * values.len() > MAX_COMBINATIONS {
            return Err(Invalid::new(format!("--matrix gives more than the limit of {MAX_COMBINATIONS} runs")));
        }
        let longer = |cell: &Vec<(String, String)>| {
            values.iter().map(|value| [&cell[..], &[(name.clone(), (*value).into())]].concat()).collect::<Vec<_>>()
        };
        all = all.iter().flat_map(longer).collect();
    }
    Ok(all)
}

fn load(
    run_flags: &RunFlags,
    request: &Request,
    secrets: &mut Secrets,
    environment: &Environment,
) -> Result<Arc<Job>, Invalid> {
    let job = Job::load(&job::find(&run_flags.inputs.job, environment)?)?;
    *secrets = secrets_of(Some((&job, request)), environment);
    output::start(secrets.clone(), environment);
    Ok(job.into())
}

pub fn need_terminal(what: &str) -> Result<(), Invalid> {
    let has_one = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    if has_one { Ok(()) } else { Err(Invalid::new(format!("{what} needs a terminal as stdin and stdout"))) }
}

/// `jobrun shell`.
pub async fn shell(
    run_flags: &RunFlags,
    config: Option<PathBuf>,
    secrets: &mut Secrets,
    environment: &Environment,
) -> Result<u8, Invalid> {
    need_terminal("`jobrun shell`")?;
    let request =
        Request { shell: ShellMode::Only, no_skip: true, ..run_flags.request(config.as_deref(), environment)? };
    let plan = Plan::new(
        load(run_flags, &request, secrets, environment)?,
        Config::load(config, environment)?,
        request,
        environment,
        new_run_id(),
    )?;
    fit::check_any_runner_fits(&plan)?;
    let home = plan.config.home(environment)?;
    Ok(foreground::run(plan, &home, Destinations::default(), Sink::Stdout).await.exit_code)
}

impl Arguments {
    /// The job's name or its file.
    pub fn job(&self) -> &str {
        &self.run_flags.inputs.job
    }
}

pub async fn execute(
    arguments: Arguments,
    config: Option<PathBuf>,
    secrets: &mut Secrets,
    environment: &Environment,
) -> Result<u8, Invalid> {
    if arguments.shell_on_failure {
        need_terminal("--shell-on-failure")?;
    }
    let request = arguments.request(config.as_deref(), environment)?;
    let config = Config::load(config, environment)?;
    let job = load(&arguments.run_flags, &request, secrets, environment)?;
    let plan =
        |cell| Plan::new(job.clone(), config.clone(), Request { cell, ..request.clone() }, environment, new_run_id());
    let mut plans = combinations(&arguments.matrix)?.into_iter().map(plan).collect::<Result<Vec<_>, _>>()?;
    plans.iter().try_for_each(fit::check_any_runner_fits)?;
    check_exports_differ(&plans)?;
    if arguments.dry_run {
        return dry_run::execute(plans, arguments.json).await;
    }
    let home = config.home(environment)?;
    let destinations = arguments.destinations.destinations(environment)?;
    let result = match arguments.matrix.is_empty() {
        true => foreground::run(plans.remove(0), &home, destinations, Sink::Stdout).await,
        false => matrix::run_all(plans, arguments.parallel.get(), &home, &destinations).await,
    };
    Ok(exit_code(&result, &home))
}

/// Also tells of a fault on stderr.
pub fn exit_code(result: &RunResult, home: &Home) -> u8 {
    // The summary has just said this, but stderr may be all that anyone reads.
    let place = |stream: BorrowedFd| nix::sys::stat::fstat(stream).ok().map(|found| (found.st_dev, found.st_ino));
    let has_summary = home.record(&result.run).exists();
    let is_said = has_summary && place(std::io::stdout().as_fd()) == place(std::io::stderr().as_fd());
    if result.status == Status::Fault && !is_said {
        print_error(headline(result));
    }
    result.exit_code
}
