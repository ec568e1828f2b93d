//! The places where the members of concurrency groups are listed.

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use tokio::time::Instant;

use crate::{
    base::{BEGAN_LABEL, GROUP_LABEL, RUN_LABEL},
    cluster::{began, run_of},
    engine::Engine,
    model::{Fault, Message},
    plan::Group,
    run::{Address, Backend, Cleanup, Run, board},
};

pub struct Member {
    /// When its run began, in milliseconds by the registry's clock.
    pub began: i64,
    pub run: String,
    /// Its container, its Job or its notice.
    pub name: String,
}

pub enum Registry {
    Backend(Backend),
    /// For the `host` runs of this machine.
    Board,
}

impl Registry {
    /// No address is the board. Gives None for an engine of this machine that does not run.
    pub async fn connect(address: Option<Address>, run: &Run) -> Result<Option<Self>, Fault> {
        let Some(address) = address else { return Ok(Some(Self::Board)) };
        if let Address::Engine(endpoint) = &address
            && endpoint.is_local()
            && !endpoint.takes_connections().await
        {
            return Ok(None);
        }
        Ok(Some(Self::Backend(Backend::connect(address, run.config.limits.idle, &run.environment).await?)))
    }

    pub fn address(&self) -> Option<Address> {
        match self {
            Self::Backend(backend) => Some(backend.address()),
            Self::Board => None,
        }
    }

    /// How many milliseconds its clock is ahead of this machine's. Only an engine has a clock of its own.
    pub fn clock_offset(&self) -> i64 {
        match self {
            Self::Backend(Backend::Engine(engine)) => {
                engine.clock_at(Instant::now()) - Timestamp::now().as_millisecond()
            }
            _ => 0,
        }
    }

    pub async fn members(&self, group: &Group) -> Result<Vec<Member>, Fault> {
        let label = format!("{GROUP_LABEL}={}", group.key);
        match self {
            Self::Backend(Backend::Engine(engine)) => engine.while_alive(members_on(engine, &label)).await?,
            Self::Backend(Backend::Cluster(cluster)) => {
                let member = |job: &Job| Member {
                    began: began(job).as_millisecond(),
                    run: run_of(job).into(),
                    name: job.name_any(),
                };
                Ok(cluster.jobs(&label).await?.iter().map(member).collect())
            }
            Self::Board => {
                let live = board::notices().await?.into_iter().filter(|seen| seen.is_alive);
                let members = live.filter_map(|seen| {
                    let (_, began) = seen.notice.group.filter(|(key, _)| *key == group.key)?;
                    Some(Member { began, run: seen.notice.run, name: seen.path.display().to_string() })
                });
                Ok(members.collect())
            }
        }
    }

    /// Tells a member that a newer run has come. It may have ended by itself just now.
    pub async fn supersede(&self, member: &Member) {
        let message = Message::Superseded;
        match self {
            Self::Backend(Backend::Engine(engine)) => _ = engine.while_alive(engine.tell(&member.name, message)).await,
            Self::Backend(Backend::Cluster(cluster)) => _ = cluster.tell(&member.name, message).await,
            Self::Board => _ = board::tell(&member.run, message).await,
        }
    }

    pub async fn force_remove(&self, member: &Member, cleanup: &Cleanup) -> Result<(), Fault> {
        if let Self::Backend(backend) = self {
            backend.remove(&member.run, &[]).await?;
        }
        // A run that is suspended cannot give up its cards itself.
        let swept = cleanup.sweep_board(|seen| seen.notice.run == member.run).await;
        match self {
            Self::Board => swept.into_iter().try_for_each(|swept| swept.map(drop)),
            Self::Backend(_) => Ok(()),
        }
    }
}

async fn members_on(engine: &Engine, label: &str) -> Result<Vec<Member>, Fault> {
    let listed = engine.containers_with(label).await;
    let listed = listed.map_err(|error| engine.fault("list the concurrency group", &error))?;
    let members = listed.iter().filter(|container| container.is_running()).filter_map(|container| {
        let began = container.label(BEGAN_LABEL)?.parse().ok()?;
        Some(Member { began, run: container.label(RUN_LABEL)?.to_owned(), name: container.id.clone() })
    });
    Ok(members.collect())
}
