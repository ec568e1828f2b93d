//! The volumes that hold a job's `caches`.
//!
//! A cache's files are given to the user who runs the job. That would break a running job of another user, so a
//! job that meets one takes a second volume, which only its own user has.

use std::{collections::HashMap, sync::Mutex};

use bollard::models::{Mount, MountVolumeOptions};
use sha2::{Digest, Sha256};

use crate::{
    engine::{CACHE_LABEL, Engine, NAME_PREFIX, named},
    model::Fault,
    plan::Cache,
};

/// On a job's container: the user whom it gives its caches to.
pub const USER_LABEL: &str = "jobrun.user";

pub struct CacheVolumes {
    /// As the job or its image names them.
    pub user: String,
    /// Each cache with the name of its volume.
    volumes: Mutex<Vec<(Cache, String)>>,
}

pub fn volume_name(key: &str) -> String {
    format!("{NAME_PREFIX}{key}")
}

fn shared_name(cache: &Cache) -> String {
    volume_name(&cache.key)
}

/// The engine makes the volume if it is not there.
pub fn mount_at(cache: &Cache, volume: &str, target: &str) -> Mount {
    let labels = HashMap::from([(CACHE_LABEL.to_owned(), cache.name.to_string())]);
    let options = MountVolumeOptions { labels: Some(labels), ..Default::default() };
    Mount { volume_options: Some(options), ..named(volume, target) }
}

impl CacheVolumes {
    pub fn new(caches: &[Cache], user: &str) -> Self {
        let user = if ["", "root", "0", "0:0"].contains(&user) { "0" } else { user };
        let volumes = Vec::from_iter(caches.iter().map(|cache| (cache.clone(), shared_name(cache))));
        Self { user: user.to_owned(), volumes: volumes.into() }
    }

    /// Each cache with the name of its volume.
    pub fn volumes(&self) -> Vec<(Cache, String)> {
        self.volumes.lock().unwrap().clone()
    }

    pub fn mounts(&self) -> Vec<Mount> {
        self.volumes().iter().map(|(cache, volume)| mount_at(cache, volume, &cache.path)).collect()
    }

    /// Leaves the volumes that another user's job has. Returns whether there were any.
    pub async fn avoid_other_users(&self, engine: &Engine) -> Result<bool, Fault> {
        let mut volumes = self.volumes();
        let mut has_changed = false;
        for (cache, volume) in volumes.iter_mut().filter(|(cache, volume)| *volume == shared_name(cache)) {
            let containers =
                engine.containers_on(volume).await.map_err(|error| engine.fault("list containers", &error))?;
            if containers.iter().filter_map(|container| container.label(USER_LABEL)).any(|user| user != self.user) {
                *volume = format!("{}-{}", shared_name(cache), hex::encode(&Sha256::digest(&self.user)[..4]));
                has_changed = true;
            }
        }
        *self.volumes.lock().unwrap() = volumes;
        Ok(has_changed)
    }
}
