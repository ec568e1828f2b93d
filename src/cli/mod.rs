//! The command line: a file for each command.

mod affected;
mod cancel;
mod check;
mod debug;
mod devices;
mod dry_run;
mod gc;
mod inputs;
mod list;
mod run;

use std::{ffi::OsString, io::Write, path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    config::Config,
    invalid::Invalid,
    mask::Secrets,
    outcome::EXIT_USAGE,
    plan::secrets_of,
    report::{self, plain},
};

const EXAMPLES: &str = "\
Examples:
  jobrun ixuca --pr 1234         run a bundled job on a pull request
  jobrun ci/gpu.yml -p python=3.12
  jobrun ixuca --pr 1234 --dry-run";

/// Runs CI jobs in containers on accelerator machines.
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
    Run(Box<run::Arguments>),
    /// Check job files and the machine's config, and run nothing
    Check(check::Arguments),
    /// List the jobs that have names
    List(list::Arguments),
    /// Show which tests a change affects
    Affected(affected::Arguments),
    /// Show each card, its health and memory, who holds it, and the queue
    Devices(devices::Arguments),
    /// Cancel a run
    Cancel(cancel::Arguments),
    /// Remove what dead runs have left, here and on the runners
    Gc(gc::Arguments),
    /// The watchdog's work after a run has died
    #[command(hide = true)]
    Reap { run: String },
}

/// Runs jobrun on this process's arguments, and gives its exit code.
///
/// The process should then exit. A run starts the same program again to clean up after a kill, so
/// the caller's `main` must do nothing but call this.
pub fn main() -> ExitCode {
    let cli = Cli::parse_from(with_command(std::env::args_os().collect()));
    crate::http::cryptography().install_default().ok();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.expect("a process can start two threads");
    let (mut secrets, is_run) = (secrets_of(None), matches!(cli.command, Command::Run(_)));
    let code = runtime.block_on(execute(cli, &mut secrets)).unwrap_or_else(|invalid| {
        complain(&invalid, &secrets);
        if is_run {
            report::actions::refusal(&secrets.mask(&invalid.to_string()));
        }
        EXIT_USAGE
    });
    // Abandoned work, such as unpacking after a cancel, must not hold up the exit.
    runtime.shutdown_background();
    code.into()
}

async fn execute(cli: Cli, secrets: &mut Secrets) -> Result<u8, Invalid> {
    let config = || Config::load(cli.config.clone());
    match cli.command {
        Command::Run(arguments) => run::execute(*arguments, config()?, secrets).await,
        Command::Check(arguments) => check::execute(&arguments, cli.config),
        Command::List(arguments) => list::execute(&arguments),
        Command::Affected(arguments) => affected::execute(&arguments, config()?).await,
        Command::Devices(arguments) => devices::execute(&arguments, &config()?).await,
        Command::Cancel(arguments) => cancel::execute(&arguments, &config()?).await,
        Command::Gc(arguments) => gc::execute(&arguments, &config()?).await,
        Command::Reap { run } => gc::reap(&run).await,
    }
}

/// Puts `run` in, when the first word that is not a flag of ours names no command.
fn with_command(mut words: Vec<OsString>) -> Vec<OsString> {
    let first = match words.get(1).and_then(|word| word.to_str()) {
        Some("--config") => 3,
        Some(word) if word.starts_with("--config=") => 2,
        _ => 1,
    };
    let is_known = |word: &OsString| {
        ["help", "-h", "--help", "-V", "--version"].iter().any(|own| word == own)
            || Cli::command().find_subcommand(word).is_some()
    };
    if words.get(first).is_some_and(|word| !is_known(word)) {
        words.insert(1, "run".into());
    }
    words
}

/// Prints a command's answer. A reader that has gone away, such as `head`, is no error.
fn say(text: impl std::fmt::Display) {
    writeln!(std::io::stdout(), "{text}").ok();
}

fn grumble(text: impl std::fmt::Display) {
    writeln!(std::io::stderr(), "jobrun: {}", plain(&text.to_string())).ok();
}

fn complain(invalid: &Invalid, secrets: &Secrets) {
    writeln!(std::io::stderr(), "{}", invalid.render(|text| plain(&secrets.mask(text)))).ok();
}
