//! `jobrun wrap`: runs whose work is someone else's command.
//!
//! A [`Wrapper`] has the socket and the command's processes. It makes one [`WrappedRun`] for a plain
//! command, and one for each job of an agent.

mod agent;
mod cards;
mod command;
mod folder;
mod held_cards;
mod hooks;
mod machine;
mod printer;
pub mod proxy;
pub mod settings;
mod ticket;
pub mod variables;
mod wrapped_run;

use std::{
    ffi::OsString,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use command::Command;
pub use folder::SocketFolder;
pub use hooks::{HookEvent, call_hook};
use proxy::EngineProxy;
use settings::WrapSettings;
use variables::WrapVariables;
use wrapped_run::{Subject, WrappedRun};

use crate::{
    base::environment::Environment,
    cards::{Count, Kind},
    forge::ci_agent::Trigger,
    model::{
        cancel::Cancel,
        clock::Grace,
        outcome::{Fault, FaultKind, Outcome},
    },
    report::Destinations,
};

/// From TERM to KILL. It leaves time to remove the containers before an agent kills jobrun too.
const GRACE: Duration = Duration::from_secs(4);
const SOCKET: &str = "docker.sock";
/// These would make a client pass over `DOCKER_HOST`, or speak TLS to it.
const CLIENT_VARIABLES: [&str; 4] = ["DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"];

/// What the command line asks for.
pub struct WrapRequest {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    pub name: Option<String>,
    /// Cards for the command itself.
    pub devices: Option<(Arc<Kind>, Count)>,
    pub destinations: Destinations,
    /// Set once the command has been started.
    pub has_started: Arc<AtomicBool>,
}

pub struct Wrapper {
    settings: Arc<WrapSettings>,
    request: WrapRequest,
    folder: SocketFolder,
    proxy: EngineProxy,
    /// What is changed for the command.
    variables: WrapVariables,
}

impl Wrapper {
    /// The [`Command`] is not started yet.
    pub async fn start(settings: WrapSettings, request: WrapRequest) -> Result<(Self, Command), Fault> {
        let failed = |error: io::Error| FaultKind::Disk.io("cannot make the socket in /tmp", &error);
        let folder = SocketFolder::create().map_err(failed)?;
        let command = Command::prepare(&folder, &settings.environment).await.map_err(failed)?;
        let proxy = EngineProxy::start(folder.listen(SOCKET).map_err(failed)?, &settings).map_err(|why| {
            FaultKind::Engine.because(format!("cannot reach the engine at {}: {why}", settings.endpoint.address))
        })?;
        let mut variables = WrapVariables::default();
        let address = format!("unix://{}", folder.path.join(SOCKET).display());
        variables.change("DOCKER_HOST", Some(address), &settings.environment);
        CLIENT_VARIABLES.iter().for_each(|name| variables.change(name, None, &settings.environment));
        Ok((Self { settings: settings.into(), request, folder, proxy, variables }, command))
    }

    /// Runs the command as one run, and gives the exit code.
    pub async fn run_command(self, mut command: Command, trigger: Trigger, cancel: Cancel) -> Result<u8, Fault> {
        let program = std::path::Path::new(&self.request.command[0]);
        let name = program.file_name().unwrap_or(program.as_os_str()).to_string_lossy().into_owned();
        let subject = Subject { name: self.request.name.clone().unwrap_or(name), trigger, is_agents_job: false };
        let mut run = WrappedRun::begin(&self, subject, cancel.clone()).await?;
        let outcome = self.reach_verdict(&mut run, &mut command).await;
        let are_processes_gone = command.end(GRACE, &cancel).await;
        run.release(are_processes_gone).await;
        self.proxy.set_session(None);
        let result = run.conclude(outcome).await;
        command.close().await;
        Ok(result.exit_code)
    }

    async fn reach_verdict(&self, run: &mut WrappedRun, command: &mut Command) -> Outcome {
        let values = match run.take_own_cards(self, None, std::future::pending()).await {
            Ok(values) => values,
            Err(outcome) => return outcome,
        };
        let run_id = ("JOBRUN_RUN_ID".into(), Some(run.id().into()));
        let environment = self.settings.environment.clone().with_variables(values).with_variables([run_id]);
        if let Err(outcome) = self.start_command(command, &environment) {
            run.events.warn(outcome.reason().unwrap_or_default());
            return outcome;
        }
        let waiting =
            async { command.wait().await.map_err(|error| FaultKind::Internal.io("lost the command", &error)) };
        match run.interrupts.guard(Grace::NONE, waiting).await {
            Ok(0) => Outcome::Passed,
            Ok(code) => Outcome::Failed { code, reason: format!("the command exited with code {code}") },
            Err(outcome) => outcome,
        }
    }

    /// The exit codes are a shell's.
    fn start_command(&self, command: &mut Command, environment: &Environment) -> Result<(), Outcome> {
        self.request.has_started.store(true, Ordering::SeqCst);
        command.start(&self.request.command, environment).map_err(|error| Outcome::Failed {
            code: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
            reason: format!("cannot run {}: {error}", self.request.command[0].display()),
        })
    }
}
