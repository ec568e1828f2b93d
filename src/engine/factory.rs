//! Containers that die with jobrun.
//!
//! The main process is a shell that reads its program, and then waits, on a stdin that only jobrun
//! holds. However jobrun ends, the kernel closes the connection, the shell ends, and the engine
//! removes the container.

use std::{
    collections::HashMap,
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use bollard::{
    errors::Error,
    models::{ContainerCreateBody, HealthConfig, HostConfigLogConfig, Mount, MountType, Volume, VolumeCreateRequest},
    query_parameters::{AttachContainerOptions, CreateContainerOptions, UploadToContainerOptions},
};
use tokio::time::timeout;
use tokio_util::{io::ReaderStream, sync::CancellationToken, task::TaskTracker};

use super::{
    client::Engine,
    container::{AttachedContainer, chunks, keep_alive, listen, send},
    transport::{describe, is_transient},
};
use crate::{
    base::{ABOUT_LABEL, ROLE_LABEL, RUN_LABEL, Secrets, retrying},
    model::{Events, Fault, FaultKind, Inbox, cancel::Cancel},
    shell::{Program, first_line, scripts},
    store::home::new_run_id,
};

pub const MEMBER_ROLE: &str = "member";
const SHELLS: [&str; 3] = ["/bin/sh", "sh", "bash"];

/// Makes one attempt's containers and volumes, and names them so that they can be found again.
pub struct ResourceFactory {
    pub engine: Engine,
    pub run_id: String,
    about: String,
    inbox: Inbox,
    /// The calls that make something. The cleanup waits for them.
    pub making: TaskTracker,
    /// What all names of this attempt start with.
    pub prefix: String,
    /// Whether its idle containers stay when their connection is lost.
    outlasts_jobrun: bool,
    serial: AtomicU32,
    started: Mutex<Vec<Arc<AttachedContainer>>>,
}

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
    pub fn new(engine: Engine, run_id: String, about: String, inbox: Inbox, making: TaskTracker) -> Self {
        let prefix = format!("jobrun-{run_id}-{:04x}", fastrand::u16(..));
        Self {
            engine,
            run_id,
            about,
            inbox,
            prefix,
            making,
            outlasts_jobrun: false,
            serial: 0.into(),
            started: Mutex::default(),
        }
    }

    /// For a command that only looks at the engine and its cards.
    pub fn outside_any_run(engine: Engine) -> Self {
        let about = format!("a look at the cards by {}", engine.environment.account);
        let inbox = Inbox { cancel: Cancel::default(), events: Events::ignored(Secrets::default()) };
        Self::new(engine, new_run_id(), about, inbox, TaskTracker::new())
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

    /// As [`Self::start`]. The tar `files` is unpacked into the container's root directory before it starts.
    pub async fn start_with_files(
        &self,
        role: &str,
        body: &ContainerCreateBody,
        program: &Program,
        files: Option<&Path>,
    ) -> Result<Arc<AttachedContainer>, StartError> {
        let mut first_error = None;
        for sh in SHELLS {
            let one_try = || self.start_with(sh, role, body.clone(), program, files);
            let is_worth_another = |error: &StartError| matches!(error, StartError::Refused(error) if is_transient(error) && !self.engine.gone.is_cancelled());
            match retrying(self.engine.idle_timeout, is_worth_another, one_try).await {
                Err(StartError::Refused(error)) if says_it_is_missing(&describe(&error), sh) => {
                    first_error.get_or_insert(describe(&error));
                }
                started => return started,
            }
        }
        Err(StartError::Silent(format!("it has no sh or bash ({})", first_error.unwrap_or_default())))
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
                create_if_nameless(self, mount).await?;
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
        tokio::spawn(listen(output, tether.ended.clone(), self.inbox.clone()));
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
            // The shell ignores further arguments, but they show in the list of processes.
            cmd: Some(
                [
                    vec!["-c".into(), Program::new().then(scripts::INIT).text(), sh.into()],
                    body.cmd.take().unwrap_or_default(),
                ]
                .concat(),
            ),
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
            StartError::Silent(stderr) if stderr.is_empty() => {
                FaultKind::Engine.because("the container ended as it started")
            }
            StartError::Silent(stderr) => {
                FaultKind::Image.because(format!("cannot run a shell in the image {image}: {stderr}"))
            }
        }
    }
}

/// Whether a runtime's error is that the image lacks `program`. runc and crun quote its name differently.
fn says_it_is_missing(message: &str, program: &str) -> bool {
    let names_it = message.contains(&format!("\"{program}\"")) || message.contains(&format!("`{program}`"));
    names_it && (message.contains("no such file") || message.contains("not found"))
}

pub fn is_nameless_volume(mount: &Mount) -> bool {
    mount.typ == Some(MountType::VOLUME) && mount.source.as_ref().is_none_or(String::is_empty)
}

/// Podman ignores the labels and the driver's options of a nameless volume, so it is made beforehand.
pub async fn create_if_nameless(factory: &ResourceFactory, mount: &mut Mount) -> Result<(), Error> {
    if is_nameless_volume(mount) {
        let driver = mount.volume_options.as_mut().and_then(|options| options.driver_config.take());
        mount.source = Some(create_volume(factory, "volume", driver.and_then(|driver| driver.options)).await?.name);
    }
    Ok(())
}

pub async fn create_volume(
    factory: &ResourceFactory,
    role: &str,
    driver_opts: Option<HashMap<String, String>>,
) -> Result<Volume, Error> {
    let api = factory.engine.api.clone();
    let request = VolumeCreateRequest {
        name: Some(factory.new_name(role)),
        labels: Some(factory.labels()),
        driver_opts,
        ..Default::default()
    };
    factory.make(async move { api.create_volume(request).await }).await
}
