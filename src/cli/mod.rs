//! The command line: a file for each command. Only this layer touches the process's signals, variables and terminal.

mod affected;
mod cancel;
mod check;
mod devices;
mod doctor;
mod dry_run;
mod fleet;
mod foreground;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gc;
mod init;
mod inputs;
mod list;
mod logs;
mod man;
mod matrix;
mod output;
mod own_programs;
mod process;
mod ps;
mod report;
mod rerun;
mod run;
mod run_flags;
mod runs;
mod signals;
mod stats;
mod watch;
mod wrap;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use fleet::RunnerFilter;
use output::{print_invalid, print_line};

use crate::{
    base::{Environment, Invalid, Secrets, http::cryptography, nearest},
    model::{EXIT_FAULT, EXIT_USAGE},
    plan::secrets_of,
    report::actions,
    spec::{config::Config, job},
};

const EXAMPLES: &str = "\
Examples:
  jobrun demo                       run a small bundled job
  jobrun init                       write a starter job.yml
  jobrun job.yml -p python=3.12     run a job file
  jobrun ixuca --pr 1234            run a bundled job on a pull request
  jobrun logs -f                    follow the last run

`jobrun run --help` has the flags of a run.";

const RUN_EXAMPLES: &str = "\
Examples:
  jobrun ixuca --pr 1234 --dry-run
  jobrun ixuca --pr 1234 --shell-on-failure
  jobrun job.yml --matrix python=3.12,3.13 --parallel 2
  jobrun job.yml --runner gpu-1,cluster --artifacts out

Exit codes: 0 passed or skipped, 2 bad input, 124 timed out, 125 the machine's fault, 130 cancelled, else the phase's own.";

const INIT_EXAMPLES: &str = "\
Examples:
  jobrun init ci/gpu.yml
  jobrun init --from-docker 'docker run --gpus all -v $PWD:/src -w /src ubuntu make test'";

const DEVICES_EXAMPLES: &str = "\
Examples:
  jobrun devices
  jobrun devices drain cuda:2,3 --reason 'the fan is broken'
  jobrun devices undrain cuda:2,3";

const RERUN_EXAMPLES: &str = "\
Examples:
  jobrun rerun last --failed
  jobrun rerun 5f0c --shell-on-failure";

const STATS_EXAMPLES: &str = "\
Examples:
  jobrun stats
  jobrun stats ixuca --since 30d --html stats.html";

const WATCH_EXAMPLES: &str = "\
Examples:
  jobrun watch ixuca --check 'IXUCA*' --dry-run
  jobrun watch ci/gpu.yml --check gpu-tests --queued-for 10m -- --priority low";

const WRAP_EXAMPLES: &str = "\
Examples:
  jobrun wrap -- ./ci/test.sh
  jobrun wrap --devices cuda:1 --timeout 1h -- bash
  jobrun wrap --agent -- ./run.sh

The exit code is the command's, or else 124 timed out, 125 the machine's fault, 130 cancelled.";

const LOGS_EXAMPLES: &str = "\
Examples:
  jobrun logs 5f0c --phase test
  jobrun logs last --item test_add.py -f";

/// Runs CI jobs in containers on machines with GPUs or NPUs.
#[derive(Parser)]
#[command(name = "jobrun", version, after_help = EXAMPLES, arg_required_else_help = true)]
#[command(override_usage = "jobrun <JOB> [FLAGS]\n       jobrun <COMMAND> [FLAGS]")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The machine's config [default: $JOBRUN_CONFIG, ~/.config/jobrun/config.yml, /etc/jobrun/config.yml]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a job; the word `run` may be left out
    #[command(after_help = RUN_EXAMPLES)]
    Run(Box<run::Arguments>),
    /// Run a recorded run again, with the same job text, commit and parameters
    #[command(after_help = RERUN_EXAMPLES)]
    Rerun(rerun::Arguments),
    /// Run any command, lease cards for the containers that it starts, and remove them afterwards
    #[command(after_help = WRAP_EXAMPLES)]
    Wrap(wrap::Arguments),
    /// Run a job for each pull request whose job on GitHub Actions is stuck or has lost its agent
    #[command(after_help = WATCH_EXAMPLES)]
    Watch(watch::Arguments),
    /// Open a shell in a job's container, with its sources, variables and cards
    Shell(Box<run_flags::RunFlags>),
    /// Write a first job file
    #[command(after_help = INIT_EXAMPLES)]
    Init(init::Arguments),
    /// Check job files and the machine's config, and run nothing
    Check(check::Arguments),
    /// List the jobs that have names
    List(list::Arguments),
    /// Show which tests a change affects
    Affected(affected::Arguments),
    /// Show the runs that are in progress, here and on the runners
    Ps(RunnerFilter),
    /// List recent runs, the newest first
    Runs(runs::Arguments),
    /// Print a run's log
    #[command(after_help = LOGS_EXAMPLES)]
    Logs(logs::Arguments),
    /// Write a run as one HTML page
    Report(report::Arguments),
    /// Show the machine over time: the use of its cards, waits, and flaky and slow tests
    #[command(after_help = STATS_EXAMPLES)]
    Stats(stats::Arguments),
    /// Cancel a run
    Cancel(cancel::Arguments),
    /// Show each card (GPU or NPU), its health and memory, who holds it, and the queue; or drain cards
    #[command(after_help = DEVICES_EXAMPLES)]
    Devices(devices::Arguments),
    /// Check this machine and its runners, and say how to fix them
    Doctor(doctor::Arguments),
    /// Remove what dead runs have left, here and on the runners, and old records
    Gc(gc::Arguments),
    /// Print a JSON Schema of job files, for editors
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Man { directory: PathBuf },
    /// A job hook of an agent under `jobrun wrap --agent`
    #[command(hide = true)]
    WrapHook(wrap::HookArguments),
}

/// Runs jobrun on this process's arguments, and gives its exit code.
///
/// The process should then exit. A run starts the same program again to clean up after a kill, so
/// the caller's `main` must do nothing but call this.
pub fn main() -> ExitCode {
    // Rust's own code for a panic could be a phase's.
    std::panic::catch_unwind(run_command).unwrap_or(EXIT_FAULT.into())
}

fn run_command() -> ExitCode {
    let words = Vec::from_iter(std::env::args_os());
    if let Some(code) = own_programs::run(&words) {
        return code;
    }
    let environment = &process::environment();
    let cli = match Cli::try_parse_from(with_command(words.clone())) {
        Ok(cli) => cli,
        Err(error) => {
            let Some(invalid) = unknown_first_word(&words, &error, environment) else { error.exit() };
            print_invalid(&invalid, &secrets_of(None, environment));
            return EXIT_USAGE.into();
        }
    };
    // A wrapped command would inherit it.
    if !matches!(cli.command, Command::Wrap(_)) {
        process::allow_more_open_files();
    }
    cryptography().install_default().ok();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.expect("a process can start two threads");
    let mut secrets = secrets_of(None, environment);
    let is_run = matches!(cli.command, Command::Run(_) | Command::Rerun(_));
    let code = runtime.block_on(execute(cli, &mut secrets, environment)).unwrap_or_else(|invalid| {
        print_invalid(&invalid, &secrets);
        if is_run {
            actions::refusal(&secrets.mask(&invalid.to_string()), environment);
        }
        EXIT_USAGE
    });
    // Abandoned work, such as unpacking after a cancel, must not hold up the exit.
    runtime.shutdown_background();
    code.into()
}

async fn execute(cli: Cli, secrets: &mut Secrets, environment: &Environment) -> Result<u8, Invalid> {
    let config = || Config::load(cli.config.clone(), environment);
    // A mistake in the config must not keep anyone from their records.
    let home = || config().unwrap_or_default().home(environment);
    match cli.command {
        Command::Run(arguments) => {
            job::find(arguments.job(), environment).map_err(|error| or_command(error, arguments.job()))?;
            run::execute(*arguments, cli.config, secrets, environment).await
        }
        Command::Rerun(arguments) => rerun::execute(arguments, cli.config, secrets, environment).await,
        Command::Shell(run_flags) => run::shell(&run_flags, cli.config, secrets, environment).await,
        Command::Wrap(arguments) => wrap::execute(arguments, config()?, environment).await,
        Command::Watch(arguments) => watch::execute(arguments, cli.config, secrets, environment).await,
        Command::WrapHook(arguments) => Ok(wrap::hook(arguments, environment).await),
        Command::Init(arguments) => init::execute(&arguments, &config()?, environment),
        Command::Ps(arguments) => ps::execute(&arguments, &config()?, environment).await,
        Command::Runs(arguments) => Ok(runs::execute(&arguments, &home()?)),
        Command::Logs(arguments) => logs::execute(&arguments, &home()?),
        Command::Report(arguments) => report::execute(&arguments, &home()?),
        Command::Stats(arguments) => stats::execute(&arguments, &config()?, environment).await,
        Command::Doctor(arguments) => doctor::execute(&arguments, &config()?, environment).await,
        Command::Schema => {
            print_line(format!("{:#}", job::schema()));
            Ok(0)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "jobrun", &mut script);
            print_line(String::from_utf8_lossy(&script));
            Ok(0)
        }
        Command::Man { directory } => man::execute(Cli::command(), &directory),
        Command::Check(arguments) => check::execute(&arguments, cli.config, environment),
        Command::List(arguments) => list::execute(&arguments, environment),
        Command::Affected(arguments) => affected::execute(&arguments, config()?, environment).await,
        Command::Devices(arguments) => devices::execute(&arguments, &config()?, environment).await,
        Command::Cancel(arguments) => cancel::execute(&arguments, &config()?, environment).await,
        Command::Gc(arguments) => gc::execute(&arguments, &config()?, environment).await,
    }
}

/// The first word that is not a flag of ours.
fn first_word(words: &[OsString]) -> Option<&OsString> {
    words.get(match words.get(1).and_then(|word| word.to_str()) {
        Some("--config") => 3,
        Some(word) if word.starts_with("--config=") => 2,
        _ => 1,
    })
}

/// Puts `run` in, when the first word names no command.
fn with_command(mut words: Vec<OsString>) -> Vec<OsString> {
    let is_known = |word: &OsString| {
        ["help", "-h", "--help", "-V", "--version"].iter().any(|own| word == own)
            || Cli::command().find_subcommand(word).is_some()
    };
    if first_word(&words).is_some_and(|word| !is_known(word)) {
        words.insert(1, "run".into());
    }
    words
}

/// If the first word is neither a command nor a job, that says more than what clap has against the later ones.
fn unknown_first_word(words: &[OsString], error: &clap::Error, environment: &Environment) -> Option<Invalid> {
    let word = words.get(1)?.to_str()?;
    let is_taken_for_a_job = !word.starts_with('-') && with_command(words.to_vec()).len() > words.len();
    if !is_taken_for_a_job || !error.use_stderr() || job::find(word, environment).is_ok() {
        return None;
    }
    let error = Invalid::new(format!("there is no command or job named `{word}`"));
    Some(or_command(error.help("see `jobrun --help` and `jobrun list`"), word))
}

/// For a word that names no job, and may be a slip for a command.
fn or_command(error: Invalid, word: &str) -> Invalid {
    let cli = Cli::command();
    match nearest(word, cli.get_subcommands().filter(|command| !command.is_hide_set()).map(clap::Command::get_name)) {
        Some(command) => error.help(format!("did you mean `jobrun {command}`?")),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_in_the_help_and_the_manual_is_understood() {
        let top = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let pages = walkdir::WalkDir::new(top.join("docs"))
            .into_iter()
            .map(|file| file.unwrap().into_path())
            .filter(|file| file.extension().is_some_and(|ending| ending == "md"))
            .chain([top.join("README.md")]);
        let text: String = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
        let text = [
            &text,
            EXAMPLES,
            RUN_EXAMPLES,
            RERUN_EXAMPLES,
            INIT_EXAMPLES,
            LOGS_EXAMPLES,
            STATS_EXAMPLES,
            WATCH_EXAMPLES,
            WRAP_EXAMPLES,
        ]
        .join("\n");
        let example = regex::Regex::new(r"(?m)^(?: +|\$ )(jobrun [^\[\s][^\[\n]*?)(  .*| [>|] .*)?$").unwrap();
        let lines: Vec<&str> = example.captures_iter(&text).map(|found| found.get(1).unwrap().as_str()).collect();
        assert!(lines.len() > 20, "{lines:?}");
        for line in lines {
            let words = shlex::split(line).unwrap().into_iter().map(OsString::from).collect();
            Cli::try_parse_from(with_command(words)).map(drop).unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}
