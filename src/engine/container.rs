//! A running container that dies with jobrun, and the programs that run in it.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    time::Duration,
};

use bollard::{
    container::LogOutput,
    errors::Error,
    exec::{StartExecOptions, StartExecResults},
    models::ExecConfig,
    query_parameters::{RemoveContainerOptions, RenameContainerOptions, ResizeExecOptions},
};
use futures::{FutureExt, StreamExt, stream::BoxStream};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::{sleep, timeout},
};
use tokio_util::{io::ReaderStream, sync::CancellationToken};

use super::{
    client::Engine,
    transport::{describe, status},
};
use crate::{
    model::{Fault, Inbox},
    shell::{Chunk, KEEP_ALIVE, Process, Program, Terminal, WindowSize, deadline_line},
};

pub struct AttachedContainer {
    pub id: String,
    /// The name of the shell that worked.
    pub sh: &'static str,
    /// The first line that the program printed.
    pub greeting: String,
    pub ended: CancellationToken,
    /// Set when the end is caused by jobrun.
    pub released: CancellationToken,
    pub role: String,
    pub outlasts_jobrun: bool,
    pub engine: Engine,
    pub stdin: tokio::sync::Mutex<Pin<Box<dyn AsyncWrite + Send>>>,
}

/// A process's stdin and output.
type Streams = (Pin<Box<dyn AsyncWrite + Send>>, BoxStream<'static, Chunk>);

impl AttachedContainer {
    /// The id as `docker ps` shows it, which is also the container's default hostname.
    pub fn short_id(&self) -> &str {
        &self.id[..12]
    }

    /// Sends the main process a line. If that fails, the container's end is noticed elsewhere.
    pub async fn tell(&self, line: &str) {
        send(&mut *self.stdin.lock().await, format!("{line}\n").as_bytes()).await.ok();
    }

    /// The container ends by itself after this long. A later call replaces it.
    pub async fn set_deadline(&self, from_now: Duration) {
        self.tell(&deadline_line(from_now)).await;
    }

    /// Tells the container to end, and does not wait.
    pub async fn hang_up(&self) {
        self.released.cancel();
        if self.outlasts_jobrun {
            self.tell("end").await;
        }
        self.stdin.lock().await.shutdown().await.ok();
    }

    /// As [`Self::hang_up`], for a `Drop`.
    pub fn hang_up_soon(self: &Arc<Self>) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let container = self.clone();
            runtime.spawn(async move { container.hang_up().await });
        }
    }

    /// Ends the container, and waits a bounded time for its processes to go.
    pub async fn release(&self) {
        self.hang_up().await;
        if timeout(Duration::from_secs(12), self.ended.cancelled()).await.is_err() {
            timeout(self.engine.idle_timeout, self.engine.api.kill_container(&self.id, None)).await.ok();
        }
    }

    /// Removes a stopped container, but not its volumes. If that fails, the run's cleanup tries again.
    pub async fn remove(&self) {
        self.engine.api.remove_container(&self.id, None::<RemoveContainerOptions>).await.ok();
    }

    /// Returns false if another container has that name.
    pub async fn rename(&self, name: String) -> Result<bool, Fault> {
        match self.engine.api.rename_container(&self.id, RenameContainerOptions { name }).await {
            Ok(()) => Ok(true),
            Err(error) if says_name_is_taken(&error) => Ok(false),
            Err(error) if describe(&error).contains("same name as its current") => Ok(true),
            Err(error) => Err(self.engine.fault("rename a container", &error)),
        }
    }

    pub async fn spawn(&self, user: Option<&str>, program: &Program) -> Result<Process, Fault> {
        Ok(self.shell(user).await?.run(program).await)
    }

    pub async fn shell(&self, user: Option<&str>) -> Result<Process, Fault> {
        Ok(self.exec(user, "-s", false).await?.1)
    }

    pub async fn terminal(&self, user: Option<&str>, script: &str) -> Result<Terminal, Fault> {
        let (id, process) = self.exec(user, script, true).await?;
        let api = self.engine.api.clone();
        let resize = move |WindowSize { rows, columns }| {
            let api = api.clone();
            let id = id.clone();
            let size = ResizeExecOptions { h: rows.into(), w: columns.into() };
            async move { api.resize_exec(&id, size).await.unwrap_or_default() }.boxed()
        };
        Ok(Terminal { process, resize: Box::new(resize) })
    }

    /// Starts the shell with one argument, and also gives the exec's id.
    async fn exec(&self, user: Option<&str>, argument: &str, terminal: bool) -> Result<(String, Process), Fault> {
        let api = self.engine.api.clone();
        let failed = |error| self.engine.fault("run a command in the container", &error);
        let config = ExecConfig {
            cmd: Some(vec![self.sh.into(), argument.into()]),
            tty: Some(terminal),
            // The usual keys begin with Ctrl-P, which a shell has its own use for.
            detach_keys: terminal.then(|| "ctrl-^,ctrl-],ctrl-^".into()),
            user: user.map(str::to_owned),
            working_dir: Some("/".into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..Default::default()
        };
        let one_try = || async {
            let id = api.create_exec(&self.id, config.clone()).await?.id;
            let streams = if terminal { self.attach_terminal(&id).await } else { self.attach(&id).await };
            Ok((id, streams?))
        };
        let (id, (stdin, output)) = self.engine.repeat_through_trouble(one_try).await.map_err(failed)?;
        let own_id = id.clone();
        let exit_code = async move {
            // "Not running" with no code also describes a command that has not begun.
            for _ in 0..20 {
                let state = api.inspect_exec(&id).await.ok()?;
                if let (Some(false), Some(code)) = (state.running, state.exit_code) {
                    return u8::try_from(code).ok();
                }
                sleep(Duration::from_millis(100)).await;
            }
            None
        };
        Ok((own_id, Process { stdin, output, exit_code: exit_code.boxed() }))
    }

    async fn attach(&self, exec: &str) -> Result<Streams, Error> {
        let options = StartExecOptions { output_capacity: Some(64 << 10), ..Default::default() };
        match self.engine.api.start_exec(exec, Some(options)).await? {
            StartExecResults::Attached { output, input } => Ok((input, chunks(output))),
            StartExecResults::Detached => unreachable!("the exec was not asked to detach"),
        }
    }

    /// A terminal's output has no frames, and bollard would take some control characters for the start of one.
    async fn attach_terminal(&self, exec: &str) -> Result<Streams, Error> {
        let connection = self.engine.upgrade(&format!("/exec/{exec}/start"), r#"{"Tty": true}"#).await?;
        let (output, input) = tokio::io::split(connection);
        let output = ReaderStream::new(output).map(|bytes| Chunk::Stdout(bytes.unwrap_or_default()));
        Ok((Box::pin(input), output.boxed()))
    }
}

/// The last words are those of Podman's database.
fn says_name_is_taken(error: &Error) -> bool {
    status(error) == Some(409)
        || ["already in use", "UNIQUE constraint failed"].iter().any(|words| describe(error).contains(words))
}

pub async fn send(stdin: &mut Pin<Box<dyn AsyncWrite + Send>>, bytes: &[u8]) -> std::io::Result<()> {
    stdin.write_all(bytes).await?;
    stdin.flush().await
}

pub fn chunks(
    output: impl futures::Stream<Item = Result<LogOutput, Error>> + Send + 'static,
) -> BoxStream<'static, Chunk> {
    let chunk = |(): &mut (), frame| {
        std::future::ready(match frame {
            Ok(LogOutput::StdErr { message }) => Some(Chunk::Stderr(message)),
            Ok(other) => Some(Chunk::Stdout(LogOutput::into_bytes(other))),
            Err(_) => None,
        })
    };
    output.scan((), chunk).boxed()
}

/// The keeper ignores an empty line.
pub async fn keep_alive(tether: Weak<AttachedContainer>) {
    loop {
        sleep(KEEP_ALIVE).await;
        let Some(tether) = tether.upgrade().filter(|tether| !tether.ended.is_cancelled()) else { return };
        tether.tell("").await;
    }
}

/// The keeper turns signals into lines, which is how anyone on the engine can tell this run something.
pub async fn listen(mut output: BoxStream<'static, Chunk>, ended: CancellationToken, inbox: Inbox) {
    while let Some(chunk) = output.next().await {
        if let Chunk::Stdout(lines) = chunk {
            String::from_utf8_lossy(&lines).lines().for_each(|word| inbox.receive(word, "the engine"));
        }
    }
    ended.cancel();
}
