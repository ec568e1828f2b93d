//! Tries what an engine can do, for `jobrun doctor`.

use std::{path::Path, sync::Arc};

use bollard::models::{ContainerCreateBody, DeviceRequest, HostConfig};

use super::workspace;
use crate::{
    engine::{ResourceFactory, StartError, helper, probe::image_on, transport::describe},
    model::Fault,
};

/// Its containers go when its factory's [`Visit`](crate::machine::Visit) is closed.
pub struct EngineProbe {
    pub factory: Arc<ResourceFactory>,
}

impl EngineProbe {
    /// Starts a container of the probe's image, as `wanted` says.
    async fn start_container(&self, image: &str, wanted: HostConfig) -> Result<(), StartError> {
        let host = HostConfig { binds: Some(vec!["/:/host:ro".into()]), network_mode: Some("none".into()), ..wanted };
        let body = ContainerCreateBody { host_config: Some(host), ..helper(image) };
        self.factory.start_idle("probe", &body).await.map(drop)
    }

    async fn try_container(&self, wanted: HostConfig) -> Result<(), Fault> {
        let image = image_on(&self.factory.engine).await?;
        self.start_container(&image, wanted).await.map_err(|error| self.factory.explain(&image, error))
    }

    pub async fn try_privileged(&self) -> Result<(), Fault> {
        self.try_container(HostConfig { privileged: Some(true), ..Default::default() }).await
    }

    pub async fn takes_gpu_requests(&self) -> bool {
        let request =
            DeviceRequest { count: Some(-1), capabilities: Some(vec![vec!["gpu".into()]]), ..Default::default() };
        self.try_container(HostConfig { device_requests: Some(vec![request]), ..Default::default() }).await.is_ok()
    }

    /// Mounts an overlay on a new directory in `directory`. An error says why that does not work.
    pub async fn try_overlay(&self, directory: &Path) -> Result<(), String> {
        let lower = tempfile::tempdir_in(directory).map_err(|error| error.to_string())?;
        let lowers = [lower.path().to_owned()];
        workspace::overlay_obstacle(&self.factory, &lowers).map_or(Ok(()), Err)?;
        let mount = workspace::overlay(&self.factory, &lowers, workspace::OVERLAY_OPTIONS[1], "/workspace").await;
        let mount = mount.map_err(|fault| fault.reason)?;
        let image = image_on(&self.factory.engine).await.map_err(|fault| fault.reason)?;
        match self.start_container(&image, HostConfig { mounts: Some(mount), ..Default::default() }).await {
            Ok(()) => Ok(()),
            Err(StartError::Refused(error)) => Err(workspace::why_no_overlay(&describe(&error))),
            Err(error) => Err(self.factory.explain(&image, error).reason),
        }
    }
}
