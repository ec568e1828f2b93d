//! Concurrency groups on an engine. Each run in one keeps an idle container that is labelled with it.

use std::collections::HashMap;

use bollard::models::ContainerCreateBody;

use crate::{
    base::{BEGAN_LABEL, GROUP_LABEL},
    engine::{MEMBER_ROLE, ResourceFactory, helper},
    model::Outcome,
    plan::{Group, RunnerPlan},
    run::Backend,
    runner::{context::Context, group::Registry},
};

pub async fn join(
    group: &Group,
    runner_plan: &RunnerPlan,
    image: &str,
    factory: &ResourceFactory,
    context: &Context,
) -> Result<(), Outcome> {
    let began = factory.engine.clock_at(context.plan.made_at);
    let labels = HashMap::from([(GROUP_LABEL.into(), group.key.clone()), (BEGAN_LABEL.into(), began.to_string())]);
    let member = ContainerCreateBody { labels: Some(labels), ..helper(image) };
    let started = factory.start_idle(MEMBER_ROLE, &member).await;
    started.map_err(|error| factory.explain(&runner_plan.container.image, error))?;
    context.join_group(Registry::Backend(Backend::Engine(factory.engine.clone().into())), group, began).await
}
