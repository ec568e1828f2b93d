//! Measures and removes the volumes of the jobs' caches.
//!
//! A volume has no time of last use, and its labels cannot change. So each job touches its caches' top directories.

use std::collections::HashMap;

use async_trait::async_trait;
use bollard::{
    errors::Error,
    models::{ContainerCreateBody, HostConfig, Mount, MountVolumeOptions},
    query_parameters::{
        ContainerArchiveInfoOptions, CreateContainerOptions, ListVolumesOptions, RemoveContainerOptions,
        RemoveVolumeOptions,
    },
};
use jiff::Timestamp;
use serde::Deserialize;

use super::{
    client::Engine,
    probe,
    requests::{helper, named},
    transport::status,
};
use crate::{
    base::{RUN_LABEL, retrying},
    model::Fault,
    store::{
        JobCache, JobCaches,
        home::{self, new_run_id},
    },
};

/// Later versions of the API answer in another form.
const DISK_USAGE_MINOR: usize = 51;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DiskUsage {
    volumes: Option<Vec<VolumeUsage>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VolumeUsage {
    name: String,
    usage_data: Option<Usage>,
}

/// Each is -1 if it is not known.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Usage {
    size: i64,
    ref_count: i64,
}

pub struct EngineCaches(pub Engine);

impl EngineCaches {
    async fn cache_names(&self) -> Result<Vec<String>, Error> {
        // Not by their label: Podman leaves that out when it makes a volume for a container.
        let filters = Some(HashMap::from([("name".to_owned(), vec![NAME_PREFIX.to_owned()])]));
        let volumes = self.0.api.list_volumes(Some(ListVolumesOptions { filters })).await?.volumes;
        Ok(volumes
            .into_iter()
            .flatten()
            .map(|volume| volume.name)
            .filter(|name| name.starts_with(NAME_PREFIX))
            .collect())
    }

    async fn disk_usage(&self) -> Result<DiskUsage, Error> {
        let mut engine = self.0.clone();
        engine.minor = self.0.minor.min(DISK_USAGE_MINOR);
        // An engine before version 23 measures for one caller at a time, and refuses the others.
        retrying(self.0.idle_timeout, |error| status(error) == Some(500), || engine.get("/system/df?type=volume")).await
    }

    /// Makes a container that is never started, with each cache at `/NAME`. Gives its id.
    async fn mount_caches(&self, caches: &[JobCache]) -> Result<String, Fault> {
        let mount = |cache: &JobCache| Mount {
            // The label is for a volume that was removed meanwhile, which this makes anew.
            volume_options: Some(MountVolumeOptions {
                labels: Some(HashMap::from([(CACHE_LABEL.to_owned(), String::new())])),
                no_copy: Some(true),
                ..Default::default()
            }),
            ..named(&cache.name, &format!("/{}", cache.name))
        };
        // With a run's name and label, the sweep finds it after a kill.
        let run = new_run_id();
        let body = ContainerCreateBody {
            cmd: Some(vec!["none".into()]),
            labels: Some(HashMap::from([(RUN_LABEL.to_owned(), run.clone())])),
            host_config: Some(HostConfig { mounts: Some(caches.iter().map(mount).collect()), ..Default::default() }),
            ..helper(&probe::image_on(&self.0).await?)
        };
        let create = || {
            let name = Some(format!("jobrun-{run}-caches{}", fastrand::u16(..)));
            self.0.api.create_container(Some(CreateContainerOptions { name, ..Default::default() }), body.clone())
        };
        let created = self.0.repeat_through_trouble(create).await;
        Ok(created.map_err(|error| self.0.fault("look into the caches", &error))?.id)
    }

    async fn time_of_directory(&self, container: &str, cache: &JobCache) -> Result<Timestamp, Error> {
        let options = ContainerArchiveInfoOptions { path: format!("/{}", cache.name) };
        let found = self.0.api.get_container_archive_info(container, Some(options)).await?;
        Ok(found.modification_time.and_then(|time| time.parse().ok()).unwrap_or_default())
    }
}

#[async_trait]
impl JobCaches for EngineCaches {
    async fn measure(&self) -> Result<Vec<JobCache>, Fault> {
        let failed = |error| self.0.fault("measure the caches", &error);
        let names = self.cache_names().await.map_err(failed)?;
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let volumes = self.disk_usage().await.map_err(failed)?.volumes.into_iter().flatten();
        let cache = |volume: VolumeUsage| {
            let Usage { size, ref_count } = volume.usage_data?;
            Some(JobCache { name: volume.name, bytes: size.try_into().ok()?, is_in_use: ref_count > 0 })
        };
        Ok(volumes.filter(|volume| names.contains(&volume.name)).filter_map(cache).collect())
    }

    async fn last_used(&self, caches: &[JobCache]) -> Result<Vec<Timestamp>, Fault> {
        let container = self.mount_caches(caches).await?;
        let times =
            futures::future::try_join_all(caches.iter().map(|cache| self.time_of_directory(&container, cache))).await;
        let removed = self.0.api.remove_container(&container, None::<RemoveContainerOptions>).await;
        removed.and(times).map_err(|error| self.0.fault("look into the caches", &error))
    }

    /// The engine itself refuses to remove a volume that a container has.
    async fn remove_unless_used(&self, cache: &JobCache) -> Result<bool, Fault> {
        match self.0.without_timeout().remove_volume(&cache.name, None::<RemoveVolumeOptions>).await {
            Ok(()) => Ok(true),
            Err(error) if matches!(status(&error), Some(404 | 409)) => Ok(false),
            Err(error) => Err(self.0.fault(&format!("remove the volume {}", cache.name), &error)),
        }
    }

    fn free_bytes(&self) -> Option<u64> {
        self.0.local_storage().and_then(home::free_bytes)
    }
}

/// On a cache's volume: the cache's name.
pub const CACHE_LABEL: &str = "jobrun.cache";
pub const NAME_PREFIX: &str = "jobrun-cache-";
