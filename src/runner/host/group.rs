//! Concurrency groups among `host` runs.
//!
//! Each member watches for a newer one and cancels itself, so no run signals another's processes.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    model::{cancel, listener::Events, outcome::Fault},
    plan::Group,
    runner::{
        board::{self, BoardEntry},
        context::Context,
    },
};

pub struct Membership {
    name: MemberName,
    watching: AbortOnDropHandle<()>,
}

/// A member's name on the board. A newer run's name sorts after an older run's.
#[derive(Clone)]
struct MemberName {
    /// What the names of all members start with.
    prefix: String,
    own: String,
}

impl MemberName {
    /// The run of another member whose name passes `is_wanted`.
    async fn find_other(&self, is_wanted: impl Fn(&String) -> bool) -> Result<Option<String>, Fault> {
        let mut all = board::names().await?.into_iter();
        Ok(all.find(|(name, _)| name.starts_with(&self.prefix) && is_wanted(name)).map(|(_, claimant)| claimant.run))
    }

    async fn older_run(&self) -> Result<Option<String>, Fault> {
        self.find_other(|name| *name < self.own).await
    }

    async fn newer_run(&self) -> Result<Option<String>, Fault> {
        self.find_other(|name| *name > self.own).await
    }
}

impl Membership {
    pub async fn join(context: &Context, board_entry: &BoardEntry, group: &Group) -> Result<Self, Fault> {
        let began = jiff::Timestamp::now().as_millisecond() - context.plan.made_at.elapsed().as_millis() as i64;
        let prefix = format!("group.{}.", group.key);
        let name = MemberName { own: format!("{prefix}{began:020}.{}", context.plan.run_id), prefix };
        board_entry.rename(None, Some(name.own.clone())).await?;
        let watching = tokio::spawn({
            let name = name.clone();
            let cancel = context.cancel.clone();
            async move {
                while !matches!(name.newer_run().await, Ok(Some(_))) {
                    sleep(Duration::from_millis(200)).await;
                }
                cancel.request(cancel::SUPERSEDED);
            }
        });
        Ok(Self { name, watching: AbortOnDropHandle::new(watching) })
    }

    pub async fn wait_for_older_runs(&self, events: &Events) -> Result<(), Fault> {
        let began = Instant::now();
        if let Some(run) = self.name.older_run().await? {
            events.note(format!("cancelling the older run {run} in the group"));
        }
        while let Some(run) = self.name.older_run().await? {
            if began.elapsed() > cancel::OLDER_RUN {
                events.warn(format!("the older run {run} does not end; going on beside it"));
                break;
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// A newer run no longer cancels this one.
    pub fn stop_watching(&self) {
        self.watching.abort();
    }
}
