//! Builds the job's image. The builder's own cache knows whether anything has changed.

mod builder;
mod context_files;
pub mod dockerfile;
mod inputs;
mod instructions;
mod recipe;
pub mod tidy;

use std::{
    collections::{BTreeMap, HashMap},
    sync::OnceLock,
    time::Instant,
};

use bollard::{errors::Error, query_parameters::TagImageOptions};
use builder::{Build, BuildError, Builder};
use dockerfile::{Dockerfile, Reference};
use inputs::Base;
use recipe::Recipe;
use sha2::{Digest, Sha256};

use crate::{
    base::blocking,
    engine::{image::Images, transport::status},
    model::{Event, FaultKind, ImageEvent, Outcome},
    plan::{BuildPlan, ImageIdentity, RunnerPlan},
    runner::context::Context,
    source::Layer,
    spec::job::PullPolicy,
};

pub struct ImageBuilder<'a> {
    images: &'a Images<'a>,
    context: &'a Context,
    plan: &'a BuildPlan,
    pull: PullPolicy,
    builder: Builder<'a>,
    /// Present if the cache mounts are a pull request's own.
    cache_key: Option<String>,
    /// The name of the images of this job and these arguments.
    family: String,
}

impl<'a> ImageBuilder<'a> {
    pub async fn new(
        images: &'a Images<'a>,
        context: &'a Context,
        runner_plan: &RunnerPlan,
        plan: &'a BuildPlan,
    ) -> Self {
        let Images { engine, client, .. } = *images;
        let container = &runner_plan.container;
        let mut arguments = plan.args.clone();
        let cache_key = runner_plan.cache_mount_key(&context.plan).filter(|_| !engine.is_podman);
        arguments.extend(cache_key.clone().map(|key| ("BUILDKIT_CACHE_MOUNT_NS".into(), key)));
        let network = if container.options.host.network_mode == "host" {
            Some("host")
        } else {
            // On an engine without a bridge, a container starts with no network, but BuildKit refuses to run a step.
            let bridge = engine.api.inspect_network("bridge", None).await;
            (!engine.is_podman && bridge.is_err_and(|error| status(&error) == Some(404))).then_some("none")
        };
        let builder =
            Builder { engine, client, context, arguments, network, may_pull: container.pull != PullPolicy::Never };
        Self { images, context, plan, pull: container.pull, builder, cache_key, family: family(plan) }
    }

    /// `hold` gets the tag that keeps other runs from removing the image; the caller removes that.
    pub async fn build(&self, layers: Vec<Layer>, hold: &OnceLock<String>) -> Result<ImageIdentity, Outcome> {
        let plan = self.plan.clone();
        let scratch = self.context.scratch.clone();
        let recipe = blocking(move || Recipe::read(&plan, &layers, &scratch)).await;
        let mut recipe = recipe.map_err(|invalid| self.blame_dockerfile(&invalid.to_string()))?;
        let as_read = recipe.clone();
        let bases = self.obtain_bases(&mut recipe).await?;
        if let Some(key) = &self.cache_key {
            recipe.dockerfile.keep_cached_steps_apart(key);
        }
        let plan = self.plan.clone();
        let (built, inputs) = tokio::join!(
            self.build_and_name(&recipe, hold.get_or_init(|| tidy::new_hold(&self.family))),
            blocking(move || inputs::of_build(&plan, &as_read, &bases)),
        );
        let trimmed = tidy::trim_build_cache(self.images.engine, self.context.plan.config.limits.job_caches).await;
        trimmed.unwrap_or_else(|fault| tracing::debug!("{fault}"));
        Ok(ImageIdentity { id: built?, inputs: inputs.unwrap_or_default() })
    }

    /// Gets the images that the build needs as any other image is got. The builder then finds them on the engine.
    async fn obtain_bases(&self, recipe: &mut Recipe) -> Result<Vec<Base>, Outcome> {
        if !self.images.engine.is_podman {
            let frontend = Vec::from_iter(recipe.dockerfile.frontend());
            recipe.dockerfile.rename(self.obtain(frontend).await?.0);
        }
        let mut stages = recipe.dockerfile.stages();
        if let Some(question) = recipe.dockerfile.question(&stages) {
            let tag = match self.build_without_files(question, recipe).await {
                Ok(tag) => tag,
                Err(error) => return Err(self.blame(error, recipe).await),
            };
            let engine = self.images.engine;
            let answers = engine.api.inspect_image(&tag).await;
            tidy::remove_tag(engine, &tag).await;
            let answers = answers.map_err(|error| engine.fault("look up a built image", &error))?;
            stages.take_answers(answers.config.and_then(|config| config.labels).unwrap_or_default());
        }
        let (renamed, names) = self.obtain(stages.images(self.plan.target.as_deref())).await?;
        recipe.dockerfile.rename(renamed);
        let mut bases = Vec::new();
        for (name, on_engine) in names {
            bases.push(Base { name, image: self.images.engine.api.inspect_image(&on_engine).await.ok() });
        }
        Ok(bases)
    }

    /// Gives those that the engine has under another name, and the engine's name for each name.
    async fn obtain(&self, references: Vec<Reference>) -> Result<(Vec<Reference>, HashMap<String, String>), Outcome> {
        let mut names = HashMap::new();
        let mut renamed = Vec::new();
        for mut reference in references {
            if !names.contains_key(&reference.name) {
                let wanted = self.context.plan.config.rewrite.apply(&reference.name);
                // A mirror may lack an image that exists.
                let is_as_written = wanted == reference.name;
                let name = self.images.obtain_base(wanted, self.pull).await.map_err(|fault| {
                    let is_wrong_name = ["manifest unknown", ": not found", "invalid reference format"]
                        .iter()
                        .any(|words| fault.reason.contains(words));
                    if is_wrong_name && is_as_written { self.blame_dockerfile(&fault.reason) } else { fault.into() }
                })?;
                names.insert(reference.name.clone(), name);
            }
            if names[&reference.name] != reference.name {
                reference.name = names[&reference.name].clone();
                renamed.push(reference);
            }
        }
        Ok((renamed, names))
    }

    async fn build_and_name(&self, recipe: &Recipe, hold: &str) -> Result<String, Outcome> {
        let Self { images, family, .. } = self;
        let engine = images.engine;
        let events = &self.context.events;
        let began = Instant::now();
        events
            .send(Event::Image(ImageEvent::Building { name: family.clone(), context: self.plan.context.to_string() }));
        let build = Build { recipe, tag: hold, target: self.plan.target.as_deref(), is_shown: true };
        if let Err(error) = self.builder.build(&build).await {
            return Err(self.blame(error, recipe).await);
        }
        let id = images.find(hold).await?;
        let id = id.ok_or_else(|| FaultKind::Engine.because("the image was built, but the engine does not have it"))?;
        let version: String = id.trim_start_matches("sha256:").chars().take(12).collect();
        let tag = format!("{family}:{version}");
        if images.find(&tag).await?.is_some() {
            events.send(Event::Image(ImageEvent::UpToDate { tag }));
        } else {
            let options = TagImageOptions { repo: Some(family.clone()), tag: Some(version) };
            engine.api.tag_image(&id, Some(options)).await.map_err(|error| engine.fault("name the image", &error))?;
            events.send(Event::Image(ImageEvent::Built { took: began.elapsed() }));
            tidy::remove_old_images(engine, family, &id).await.unwrap_or_else(|fault| tracing::debug!("{fault}"));
        }
        Ok(id)
    }

    /// Gives the image's tag, which the caller removes.
    async fn build_without_files(&self, mut dockerfile: Dockerfile, recipe: &Recipe) -> Result<String, BuildError> {
        let tag = tidy::new_hold(&self.family);
        // Runs side by side must not get one image.
        dockerfile.0.extend(format!("LABEL jobrun_tag={tag}\n").bytes());
        let recipe = Recipe { dockerfile, ignored: b"*".into(), ..recipe.clone() };
        self.builder.build(&Build { recipe: &recipe, tag: &tag, target: None, is_shown: false }).await?;
        Ok(tag)
    }

    /// A build has failed. That is the Dockerfile's doing only if the builder can build another.
    async fn blame(&self, error: BuildError, recipe: &Recipe) -> Outcome {
        let engine = self.images.engine;
        if let Err(trouble) = engine.check().await {
            return trouble.fault.into();
        }
        let cause = Error::DockerStreamError { error: error.cause().to_owned() };
        let reason = format!("cannot build the image: {}", error.0);
        if engine.fault("build", &cause).kind == FaultKind::Disk {
            return FaultKind::Disk.because(reason).into();
        }
        if error.is_connection_trouble() || error.is_step_without_exit_code() {
            return FaultKind::Engine.because(reason).into();
        }
        match self.build_without_files(Dockerfile::new(b"FROM scratch\n"), recipe).await {
            Ok(tag) => tidy::remove_tag(engine, &tag).await,
            Err(BuildError(why)) => {
                let advice = self.builder.what_to_install();
                return FaultKind::Image.because(format!("cannot build any image: {why}; {advice}")).into();
            }
        }
        // Its BuildKit takes the first line of a heredoc for an instruction.
        let predates_heredocs = !engine.is_podman && engine.minor < 42 && recipe.dockerfile.frontend().is_none();
        if predates_heredocs && recipe.dockerfile.has_heredoc() {
            let advice = "a heredoc needs Docker 23, or `# syntax=docker/dockerfile:1` as the file's first line";
            return FaultKind::Image
                .because(format!("Engine {} cannot build {}: {advice}", engine.version, self.plan.dockerfile))
                .into();
        }
        self.blame_dockerfile(&error.0)
    }

    /// A Dockerfile in a source is a part of the change, and one beside the job is not.
    fn blame_dockerfile(&self, why: &str) -> Outcome {
        let reason = format!("cannot build the image from {}: {why}", self.plan.context);
        if self.plan.needs_sources() { Outcome::failed(reason) } else { FaultKind::Image.because(reason).into() }
    }
}

fn family(plan: &BuildPlan) -> String {
    let BuildPlan { family: job, dockerfile, replace, args, target, .. } = plan;
    let mut inputs = format!("{job} {dockerfile} {replace:?} {:?}", BTreeMap::from_iter(args));
    inputs.extend(target.iter().map(|target| format!(" {target}")));
    format!("jobrun-build-{}", hex::encode(&Sha256::digest(inputs)[..6]))
}
