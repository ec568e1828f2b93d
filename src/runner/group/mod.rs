//! Concurrency groups: the newest run stays, whoever started it, and on whichever of the config's runners.
//!
//! A run becomes a member where it runs, and only then looks at all the places. So of two runs, at least one sees the other.

mod registry;

use std::{collections::HashSet, time::Duration};

use futures::future::try_join_all;
pub use registry::Registry;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use super::context::Context;
use crate::{
    model::{Outcome, cancel},
    plan::Group,
    run::Address,
};

/// How long a run waits for another runner's first answer.
const PATIENCE: Duration = Duration::from_secs(2);
/// Clocks that differ by less than half of this are taken to agree. Two runs measure the difference a little differently,
/// and must not both conclude that they are the older.
const CLOCK_STEP_MILLISECONDS: f64 = 10_000.0;

/// One run's place in a group.
#[derive(Clone)]
struct Membership {
    context: Context,
    group: Group,
    /// When the run began, in milliseconds by the clock of its own registry.
    began: i64,
    /// That of its own registry.
    clock_offset: i64,
}

impl Context {
    /// Cancels the older runs and waits until they have let go, or gives way to a newer one. This run must be on `own` already.
    pub async fn join_group(&self, own: Registry, group: &Group, began: i64) -> Result<(), Outcome> {
        let membership =
            Membership { context: self.clone(), group: group.clone(), began, clock_offset: own.clock_offset() };
        let elsewhere =
            self.other_places(&own).into_iter().map(|(name, address)| membership.settle_elsewhere(name, address));
        tokio::try_join!(membership.settle(&own), try_join_all(elsewhere)).map(drop)
    }

    /// Those of all runners in the config, whether or not this job may use them. No address is the board, for `host` runs.
    fn other_places(&self, own: &Registry) -> Vec<(String, Option<Address>)> {
        let mut places = vec![("host".to_owned(), None)];
        for runner in self.config.runners(&[]).unwrap_or_default() {
            if let Some(Ok(address)) = Address::of(&runner.config.kind, &self.environment)
                && places.iter().all(|(_, known)| known.as_ref() != Some(&address))
            {
                places.push((runner.name, Some(address)));
            }
        }
        places.retain(|(_, address)| *address != own.address());
        places
    }
}

impl Membership {
    async fn settle(&self, registry: &Registry) -> Result<(), Outcome> {
        let Self { context, group, .. } = self;
        let difference = (registry.clock_offset() - self.clock_offset) as f64;
        let began = self.began + ((difference / CLOCK_STEP_MILLISECONDS).round() * CLOCK_STEP_MILLISECONDS) as i64;
        let since = Instant::now();
        let mut told = HashSet::new();
        loop {
            let mut others = registry.members(group).await?;
            others.retain(|other| other.run != context.id);
            if others.iter().any(|other| (other.began, &other.run) > (began, &context.id)) {
                context.cancel.request(cancel::SUPERSEDED);
                return Err(Outcome::Cancelled(cancel::SUPERSEDED.into()));
            }
            if others.is_empty() {
                return Ok(());
            }
            for other in &others {
                if told.insert(other.name.clone()) {
                    context.events.note(format!("cancelling the older run {} in the group {}", other.run, group.name));
                    registry.supersede(other).await;
                } else if since.elapsed() > cancel::OLDER_RUN {
                    context.events.warn(format!("the older run {} does not end, so it is removed by force", other.run));
                    registry.force_remove(other, &context.cleanup).await?;
                }
            }
            sleep(Duration::from_millis(150)).await;
        }
    }

    /// Trouble on another runner is no fault of this run. One that is slow is dealt with while the job goes on.
    async fn settle_elsewhere(&self, runner: String, address: Option<Address>) -> Result<(), Outcome> {
        let (answered, has_answered) = oneshot::channel();
        let membership = self.clone();
        let settling = tokio::spawn(async move {
            let Some(registry) = Registry::connect(address, &membership.context).await? else { return Ok(()) };
            registry.members(&membership.group).await?;
            answered.send(()).ok();
            membership.settle(&registry).await
        });
        let why = match timeout(PATIENCE, has_answered).await {
            Err(_) => "it has not answered in time".to_owned(),
            Ok(_) => match settling.await.expect("it is never aborted") {
                Err(Outcome::Fault(fault)) => fault.reason,
                settled => return settled,
            },
        };
        self.context
            .events
            .note(format!("cannot tell whether the runner {runner} has a run of the group {}: {why}", self.group.name));
        Ok(())
    }
}
