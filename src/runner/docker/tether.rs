//! Containers that die with jobrun.
//!
//! The main process is a shell that reads its program, and then waits, on a stdin that only jobrun
//! holds. However jobrun ends, the kernel closes the connection, the shell ends, and the engine
//! removes the container.

use std::{
    collections::HashMap,
    path::Path,
    pin::Pin,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use bollard::{
    container::LogOutput,
    errors::Error,
    exec::{StartExecOptions, StartExecResults},
    models::{ContainerCreateBody, ExecConfig, HealthConfig, HostConfigLogConfig},
    query_parameters::{
        AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions, RenameContainerOptions,
        ResizeExecOptions, UploadToContainerOptions,
    },
};
use futures::{FutureExt, StreamExt, stream::BoxStream};
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::{sleep, timeout},
};
use tokio_util::{io::ReaderStream, sync::CancellationToken, task::TaskTracker};

use super::{
    engine::{Engine, describe, status},
    workspace,
};
use crate::{
    base::names::{ABOUT_LABEL, RUN_LABEL},
    model::{
        cancel::{self, Cancel},
        outcome::{Fault, FaultKind},
    },
    runner::process::{Chunk, KEEP_ALIVE, Process, Terminal, WindowSize, first_line},
    scripts::{self, Program},
};

const ROLE_LABEL: &str = "jobrun.role";
pub const MEMBER_ROLE: &str = "member";
const SHELLS: [&str; 3] = ["/bin/sh", "sh", "bash"];

/// Makes one attempt's containers and volumes, and names them so that they can be found again.
pub struct ResourceFactory {
    pub engine: Engine,
    pub run_id: String,
    about: String,
    pub cancel: Cancel,
    /// Calls that make something. They run to their end even if their caller is dropped, and
    /// cleanup waits for them: otherwise a thing could appear just after it was looked for.
    pub making: TaskTracker,
    /// What all names of this attempt start with.
    pub prefix: String,
    /// Whether its idle containers stay when their connection is lost.
    outlasts_jobrun: bool,
    serial: AtomicU32,
    started: Mutex<Vec<Arc<AttachedContainer>>>,
}

pub struct AttachedContainer {
    pub id: String,
    /// The name of the shell that worked.
    pub sh: &'static str,
    /// The first line that the program printed.
    pub greeting: String,
    pub ended: CancellationToken,
    /// Set when the end is caused by jobrun.
    pub released: CancellationToken,
    role: String,
    outlasts_jobrun: bool,
    engine: Engine,
    stdin: tokio::sync::Mutex<Pin<Box<dyn AsyncWrite + Send>>>,
}

/// A process's stdin and output.
type Streams = (Pin<Box<dyn AsyncWrite + Send>>, BoxStream<'static, Chunk>);

pub enum StartError {
    Refused(Error),
    /// The program ended without a word on stdout. This is its stderr.
    Silent(String),
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl ResourceFactory {
    pub fn new(engine: Engine, run_id: String, about: String, cancel: Cancel) -> Self {
        let prefix = format!("jobrun-{run_id}-{:04x}", fastrand::u16(..));
        Self {
            engine,
            run_id,
            about,
            cancel,
            prefix,
            making: TaskTracker::new(),
            outlasts_jobrun: false,
            serial: 0.into(),
            started: Mutex::default(),
        }
    }

    pub fn outlasting_jobrun(self) -> Self {
        Self { outlasts_jobrun: true, ..self }
    }

    pub fn new_name(&self, role: &str) -> String {
        format!("{}-{role}{}", self.prefix, self.next_serial())
    }

    pub fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    pub fn labels(&self) -> HashMap<String, String> {
        HashMap::from([(RUN_LABEL.to_owned(), self.run_id.clone())])
    }

    pub async fn make<T: Send + 'static>(&self, call: impl Future<Output = T> + Send + 'static) -> T {
        self.making.spawn(call).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    /// Starts `program` in a new container, with the first shell that the image has.
    pub async fn start(
        &self,
        role: &str,
        body: &ContainerCreateBody,
        program: &Program,
    ) -> Result<Arc<AttachedContainer>, StartError> {
        self.start_with_files(role, body, program, None).await
    }

    /// As [`Self::start`]. The tar `files` is unpacked into the container's root folder before it starts.
    pub async fn start_with_files(
        &self,
        role: &str,
        body: &ContainerCreateBody,
        program: &Program,
        files: Option<&Path>,
    ) -> Result<Arc<AttachedContainer>, StartError> {
        let mut first_complaint = None;
        for sh in SHELLS {
            match self.start_with(sh, role, body.clone(), program, files).await {
                Err(StartError::Refused(error)) if says_it_is_missing(&describe(&error), sh) => {
                    first_complaint.get_or_insert(describe(&error));
                }
                started => return started,
            }
        }
        Err(StartError::Silent(format!("it has no sh or bash ({})", first_complaint.unwrap_or_default())))
    }

    /// Starts a container that only has to be there.
    pub async fn start_idle(
        &self,
        role: &str,
        body: &ContainerCreateBody,
    ) -> Result<Arc<AttachedContainer>, StartError> {
        let program = Program::new().set("series", 0).set("shares_pids", false);
        let program = program.set("outlasts_owner", self.outlasts_jobrun).then(scripts::KEEPER);
        self.start(role, body, &program).await
    }

    async fn start_with(
        &self,
        sh: &'static str,
        role: &str,
        body: ContainerCreateBody,
        program: &Program,
        files: Option<&Path>,
    ) -> Result<Arc<AttachedContainer>, StartError> {
        let api = self.engine.api.clone();
        let mut body = self.tethered(body, sh, role);
        if self.engine.is_podman {
            for mount in body.host_config.iter_mut().flat_map(|host| host.mounts.iter_mut().flatten()) {
                workspace::create_if_nameless(self, mount).await?;
            }
        }
        let options = CreateContainerOptions { name: Some(self.new_name(role)), ..Default::default() };
        let id = self.make(async move { api.create_container(Some(options), body).await }).await?.id;
        tracing::debug!("created the container {id}");
        if let Some(files) = files {
            let upload = || async {
                let tar = ReaderStream::with_capacity(tokio::fs::File::open(files).await?, 256 << 10);
                let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
                self.engine
                    .without_timeout()
                    .upload_to_container(&id, Some(options), bollard::body_try_stream(tar))
                    .await
            };
            self.engine.repeat_through_trouble(upload).await?;
        }
        let all =
            AttachContainerOptions { stream: true, stdin: true, stdout: true, stderr: true, ..Default::default() };
        let mut attached = self.engine.api.attach_container(&id, Some(all)).await?;
        self.engine.api.start_container(&id, None).await?;
        // If there is no shell to take this, its absence is what to report.
        send(&mut attached.input, program.text().as_bytes()).await.ok();
        let mut output = chunks(attached.output);
        let greeting = first_line(&mut output).await.map_err(StartError::Silent)?;

        let stdin = tokio::sync::Mutex::new(attached.input);
        let tether = Arc::new(AttachedContainer {
            id,
            sh,
            greeting,
            ended: CancellationToken::new(),
            released: CancellationToken::new(),
            role: role.into(),
            outlasts_jobrun: self.outlasts_jobrun,
            engine: self.engine.clone(),
            stdin,
        });
        tokio::spawn(listen(output, tether.ended.clone(), self.cancel.clone()));
        tokio::spawn(keep_alive(Arc::downgrade(&tether)));
        self.started.lock().unwrap().push(tether.clone());
        Ok(tether)
    }

    fn tethered(&self, mut body: ContainerCreateBody, sh: &str, role: &str) -> ContainerCreateBody {
        let own = [(ROLE_LABEL.into(), role.into()), (ABOUT_LABEL.into(), self.about.clone())];
        body.labels.get_or_insert_default().extend(self.labels().into_iter().chain(own));
        let host = body.host_config.get_or_insert_default();
        host.auto_remove.get_or_insert(true);
        host.init = Some(false);
        host.log_config = Some(HostConfigLogConfig { typ: Some("none".into()), config: None });
        ContainerCreateBody {
            entrypoint: Some(vec![sh.into()]),
            cmd: Some(vec!["-c".into(), Program::new().then(scripts::INIT).text(), sh.into()]),
            open_stdin: Some(true),
            stdin_once: Some(true),
            attach_stdin: Some(true),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
            ..body
        }
    }

    pub fn has_open_stream(&self) -> bool {
        self.started.lock().unwrap().iter().any(|tether| !tether.ended.is_cancelled())
    }

    /// The member of a concurrency group goes last, since a newer run takes that for the end of all.
    pub async fn release_all(&self) {
        let started = self.started.lock().unwrap().clone();
        for last in [false, true] {
            let batch = started.iter().filter(|tether| (tether.role == MEMBER_ROLE) == last);
            futures::future::join_all(batch.map(|tether| tether.release())).await;
        }
    }

    /// Tells every container to end, and waits for none.
    pub async fn abandon(&self) {
        let started = std::mem::take(&mut *self.started.lock().unwrap());
        timeout(Duration::from_millis(200), futures::future::join_all(started.iter().map(|tether| tether.hang_up())))
            .await
            .ok();
    }

    pub fn explain(&self, image: &str, error: StartError) -> Fault {
        match error {
            StartError::Refused(error) => self.engine.fault("start the container", &error),
            StartError::Silent(said) if said.is_empty() => {
                FaultKind::Engine.because("the container ended as it started")
            }
            StartError::Silent(said) => {
                FaultKind::Image.because(format!("cannot run a shell in the image {image}: {said}"))
            }
        }
    }
}

impl AttachedContainer {
    /// The id as `docker ps` shows it, which is also the container's default hostname.
    pub fn short_id(&self) -> &str {
        &self.id[..12]
    }

    /// Sends the main process a line. If that fails, the container's end is noticed elsewhere.
    pub async fn tell(&self, line: &str) {
        send(&mut *self.stdin.lock().await, format!("{line}\n").as_bytes()).await.ok();
    }

    /// Tells the container to end, and does not wait.
    pub async fn hang_up(&self) {
        self.released.cancel();
        if self.outlasts_jobrun {
            self.tell("end").await;
        }
        self.stdin.lock().await.shutdown().await.ok();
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
        let id = api.create_exec(&self.id, config).await.map_err(failed)?.id;
        let (stdin, output) =
            if terminal { self.attach_terminal(&id).await } else { self.attach(&id).await }.map_err(failed)?;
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

/// Whether a runtime's error is that the image lacks `program`. runc and crun quote its name differently.
fn says_it_is_missing(said: &str, program: &str) -> bool {
    let names_it = said.contains(&format!("\"{program}\"")) || said.contains(&format!("`{program}`"));
    names_it && (said.contains("no such file") || said.contains("not found"))
}

async fn send(stdin: &mut Pin<Box<dyn AsyncWrite + Send>>, bytes: &[u8]) -> std::io::Result<()> {
    stdin.write_all(bytes).await?;
    stdin.flush().await
}

fn chunks(output: impl futures::Stream<Item = Result<LogOutput, Error>> + Send + 'static) -> BoxStream<'static, Chunk> {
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
async fn keep_alive(tether: Weak<AttachedContainer>) {
    loop {
        sleep(KEEP_ALIVE).await;
        let Some(tether) = tether.upgrade().filter(|tether| !tether.ended.is_cancelled()) else { return };
        tether.tell("").await;
    }
}

/// The keeper turns USR1 and USR2 into lines, which is how anyone on the engine can cancel this run.
async fn listen(mut output: BoxStream<'static, Chunk>, ended: CancellationToken, cancel: Cancel) {
    while let Some(chunk) = output.next().await {
        match chunk {
            Chunk::Stdout(line) if line.starts_with(b"cancel") => {
                cancel.request("cancelled through the engine, by jobrun cancel")
            }
            Chunk::Stdout(line) if line.starts_with(b"superseded") => cancel.request(cancel::SUPERSEDED),
            _ => {}
        }
    }
    ended.cancel();
}
