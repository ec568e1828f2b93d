//! What the runs of one `jobrun wrap` share.

use std::{
    io::{self, IsTerminal},
    process::Stdio,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use super::{
    builders::{BUILDX_VARIABLE, Builders},
    directory::PrivateDirectory,
    proxy::EngineProxy,
    settings::WrapSettings,
    variables::WrapVariables,
};
use crate::{
    base::Environment,
    forge::ci_agent::Agent,
    model::{Fault, Loss, Outcome, cancel::Cancel},
    run::{CommandLine, Fallback, Journal, Left, Made, Order, Supervised},
    shell::Mark,
};

/// From TERM to KILL. It leaves time to remove the containers before an agent kills jobrun too.
pub const GRACE: Duration = Duration::from_secs(4);
/// These would make a client pass over `DOCKER_HOST`, or speak TLS to it.
const CLIENT_VARIABLES: [&str; 4] = ["DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"];

pub struct Wrapper {
    pub settings: Arc<WrapSettings>,
    pub directory: Arc<PrivateDirectory>,
    pub proxy: EngineProxy,
    pub builders: Builders,
    /// What is changed for the command.
    pub variables: WrapVariables,
    pub mark: Mark,
    /// It hears if the command's supervisor is killed.
    pub loss: Loss,
    journal: Journal,
}

impl Drop for Wrapper {
    fn drop(&mut self) {
        self.directory.give_up();
    }
}

impl Wrapper {
    /// The command is not started yet.
    pub async fn start(settings: Arc<WrapSettings>, journal: &Journal) -> Result<Self, Fault> {
        let mark = Mark::random();
        journal.add(Made::Processes(mark)).await?;
        let directory = PrivateDirectory::new(journal).await?;
        let proxy = EngineProxy::start(&directory, &settings)?;
        let address = format!("unix://{}", proxy.sockets.own.display());
        let mut variables = WrapVariables::default();
        let builders = Builders::new(&directory, &address, &settings.endpoint, &settings.environment);
        variables.change(BUILDX_VARIABLE, Some(builders.copy.directory.display().to_string()), &settings.environment);
        variables.change("DOCKER_HOST", Some(address), &settings.environment);
        CLIENT_VARIABLES.iter().for_each(|name| variables.change(name, None, &settings.environment));
        Ok(Self {
            settings,
            directory,
            proxy,
            builders,
            variables,
            mark,
            loss: Loss::default(),
            journal: journal.clone(),
        })
    }

    /// It has jobrun's own terminal and streams. The exit codes of a failure are a shell's.
    pub async fn start_command(&self, environment: &Environment) -> Result<Supervised, Outcome> {
        let settings = &self.settings;
        settings.has_started.store(true, Ordering::SeqCst);
        // A person who borrows a card wants to see the machine's processes.
        let is_for_a_person =
            !settings.is_agent && Agent::detect(&settings.environment).is_none() && io::stdin().is_terminal();
        let command_line = CommandLine {
            words: settings.command.clone(),
            variables: environment.variables.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
            umask: environment.umask,
            has_own_session: false,
            mark: Some(self.mark),
            wants_pid_namespace: settings.config.wrap.pid_namespace && !is_for_a_person,
        };
        let streams = [Stdio::inherit(), Stdio::inherit(), Stdio::inherit()];
        let fallback = Fallback { mark: self.mark, loss: self.loss.clone() };
        Supervised::start(command_line, streams, fallback, &settings.environment).await.map_err(|error| {
            Outcome::Failed {
                code: if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 },
                reason: format!("cannot run {}: {error}", settings.command[0].display()),
            }
        })
    }

    /// Sends TERM to all of the command's processes, and KILL after `grace` or a second cancel.
    pub async fn end_command(&self, command: &Supervised, grace: Duration, cancel: &Cancel) -> Left {
        command.send(Order::End(grace)).await;
        let left = tokio::select! {
            left = command.ended() => left,
            () = cancel.hurried() => command.end(Duration::ZERO).await,
        };
        if left == Left::Nothing {
            self.journal.remove(vec![Made::Processes(self.mark)]).await;
        }
        left
    }
}
