//! Finds and removes what runs have left on an engine.
//!
//! A wrapped command's containers and networks have a label with the run's id. An image that is committed from such a
//! container passes the label on, to containers that others make. So each value is used once, and a container whose
//! image has the same value is not the command's.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use bollard::{
    errors::Error,
    query_parameters::{
        ListImagesOptions, ListNetworksOptions, ListVolumesOptions, RemoveContainerOptions, RemoveImageOptions,
        RemoveVolumeOptions, TagImageOptions, WaitContainerOptions,
    },
};
use futures::StreamExt;
use jiff::Timestamp;

use super::journal::Made;
use crate::{
    base::{RUN_LABEL, WRAP_LABEL},
    engine::{
        Engine, probe, short_tag,
        transport::{describe, status},
    },
    model::Fault,
    store::home::Home,
};

/// A run of another user or machine is dead once it has had nothing running or new for this long.
const ABANDONED_SECONDS: i64 = 600;
/// A wrapped command's own tags of images are in it. Each begins with the run's id and a dot. No registry has this name.
pub const PIN_REPOSITORY: &str = "jobrun.invalid/pins";
const MAX_FAILURES: u32 = 10;

/// In the order of their removal. A command's containers go first, since the run's tickets keep others from their cards.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    WrappedContainer,
    Container,
    Volume,
    /// What a container that was replaced had written.
    Image,
}

struct Thing {
    kind: Kind,
    id: String,
    run: String,
    /// In seconds since 1970. One that is running counts as new.
    created: i64,
}

pub struct Leftovers<'a>(pub &'a Engine);

pub fn new_wrap_label(run: &str) -> String {
    format!("{run}.{:08x}", fastrand::u32(..))
}

pub fn run_in_wrap_label(wrap_label: &str) -> &str {
    wrap_label.split('.').next().unwrap_or_default()
}

fn label_filter(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([("label".to_owned(), vec![label.to_owned()])]))
}

fn seconds(time: Option<&str>) -> Option<i64> {
    time?.parse::<Timestamp>().ok().map(Timestamp::as_second)
}

impl Leftovers<'_> {
    /// Confirms that all is gone, and says how many things that was.
    pub async fn remove(&self, run: &str, journal: &[Made]) -> Result<usize, Fault> {
        let engine = self.0;
        // An engine that was lost may be back by now, and gets one short chance to show it.
        if engine.gone.is_cancelled() {
            let mut impatient = engine.clone();
            impatient.idle_timeout = engine.idle_timeout.min(Duration::from_secs(1));
            impatient.check().await.map_err(|trouble| trouble.fault)?;
        }
        let removing = async {
            let mut count = 0;
            if journal.contains(&Made::WrappedContainers) {
                count += self.remove_all(|| self.wrapped_containers(|owner| owner == run)).await?;
                count += self.remove_networks_and_volumes(run, journal).await?;
                self.remove_pins(run).await?;
            }
            let label = format!("{RUN_LABEL}={run}");
            for made in journal {
                if let Made::UnfinishedImage(image) = made {
                    self.wait_for_image(image).await;
                }
            }
            Ok(count + self.remove_all(|| self.own_things(&label)).await?)
        };
        engine
            .while_alive(removing)
            .await?
            .map_err(|error| engine.fault(&format!("remove what run {run} left"), &error))
    }

    /// With the number of things that each has left.
    pub async fn dead_runs(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault> {
        let is_dead = |run: &str| home.is_alive(run) == Some(false);
        let listed = tokio::try_join!(
            self.own_things(RUN_LABEL),
            self.wrapped_containers(is_dead),
            self.wrapped_networks(is_dead)
        );
        let (own, wrapped, networks) = listed.map_err(|error| self.0.fault("list what is left", &error))?;
        let now = seconds(self.0.info.system_time.as_deref()).unwrap_or_default();
        let is_abandoned =
            |run: &str| own.iter().all(|thing| thing.run != run || thing.created < now - ABANDONED_SECONDS);
        let mut counts = BTreeMap::<String, usize>::new();
        for run in own.iter().chain(&wrapped).map(|thing| &thing.run).chain(networks.iter().map(|(_, run)| run)) {
            *counts.entry(run.clone()).or_default() += 1;
        }
        counts.retain(|run, _| home.is_alive(run).map_or_else(|| is_abandoned(run), |is_alive| !is_alive));
        Ok(counts.into_iter().collect())
    }

    /// The containers, volumes and images of jobrun's own that have this label.
    async fn own_things(&self, label: &str) -> Result<Vec<Thing>, Error> {
        let api = &self.0.api;
        let (containers, mut images, volumes) = tokio::try_join!(
            self.0.containers_with(label),
            api.list_images(Some(ListImagesOptions { filters: label_filter(label), ..Default::default() })),
            api.list_volumes(Some(ListVolumesOptions { filters: label_filter(label) })),
        )?;
        let containers = containers.iter().filter_map(|container| {
            let created = if container.is_running() { i64::MAX } else { container.created };
            Some(Thing { kind: Kind::Container, id: container.id.clone(), run: container.run()?.to_owned(), created })
        });
        let volumes = volumes.volumes.into_iter().flatten().filter_map(|mut volume| {
            let created = seconds(volume.created_at.as_deref()).unwrap_or(i64::MAX);
            Some(Thing { kind: Kind::Volume, id: volume.name, run: volume.labels.remove(RUN_LABEL)?, created })
        });
        // A later image stands on an earlier one.
        images.sort_by(|a, b| b.repo_tags.cmp(&a.repo_tags));
        let images = images.into_iter().filter_map(|mut image| {
            let run = image.labels.remove(RUN_LABEL)?;
            let id = image.repo_tags.into_iter().find(|tag| short_tag(tag).starts_with(&format!("jobrun-{run}-")))?;
            Some(Thing { kind: Kind::Image, id, run, created: image.created })
        });
        Ok(containers.chain(volumes).chain(images).collect())
    }

    async fn wrapped_containers(&self, is_meant: impl Fn(&str) -> bool) -> Result<Vec<Thing>, Error> {
        let mut found = Vec::new();
        for container in self.0.containers_with(WRAP_LABEL).await? {
            let value = container.label(WRAP_LABEL).unwrap_or_default();
            if is_meant(run_in_wrap_label(value)) && !self.image_has_label(&container.image_id, value).await? {
                let run = run_in_wrap_label(value).to_owned();
                found.push(Thing { kind: Kind::WrappedContainer, run, created: container.created, id: container.id });
            }
        }
        Ok(found)
    }

    async fn image_has_label(&self, image: &str, value: &str) -> Result<bool, Error> {
        match self.0.get::<serde_json::Value>(&format!("/images/{image}/json")).await {
            Ok(image) => Ok(image["Config"]["Labels"][WRAP_LABEL] == value),
            Err(error) if status(&error) == Some(404) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Each network's id, with its run.
    async fn wrapped_networks(&self, is_meant: impl Fn(&str) -> bool) -> Result<Vec<(String, String)>, Error> {
        let networks =
            self.0.api.list_networks(Some(ListNetworksOptions { filters: label_filter(WRAP_LABEL) })).await?;
        let labelled = networks
            .into_iter()
            .filter_map(|one| Some((one.id?, run_in_wrap_label(one.labels?.get(WRAP_LABEL)?).to_owned())));
        Ok(labelled.filter(|(_, run)| is_meant(run)).collect())
    }

    /// Removes one kind after the other, until `list` gives nothing.
    async fn remove_all<F>(&self, list: impl Fn() -> F) -> Result<usize, Error>
    where
        F: Future<Output = Result<Vec<Thing>, Error>>,
    {
        let mut things = list().await?;
        let count = things.len();
        let mut failures = 0;
        while let Some(first) = things.first().map(|thing| thing.kind) {
            things.retain(|thing| thing.kind == first);
            things.truncate(if first == Kind::Image { 1 } else { usize::MAX });
            let removals = Vec::from_iter(things.iter().map(|thing| self.remove_thing(thing)));
            if let Some(error) = futures::future::join_all(removals).await.into_iter().find_map(Result::err) {
                failures += 1;
                if failures == MAX_FAILURES || status(&error).is_none() {
                    return Err(error);
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            things = list().await?;
        }
        Ok(count)
    }

    async fn remove_thing(&self, Thing { kind, id, .. }: &Thing) -> Result<(), Error> {
        let api = &self.0.api;
        let removed = match kind {
            Kind::WrappedContainer | Kind::Container => self.remove_container(id).await,
            Kind::Volume => match api.remove_volume(id, None::<RemoveVolumeOptions>).await {
                // An engine that died while removing an overlay cannot unmount what is no longer there.
                Err(error) if describe(&error).contains("umount") && describe(&error).contains("no such file") => {
                    api.remove_volume(id, Some(RemoveVolumeOptions { force: true })).await
                }
                removed => removed,
            },
            Kind::Image => {
                // Pruning could take the job's own image too, if that has no name.
                let options = RemoveImageOptions { noprune: true, ..Default::default() };
                api.remove_image(id, Some(options), None).await.map(drop)
            }
        };
        removed.or_else(|error| if status(&error) == Some(404) { Ok(()) } else { Err(error) })
    }

    /// Its nameless volumes go with it. The caller must look whether it is gone.
    pub async fn remove_container(&self, id: &str) -> Result<(), Error> {
        match self.0.api.remove_container(id, Some(RemoveContainerOptions { force: true, v: true, link: false })).await
        {
            // The engine is removing it already. It can miss a removal that ends just as the wait begins.
            Err(error) if status(&error) == Some(409) => {
                let options = WaitContainerOptions { condition: "removed".into() };
                let mut waiting = std::pin::pin!(self.0.api.wait_container(id, Some(options)));
                tokio::time::timeout(Duration::from_millis(500), waiting.next()).await.ok();
                Ok(())
            }
            removed => removed,
        }
    }

    /// The engine refuses to remove one that somebody else's container uses. Gives the number of networks.
    async fn remove_networks_and_volumes(&self, run: &str, journal: &[Made]) -> Result<usize, Error> {
        let mut count = 0;
        for (network, _) in self.wrapped_networks(|owner| owner == run).await? {
            count += usize::from(self.0.api.remove_network(&network).await.is_ok());
        }
        for made in journal {
            if let Made::Volume(volume) = made {
                self.0.api.remove_volume(volume, None::<RemoveVolumeOptions>).await.ok();
            }
        }
        Ok(count)
    }

    /// The images stay. The engine would delete one with its last tag, so such a tag is moved to another image first.
    async fn remove_pins(&self, run: &str) -> Result<(), Error> {
        let api = &self.0.api;
        let is_own = |tag: &String| tag.starts_with(&format!("{PIN_REPOSITORY}:{run}."));
        let filters = Some(HashMap::from([("reference".into(), vec![format!("{PIN_REPOSITORY}:{run}.*")])]));
        for image in api.list_images(Some(ListImagesOptions { filters, ..Default::default() })).await? {
            let inspected = self.0.get::<serde_json::Value>(&format!("/images/{}/json", image.id)).await;
            let all_tags =
                inspected.ok().and_then(|found| serde_json::from_value::<Vec<String>>(found["RepoTags"].clone()).ok());
            let has_a_name = all_tags.into_iter().flatten().any(|tag| !tag.starts_with(PIN_REPOSITORY));
            for pin in image.repo_tags.into_iter().filter(is_own) {
                if !has_a_name && let Ok(other) = probe::image_on(self.0).await {
                    let tag = pin.rsplit(':').next().map(String::from);
                    api.tag_image(&other, Some(TagImageOptions { repo: Some(PIN_REPOSITORY.into()), tag })).await?;
                }
                let options = RemoveImageOptions { force: true, noprune: true, ..Default::default() };
                match api.remove_image(&pin, Some(options), None).await {
                    Err(error) if status(&error) != Some(404) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Docker's own store finishes a commit whose caller has gone. The others give it up, unless it is nearly done.
    async fn wait_for_image(&self, image: &str) {
        let longest = Duration::from_secs(if self.0.is_podman || self.0.has_containerd_store() { 15 } else { 300 });
        let appeared = async {
            while self.0.api.inspect_image(image).await.is_err_and(|error| status(&error) == Some(404)) {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        tokio::time::timeout(longest, appeared).await.ok();
    }
}
