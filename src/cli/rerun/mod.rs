//! `jobrun rerun`.

mod leave;
mod link;

use std::{io::ErrorKind, path::PathBuf};

use link::Link;

use super::{
    dry_run,
    foreground::{self, Sink},
    inputs::any_bytes,
    output,
    run::{exit_code, need_terminal},
    run_flags::DestinationFlags,
};
use crate::{
    base::{Environment, FromText, Invalid, Secrets},
    cards::queue::Priority,
    model::{FaultKind, RunResult},
    plan::{Foreign, Leave, Recipe, Request, RerunOptions, ShellMode},
    runner::fit,
    spec::config::Config,
    store::{Stored, home::new_run_id},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A run's id, its beginning, `last`, or the link to a published run
    run: String,
    /// Of each list, run only the items that did not pass
    #[arg(long)]
    failed: bool,
    /// Run only the items with such a name; it may be repeated
    #[arg(long = "item", value_name = "GLOB", value_parser = any_bytes())]
    items: Vec<String>,
    /// Which runners to use, in order [default: the one that it ran on]
    #[arg(long = "runner", value_name = "A,B", value_delimiter = ',')]
    runners: Vec<String>,
    /// The job's priority in the queue for cards: high, normal or low
    #[arg(long, value_name = "LEVEL", value_parser = Priority::from_text)]
    priority: Option<Priority>,
    /// Post the run's status on its commit on GitHub
    #[arg(long)]
    post_status: bool,
    /// Open a shell where a phase failed, and clean up when it closes
    #[arg(long)]
    shell_on_failure: bool,
    /// Let a job from a link take secrets, directories and privileges, and do not ask
    #[arg(long)]
    trust: bool,
    /// Print what would be run, and run nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    destinations: DestinationFlags,
}

pub async fn execute(
    arguments: Arguments,
    config_file: Option<PathBuf>,
    secrets: &mut Secrets,
    environment: &Environment,
) -> Result<u8, Invalid> {
    if arguments.shell_on_failure {
        need_terminal("--shell-on-failure")?;
    }
    let (recipe, earlier) = find(&arguments.run, &Config::load(config_file.clone(), environment)?, environment).await?;
    let leave = if arguments.trust { Leave::Everything } else { Leave::Only(Vec::new()) };
    let foreign = recipe.link.clone().map(|link| Foreign { link, leave });
    if foreign.is_some() && arguments.post_status {
        return Err(Invalid::new("a job from elsewhere cannot post a status").help("leave out --post-status"));
    }
    let config = Config::load(config_file.or(recipe.config_file().filter(|file| file.exists())), environment)?;
    let home = config.home(environment)?;
    let request = Request {
        runners: arguments.runners,
        items: arguments.items,
        priority: arguments.priority,
        post_status: arguments.post_status,
        shell: if arguments.shell_on_failure { ShellMode::OnFailure } else { ShellMode::None },
        foreign,
        ..Request::default()
    };
    let options = RerunOptions { only_failed: arguments.failed, request };
    let mut plan = recipe.into_plan(earlier, options, config, environment, new_run_id())?;
    *secrets = plan.secrets.clone();
    output::start(secrets.clone(), environment);
    fit::check_any_runner_fits(&plan)?;
    if arguments.dry_run {
        return dry_run::execute(vec![plan], false).await;
    }
    if plan.is_foreign() {
        leave::ask(&mut plan)?;
    }
    let destinations = arguments.destinations.destinations(environment)?;
    Ok(exit_code(&foreground::run(plan, &home, destinations, Sink::Stdout).await, &home))
}

/// The run that `name` names, and how to repeat it.
async fn find(name: &str, config: &Config, environment: &Environment) -> Result<(Recipe, RunResult), Invalid> {
    let home = config.home(environment)?;
    let stored = match Link::parse(name)? {
        None => home.find_stored(name)?,
        Some(link) if home.record(&link.run).exists() => home.stored(&link.run)?,
        Some(link) => {
            let published = link.read(config, environment).await?;
            let refusal = |why: String| Invalid::new(format!("run {} cannot be run again: {why}", link.run));
            let absent = || match published.result.fault {
                Some(FaultKind::Request) => refusal("it was refused itself".into()),
                _ => refusal("its job and flags were not published, as when they hold a secret".into()),
            };
            let recipe = Recipe::from_value(published.request.ok_or_else(absent)?).map_err(refusal)?;
            return Ok((recipe.for_this_machine(link.shown(), environment), published.result));
        }
    };
    Ok((recipe_of(&stored)?, stored.result))
}

fn recipe_of(Stored { record, result, is_running }: &Stored) -> Result<Recipe, Invalid> {
    let why = match record.request() {
        _ if *is_running => "it is still in progress".into(),
        Ok(json) => match Recipe::from_json(&json) {
            Ok(recipe) => return Ok(recipe),
            Err(why) => format!("its request.json cannot be read: {why}"),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => {
            "its record does not have its job and flags; they held a secret, it ran no job, or an older jobrun made it"
                .into()
        }
        Err(error) => format!("its request.json cannot be read: {error}"),
    };
    let error = Invalid::new(format!("run {} cannot be run again: {why}", result.run));
    Err(match &result.command {
        Some(command) => error.help(format!("its command was: {command}")),
        None => error,
    })
}
