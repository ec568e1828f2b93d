//! Runs programs in whichever container is the job's at the moment.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use bollard::models::VolumeCreateRequest;

use super::{
    job_container::{self, JobContainer},
    users::Users,
};
use crate::{
    engine::{Engine, ResourceFactory},
    model::{Fault, Loss},
    plan::RunnerPlan,
    runner::{
        context::Context,
        contract::{ExecContext, ExecUser, Executor},
    },
    shell::{Mark, Process, Stopping, Terminal},
};

pub struct DockerExecutor {
    runner_plan: Arc<RunnerPlan>,
    engine: Engine,
    factory: Arc<ResourceFactory>,
    current: Mutex<Arc<JobContainer>>,
    image_env: Vec<String>,
    users: Users,
    marks: Mark,
    loss: Loss,
}

impl DockerExecutor {
    pub fn new(
        container: Arc<JobContainer>,
        image_env: Vec<String>,
        factory: Arc<ResourceFactory>,
        context: &Context,
    ) -> Self {
        let executor = Self {
            runner_plan: container.runner_plan.clone(),
            engine: factory.engine.clone(),
            current: Mutex::new(container.clone()),
            image_env,
            users: Users::new(factory.clone()),
            factory,
            marks: context.marks,
            loss: context.loss.clone(),
        };
        executor.switch_to(container);
        executor
    }

    pub fn container(&self) -> Arc<JobContainer> {
        self.current.lock().unwrap().clone()
    }

    /// Makes `container` the job's, and watches for its end.
    pub fn switch_to(&self, container: Arc<JobContainer>) {
        *self.current.lock().unwrap() = container.clone();
        let engine = self.engine.clone();
        let loss = self.loss.clone();
        tokio::spawn(async move {
            container.tether.ended.cancelled().await;
            if !container.tether.released.is_cancelled() {
                loss.declare(job_container::cause_of_end(&engine, &container).await);
            }
        });
    }

    pub async fn has_run_anything(&self) -> bool {
        !self.users.all().await.is_empty()
    }

    /// Ends what any phase left running. A moment's grace lets a driver's client close down in order.
    pub async fn end_all_phases(&self) -> Result<(), Fault> {
        let users = self.users.all().await;
        if users.is_empty() {
            return Ok(());
        }
        self.container().end_marked(self.marks.series().to_string(), Duration::from_millis(500).into(), &users).await
    }
}

/// The user as the engine takes it. None is the container's own.
fn user_in(container: &JobContainer, who: &ExecUser) -> Option<String> {
    match who {
        ExecUser::Named(user) => user.clone(),
        ExecUser::Privileged => container.privileged_user().map(str::to_owned),
    }
}

#[async_trait]
impl Executor for DockerExecutor {
    fn workspace(&self) -> &str {
        &self.runner_plan.container.workdir
    }

    fn is_host_path(&self, path: &str) -> bool {
        self.runner_plan.is_host_path(path)
    }

    async fn exec_context(&self, user: Option<&str>) -> Result<ExecContext, Fault> {
        let container = self.container();
        let user = user.map(|user| self.engine.user(user));
        let identity = self.users.admit(&container, user.as_deref()).await?;
        Ok(ExecContext::in_container(&self.runner_plan, &self.image_env, user, &identity, container.tether.sh))
    }

    async fn shell(&self, who: &ExecUser, _: Option<Mark>) -> Result<Process, Fault> {
        let container = self.container();
        container.tether.shell(user_in(&container, who).as_deref()).await
    }

    async fn terminal(&self, exec: &ExecContext, script: &str) -> Result<Terminal, Fault> {
        let container = self.container();
        container.tether.terminal(user_in(&container, &exec.who).as_deref(), script).await
    }

    async fn stop(&self, exec: &ExecContext, mark: Mark, how: Stopping) -> Result<(), Fault> {
        let container = self.container();
        container.end_marked(mark.to_string(), how, &[user_in(&container, &exec.who)]).await
    }

    /// With the host's network, runs from several machines share the engine's ports. Whoever makes a volume first
    /// gives it its labels.
    async fn claim_ports(&self, first: u16) -> Result<bool, Fault> {
        if self.runner_plan.container.options.host.network_mode != "host" {
            return Ok(true);
        }
        let labels = self.factory.labels();
        let name = Some(format!("jobrun-ports.{first}"));
        let request = VolumeCreateRequest { name, labels: Some(labels.clone()), ..Default::default() };
        let api = self.engine.api.clone();
        let made = self.factory.make(async move { api.create_volume(request).await }).await;
        Ok(made.map_err(|error| self.engine.fault("claim ports", &error))?.labels == labels)
    }

    async fn set_deadline(&self, from_now: Duration) {
        self.container().tether.set_deadline(from_now).await;
    }
}
