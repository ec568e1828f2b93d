//! Builds the job's image, unless the engine has one from the same context, arguments and bases.

pub mod recipe;

use std::{
    collections::{BTreeMap, HashMap},
    io::BufWriter,
    path::Path,
    time::{Duration, Instant},
};

use bollard::{
    errors::Error,
    query_parameters::{BuildImageOptions, ListImagesOptions, RemoveImageOptions},
};
use futures::StreamExt;
use recipe::{DOCKERFILE, Recipe};
use sha2::{Digest, Sha256};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::{
    base::{Invalid, blocking},
    engine::{
        image::{BUILD_LABEL, Images, remove_build_leftovers},
        short_tag,
        transport::describe,
    },
    model::{Event, Fault, FaultKind, ImageEvent, Outcome},
    plan::{BuildContext, BuildPlan, ContainerPlan},
    runner::context::Context,
    source::Layer,
};

/// How many images are kept for one job and one set of arguments.
const KEPT: usize = 3;

pub struct ImageBuilder<'a> {
    pub images: &'a Images<'a>,
    pub context: &'a Context,
    pub container: &'a ContainerPlan,
    pub plan: &'a BuildPlan,
}

impl ImageBuilder<'_> {
    /// Gives the image's id.
    pub async fn build(&self, layers: Vec<Layer>) -> Result<String, Outcome> {
        let Self { images, container, plan, .. } = *self;
        let events = &self.context.events;
        // A Dockerfile in a source is a part of the change, and one beside the job is not.
        let blame = |why: String| match format!("cannot build the image from {}: {why}", plan.context) {
            reason if plan.needs_sources() => Outcome::failed(reason),
            reason => FaultKind::Image.because(reason).into(),
        };
        let reading = blocking({
            let plan = plan.clone();
            let scratch = self.context.scratch.clone();
            move || read_recipe(&plan, &layers, &scratch)
        });
        let mut recipe = reading.await.map_err(|invalid| blame(invalid.to_string()))?;
        plan.replace.iter().for_each(|(old, new)| recipe.dockerfile.0 = recipe.dockerfile.0.replace(old, new));
        let mut bases = Vec::new();
        for base in recipe.dockerfile.bases(&plan.args) {
            let id = images.obtain(&self.context.plan.config.rewrite.apply(&base.image), container.pull).await?;
            bases.push((base, id));
        }
        recipe.dockerfile.pin(&bases);
        recipe.dockerfile.label(BUILD_LABEL);
        let arguments = format!("{:?}", plan.args.iter().collect::<BTreeMap<_, _>>());
        let family = hex::encode(
            &Sha256::digest(format!("{} {} {:?} {arguments}", plan.family, plan.dockerfile, plan.replace))[..6],
        );
        let family = format!("jobrun-build-{family}");
        let hashed = recipe.clone();
        let digest = blocking(move || hashed.digest(&arguments)).await.map_err(|error| blame(error.to_string()))?;
        let tag = format!("{family}:{digest}");
        if let Some(id) = images.find(&tag).await? {
            events.send(Event::Image(ImageEvent::UpToDate { tag }));
            return Ok(id);
        }
        remove_build_leftovers(images.engine, Duration::from_hours(24))
            .await
            .unwrap_or_else(|fault| tracing::debug!("{fault}"));
        let began = Instant::now();
        events.send(Event::Image(ImageEvent::Building { tag: tag.clone(), context: plan.context.to_string() }));
        match images.engine.repeat_through_trouble(|| self.send_build(recipe.clone(), &tag)).await {
            Err(error) if images.blame("", &error).kind == FaultKind::Image => return Err(blame(describe(&error))),
            built => built.map_err(|error| images.blame("build the image", &error))?,
        }
        events.send(Event::Image(ImageEvent::Built { took: began.elapsed() }));
        let id =
            images.find(&tag).await?.ok_or_else(|| FaultKind::Engine.because("the build of the image broke off"))?;
        self.prune_builds(&family, &id).await.unwrap_or_else(|fault| tracing::debug!("{fault}"));
        Ok(id)
    }

    async fn send_build(&self, recipe: Recipe, tag: &str) -> Result<(), Error> {
        let Self { images: Images { engine, client, .. }, container, plan, .. } = *self;
        let proxies = client.proxy_variables(&engine.endpoint.address);
        let options = BuildImageOptions {
            dockerfile: DOCKERFILE.into(),
            t: Some(tag.into()),
            rm: true,
            forcerm: true,
            buildargs: Some(proxies.into_iter().chain(plan.args.clone()).collect()),
            // A job that may not use the network may still be built with it.
            networkmode: Some(container.options.host.network_mode.clone()).filter(|mode| mode == "host"),
            ..Default::default()
        };
        let (writer, reader) = tokio::io::duplex(1 << 20);
        let writer = SyncIoBridge::new(writer);
        let packing = blocking(move || recipe.pack(BufWriter::with_capacity(256 << 10, writer)));
        let building = async {
            let api = engine.without_timeout();
            let body = bollard::body_try_stream(ReaderStream::with_capacity(reader, 256 << 10));
            let mut messages = api.build_image(options, None, Some(body));
            let mut output = self.context.events.output();
            let mut built = Ok(());
            while let Some(message) = messages.next().await {
                output.wait_for_room().await;
                match message {
                    Ok(message) => output.write(message.stream.unwrap_or_default().as_bytes()),
                    Err(error) => built = built.and(Err(error)),
                }
            }
            output.finish();
            built
        };
        let (packed, built) = tokio::join!(packing, building);
        built.and(
            packed.map_err(|error| Error::DockerStreamError { error: format!("cannot read the context: {error}") }),
        )
    }

    /// An image that a container uses is refused by the engine, and stays.
    async fn prune_builds(&self, family: &str, newest: &str) -> Result<(), Fault> {
        let engine = self.images.engine;
        let filters = Some(HashMap::from([("reference".to_owned(), vec![family.to_owned()])]));
        let listed = engine.api.list_images(Some(ListImagesOptions { filters, ..Default::default() })).await;
        let mut images = listed.map_err(|error| engine.fault("list built images", &error))?;
        images.sort_by_key(|image| std::cmp::Reverse((image.id == newest, image.created)));
        for tag in
            images.iter().skip(KEPT).flat_map(|image| &image.repo_tags).filter(|tag| short_tag(tag).starts_with(family))
        {
            engine.api.remove_image(tag, None::<RemoveImageOptions>, None).await.ok();
        }
        Ok(())
    }
}

fn read_recipe(plan: &BuildPlan, layers: &[Layer], scratch: &Path) -> Result<Recipe, Invalid> {
    match &plan.context {
        BuildContext::Directory(origin) => {
            let directory = origin.on_disk(scratch).map_err(|error| Invalid::new(error.to_string()))?;
            Recipe::read(&directory, &plan.dockerfile, None)
        }
        BuildContext::InSource(name, path) => {
            let layer =
                layers.iter().find(|layer| layer.name == *name).ok_or(Invalid::new("that source was not found"))?;
            let directory = layer.tree.join(layer.into.as_path()).join(path.as_path());
            Recipe::read(&directory, &plan.dockerfile, Some(&layer.tree))
        }
    }
}
