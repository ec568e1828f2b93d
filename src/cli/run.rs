//! `jobrun run`.

use std::{io::IsTerminal, num::NonZeroUsize, path::PathBuf, sync::Arc};

use indexmap::IndexSet;

use super::{
    debug, dry_run, grumble,
    inputs::{Inputs, pair},
};
use crate::{
    config::Config,
    environment::assignment,
    home::{Home, new_run_id},
    invalid::Invalid,
    job::{self, Job},
    mask::Secrets,
    names::Identifier,
    outcome::Status,
    plan::{Plan, Request, secrets_of},
    report::headline,
    run::{self, Destinations},
};

const MOST_COMBINATIONS: usize = 256;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// One run for each combination of these values of parameters
    #[arg(long, value_name = "NAME=A,B", value_parser = pair)]
    matrix: Vec<(String, String)>,
    /// How many runs of the matrix go at once
    #[arg(long, value_name = "N", default_value = "1", requires = "matrix")]
    parallel: NonZeroUsize,
    /// Give the phases a variable; without a value, jobrun's own
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = extra_variable)]
    env: Vec<(Identifier, Option<String>)>,
    /// Replace a source; a folder stands for it as it is after `strip`
    #[arg(long = "source", value_name = "NAME=DIR|FILE|URL", value_parser = pair)]
    sources: Vec<(String, String)>,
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

fn extra_variable(text: &str) -> Result<(Identifier, Option<String>), String> {
    let (name, value) = assignment(text)?;
    Ok((name.parse()?, value))
}

impl Arguments {
    fn request(&self) -> Result<Request, Invalid> {
        let split =
            |flags: &String| shlex::split(flags).ok_or_else(|| Invalid::new("--docker-options: a quote is not closed"));
        Ok(Request {
            fall_back_on_failure: self.fallback_on == "failure",
            post_status: self.post_status,
            env: self.env.clone(),
            sources: self.sources.clone(),
            image: self.image.clone(),
            docker_options: self.docker_options.iter().map(split).collect::<Result<Vec<_>, _>>()?.concat(),
            runners: self.runners.clone(),
            no_skip: self.no_skip,
            gate: self.gate,
            ..self.inputs.request(".".as_ref())?
        })
    }

    /// Finds a destination that cannot work now, rather than after hours of building.
    fn destinations(&self) -> Result<Destinations, Invalid> {
        let absolute = |path: &Option<PathBuf>| path.as_ref().and_then(|path| std::path::absolute(path).ok());
        let destinations =
            Destinations { result: absolute(&self.result), artifacts: absolute(&self.artifacts), console: None };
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
        if all.len() * values.len() > MOST_COMBINATIONS {
            return Err(Invalid::new(format!("--matrix gives more than the limit of {MOST_COMBINATIONS} runs")));
        }
        let longer = |cell: &Vec<(String, String)>| {
            values.iter().map(|value| [&cell[..], &[(name.clone(), (*value).into())]].concat()).collect::<Vec<_>>()
        };
        all = all.iter().flat_map(longer).collect();
    }
    Ok(all)
}

pub async fn execute(arguments: Arguments, config: Config, secrets: &mut Secrets) -> Result<u8, Invalid> {
    let job = Arc::new(Job::load(&job::find(&arguments.inputs.job)?)?);
    *secrets = secrets_of(Some(&job));
    debug::start(secrets.clone());
    let request = arguments.request()?;
    let plan = |cell| Plan::new(job.clone(), config.clone(), Request { cell, ..request.clone() }, new_run_id());
    let mut plans = combinations(&arguments.matrix)?.into_iter().map(plan).collect::<Result<Vec<_>, _>>()?;
    if arguments.dry_run {
        return dry_run::execute(plans, arguments.json).await;
    }
    let (home, destinations) = (Home::locate()?, arguments.destinations()?);
    let result = match arguments.matrix.is_empty() {
        true => run::run(plans.remove(0), home, &destinations).await,
        false => run::matrix::run_all(plans, arguments.parallel.get(), &home, &destinations).await,
    };
    // On a terminal the summary has just said this. In a pipe, stderr may be all that anyone reads.
    if result.status == Status::Fault && (result.attempts.is_empty() || !std::io::stdout().is_terminal()) {
        grumble(headline(&result));
    }
    Ok(result.exit_code)
}
