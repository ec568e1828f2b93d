//! `jobrun run`.

use std::{io::IsTerminal, path::PathBuf};

use super::{debug, dry_run, grumble};
use crate::{
    agent::Trigger,
    config::Config,
    environment::assignment,
    home::{Home, new_run_id},
    invalid::Invalid,
    job::{self, Job},
    mask::Secrets,
    names::{Identifier, Repo, Sha},
    origin::Origin,
    outcome::Status,
    plan::{Plan, Request, secrets_of},
    report::headline,
    run::{self, Destinations},
};

const MOST_CHANGED_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A path that ends in .yml or .yaml, or a name from `jobrun list`
    job: String,
    /// The pull request
    #[arg(long, value_name = "N", value_parser = pull_request_number)]
    pr: Option<u64>,
    /// The repository, in place of the job's
    #[arg(long, value_name = "OWNER/NAME")]
    repo: Option<Repo>,
    /// The commit, in place of the pull request's head
    #[arg(long)]
    sha: Option<Sha>,
    /// Set a parameter
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = pair)]
    params: Vec<(String, String)>,
    /// Give the phases a variable; without a value, jobrun's own
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = extra_variable)]
    env: Vec<(Identifier, Option<String>)>,
    /// Replace a source; a folder stands for it as it is after `strip`
    #[arg(long = "source", value_name = "NAME=DIR|FILE|URL", value_parser = pair)]
    sources: Vec<(String, String)>,
    /// The changed paths, one a line, in place of the pull request's
    #[arg(long, value_name = "FILE")]
    changed: Option<PathBuf>,
    /// Replace the image
    #[arg(long)]
    image: Option<String>,
    /// Append `docker run` flags
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    docker_options: Vec<String>,
    /// Which runners to use, in order
    #[arg(long = "runner", value_name = "A,B", value_delimiter = ',')]
    runners: Vec<String>,
    /// When to move on to the next runner
    #[arg(long, value_name = "WHEN", value_parser = ["fault", "failure"], default_value = "fault")]
    fallback_on: String,
    /// Report pending and the outcome as a commit status
    #[arg(long)]
    post_status: bool,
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
    /// Also write the result there
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// Put the artifacts there, in place of the run's record
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,
}

fn pull_request_number(text: &str) -> Result<u64, String> {
    let number = text.parse().ok().filter(|number| *number > 0 && !text.starts_with('+'));
    number.ok_or_else(|| "a pull request is given by its number, in digits".into())
}

fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or_else(|| "write it as NAME=VALUE".into())
}

fn extra_variable(text: &str) -> Result<(Identifier, Option<String>), String> {
    let (name, value) = assignment(text)?;
    Ok((name.parse()?, value))
}

impl Arguments {
    fn request(&self) -> Result<Request, Invalid> {
        let split =
            |flags: &String| shlex::split(flags).ok_or_else(|| Invalid::new("--docker-options: a quote is not closed"));
        let changed = self.changed.clone().map(|file| Origin::Disk(file).read_up_to(MOST_CHANGED_BYTES)).transpose()?;
        let trigger = Trigger::under(Trigger { repo: self.repo.clone(), pr: self.pr, sha: self.sha.clone() })?;
        Ok(Request {
            repo: trigger.repo,
            pr: trigger.pr,
            sha: trigger.sha,
            fall_back_on_failure: self.fallback_on == "failure",
            post_status: self.post_status,
            params: self.params.clone(),
            env: self.env.clone(),
            sources: self.sources.clone(),
            changed: changed.as_deref().map(changed_paths),
            image: self.image.clone(),
            docker_options: self.docker_options.iter().map(split).collect::<Result<Vec<_>, _>>()?.concat(),
            runners: self.runners.clone(),
            no_skip: self.no_skip,
            gate: self.gate,
        })
    }

    /// Finds a destination that cannot work now, rather than after hours of building.
    fn destinations(&self) -> Result<Destinations, Invalid> {
        let absolute = |path: &Option<PathBuf>| path.as_ref().and_then(|path| std::path::absolute(path).ok());
        let destinations = Destinations { result: absolute(&self.result), artifacts: absolute(&self.artifacts) };
        if let Some(path) = destinations.result.as_ref().filter(|path| path.is_dir()) {
            return Err(Invalid::new(format!("--result: {} is a folder", path.display())));
        }
        let folders = [
            ("--result", destinations.result.as_deref().and_then(|path| path.parent())),
            ("--artifacts", destinations.artifacts.as_deref()),
        ];
        for (flag, folder) in folders.into_iter().filter_map(|(flag, folder)| Some((flag, folder?))) {
            std::fs::create_dir_all(folder)
                .map_err(|error| Invalid::new(format!("{flag}: cannot make {}: {error}", folder.display())))?;
        }
        Ok(destinations)
    }
}

fn changed_paths(list: &str) -> Vec<String> {
    let paths = list.lines().map(|line| line.trim().trim_start_matches("./"));
    paths.filter(|path| !path.is_empty()).map(str::to_owned).collect()
}

pub async fn execute(arguments: Arguments, config: Config, secrets: &mut Secrets) -> Result<u8, Invalid> {
    let job = Job::load(&job::find(&arguments.job)?)?;
    *secrets = secrets_of(Some(&job));
    debug::start(secrets.clone());
    let plan = Plan::new(job, config, arguments.request()?, new_run_id())?;
    if arguments.dry_run {
        return dry_run::execute(plan, arguments.json).await;
    }
    let result = run::run(plan, Home::locate()?, &arguments.destinations()?).await;
    // On a terminal the summary has just said this. In a pipe, stderr may be all that anyone reads.
    if result.status == Status::Fault && (result.attempts.is_empty() || !std::io::stdout().is_terminal()) {
        grumble(headline(&result));
    }
    Ok(result.exit_code)
}
