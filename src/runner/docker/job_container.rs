//! One of the containers that a job's phases run in.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bollard::{
    models::{EventMessage, Mount, MountPoint},
    query_parameters::EventsOptions,
};
use futures::StreamExt;

use crate::{
    engine::{AttachedContainer, Engine, named},
    model::{Fault, FaultKind, Outcome},
    plan::RunnerPlan,
    shell::{Identity, Program, Stopping},
};

pub struct JobContainer {
    pub runner_plan: Arc<RunnerPlan>,
    /// The id of the image that it was made from.
    pub image: String,
    pub tether: Arc<AttachedContainer>,
    /// Of the job's own user.
    pub identity: Identity,
}

impl JobContainer {
    pub fn new(
        runner_plan: Arc<RunnerPlan>,
        image: String,
        tether: Arc<AttachedContainer>,
    ) -> Result<Arc<Self>, Fault> {
        let Some(identity) = Identity::parse(&tether.greeting) else {
            return Err(FaultKind::Image
                .because(format!("the shell of {} said `{}`", runner_plan.container.image, tether.greeting)));
        };
        Ok(Arc::new(Self { runner_plan, image, tether, identity }))
    }

    /// The user who is best able to read the job's files.
    pub fn privileged_user(&self) -> Option<&'static str> {
        self.identity.root_has_full_access().then_some("0")
    }

    /// Its volumes, in the form that another container can mount.
    pub async fn volumes(&self, engine: &Engine) -> Result<Vec<Mount>, Fault> {
        let found = engine.api.inspect_container(&self.tether.id, None).await;
        let mounts = found.map_err(|error| engine.fault("inspect the container", &error))?.mounts.unwrap_or_default();
        let volume = |mount: MountPoint| {
            let named = named(&mount.name.filter(|name| !name.is_empty())?, &mount.destination?);
            Some(Mount { read_only: mount.rw.map(|writable| !writable), ..named })
        };
        Ok(mounts.into_iter().filter_map(volume).collect())
    }

    /// Ends the processes whose mark starts with `digits`, as root or else as the first of `users` who is allowed to.
    pub async fn end_marked(&self, digits: String, how: Stopping, users: &[Option<String>]) -> Result<(), Fault> {
        let program = Program::stop(digits, how);
        // Without CAP_KILL, only their own user can end them.
        for user in [Some("0")].into_iter().chain(users.iter().map(Option::as_deref)) {
            match self.tether.spawn(user, &program).await?.finish().await.0.as_str() {
                "gone" => return Ok(()),
                "refused" => {}
                _ => break,
            }
        }
        Err(FaultKind::Engine.because("some of the phase's processes could not be ended"))
    }
}

pub async fn cause_of_end(engine: &Engine, container: &JobContainer) -> Outcome {
    if let Err(trouble) = engine.check().await {
        engine.gone.cancel();
        return trouble.fault.into();
    }
    let history = recent_events(engine, &container.tether.id).await;
    let last = |action: &str| {
        history.iter().rfind(|event| event.action.as_deref() == Some(action)).and_then(|event| event.time)
    };
    match last("oom") {
        Some(at) if last("kill").is_none() && last("die").is_none_or(|died| died - at < 5) => {
            let reason =
                format!("the container was killed for lack of memory ({})", container.runner_plan.memory_limit());
            Outcome::Failed { code: 137, reason }
        }
        _ if is_running(engine, &container.tether.id).await => FaultKind::Engine
            .because("the connection to the container broke off; the engine was restarted, or a proxy closed it")
            .into(),
        _ => FaultKind::Engine.because("the container was stopped, and not by jobrun").into(),
    }
}

async fn recent_events(engine: &Engine, container: &str) -> Vec<EventMessage> {
    let filters = HashMap::from([("container".to_owned(), vec![container.to_owned()])]);
    let options = EventsOptions { since: Some("1".into()), until: None, filters: Some(filters) };
    let events = engine.api.events(Some(options)).take_until(tokio::time::sleep(Duration::from_millis(400)));
    events.filter_map(|event| std::future::ready(event.ok())).collect().await
}

async fn is_running(engine: &Engine, container: &str) -> bool {
    engine.running_containers().await.is_ok_and(|running| running.iter().any(|listed| listed.id == container))
}
