//! A running pod: its keeper, and shells in it.

use std::{path::PathBuf, pin::Pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, SinkExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess, TerminalSize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::{io::ReaderStream, sync::CancellationToken};

use crate::{
    cluster::Cluster,
    model::{Fault, FaultKind},
    plan::RunnerPlan,
    runner::contract::{ExecContext, ExecUser, Executor},
    shell::{
        Chunk, Identity, Mark, Process, Program, Shell, Stopping, Terminal, WindowSize, deadline_line, first_line,
        scripts,
    },
    source::{Layer, Owner, as_tar},
};

const BUFFER: usize = 1 << 20;

pub struct RunningPod {
    cluster: Cluster,
    name: String,
    pub identity: Identity,
    keeper: tokio::sync::Mutex<Pin<Box<dyn AsyncWrite + Send>>>,
    pub ended: CancellationToken,
}

fn streams(terminal: bool) -> AttachParams {
    let all = AttachParams::default().container("job").stdin(true).stderr(!terminal).tty(terminal);
    all.max_stdin_buf_size(BUFFER).max_stdout_buf_size(BUFFER).max_stderr_buf_size(BUFFER)
}

fn process(mut attached: AttachedProcess) -> Process {
    let chunks = |reader: Option<_>, chunk: fn(bytes::Bytes) -> Chunk| {
        let read = |reader| ReaderStream::with_capacity(Box::pin(reader) as Pin<Box<dyn AsyncRead + Send>>, 64 << 10);
        futures::stream::iter(reader.map(read)).flatten().map(move |bytes| chunk(bytes.unwrap_or_default()))
    };
    let output =
        futures::stream::select(chunks(attached.stdout(), Chunk::Stdout), chunks(attached.stderr(), Chunk::Stderr));
    let (stdin, status) = attached.stdin().zip(attached.take_status()).expect("both were asked for");
    let exit_code = status.map(|status| match status? {
        status if status.status.as_deref() == Some("Success") => Some(0),
        status => status.details?.causes?.into_iter().find_map(|cause| cause.message?.parse().ok()),
    });
    // The connection lasts as long as `attached` does.
    let output = output.inspect(move |_| _ = &attached).boxed();
    Process { stdin: Box::pin(stdin), output, exit_code: exit_code.boxed() }
}

impl RunningPod {
    /// Gives the pod's shell its program. From here on, the pod ends when this connection does.
    pub async fn attach(cluster: &Cluster, name: &str, keeper: &Program) -> Result<Self, Fault> {
        let pods = cluster.api::<Pod>();
        let streams = streams(false);
        let mut shell = process(cluster.call("attach to the pod on", || pods.attach(name, &streams)).await?);
        shell.stdin.write_all(b"\n").await.ok();
        let Process { stdin, mut output, .. } = shell.run(keeper).await;
        let greeting = first_line(&mut output).await.unwrap_or_else(|stderr| stderr);
        let unusable = || FaultKind::Engine.because(format!("the pod's shell did not start: {greeting}"));
        let identity = Identity::parse(&greeting).ok_or_else(unusable)?;
        let ended = CancellationToken::new();
        let guard = ended.clone().drop_guard();
        tokio::spawn(async move { (output.count().await, guard).0 });
        Ok(Self {
            cluster: cluster.clone(),
            name: name.to_owned(),
            identity,
            keeper: tokio::sync::Mutex::new(stdin),
            ended,
        })
    }

    /// If this fails, the pod's end is noticed elsewhere.
    pub async fn tell(&self, line: &str) {
        self.keeper.lock().await.write_all(format!("{line}\n").as_bytes()).await.ok();
    }

    pub async fn hang_up(&self) {
        self.keeper.lock().await.shutdown().await.ok();
    }

    async fn exec(&self, argument: &str, terminal: bool) -> Result<AttachedProcess, Fault> {
        let pods = self.cluster.api::<Pod>();
        let streams = streams(terminal);
        self.cluster.call("run a command on", || pods.exec(&self.name, ["/bin/sh", argument], &streams)).await
    }

    pub async fn shell(&self) -> Result<Process, Fault> {
        let shell = process(self.exec("-s", false).await?);
        let ended = self.ended.clone();
        let exit_code = async move {
            let code = shell.exit_code.await;
            // A shell that went with its pod gets no code of its own: the cluster takes a moment to say why.
            if tokio::time::timeout(Duration::from_millis(500), ended.cancelled()).await.is_ok() {
                tokio::time::sleep(POST_MORTEM).await;
            }
            code
        };
        Ok(Process { exit_code: exit_code.boxed(), ..shell })
    }

    pub async fn terminal(&self, script: &str) -> Result<Terminal, Fault> {
        let mut attached = self.exec(script, true).await?;
        let sizes = attached.terminal_size().expect("a terminal was asked for");
        let resize = move |WindowSize { rows, columns }| {
            let mut sizes = sizes.clone();
            async move { sizes.send(TerminalSize { width: columns, height: rows }).await.unwrap_or_default() }.boxed()
        };
        Ok(Terminal { process: process(attached), resize: Box::new(resize) })
    }

    /// `left_out` are the places in the workspace where the job has other mounts.
    pub async fn upload(&self, directory: &str, layers: &[Layer], left_out: Vec<PathBuf>) -> Result<(), Fault> {
        let mut shell =
            self.shell().await?.run(&Program::new().set("directory", directory).then(scripts::UNPACK_WORKSPACE)).await;
        let no_tar = |_| FaultKind::Image.because("the image has no `tar`, which a pod needs to take the sources");
        first_line(&mut shell.output).await.map_err(no_tar)?;
        let mut stdin = std::mem::replace(&mut shell.stdin, Box::pin(tokio::io::sink()));
        let (mut archive, packing) = as_tar(layers, left_out, Owner::Caller);
        let sending = async {
            let (_, packed) = tokio::join!(tokio::io::copy(&mut archive, &mut stdin), packing);
            stdin.shutdown().await.ok();
            packed
        };
        let mut unpacking = std::pin::pin!(shell.finish());
        let (stdout, stderr) = tokio::select! {
            packed = sending => packed.map(|()| unpacking)?.await,
            early = &mut unpacking => early,
        };
        let kind = if stderr.contains("No space left") { FaultKind::Disk } else { FaultKind::Engine };
        let why = stderr.lines().next().unwrap_or("the connection broke off");
        if stdout == "done" { Ok(()) } else { Err(kind.because(format!("cannot send the workspace: {why}"))) }
    }
}

/// The pod has the vendor's tool, if anything has.
#[async_trait]
impl Shell for RunningPod {
    async fn ask(&self, program: &Program) -> Result<String, Fault> {
        Ok(self.shell().await?.run(program).await.finish().await.0)
    }

    fn idle_timeout(&self) -> Duration {
        self.cluster.idle_timeout
    }
}

/// A pod has one user, so every program runs as that.
pub struct PodExecutor {
    pub runner_plan: Arc<RunnerPlan>,
    pub pod: Arc<RunningPod>,
}

#[async_trait]
impl Executor for PodExecutor {
    fn workspace(&self) -> &str {
        &self.runner_plan.container.workdir
    }

    fn is_host_path(&self, path: &str) -> bool {
        self.runner_plan.is_host_path(path)
    }

    async fn exec_context(&self, _: Option<&str>) -> Result<ExecContext, Fault> {
        Ok(ExecContext::in_container(&self.runner_plan, &[], None, &self.pod.identity, "/bin/sh"))
    }

    async fn shell(&self, _: &ExecUser, _: Option<Mark>) -> Result<Process, Fault> {
        self.pod.shell().await
    }

    async fn terminal(&self, _: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        self.pod.terminal(script).await
    }

    async fn stop(&self, _: &ExecContext, mark: Mark, how: Stopping) -> Result<(), Fault> {
        match self.pod.ask(&Program::stop(mark, how)).await?.as_str() {
            "gone" => Ok(()),
            _ => Err(FaultKind::Engine.because("some of the phase's processes could not be ended")),
        }
    }

    async fn set_deadline(&self, from_now: Duration) {
        self.pod.tell(&deadline_line(from_now)).await;
    }
}

/// How long the cluster may take to say why a pod has ended.
pub const POST_MORTEM: Duration = Duration::from_secs(6);
