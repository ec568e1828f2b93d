//! Concurrency groups on an engine. Each run in one keeps an idle container that is labelled with it.

use std::{collections::HashMap, time::Duration};

use bollard::{
    models::ContainerCreateBody,
    query_parameters::{KillContainerOptions, ListContainersOptions},
};
use tokio::time::{Instant, sleep};

use super::{DockerRunner, sweep::label_filter, tether::MEMBER_ROLE, users::helper};
use crate::{
    cancel,
    names::{BEGAN_LABEL, GROUP_LABEL, RUN_LABEL},
    outcome::{Fault, Outcome},
    plan::Site,
};

#[derive(PartialEq, PartialOrd)]
struct Member {
    /// By the engine's clock.
    began: i64,
    run: String,
    container: String,
}

impl DockerRunner {
    /// Cancels the older runs in the group and waits until they have let go, or gives way to a newer one.
    pub(super) async fn join_group(&self, site: &Site, image: &str) -> Result<(), Outcome> {
        let Some(group) = &site.group else { return Ok(()) };
        let (engine, context) = (&self.workshop.engine, &self.context);
        let began = engine.clock_at(context.began);
        let labels = HashMap::from([(GROUP_LABEL.into(), group.key.clone()), (BEGAN_LABEL.into(), began.to_string())]);
        let own =
            self.workshop.start_idle(MEMBER_ROLE, &ContainerCreateBody { labels: Some(labels), ..helper(image) }).await;
        let own = own.map_err(|error| self.workshop.explain(&site.container.image, error))?;
        let (own, since) = (Member { began, run: context.run_id.clone(), container: own.id.clone() }, Instant::now());
        let mut told = Vec::new();
        loop {
            let others = self.others_in(&group.key).await?;
            if others.iter().any(|other| *other > own) {
                context.cancel.request(cancel::SUPERSEDED);
                return Err(Outcome::Cancelled(cancel::SUPERSEDED.into()));
            }
            if others.is_empty() {
                return Ok(());
            }
            for Member { run, container, .. } in others {
                if !told.contains(&run) {
                    context.events.note(format!("cancelling the older run {run} in the group {}", group.name));
                    // It may have ended by itself just now.
                    engine
                        .api
                        .kill_container(&container, Some(KillContainerOptions { signal: "USR2".into() }))
                        .await
                        .ok();
                    told.push(run);
                } else if since.elapsed() > cancel::OLDER_RUN {
                    context.events.warn(format!("the older run {run} does not end, so its containers are removed"));
                    engine.remove_run(&run).await?;
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn others_in(&self, group: &str) -> Result<Vec<Member>, Fault> {
        let engine = &self.workshop.engine;
        let options =
            ListContainersOptions { filters: label_filter(&format!("{GROUP_LABEL}={group}")), ..Default::default() };
        let listed = engine.api.list_containers(Some(options)).await;
        let members = listed
            .map_err(|error| engine.fault("list the concurrency group", &error))?
            .into_iter()
            .filter_map(|container| {
                let mut labels = container.labels?;
                Some(Member {
                    began: labels.get(BEGAN_LABEL)?.parse().ok()?,
                    run: labels.remove(RUN_LABEL)?,
                    container: container.id?,
                })
            });
        Ok(members.filter(|member| member.run != self.context.run_id).collect())
    }
}
