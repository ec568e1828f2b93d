//! Concurrency groups on an engine. Each run in one keeps an idle container that is labelled with it.

use std::collections::HashMap;

use async_trait::async_trait;
use bollard::models::ContainerCreateBody;

use crate::{
    base::{BEGAN_LABEL, GROUP_LABEL, RUN_LABEL},
    engine::{Engine, MEMBER_ROLE, ResourceFactory, helper},
    model::{Fault, Message, Outcome},
    plan::{Group, RunnerPlan},
    run::Leftovers,
    runner::{
        context::Context,
        group::{GroupRegistry, Member},
    },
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
    context.join_group(&factory.engine, group, began).await
}

#[async_trait]
impl GroupRegistry for Engine {
    async fn members(&self, group: &Group) -> Result<Vec<Member>, Fault> {
        let listed = self.containers_with(&format!("{GROUP_LABEL}={}", group.key)).await;
        let listed = listed.map_err(|error| self.fault("list the concurrency group", &error))?;
        let members = listed.iter().filter(|container| container.is_running()).filter_map(|container| {
            let began = container.label(BEGAN_LABEL)?.parse().ok()?;
            Some(Member { began, run: container.label(RUN_LABEL)?.to_owned(), name: container.id.clone() })
        });
        Ok(members.collect())
    }

    async fn supersede(&self, member: &Member) {
        self.tell(&member.name, Message::Superseded).await;
    }

    async fn force_remove(&self, member: &Member) -> Result<(), Fault> {
        Leftovers(self).remove(&member.run, &[]).await.map(drop)
    }
}
