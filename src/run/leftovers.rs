//! Removes what runs left on an engine.
//!
//! A container counts as ours only if it has both our label and our kind of name: one made from a
//! committed job container inherits the label.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use bollard::{
    errors::Error,
    query_parameters::{
        KillContainerOptions, ListImagesOptions, ListVolumesOptions, RemoveContainerOptions, RemoveImageOptions,
        RemoveVolumeOptions,
    },
};
use futures::StreamExt;
use jiff::Timestamp;

use super::backend::{AttemptMarker, BackendAdmin, RunListing};
use crate::{
    base::names::{ABOUT_LABEL, RUN_LABEL},
    cards::queue::{Place, TicketInfo},
    engine::{Engine, ListedContainer, describe, short_tag, status},
    machine::CLAIM_LABEL,
    model::outcome::Fault,
    runner::docker::WrappedThings,
    store::{home::Home, job_caches::JobCaches},
};

/// A run of another user or machine is dead once it has had nothing running or new for this long.
const ABANDONED_SECONDS: i64 = 600;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Container,
    Volume,
    /// What a container that was replaced had written.
    Image,
}

#[derive(Debug)]
struct Resource {
    kind: Kind,
    id: String,
    run: String,
    created: i64,
    running: bool,
}

fn run_of(container: &ListedContainer) -> Option<&str> {
    let has_our_name = container.names().any(|name| name.starts_with("jobrun-"));
    if has_our_name { container.label(RUN_LABEL) } else { None }
}

fn awaited_cards(container: &ListedContainer) -> Option<String> {
    let kind = container.names().find_map(Place::kind_awaited_by)?;
    let claimant: TicketInfo = serde_json::from_str(container.label(CLAIM_LABEL)?).ok()?;
    Some(format!("{} of the {kind} cards", claimant.wants))
}

fn seconds(time: Option<&str>) -> Option<i64> {
    time?.parse::<Timestamp>().ok().map(Timestamp::as_second)
}

impl Engine {
    /// Containers first, since they hold on to the rest.
    async fn things(&self, run: Option<&str>) -> Result<Vec<Resource>, Fault> {
        let label = run.map_or(RUN_LABEL.to_owned(), |run| format!("{RUN_LABEL}={run}"));
        let filters = Some(HashMap::from([("label".to_owned(), vec![label.clone()])]));
        let listed = tokio::try_join!(
            self.containers_with(&label),
            self.api.list_images(Some(ListImagesOptions { filters: filters.clone(), ..Default::default() })),
            self.api.list_volumes(Some(ListVolumesOptions { filters })),
        );
        let (containers, images, volumes) = listed.map_err(|error| self.fault("list what is left", &error))?;
        let containers = containers.iter().filter_map(|container| {
            Some(Resource {
                kind: Kind::Container,
                id: container.id.clone(),
                run: run_of(container)?.to_owned(),
                created: container.created,
                running: container.is_running(),
            })
        });
        let volumes = volumes.volumes.into_iter().flatten().filter_map(|mut volume| {
            let run = volume.labels.remove(RUN_LABEL)?;
            let created = seconds(volume.created_at.as_deref());
            Some(Resource {
                kind: Kind::Volume,
                id: volume.name,
                run,
                created: created.unwrap_or(i64::MAX),
                running: false,
            })
        });
        let images = images.into_iter().filter_map(|mut image| {
            let run = image.labels.remove(RUN_LABEL)?;
            let id = image.repo_tags.into_iter().find(|tag| short_tag(tag).starts_with(&format!("jobrun-{run}-")))?;
            Some(Resource { kind: Kind::Image, id, run, created: image.created, running: false })
        });
        let mut images: Vec<Resource> = images.collect();
        // A later image stands on an earlier one.
        images.sort_by(|a, b| b.id.cmp(&a.id));
        Ok(containers.chain(volumes).chain(images).collect())
    }

    async fn remove(&self, thing: &Resource) -> Result<(), Error> {
        let removed = match thing.kind {
            Kind::Container => self.force_remove_container(&thing.id).await,
            Kind::Volume => match self.api.remove_volume(&thing.id, None::<RemoveVolumeOptions>).await {
                // An engine that died while removing an overlay cannot unmount what is no longer there.
                Err(error) if describe(&error).contains("umount") && describe(&error).contains("no such file") => {
                    self.api.remove_volume(&thing.id, Some(RemoveVolumeOptions { force: true })).await
                }
                removed => removed,
            },
            Kind::Image => {
                // Pruning could take the job's own image too, if that has no name.
                let options = RemoveImageOptions { noprune: true, ..Default::default() };
                self.api.remove_image(&thing.id, Some(options), None).await.map(drop)
            }
        };
        removed.or_else(|error| if status(&error) == Some(404) { Ok(()) } else { Err(error) })
    }

    /// Its nameless volumes go with it. The caller must look whether it is gone.
    pub async fn force_remove_container(&self, id: &str) -> Result<(), Error> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let removed = match self.api.remove_container(id, Some(options)).await {
            // The engine is removing it already.
            Err(error) if status(&error) == Some(409) => self.wait_removed(id).await,
            removed => removed,
        };
        removed.or_else(|error| if status(&error) == Some(404) { Ok(()) } else { Err(error) })
    }

    async fn wait_removed(&self, id: &str) -> Result<(), Error> {
        let options = bollard::query_parameters::WaitContainerOptions { condition: "removed".into() };
        // The engine can miss a removal that ends just as the wait begins, so the caller looks again.
        let mut waiting = std::pin::pin!(self.api.wait_container(id, Some(options)));
        match tokio::time::timeout(Duration::from_millis(500), waiting.next()).await {
            Ok(Some(Err(error))) if !matches!(error, Error::DockerContainerWaitError { .. }) => Err(error),
            _ => Ok(()),
        }
    }

    /// Removes all that `run` made, confirms that it is gone, and says how many things that was.
    pub async fn remove_run(&self, run: &str) -> Result<usize, Fault> {
        let mut things = self.things(Some(run)).await?;
        let count = things.len();
        let mut failures = 0;
        while let Some(first) = things.first().map(|thing| thing.kind) {
            let batch = things.iter().filter(|thing| thing.kind == first).map(|thing| self.remove(thing));
            let batch = batch.take(if first == Kind::Image { 1 } else { usize::MAX });
            if let Some(error) = futures::future::join_all(batch).await.into_iter().find_map(Result::err) {
                failures += 1;
                if failures == 10 || status(&error).is_none() {
                    return Err(self.fault(&format!("remove what run {run} left"), &error));
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            things = self.things(Some(run)).await?;
        }
        Ok(count)
    }

    /// Removes what dead runs left, and says how many things that was for each.
    pub async fn sweep(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault> {
        let remove = async |(run, _): (String, usize)| {
            let wrapped = (home.is_alive(&run) == Some(false)).then_some(&[][..]);
            self.remove_dead_run(&run, wrapped).await.map(|count| (run, count))
        };
        let swept = futures::future::join_all(self.dead_runs(home).await?.into_iter().map(remove)).await;
        swept.into_iter().filter(|swept| !matches!(swept, Ok((_, 0)))).collect()
    }

    /// `wrapped` is present if the run may have wrapped a command, and has the nameless volumes that are known.
    /// That command's containers go first, since the run's tickets keep others from their cards.
    async fn remove_dead_run(&self, run: &str, wrapped: Option<&[String]>) -> Result<usize, Fault> {
        let of_command = match wrapped {
            Some(volumes) => WrappedThings { engine: self, run }.remove(volumes).await?,
            None => 0,
        };
        Ok(of_command + self.remove_run(run).await?)
    }
}

#[async_trait::async_trait]
impl BackendAdmin for Engine {
    fn name(&self) -> String {
        self.endpoint.address.clone()
    }

    async fn runs(&self) -> Result<Vec<RunListing>, Fault> {
        let listed = self.containers_with(RUN_LABEL).await.map_err(|error| self.fault("list the runs", &error))?;
        let listings = listed.iter().filter(|container| container.is_running()).filter_map(|container| {
            Some(RunListing {
                run: run_of(container)?.to_owned(),
                about: container.label(ABOUT_LABEL).unwrap_or_default().to_owned(),
                since: Timestamp::from_second(container.created).ok()?,
                waiting_for: awaited_cards(container),
            })
        });
        Ok(listings.collect())
    }

    async fn cancel(&self, run: &str) -> Result<bool, Fault> {
        let mut found = false;
        for thing in self.things(Some(run)).await?.iter().filter(|thing| thing.running) {
            found |=
                self.api.kill_container(&thing.id, Some(KillContainerOptions { signal: "USR1".into() })).await.is_ok();
        }
        Ok(found)
    }

    async fn dead_runs(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault> {
        let now = seconds(self.info.system_time.as_deref()).unwrap_or_default();
        let mut by_run: BTreeMap<String, Vec<Resource>> = BTreeMap::new();
        let (things, mut counts) = tokio::try_join!(self.things(None), self.left_by_dead_commands(home))?;
        for thing in things {
            by_run.entry(thing.run.clone()).or_default().push(thing);
        }
        let is_abandoned = |thing: &Resource| !thing.running && now - thing.created > ABANDONED_SECONDS;
        by_run.retain(|run, things| home.is_alive(run).map_or_else(|| things.iter().all(is_abandoned), |alive| !alive));
        by_run.into_iter().for_each(|(run, things)| *counts.entry(run).or_default() += things.len());
        Ok(counts.into_iter().collect())
    }

    async fn collect_garbage(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault> {
        self.remove_build_leftovers(Duration::from_mins(10)).await?;
        self.sweep(home).await
    }

    fn job_caches(&self) -> Option<&dyn JobCaches> {
        Some(self)
    }

    async fn reap(&self, run: &str, marker: &AttemptMarker) -> Result<(), Fault> {
        let appeared = async {
            while let Some(image) = &marker.unfinished_image
                && self.api.inspect_image(image).await.is_err_and(|error| status(&error) == Some(404))
            {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        let first_pass = async {
            // The containers get a moment to end in their own way, which waits for the last process.
            tokio::time::sleep(Duration::from_millis(300)).await;
            let removed = self.remove_dead_run(run, marker.wrapped_volumes.as_deref()).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            removed
        };
        // Docker's own store finishes a commit whose caller has gone. The others give it up, unless it is nearly done.
        let longest_commit = Duration::from_secs(if self.is_podman || self.has_containerd_store() { 15 } else { 300 });
        let (_, removed) = tokio::join!(tokio::time::timeout(longest_commit, appeared), first_pass);
        self.remove_dead_run(run, marker.wrapped_volumes.as_deref()).await.or(removed).map(drop)
    }
}
