//! The pod's volumes, and where the container has them.

use k8s_openapi::{
    api::core::v1::{
        EmptyDirVolumeSource, HostPathVolumeSource, PersistentVolumeClaimVolumeSource, Volume, VolumeMount,
    },
    apimachinery::pkg::api::resource::Quantity,
};

use crate::{
    base::parse_size,
    lang::docker_flags::RunOptions,
    plan::{Cache, RunnerPlan},
    runner::covers::{COVER_BYTES, Cover, EMPTY_FILE},
    shell::scripts::CONTROL,
    spec::config::CacheStore,
};

const CLAIM_VOLUME: &str = "caches";
/// The directory of the store that has the caches of single pull requests.
pub const COPIES: &str = "pull-requests-v1";

#[derive(Default)]
pub struct Storage {
    pub volumes: Vec<Volume>,
    pub mounts: Vec<VolumeMount>,
}

/// Where a cache is in the store.
pub fn place_of(cache: &Cache) -> String {
    if cache.base.is_some() { format!("{COPIES}/{}", cache.key) } else { cache.key.clone() }
}

fn empty_directory() -> Volume {
    Volume { empty_dir: Some(EmptyDirVolumeSource::default()), ..Default::default() }
}

/// 0 bytes means no limit.
fn in_memory(bytes: u64) -> Volume {
    let size_limit = unless_default(bytes).map(|bytes| Quantity(bytes.to_string()));
    let source = EmptyDirVolumeSource { medium: Some("Memory".into()), size_limit };
    Volume { empty_dir: Some(source), ..Default::default() }
}

fn on_node(path: &str, kind: Option<&str>) -> Volume {
    let source = HostPathVolumeSource { path: path.to_owned(), type_: kind.map(str::to_owned) };
    Volume { host_path: Some(source), ..Default::default() }
}

impl Storage {
    pub fn new(runner_plan: &RunnerPlan, caches: Option<&CacheStore>) -> Self {
        let mut storage = Self::default();
        storage.add(&runner_plan.container.workdir, empty_directory(), false);
        storage.add(CONTROL, in_memory(0), false);
        storage.add("/jobrun-home", empty_directory(), false);
        for cache in &runner_plan.caches {
            storage.add_cache(cache, caches);
        }
        storage.add_from_flags(&runner_plan.container.options);
        storage
    }

    /// Gives the volume's name.
    fn add_volume(&mut self, volume: Volume) -> String {
        let name = format!("v{}", self.volumes.len());
        self.volumes.push(Volume { name: name.clone(), ..volume });
        name
    }

    /// A later mount at the same place replaces an earlier one.
    fn add(&mut self, target: &str, volume: Volume, read_only: bool) {
        let name = self.add_volume(volume);
        self.mounts.retain(|mount| mount.mount_path != target);
        self.mounts.push(VolumeMount {
            name,
            mount_path: target.to_owned(),
            read_only: unless_default(read_only),
            ..Default::default()
        });
    }

    fn add_cache(&mut self, cache: &Cache, store: Option<&CacheStore>) {
        let Some(store) = store else { return self.add(&cache.path, empty_directory(), false) };
        let mount = self.in_store(store, &place_of(cache), &cache.path);
        self.mounts.retain(|earlier| earlier.mount_path != cache.path);
        self.mounts.push(mount);
    }

    /// A mount of the directory `place` of the store, which is made if it is missing. The pod gets the volume for it.
    pub fn in_store(&mut self, store: &CacheStore, place: &str, target: &str) -> VolumeMount {
        let mount_path = target.to_owned();
        match store {
            CacheStore::HostPath(top) => {
                let name = self.add_volume(on_node(&format!("{top}/{place}"), Some("DirectoryOrCreate")));
                VolumeMount { name, mount_path, ..Default::default() }
            }
            CacheStore::Claim(claim) => {
                // A pod that names one claim twice does not start.
                if self.volumes.iter().all(|volume| volume.name != CLAIM_VOLUME) {
                    let source = PersistentVolumeClaimVolumeSource { claim_name: claim.clone(), read_only: None };
                    self.volumes.push(Volume {
                        name: CLAIM_VOLUME.into(),
                        persistent_volume_claim: Some(source),
                        ..Default::default()
                    });
                }
                VolumeMount {
                    name: CLAIM_VOLUME.into(),
                    mount_path,
                    sub_path: Some(place.into()),
                    ..Default::default()
                }
            }
        }
    }

    pub fn add_cover(&mut self, cover: &Cover) {
        if cover.is_directory {
            self.add(&cover.path, in_memory(COVER_BYTES), false);
        } else {
            self.add(&cover.path, on_node(EMPTY_FILE, None), true);
        }
    }

    fn add_from_flags(&mut self, options: &RunOptions) {
        let host = &options.host;
        if host.shm_size > 0 && host.ipc_mode != "host" {
            self.add("/dev/shm", in_memory(host.shm_size), false);
        }
        for bind in &host.binds {
            let parts: Vec<&str> = bind.split([':', ',']).collect();
            self.add(parts[1], on_node(parts[0], None), parts[2..].contains(&"ro"));
        }
        for mount in &host.mounts {
            match mount.kind.as_str() {
                "bind" => self.add(&mount.target, on_node(&mount.source, None), mount.read_only),
                "tmpfs" => self.add(&mount.target, in_memory(mount.size()), false),
                _ => self.add(&mount.target, empty_directory(), mount.read_only),
            }
        }
        for (target, flags) in &host.tmpfs {
            let size = flags.split(',').find_map(|flag| parse_size(flag.strip_prefix("size=")?).ok());
            self.add(target, in_memory(size.unwrap_or_default()), false);
        }
        for target in &options.anonymous_volumes {
            self.add(target, empty_directory(), false);
        }
    }
}

/// Keeps empty lists and `false` out of the manifest.
pub fn unless_default<T: Default + PartialEq>(value: T) -> Option<T> {
    if value == T::default() { None } else { Some(value) }
}
