//! Finds and removes what a wrapped command has made on an engine.
//!
//! Its containers and networks have a label with the run's id. An image that is committed from such a container
//! passes the label on, to containers that others make. So each value is used once, and a container whose image
//! has the same value is not ours.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
    time::Duration,
};

use bollard::{
    errors::Error,
    query_parameters::{ListNetworksOptions, RemoveVolumeOptions},
};
use tokio::io::AsyncWriteExt;

use crate::{
    engine::{Engine, status},
    model::outcome::Fault,
    runner::context::write_marker,
    store::home::Home,
};

pub const WRAP_LABEL: &str = "jobrun.wrap";
/// In the run's scratch folder, with a name on each line. Only the run of a wrapped command has it.
const VOLUMES_FILE: &str = "wrapped-volumes";
const MAX_FAILURES: u32 = 10;

pub fn new_label_value(run: &str) -> String {
    format!("{run}.{:08x}", fastrand::u32(..))
}

/// The nameless volumes of a command's containers. They cannot have a label, and `docker rm` leaves them behind.
pub struct NamelessVolumes {
    file: PathBuf,
    names: Mutex<Vec<String>>,
}

impl NamelessVolumes {
    pub async fn create(scratch: &Path) -> Result<Self, Fault> {
        write_marker(scratch, VOLUMES_FILE, "").await?;
        Ok(Self { file: scratch.join(VOLUMES_FILE), names: Mutex::default() })
    }

    /// For the watchdog. None if the run wraps no command.
    pub fn read(scratch: &Path) -> Option<Vec<String>> {
        Some(fs::read_to_string(scratch.join(VOLUMES_FILE)).ok()?.lines().map(String::from).collect())
    }

    pub async fn add(&self, name: &str) {
        self.names.lock().unwrap().push(name.to_owned());
        // On a full disk, only the watchdog misses it.
        if let Ok(mut file) = tokio::fs::File::options().append(true).open(&self.file).await {
            file.write_all(format!("{name}\n").as_bytes()).await.and(file.flush().await).ok();
        }
    }

    pub fn all(&self) -> Vec<String> {
        self.names.lock().unwrap().clone()
    }
}

/// A container or a network.
struct Labelled {
    id: String,
    run: String,
}

impl Engine {
    /// Those of the runs that `is_wanted` picks.
    async fn wrapped_containers(&self, is_wanted: &(impl Fn(&str) -> bool + Sync)) -> Result<Vec<Labelled>, Error> {
        let mut found = Vec::new();
        for container in self.containers_with(WRAP_LABEL).await? {
            let value = container.label(WRAP_LABEL).unwrap_or_default();
            if is_wanted(run_in(value)) && !self.image_has_label(&container.image_id, value).await? {
                found.push(Labelled { id: container.id.clone(), run: run_in(value).into() });
            }
        }
        Ok(found)
    }

    async fn image_has_label(&self, image: &str, value: &str) -> Result<bool, Error> {
        match self.get::<serde_json::Value>(&format!("/images/{image}/json")).await {
            Ok(image) => Ok(image["Config"]["Labels"][WRAP_LABEL] == value),
            Err(error) if status(&error) == Some(404) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn wrapped_networks(&self, is_wanted: &(impl Fn(&str) -> bool + Sync)) -> Result<Vec<Labelled>, Error> {
        let filters = Some(HashMap::from([("label".to_owned(), vec![WRAP_LABEL.to_owned()])]));
        let networks = self.api.list_networks(Some(ListNetworksOptions { filters })).await?;
        let labelled = networks.into_iter().filter_map(|network| {
            Some(Labelled { run: run_in(network.labels?.get(WRAP_LABEL)?).into(), id: network.id? })
        });
        Ok(labelled.filter(|network| is_wanted(&network.run)).collect())
    }

    /// How many things the commands of dead runs have left. Only a run of this home can be known to be dead.
    pub async fn left_by_dead_commands(&self, home: &Home) -> Result<BTreeMap<String, usize>, Fault> {
        let is_dead = |run: &str| home.is_alive(run) == Some(false);
        let listed = tokio::try_join!(self.wrapped_containers(&is_dead), self.wrapped_networks(&is_dead));
        let (containers, networks) = listed.map_err(|error| self.fault("list what is left", &error))?;
        let mut counts = BTreeMap::new();
        containers.into_iter().chain(networks).for_each(|thing| *counts.entry(thing.run).or_default() += 1);
        Ok(counts)
    }
}

fn run_in(label_value: &str) -> &str {
    label_value.split('.').next().unwrap_or_default()
}

/// What the command of one run has made.
pub struct WrappedThings<'a> {
    pub engine: &'a Engine,
    pub run: &'a str,
}

impl WrappedThings<'_> {
    /// Confirms that the containers are gone, and says how many containers and networks it has removed.
    pub async fn remove(&self, volumes: &[String]) -> Result<usize, Fault> {
        let removing = async {
            let count = self.remove_containers().await? + self.remove_networks().await?;
            // The engine refuses to remove one that somebody else has begun to use.
            for volume in volumes {
                self.engine.api.remove_volume(volume, None::<RemoveVolumeOptions>).await.ok();
            }
            Ok(count)
        };
        let doing = format!("remove what the command of run {} made", self.run);
        removing.await.map_err(|error: Error| self.engine.fault(&doing, &error))
    }

    async fn remove_containers(&self) -> Result<usize, Error> {
        let is_ours = |run: &str| run == self.run;
        let mut containers = self.engine.wrapped_containers(&is_ours).await?;
        let count = containers.len();
        let mut failures = 0;
        while !containers.is_empty() {
            let removals = containers.iter().map(|container| self.engine.force_remove_container(&container.id));
            if let Some(error) = futures::future::join_all(removals).await.into_iter().find_map(Result::err) {
                failures += 1;
                if failures == MAX_FAILURES || status(&error).is_none() {
                    return Err(error);
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            containers = self.engine.wrapped_containers(&is_ours).await?;
        }
        Ok(count)
    }

    /// One that somebody else's container has joined stays, until a later sweep finds it empty.
    async fn remove_networks(&self) -> Result<usize, Error> {
        let mut count = 0;
        for network in self.engine.wrapped_networks(&|run: &str| run == self.run).await? {
            match self.engine.api.remove_network(&network.id).await {
                Ok(()) => count += 1,
                Err(error) if status(&error).is_some() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(count)
    }
}
