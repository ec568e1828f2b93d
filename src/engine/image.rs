//! Finds or pulls the job's image.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use bollard::{
    auth::DockerCredentials,
    errors::Error,
    query_parameters::{CreateImageOptions, ListImagesOptions, RemoveImageOptions},
};
use futures::StreamExt;

use super::{
    client::Engine,
    endpoint::{ClientConfig, Endpoint},
    transport::{self, describe, status},
};
use crate::{
    base::{Backoff, show_duration},
    model::{Event, Events, Fault, FaultKind, ImageEvent},
    spec::job::PullPolicy,
};

pub const BUILD_LABEL: &str = "jobrun.build";

/// The address of the socket of the `jobrun wrap` around this process.
pub const WRAP_SOCKET_VARIABLE: &str = "JR_WRAP_SOCKET";

pub struct Images<'a> {
    pub engine: &'a Engine,
    pub client: &'a ClientConfig,
    pub events: &'a Events,
}

impl Images<'_> {
    /// Gives the image's id, which a new tag cannot change under the run.
    pub async fn obtain(&self, image: &str, policy: PullPolicy) -> Result<String, Fault> {
        if policy != PullPolicy::Always
            && let Some(id) = self.find(self.id_in_outer_command(image).await.as_deref().unwrap_or(image)).await?
        {
            return Ok(id);
        }
        if policy == PullPolicy::Never {
            return Err(
                FaultKind::Image.because(format!("the image {image} is not on the engine, and `pull` is never"))
            );
        }
        self.pull(image).await?;
        self.find(image).await?.ok_or_else(|| FaultKind::Image.because(format!("the pull of {image} broke off")))
    }

    /// Obtains the base of a build, and gives a name for it: a builder takes no id.
    pub async fn obtain_base(&self, image: String, policy: PullPolicy) -> Result<String, Fault> {
        let id = match self.obtain(&image, policy).await {
            // With `FROM --platform`, the builder pulls it for that one.
            Err(fault) if fault.reason.contains("no matching manifest") => return Ok(image),
            id => id?,
        };
        if self.find(&image).await?.as_ref() == Some(&id) {
            return Ok(image);
        }
        let found = self.engine.api.inspect_image(&id).await.map_err(|error| self.blame("look up an image", &error))?;
        Ok(found.repo_tags.unwrap_or_default().pop().unwrap_or(image))
    }

    /// If a wrapped command has built the image and then runs this job, another run may have the name by now.
    async fn id_in_outer_command(&self, image: &str) -> Option<String> {
        let Engine { environment, idle_timeout, .. } = self.engine;
        let socket = Endpoint { address: environment.get(WRAP_SOCKET_VARIABLE)?, tls: None };
        let id = transport::open(&socket, *idle_timeout, environment).ok()?.api().inspect_image(image).await.ok()?.id?;
        // The job may be on another engine.
        self.find(&id).await.ok()?
    }

    pub async fn find(&self, image: &str) -> Result<Option<String>, Fault> {
        match self.engine.api.inspect_image(image).await {
            Ok(found) => Ok(found.id),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(self.blame(&format!("look up the image {image}"), &error)),
        }
    }

    /// An engine that answers is well, so what it complains of is the image.
    pub fn blame(&self, doing: &str, error: &Error) -> Fault {
        let fault = self.engine.fault(doing, error);
        let answered = status(error).is_some() || matches!(error, Error::DockerStreamError { .. });
        if answered && fault.kind == FaultKind::Engine { FaultKind::Image.because(fault.reason) } else { fault }
    }

    async fn pull(&self, image: &str) -> Result<(), Fault> {
        let began = Instant::now();
        self.events.send(Event::Image(ImageEvent::Pulling { image: image.to_owned() }));
        let login =
            self.client.login_for(image, self.engine.idle_timeout / 2, &self.engine.environment).await.unwrap_or_else(
                |why| {
                    self.events.warn(format!("{why}; pulling without one"));
                    None
                },
            );
        let mut backoff = Backoff::new(self.engine.idle_timeout);
        while let Err(error) = self.pull_once(image, login.clone()).await {
            let fault = self.blame(&format!("pull {image}"), &error);
            if fault.kind != FaultKind::Image || is_refusal(&describe(&error)) {
                return Err(fault);
            }
            let Some(pause) = backoff.after_failure() else { return Err(fault) };
            self.events.send(Event::Image(ImageEvent::Retrying { why: fault.reason }));
            tokio::time::sleep(pause).await;
        }
        self.events.send(Event::Image(ImageEvent::Pulled { took: began.elapsed() }));
        Ok(())
    }

    async fn pull_once(&self, image: &str, login: Option<DockerCredentials>) -> Result<(), Error> {
        // Without a tag, the API pulls every tag there is.
        let has_version = image.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let tag = (!has_version).then(|| "latest".to_owned());
        let options = CreateImageOptions { from_image: Some(image.to_owned()), tag, ..Default::default() };
        let mut messages = self.engine.api.create_image(Some(options), None, login);
        let mut layers = HashMap::<String, (u64, u64)>::new();
        // Checking a layer of many gigabytes is silent work.
        let idle_timeout = self.engine.idle_timeout * 15;
        loop {
            let silent =
                |_| Error::DockerStreamError { error: format!("no progress for {}", show_duration(idle_timeout)) };
            let Some(message) = tokio::time::timeout(idle_timeout, messages.next()).await.map_err(silent)? else {
                return Ok(());
            };
            let message = message?;
            let (Some(layer), Some(status)) = (message.id, message.status) else { continue };
            match (status.as_str(), message.progress_detail) {
                ("Downloading", Some(detail)) => {
                    let bytes = |count: Option<i64>| count.unwrap_or_default().max(0).unsigned_abs();
                    layers.insert(layer, (bytes(detail.current), bytes(detail.total)));
                }
                ("Pull complete", _) => self.events.send(Event::Image(ImageEvent::LayerPulled { layer })),
                ("Download complete", _) => drop(layers.entry(layer).and_modify(|(done, total)| *done = *total)),
                _ => {}
            }
            let (done, total) = layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
            self.events.send(Event::Progress { what: "image".into(), done, total: (total > 0).then_some(total) });
        }
    }
}

/// A registry's ways of saying that trying again will not help.
const REFUSALS: [&str; 7] = [
    "not found",
    "manifest unknown",
    "denied",
    "unauthorized",
    "no basic auth",
    "invalid reference",
    "no matching manifest",
];

/// Whether the registry has answered that it will not give the image.
pub fn is_refusal(error: &str) -> bool {
    let error = error.to_lowercase();
    REFUSALS.iter().any(|words| error.contains(words))
}

/// Removes the nameless images that Podman keeps of earlier stages, and of builds that broke or were cancelled, once they are `age` old.
/// Until then they spare the next try its first steps.
///
/// It does not ask for a prune. With containerd's store, that breaks every pull and commit that is going on.
pub async fn remove_build_leftovers(engine: &Engine, age: Duration) -> Result<(), Fault> {
    let failed = |error| engine.fault("remove what broken builds left", &error);
    let filters = [("dangling", "true"), ("label", BUILD_LABEL)].map(|(key, value)| (key.into(), vec![value.into()]));
    let nameless = ListImagesOptions { filters: Some(filters.into()), ..Default::default() };
    let latest = engine.clock_at(tokio::time::Instant::now()) / 1000 - age.as_secs().cast_signed();
    for image in engine.api.list_images(Some(nameless)).await.map_err(failed)? {
        if image.created > latest {
            continue;
        }
        match engine.api.remove_image(&image.id, None::<RemoveImageOptions>, None).await {
            // Someone else has removed it, or is using it.
            Err(error) if matches!(status(&error), Some(404 | 409)) => {}
            removed => _ = removed.map_err(failed)?,
        }
    }
    Ok(())
}
