//! `jobrun wrap`, and the command that an agent's hooks call.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use super::{
    fleet::{endpoint_of, own_engine},
    output::{self, print_error},
    run_flags::DestinationFlags,
    signals::Signals,
};
use crate::{
    base::{Environment, FromText, Invalid, Origin, parse_duration},
    cards::{Count, Kind, queue::Priority},
    engine::Endpoint,
    forge::ci_agent::{Agent, Trigger},
    model::{EXIT_FAULT, Outcome, cancel::Cancel},
    plan::secrets_of,
    report::Destinations,
    spec::config::{Config, DockerConfig, NamedRunner, RunnerKind},
    wrap::{HookEvent, call_hook, run_agent, run_command, settings::WrapSettings},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The command is a GitHub Actions agent, and each of its jobs is one run
    #[arg(long)]
    agent: bool,
    /// Lease cards for the command itself, such as cuda:2 or ascend:all
    #[arg(long, value_name = "KIND:N")]
    devices: Option<String>,
    /// End the command after this time, not counting waits while it holds no cards [default: none]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The priority in the queue for cards: high, normal or low
    #[arg(long, value_name = "LEVEL", value_parser = Priority::from_text)]
    priority: Option<Priority>,
    /// The run's name in `ps`, `runs` and `stats` [default: the program's, or the agent's job's]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// Whose engine and cards to use [default: this machine's runner, or else the first that is not a cluster]
    #[arg(long, value_name = "NAME")]
    runner: Option<String>,
    /// Also write the result there
    #[arg(long, value_name = "FILE")]
    result: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub async fn execute(arguments: Arguments, config: Config, environment: &Environment) -> Result<u8, Invalid> {
    output::start(secrets_of(None, environment), environment);
    let runner = choose_runner(&config, arguments.runner, environment)?;
    let devices = arguments.devices.map(|text| devices(&text, &config)).transpose()?;
    if arguments.agent {
        agents_directories(&arguments.command, environment)
            .try_for_each(|directory| check_agents_settings(&directory))?;
    }
    let destinations = DestinationFlags { result: arguments.result, artifacts: None }.destinations(environment)?;
    let has_started = Arc::<AtomicBool>::default();
    let home = config.home(environment)?;
    let trigger = Trigger::under(Trigger::default(), environment).unwrap_or_default();
    let docker =
        if let RunnerKind::Docker(docker) = &runner.config.kind { docker.clone() } else { DockerConfig::default() };
    let endpoint = Endpoint::resolve(&docker, environment);
    if let Some(endpoint) = endpoint.as_ref().ok().filter(|endpoint| devices.is_some() && !endpoint.is_loopback()) {
        let error = format!("--devices: the command runs here, but the engine is at {}", endpoint.address);
        return Err(Invalid::new(error).help("choose an engine on this machine with --runner"));
    }

    let cancel = Cancel::default();
    let _signals = Signals::listen_beside_command(&cancel, Agent::detect(environment), has_started.clone());
    let wrapping = async {
        let settings = WrapSettings {
            endpoint: endpoint?,
            environment: environment.clone(),
            priority: arguments.priority.unwrap_or_default(),
            timeout: arguments.timeout,
            command: arguments.command,
            is_agent: arguments.agent,
            name: arguments.name,
            // The step's outputs and summary are the command's.
            destinations: Destinations { step: Default::default(), ..destinations },
            devices,
            has_started,
            config,
            runner,
            home,
        };
        match arguments.agent {
            true => run_agent(settings, cancel.clone()).await,
            false => run_command(settings, trigger, cancel.clone()).await,
        }
    };
    Ok(wrapping.await.unwrap_or_else(|fault| {
        print_error(&fault);
        Outcome::from(fault).exit_code()
    }))
}

fn choose_runner(config: &Config, name: Option<String>, environment: &Environment) -> Result<NamedRunner, Invalid> {
    let mut runners = config.runners(name.as_slice())?;
    runners.retain(|runner| !matches!(runner.config.kind, RunnerKind::Kubernetes(_)));
    let first = runners.first().ok_or_else(|| {
        Invalid::new("`jobrun wrap` cannot use a cluster").help("name an engine with --runner, such as `docker`")
    })?;
    if endpoint_of(first, environment).is_none_or(|endpoint| endpoint.is_local()) {
        return Ok(first.clone());
    }
    // The command and its files are here, so another machine's engine is the last choice.
    let own_engine = own_engine(&runners, environment);
    let is_own = |runner: &&NamedRunner| own_engine.is_some() && endpoint_of(runner, environment) == own_engine;
    Ok(runners.iter().find(is_own).unwrap_or(first).clone())
}

fn devices(text: &str, config: &Config) -> Result<(Arc<Kind>, Count), Invalid> {
    let invalid =
        |why: String| Invalid::new(format!("--devices: {why}")).help("write KIND:N, such as cuda:2 or ascend:all");
    let (kind, count) = text.split_once(':').ok_or_else(|| invalid(format!("`{text}` does not say how many cards")))?;
    match Count::from_text(count).map_err(invalid)? {
        Count::Exactly(0) => Err(invalid("it needs at least one card".into())),
        count => Ok((config.kinds.find(kind.trim())?.clone(), count)),
    }
}

/// Where the agent may be, by the files that its command names: `./run.sh`, `bash run.sh` or `bin/Runner.Listener`.
fn agents_directories(command: &[OsString], environment: &Environment) -> impl Iterator<Item = PathBuf> {
    let files = command.iter().map(|word| environment.absolute(word));
    let directories = files.filter(|file| file.is_file()).filter_map(|file| Some(file.parent()?.to_owned()));
    directories.map(|directory| if directory.ends_with("bin") { directory.with_file_name("") } else { directory })
}

/// The agent reads its `.env` after it has started, so that file would undo what jobrun has set.
fn check_agents_settings(directory: &Path) -> Result<(), Invalid> {
    let file = directory.join(".env");
    if !file.is_file() {
        return Ok(());
    }
    let settings = Origin::Disk(file.clone()).read_up_to(1 << 20)?;
    let ours = [HookEvent::Started.variable(), HookEvent::Completed.variable(), "DOCKER_HOST"];
    match settings.lines().filter_map(|line| line.split_once('=')).find(|(name, _)| ours.contains(&name.trim())) {
        Some((name, _)) => Err(Invalid::new(format!("{} sets {name}, which would hide jobrun's own", file.display()))
            .help("move that line into the environment of `jobrun wrap`, where it still takes effect")),
        None => Ok(()),
    }
}

#[derive(clap::Args)]
pub struct HookArguments {
    socket: PathBuf,
    event: HookEvent,
    worker: i32,
}

pub async fn hook(HookArguments { socket, event, worker }: HookArguments, environment: &Environment) -> u8 {
    call_hook(&socket, event, worker, environment).await.inspect_err(|why| print_error(why)).map_or(EXIT_FAULT, |()| 0)
}
