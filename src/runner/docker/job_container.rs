//! One of the containers that a job's phases run in.

use std::sync::Arc;

use bollard::models::{Mount, MountPoint};

use super::{engine::Engine, tether::AttachedContainer, workspace};
use crate::{
    model::outcome::{Fault, FaultKind},
    plan::Site,
    scripts::{Identity, Program, Stopping},
};

pub struct JobContainer {
    pub site: Arc<Site>,
    /// The id of the image that it was made from.
    pub image: String,
    pub tether: Arc<AttachedContainer>,
    /// Of the job's own user.
    pub identity: Identity,
}

impl JobContainer {
    pub fn new(site: Arc<Site>, image: String, tether: Arc<AttachedContainer>) -> Result<Arc<Self>, Fault> {
        let Some(identity) = Identity::parse(&tether.greeting) else {
            return Err(
                FaultKind::Image.because(format!("the shell of {} said `{}`", site.container.image, tether.greeting))
            );
        };
        Ok(Arc::new(Self { site, image, tether, identity }))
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
            let named = workspace::named(&mount.name.filter(|name| !name.is_empty())?, &mount.destination?);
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
