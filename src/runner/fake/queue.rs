//! What a fake machine answers a job that may go there. Each answer is a little out of date when it comes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::sleep;

use crate::{
    cards::{
        CardPool, Drain, Kind,
        placement::{Announcement, Backlog},
        queue::{Ledger, fake::FakeBoard},
    },
    model::Fault,
    plan::{DevicePlan, HostFacts},
    runner::contract::{OwnAnnouncement, QueueAccess},
};

const LATENCY: Duration = Duration::from_millis(5);

/// By their numbers.
pub type Announcements = Arc<Mutex<BTreeMap<u64, Arc<Announcement>>>>;

pub struct FakeQueue {
    pub board: FakeBoard,
    pub announcements: Announcements,
    pub tool_time: Duration,
    pub host: HostFacts,
}

#[async_trait]
impl QueueAccess for FakeQueue {
    fn host(&self) -> HostFacts {
        self.host.clone()
    }

    async fn backlog(&self, _: Option<&Kind>) -> Result<Backlog, Fault> {
        let all = self.announcements.lock().unwrap().clone();
        let tickets = self.board.tickets();
        let backlog = Backlog {
            announced: all.values().filter(|one| one.kind.is_some()).map(|one| one.info.clone()).collect(),
            runs: all.len() + tickets.len(),
            next_number: all.keys().last().map_or(0, |number| number + 1),
            now: self.board.ledger().now(),
            tickets,
        };
        sleep(LATENCY).await;
        Ok(backlog)
    }

    async fn drains(&self, kind: &Kind) -> Result<Vec<Drain>, Fault> {
        let drained = self.board.cards().into_iter().filter(|card| card.drained.is_some());
        Ok(drained
            .map(|card| Drain { since: jiff::Timestamp::UNIX_EPOCH, ..Drain::new(kind, card.id, None, String::new()) })
            .collect())
    }

    async fn cards(&self, plan: &DevicePlan) -> Result<CardPool, Fault> {
        let mut pool = self.board.pool(&plan.kind).await;
        pool.cards = self.board.cards();
        sleep(self.tool_time).await;
        Ok(pool)
    }

    async fn announce(&self, announcement: &Announcement) -> Result<Box<dyn OwnAnnouncement>, Fault> {
        sleep(LATENCY * 20).await;
        Ok(Box::new(FakeAnnouncement { all: self.announcements.clone(), own: announcement.clone().into() }))
    }
}

struct FakeAnnouncement {
    all: Announcements,
    own: Arc<Announcement>,
}

#[async_trait]
impl OwnAnnouncement for FakeAnnouncement {
    async fn take_number(&self, number: u64) -> Result<bool, Fault> {
        sleep(LATENCY).await;
        Ok(Arc::ptr_eq(self.all.lock().unwrap().entry(number).or_insert(self.own.clone()), &self.own))
    }
}

impl Drop for FakeAnnouncement {
    fn drop(&mut self) {
        self.all.lock().unwrap().retain(|_, one| !Arc::ptr_eq(one, &self.own));
    }
}
