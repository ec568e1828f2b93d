//! Concurrency groups on an engine, a cluster or the board: the newest run stays, whoever started it.

use std::{collections::HashSet, time::Duration};

use async_trait::async_trait;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::context::Context;
use crate::{
    base::GROUP_LABEL,
    cluster::{Cluster, began, run_of},
    model::{Fault, Message, Outcome, cancel},
    plan::Group,
};

pub struct Member {
    /// When its run began, in milliseconds.
    pub began: i64,
    pub run: String,
    /// Its container, its Job or its notice.
    pub name: String,
}

/// Where a group's members are.
#[async_trait]
pub trait GroupRegistry: Sync {
    async fn members(&self, group: &Group) -> Result<Vec<Member>, Fault>;

    /// Tells a member that a newer run has come. It may have ended by itself just now.
    async fn supersede(&self, member: &Member);

    async fn force_remove(&self, member: &Member) -> Result<(), Fault>;
}

impl Context {
    /// Cancels the older runs and waits until they have let go, or gives way to a newer one. This run
    /// must be on the registry already.
    pub async fn join_group(&self, registry: &dyn GroupRegistry, group: &Group, began: i64) -> Result<(), Outcome> {
        let since = Instant::now();
        let mut told = HashSet::new();
        loop {
            let mut others = registry.members(group).await?;
            others.retain(|other| other.run != self.plan.run_id);
            if others.iter().any(|other| (other.began, &other.run) > (began, &self.plan.run_id)) {
                self.cancel.request(cancel::SUPERSEDED);
                return Err(Outcome::Cancelled(cancel::SUPERSEDED.into()));
            }
            if others.is_empty() {
                return Ok(());
            }
            for other in &others {
                if told.insert(other.name.clone()) {
                    self.events.note(format!("cancelling the older run {} in the group {}", other.run, group.name));
                    registry.supersede(other).await;
                } else if since.elapsed() > cancel::OLDER_RUN {
                    self.events.warn(format!("the older run {} does not end, so it is removed by force", other.run));
                    registry.force_remove(other).await?;
                    // A run that is suspended cannot give up its cards itself.
                    self.cleanup.sweep_board(|seen| seen.notice.run == other.run).await;
                }
            }
            sleep(Duration::from_millis(150)).await;
        }
    }
}

#[async_trait]
impl GroupRegistry for Cluster {
    async fn members(&self, group: &Group) -> Result<Vec<Member>, Fault> {
        let member =
            |job: &Job| Member { began: began(job).as_millisecond(), run: run_of(job).into(), name: job.name_any() };
        Ok(self.jobs(&format!("{GROUP_LABEL}={}", group.key)).await?.iter().map(member).collect())
    }

    async fn supersede(&self, member: &Member) {
        self.tell(&member.name, Message::Superseded).await;
    }

    async fn force_remove(&self, member: &Member) -> Result<(), Fault> {
        self.remove_run(&member.run).await.map(drop)
    }
}
