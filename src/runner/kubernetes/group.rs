//! Concurrency groups on a cluster. Each Job in one is labelled with it.

use async_trait::async_trait;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;

use crate::{
    base::names::GROUP_LABEL,
    cluster::{Cluster, began, run_of},
    model::{message::Message, outcome::Fault},
    plan::Group,
    runner::group::{GroupRegistry, Member},
};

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
