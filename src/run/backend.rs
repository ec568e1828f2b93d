//! Engines and clusters as seen from outside a job: by `ps`, `cancel` and the cleanup.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    board,
    journal::{Address, Made},
    leftovers::Leftovers,
};
use crate::{
    base::{ABOUT_LABEL, CLAIM_LABEL, Environment, RUN_LABEL, show_duration},
    cards::{
        Kinds,
        queue::{Place, TicketInfo},
    },
    cluster::{Cluster, began, run_of},
    engine::{Engine, EngineCaches},
    model::{Fault, FaultKind, Message},
    store::{JobCaches, home::Home},
};

/// How long a machine may take to answer, if the work at hand can go on without it.
const BRIEF_WAIT: Duration = Duration::from_secs(4);

/// Gives up on `connecting` well before `limits.idle`.
pub async fn connect_briefly<T>(connecting: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let silent = |_| FaultKind::Engine.because(format!("it gave no answer for {}", show_duration(BRIEF_WAIT)));
    tokio::time::timeout(BRIEF_WAIT, connecting).await.map_err(silent)?
}

#[derive(Clone)]
pub enum Backend {
    Engine(Box<Engine>),
    Cluster(Box<Cluster>),
}

/// A run that is going on there, whoever started it.
#[derive(Debug)]
pub struct RunListing {
    pub run: String,
    pub about: String,
    pub since: Timestamp,
    /// The cards that it waits for, in words.
    pub waiting_for: Option<String>,
}

impl Backend {
    pub async fn connect(address: Address, idle_timeout: Duration, environment: &Environment) -> Result<Self, Fault> {
        Ok(match address {
            Address::Engine(endpoint) => {
                Self::Engine(Engine::connect(endpoint, idle_timeout, environment).await?.into())
            }
            Address::Cluster(address) => Self::Cluster(Cluster::connect(&address, idle_timeout).await?.into()),
        })
    }

    pub fn address(&self) -> Address {
        match self {
            Self::Engine(engine) => Address::Engine(engine.endpoint.clone()),
            Self::Cluster(cluster) => Address::Cluster(cluster.address.clone()),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Engine(engine) => engine.endpoint.address.clone(),
            Self::Cluster(cluster) => cluster.name(),
        }
    }

    /// Does `work`, unless the engine turns out to be dead or hung meanwhile. Each call to a cluster has its own limit.
    pub async fn while_alive<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        match self {
            Self::Engine(engine) => engine.while_alive(work).await?,
            Self::Cluster(_) => work.await,
        }
    }

    pub async fn runs(&self) -> Result<Vec<RunListing>, Fault> {
        match self {
            Self::Engine(engine) => runs_on(engine).await,
            Self::Cluster(cluster) => {
                let listing = |job: &k8s_openapi::api::batch::v1::Job| RunListing {
                    run: run_of(job).to_owned(),
                    about: job.annotations().get(ABOUT_LABEL).cloned().unwrap_or_default(),
                    since: began(job),
                    waiting_for: None,
                };
                Ok(cluster.jobs(RUN_LABEL).await?.iter().map(listing).collect())
            }
        }
    }

    /// Returns whether the run is here.
    pub async fn tell(&self, run: &str, message: Message) -> Result<bool, Fault> {
        let label = format!("{RUN_LABEL}={run}");
        let mut is_told = false;
        match self {
            Self::Engine(engine) => {
                let listed =
                    engine.containers_with(&label).await.map_err(|error| engine.fault("list the runs", &error))?;
                for container in listed.iter().filter(|container| container.is_running() && container.run().is_some()) {
                    is_told |= engine.tell(&container.id, message).await;
                }
            }
            Self::Cluster(cluster) => {
                for job in cluster.jobs(&label).await? {
                    is_told |= cluster.tell(&job.name_any(), message).await;
                }
            }
        }
        Ok(is_told)
    }

    /// The dead runs that have left something, and how many things.
    pub async fn dead_runs(&self, home: &Home) -> Result<Vec<(String, usize)>, Fault> {
        match self {
            Self::Engine(engine) => Leftovers(engine).dead_runs(home).await,
            Self::Cluster(cluster) => cluster.dead_runs(home).await,
        }
    }

    /// Removes all that has the run's label, and what `journal` adds to that. Says how many things that was.
    pub async fn remove(&self, run: &str, journal: &[Made]) -> Result<usize, Fault> {
        match self {
            Self::Engine(engine) => Leftovers(engine).remove(run, journal).await,
            Self::Cluster(cluster) => cluster.remove_run(run).await,
        }
    }

    /// None on a cluster, where they have no limit.
    pub fn job_caches(&self) -> Option<Box<dyn JobCaches>> {
        match self {
            Self::Engine(engine) => Some(Box::new(EngineCaches(Engine::clone(engine)))),
            Self::Cluster(_) => None,
        }
    }
}

async fn runs_on(engine: &Engine) -> Result<Vec<RunListing>, Fault> {
    let listed = engine.containers_with(RUN_LABEL).await.map_err(|error| engine.fault("list the runs", &error))?;
    let listings = listed.iter().filter(|container| container.is_running()).filter_map(|container| {
        Some(RunListing {
            run: container.run()?.to_owned(),
            about: container.label(ABOUT_LABEL).unwrap_or_default().to_owned(),
            since: Timestamp::from_second(container.created).ok()?,
            waiting_for: container
                .names()
                .find_map(|name| awaited_cards(name, &serde_json::from_str(container.label(CLAIM_LABEL)?).ok()?)),
        })
    });
    Ok(listings.collect())
}

/// Those that are in this machine's queue for one of these kinds of card.
pub async fn runs_on_board(kinds: &Kinds) -> Vec<RunListing> {
    let live = board::notices().await.unwrap_or_default().into_iter().filter(|seen| seen.is_alive);
    let listings = live.filter_map(|seen| {
        kinds.iter().find_map(|kind| Place::of(&seen.name, kind))?;
        let info = seen.notice.ticket?;
        let since = seen.posted.try_into().ok()?;
        Some(RunListing { waiting_for: awaited_cards(&seen.name, &info), run: info.run, about: info.about, since })
    });
    listings.collect()
}

fn awaited_cards(ticket_name: &str, info: &TicketInfo) -> Option<String> {
    Some(format!("{} of the {} cards", info.wants, Place::kind_awaited_by(ticket_name)?))
}
