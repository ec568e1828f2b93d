//! The workspace, which is always a volume.
//!
//! So the job writes only to the engine's storage, and the engine removes whatever it wrote: no
//! file of root's is left for jobrun to delete, and no deletion can follow a link or a mount.

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use bollard::{
    models::{Mount, MountType, MountVolumeOptions, MountVolumeOptionsDriverConfig, Volume},
    query_parameters::UploadToContainerOptions,
};
use tokio_util::io::ReaderStream;

use crate::{
    engine::{Engine, ResourceFactory, create_volume},
    model::Fault,
    shell::scripts::OVERLAY,
    source::{Layer, Owner, as_tar},
};

/// Overlay options, best first. `redirect_dir` lets a job rename directories; `metacopy` (Linux 4.19)
/// makes chown cheap; `volatile` (5.10) spares a flush of the whole disk at the end.
pub const OVERLAY_OPTIONS: [&str; 2] = ["redirect_dir=on,metacopy=on,volatile", "redirect_dir=on"];

/// An empty volume that goes with its container.
pub fn plain(factory: &ResourceFactory, target: &str) -> Mount {
    let options = MountVolumeOptions { no_copy: Some(true), labels: Some(factory.labels()), ..Default::default() };
    Mount {
        typ: Some(MountType::VOLUME),
        target: Some(target.into()),
        volume_options: Some(options),
        ..Default::default()
    }
}

/// Who owns the sources in a new workspace. The caller's ids may not exist in a container whose ids are mapped.
pub fn owner(engine: &Engine) -> Owner {
    if engine.maps_ids() { Owner::Root } else { Owner::Caller }
}

/// Why the layers cannot be mounted, if that is plain without trying.
pub fn overlay_obstacle(factory: &ResourceFactory, lowers: &[PathBuf]) -> Option<&'static str> {
    if !factory.engine.endpoint.is_local() {
        Some("the engine is remote")
    } else if factory.engine.maps_ids() {
        Some("the engine maps user ids")
    } else if lowers.iter().any(|path| path.to_str().is_none_or(|path| path.contains([':', ',', '\\']))) {
        Some("the path of jobrun's home has a character that overlay options cannot hold")
    } else {
        None
    }
}

/// From what the engine said when it could not mount one.
pub fn why_no_overlay(message: &str) -> String {
    match message.rsplit(": ").next().unwrap_or_default() {
        "no such file or directory" => "the engine cannot see jobrun's files".into(),
        cause => format!("the engine cannot mount an overlay: {cause}"),
    }
}

/// The directories to stack, the top one first.
///
/// Overlay merges directories, so an empty file goes below each layer to hide what it replaces. The
/// bottom directory is this run's own: an engine that sees other files than ours cannot mount it.
pub fn lowers(layers: &[Layer], scratch: &Path) -> io::Result<Vec<PathBuf>> {
    let mut stack = vec![scratch.join("base")];
    fs::create_dir_all(&stack[0])?;
    for (index, layer) in layers.iter().enumerate() {
        if index > 0 && !layer.into.is_empty() {
            let mask = scratch.join(format!("mask-{index}"));
            let file = mask.join(layer.into.as_path());
            fs::create_dir_all(file.parent().unwrap_or(&mask))?;
            File::create(file)?;
            stack.push(mask);
        }
        // The kernel refuses a directory twice, and only its higher place matters.
        stack.retain(|lower| *lower != layer.tree);
        stack.push(layer.tree.clone());
    }
    stack.reverse();
    Ok(stack)
}

/// A copy-on-write volume over `lowers`. The engine mounts it, so jobrun needs no root.
///
/// The two volumes that hold its changes come with it. `docker volume prune` would take them if no container had them.
pub async fn overlay(
    factory: &ResourceFactory,
    lowers: &[PathBuf],
    options: &str,
    target: &str,
) -> Result<Vec<Mount>, Fault> {
    let (upper, work) = tokio::try_join!(storage(factory, "upper"), storage(factory, "work"))?;
    let lowers: Vec<_> = lowers.iter().map(|path| path.to_string_lossy()).collect();
    let o =
        format!("lowerdir={},upperdir={},workdir={},{options}", lowers.join(":"), upper.mountpoint, work.mountpoint);
    let settings =
        [("type", "overlay"), ("device", "overlay"), ("o", &o)].map(|(key, value)| (key.into(), value.into()));
    let driver = MountVolumeOptionsDriverConfig { name: Some("local".into()), options: Some(HashMap::from(settings)) };
    let mut mount = plain(factory, target);
    mount.volume_options.get_or_insert_default().driver_config = Some(driver);
    let in_use = |volume: Volume, role: &str| {
        let place = format!("{OVERLAY}/{role}");
        Mount { source: Some(volume.name), read_only: Some(true), ..plain(factory, &place) }
    };
    Ok(vec![mount, in_use(upper, "upper"), in_use(work, "work")])
}

async fn storage(factory: &ResourceFactory, role: &str) -> Result<Volume, Fault> {
    create_volume(factory, role, None).await.map_err(|error| factory.engine.fault("make a volume", &error))
}

/// Sends the layers through the API. `left_out` are the places where the job has other mounts,
/// which may be the host's directories.
pub async fn upload(
    factory: &ResourceFactory,
    container: &str,
    target: &str,
    layers: &[Layer],
    left_out: Vec<PathBuf>,
) -> Result<(), Fault> {
    let upload = || async {
        let (reader, packing) = as_tar(layers, left_out.clone(), owner(&factory.engine));
        let options = UploadToContainerOptions { path: target.into(), ..Default::default() };
        let body = bollard::body_try_stream(ReaderStream::with_capacity(reader, 256 << 10));
        let api = factory.engine.without_timeout();
        match tokio::join!(packing, api.upload_to_container(container, Some(options), body)) {
            (Ok(()), sent) => sent.map(Ok),
            (unreadable, _) => Ok(unreadable),
        }
    };
    let sent = factory.engine.repeat_through_trouble(upload).await;
    sent.map_err(|error| factory.engine.fault("send the workspace", &error))?
}
