//! Makes the workspace, the caches and a home writable for whoever runs the next phase.

use std::{collections::HashMap, path::Path, sync::Arc};

use bollard::models::{ContainerCreateBody, HostConfig, Mount};

use super::{job_container::JobContainer, workspace};
use crate::{
    engine::{ResourceFactory, StartError, helper, without_network},
    model::{Fault, FaultKind},
    shell::{Identity, Program, scripts},
    source::Owner,
};

/// The users that a job's phases run as.
pub struct Users {
    factory: Arc<ResourceFactory>,
    state: tokio::sync::Mutex<State>,
}

struct State {
    /// Everyone who may have run something so far. None is the container's own user.
    known: HashMap<Option<String>, Identity>,
    /// The owner of all files in the workspace, if they have just one.
    files: Option<u32>,
    last: Option<u32>,
}

impl Users {
    pub fn new(factory: Arc<ResourceFactory>) -> Self {
        let owner = match workspace::owner(&factory.engine) {
            Owner::Caller => nix::unistd::geteuid().as_raw(),
            Owner::Root => 0,
        };
        Self { factory, state: State { known: HashMap::new(), files: Some(owner), last: None }.into() }
    }

    /// Everyone who may have run something so far.
    pub async fn all(&self) -> Vec<Option<String>> {
        self.state.lock().await.known.keys().cloned().collect()
    }

    /// Gets the container ready for a phase of `user`.
    pub async fn admit(&self, container: &JobContainer, user: Option<&str>) -> Result<Identity, Fault> {
        let mut users = self.state.lock().await;
        let key = user.map(str::to_owned);
        let identity = match users.known.get(&key) {
            Some(identity) => identity.clone(),
            None => self.introduce(container, user).await?,
        };
        users.known.insert(key, identity.clone());
        let uid = Some(identity.uid);
        if identity.uid == 0 && identity.root_has_full_access() {
            users.files = users.files.filter(|owner| *owner == 0);
        } else if users.last != uid {
            self.hand_over(container, &identity, users.files != uid, users.last.is_some()).await?;
            users.files = uid;
        }
        users.last = uid;
        Ok(identity)
    }

    /// Finds out who a user is, and gives them a name and a home if they have none.
    async fn introduce(&self, container: &JobContainer, user: Option<&str>) -> Result<Identity, Fault> {
        let identity = match user {
            None => container.identity.clone(),
            Some(name) => {
                let program =
                    Program::new().list("caches", container.runner_plan.caches.iter().map(|cache| &cache.path));
                let (stdout, stderr) = container
                    .tether
                    .spawn(user, &program.then(scripts::IDENTITY).then(r#"echo "$jr_greeting""#))
                    .await?
                    .finish()
                    .await;
                let unusable = || FaultKind::Image.because(format!("cannot run as the user {name}: {stdout}{stderr}"));
                Identity::parse(&stdout).ok_or_else(unusable)?
            }
        };
        if identity.uid != 0 {
            let account = &self.factory.engine.environment.account;
            let name = if account.uid == identity.uid { account.name.clone() } else { None };
            let program = Program::new().set("uid", identity.uid).set("gid", identity.gid);
            let program = program.set("name", name.as_deref().unwrap_or("jobrun")).then(scripts::SETUP);
            container.tether.spawn(Some("0"), &program).await?.finish().await;
        }
        Ok(identity)
    }

    /// Changes owners from a second container, which has only our own volumes.
    async fn hand_over(
        &self,
        container: &JobContainer,
        to: &Identity,
        all_files: bool,
        all_caches: bool,
    ) -> Result<(), Fault> {
        let volumes = container.volumes(&self.factory.engine).await?;
        let mount_again = |point: &str, target: &str| {
            let volume =
                volumes.iter().find(|volume| volume.target.as_deref().map(Path::new) == Some(Path::new(point)));
            let volume = volume
                .ok_or_else(|| FaultKind::Engine.because(format!("the container has lost its volume at {point}")))?;
            Ok::<_, Fault>(Mount { target: Some(target.into()), ..volume.clone() })
        };
        let mut mounts = vec![mount_again(&container.runner_plan.container.workdir, "/jobrun-workspace")?];
        let mut trees = Vec::from_iter(all_files.then(|| "/jobrun-workspace".to_owned()));
        for (cache, owned) in container.runner_plan.caches.iter().zip(&to.owns_cache) {
            if all_caches || !owned {
                trees.push(format!("/jobrun-cache-{}", cache.name));
                mounts.push(mount_again(&cache.path, &trees[trees.len() - 1])?);
            }
        }
        let userns_mode = Some(container.runner_plan.container.options.host.userns_mode.clone());
        let host = HostConfig { mounts: Some(mounts), userns_mode, ..without_network() };
        let body = ContainerCreateBody { host_config: Some(host), ..helper(&container.image) };
        let program = Program::new().set("owner", format!("{}:{}", to.uid, to.gid));
        let program = program.list("tops", ["/jobrun-workspace"]).list("trees", trees).then(scripts::HAND_OVER);
        match self.factory.start("chown", &body, &program).await {
            Ok(_) => Ok(()),
            Err(StartError::Silent(message)) => {
                Err(FaultKind::Image.because(format!("cannot give the workspace to the user {}: {message}", to.uid)))
            }
            Err(error) => Err(self.factory.explain(&container.runner_plan.container.image, error)),
        }
    }
}
