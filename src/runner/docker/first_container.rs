//! Starts the job's first container, on the best kind of workspace that works on the engine.

use std::sync::Arc;

use bollard::models::{ImageConfig, Mount};

use super::{cache_copies, template::ContainerTemplate, workspace};
use crate::{
    base::blocking,
    engine::{AttachedContainer, StartError, transport::describe},
    model::{Fault, FaultKind},
    runner::context::Context,
    source::Layer,
};

pub async fn start(
    template: &ContainerTemplate,
    image: &str,
    config: &ImageConfig,
    layers: &[Layer],
    context: &Context,
) -> Result<Arc<AttachedContainer>, Fault> {
    let starter = Starter { template, image, volumes: anonymous_volumes(template, config) };
    let engine = &template.factory.engine;
    let mut has_met_others = template.caches.avoid_other_users(engine).await?;
    loop {
        let copier = cache_copies::fill(template, image, context).await?;
        let tether = start_with_sources(&starter, layers, context).await?;
        if let Some(copier) = copier {
            copier.end().await;
        }
        // Another job may have started at the same moment.
        if template.caches.avoid_other_users(engine).await? {
            has_met_others = true;
            tether.release().await;
            continue;
        }
        if has_met_others {
            context.events.note("caches: a job with another user has one of them, so this job uses a second copy");
        }
        return Ok(tether);
    }
}

async fn start_with_sources(
    starter: &Starter<'_>,
    layers: &[Layer],
    context: &Context,
) -> Result<Arc<AttachedContainer>, Fault> {
    let template = starter.template;
    if layers.is_empty() {
        return starter.start_with_empty_workspace().await;
    }
    let why_not = match starter.try_overlay(layers, context).await? {
        Overlay::Started(tether) => {
            context.events.note("workspace: a copy-on-write overlay");
            return Ok(tether);
        }
        Overlay::Impossible(why) => why,
    };
    context.events.note(format!("workspace: sent through the API, since {why_not}"));
    let tether = starter.start_with_empty_workspace().await?;
    let runner_plan = &template.runner_plan;
    workspace::upload(
        &template.factory,
        &tether.id,
        &runner_plan.container.workdir,
        layers,
        runner_plan.mounted_in_workspace(),
    )
    .await?;
    Ok(tether)
}

struct Starter<'a> {
    template: &'a ContainerTemplate,
    image: &'a str,
    /// Those beside the workspace.
    volumes: Vec<Mount>,
}

enum Overlay {
    Started(Arc<AttachedContainer>),
    Impossible(String),
}

impl Starter<'_> {
    async fn start(&self, workspace: Vec<Mount>) -> Result<Arc<AttachedContainer>, StartError> {
        let volumes = [&self.volumes[..], &workspace].concat();
        self.template.start(&self.template.body(&[], self.image, volumes), None).await
    }

    async fn start_with_empty_workspace(&self) -> Result<Arc<AttachedContainer>, Fault> {
        let workspace = workspace::plain(&self.template.factory, &self.template.runner_plan.container.workdir);
        self.start(vec![workspace]).await.map_err(|error| self.template.explain(error))
    }

    async fn try_overlay(&self, layers: &[Layer], context: &Context) -> Result<Overlay, Fault> {
        let ContainerTemplate { factory, runner_plan, .. } = self.template;
        let layers = layers.to_vec();
        let scratch = context.scratch.clone();
        let lowers = blocking(move || workspace::lowers(&layers, &scratch)).await;
        let lowers = lowers.map_err(|error| FaultKind::Disk.io("cannot lay out the workspace", &error))?;
        if let Some(why) = workspace::overlay_obstacle(factory, &lowers) {
            return Ok(Overlay::Impossible(why.into()));
        }
        let mut refusal = String::new();
        for options in workspace::OVERLAY_OPTIONS {
            match self.start(workspace::overlay(factory, &lowers, options, &runner_plan.container.workdir).await?).await
            {
                Ok(tether) => return Ok(Overlay::Started(tether)),
                Err(StartError::Refused(error)) if describe(&error).contains("lowerdir=") => refusal = describe(&error),
                Err(error) => return Err(self.template.explain(error)),
            }
            // This is how the kernel refuses an option that it does not know.
            if !refusal.ends_with("invalid argument") {
                break;
            }
        }
        Ok(Overlay::Impossible(workspace::why_no_overlay(&refusal)))
    }
}

/// Where the container will be replaced, its nameless volumes are made with our label: the next
/// container takes them over by name, after which the engine no longer removes them by itself.
fn anonymous_volumes(template: &ContainerTemplate, image: &ImageConfig) -> Vec<Mount> {
    let ContainerTemplate { factory, runner_plan, .. } = template;
    if !runner_plan.is_confined() {
        return Vec::new();
    }
    let mut points = image.volumes.clone().unwrap_or_default();
    let options = &runner_plan.container.options;
    let taken = runner_plan.own_mount_points().chain(options.mount_points()).collect::<Vec<_>>();
    points.retain(|point| !taken.contains(&point.trim_end_matches('/')));
    let volume = |point: &String| {
        let mut mount = workspace::plain(factory, point);
        mount.volume_options.get_or_insert_default().no_copy = None;
        mount
    };
    points.iter().chain(&options.anonymous_volumes).map(volume).collect()
}
