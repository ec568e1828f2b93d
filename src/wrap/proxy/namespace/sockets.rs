//! A container that mounts the engine's socket gets jobrun's in its place.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{
    engine::Engine,
    wrap::proxy::json::{mounts, push, replace_sources, text},
};

/// GitHub's agent mounts the first, wherever the engine is.
const USUAL: [&str; 2] = ["/var/run/docker.sock", "/run/docker.sock"];

#[derive(Clone)]
pub struct Sockets {
    /// The one in `DOCKER_HOST`.
    pub own: PathBuf,
    /// It has the group and the mode of the engine's, so the same users of a container can open it.
    pub for_containers: PathBuf,
}

impl Sockets {
    pub fn redirect(&self, host: &mut Value, engine: &Engine) {
        let socket = engine.endpoint.address.strip_prefix("unix://");
        let owner = socket.and_then(|socket| std::fs::metadata(socket).ok()).map(|found| found.uid());
        // Such an engine could not mount ours. With other ids, the container cannot open the engine's either.
        let is_another_users = engine.is_per_user() && owner != Some(engine.environment.account.uid);
        let has_other_ids = engine.maps_ids() && !engine.is_per_user() && text(host, "UsernsMode") != "host";
        if !engine.is_on_this_machine() || is_another_users || has_other_ids {
            return;
        }
        let engines = Vec::from_iter(USUAL.into_iter().chain(socket).map(Path::new));
        let ours = self.for_containers.display().to_string();
        let in_directory = |(source, target): (&str, &str)| {
            let is_inside = |socket: &&&Path| socket.parent() == Some(Path::new(source)) && socket.exists();
            Some(Path::new(target).join(engines.iter().find(is_inside)?.file_name()?))
        };
        let mut covered = Vec::from_iter(mounts(host).filter_map(in_directory));
        covered.retain(|place| mounts(host).all(|(_, target)| Path::new(target) != place));
        replace_sources(host, |source| {
            (engines.contains(&Path::new(source)) || self.own == Path::new(source)).then(|| ours.clone())
        });
        covered.iter().for_each(|place| push(host, "Binds", format!("{ours}:{}", place.display())));
    }
}
