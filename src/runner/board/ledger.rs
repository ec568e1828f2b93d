//! The queue for cards on the board. A ticket is one of the run's names there.

use std::{
    collections::HashSet,
    fs,
    path::Path,
    sync::Mutex,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use jiff::Timestamp;

use super::{BoardEntry, FOLDER, with_board};
use crate::{
    base::blocking::blocking,
    cards::{
        Card, CardId, Drain, Kind,
        queue::{Demand, Ledger, Place, Ticket, TicketInfo},
    },
    machine::drains,
    model::outcome::Fault,
};

/// How often a waiter looks whether the board has changed. A run on an engine hears of most changes from there.
const WATCH_ON_HOST: Duration = Duration::from_millis(100);
const WATCH_ON_ENGINE: Duration = Duration::from_millis(500);

pub struct BoardLedger {
    entry: BoardEntry,
    kind: Kind,
    claimant: TicketInfo,
    /// Absent while the run is outside the queue.
    name: Mutex<Option<String>>,
    seen: Mutex<Listing>,
}

/// The names of the holders and waiters, with the board's time of last change.
#[derive(Default, Clone)]
struct Listing {
    changed: Option<SystemTime>,
    names: HashSet<String>,
}

impl Listing {
    fn refreshed(self) -> Self {
        let changed = fs::metadata(FOLDER).and_then(|found| found.modified()).ok();
        if changed == self.changed {
            return self;
        }
        let names =
            fs::read_dir(FOLDER).into_iter().flatten().flatten().flat_map(|entry| entry.file_name().into_string());
        Self { changed, names: names.filter(|name| Place::is_obstacle(name)).collect() }
    }
}

/// `engine` is that of whoever asks, as in [`TicketInfo::engine`].
pub async fn tickets(kind: &Kind, engine: Option<&str>) -> Result<Vec<Ticket>, Fault> {
    let mut tickets = all_tickets(kind).await?;
    tickets.retain(|ticket| engine.is_none() || ticket.claimant.engine.is_none());
    Ok(tickets)
}

async fn all_tickets(kind: &Kind) -> Result<Vec<Ticket>, Fault> {
    let kind = kind.to_owned();
    let ticket = move |(name, claimant): (String, TicketInfo)| {
        Some(Ticket { place: Place::of(&name, &kind)?, alive: !has_lapsed(&name, &claimant), claimant })
    };
    with_board(|live| Ok(live.into_iter().filter_map(ticket).collect())).await
}

/// A ticket's time of modification is when it lapses. In the first release, only a waiter's does.
pub fn has_lapsed(name: &str, claimant: &TicketInfo) -> bool {
    let can_lapse = name.starts_with("jobrun-wait.") || name.starts_with("jobrun-") && claimant.demand.is_some();
    let lapses = || Path::new(FOLDER).join(name).symlink_metadata()?.modified();
    can_lapse && lapses().is_ok_and(|time| time.elapsed().is_ok())
}

impl BoardLedger {
    /// `claimant` is what `entry` was posted with.
    pub fn new(entry: BoardEntry, kind: &Kind, claimant: TicketInfo) -> Self {
        Self { entry, kind: kind.clone(), claimant, name: Mutex::default(), seen: Mutex::default() }
    }

    /// Returns false if another run has that name.
    async fn rename(&self, new: Option<String>) -> Result<bool, Fault> {
        let old = self.name.lock().unwrap().clone();
        let is_renamed = self.entry.rename(old, new.clone()).await?;
        if is_renamed {
            *self.name.lock().unwrap() = new;
        }
        Ok(is_renamed)
    }
}

#[async_trait]
impl Ledger for BoardLedger {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn declare(&self, demand: Demand, pool: &[CardId]) -> Result<(), Fault> {
        self.entry.rewrite(self.claimant.with_demand(demand, pool).to_json()).await
    }

    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        let mut tickets = all_tickets(&self.kind).await?;
        let TicketInfo { run, engine, .. } = &self.claimant;
        tickets.retain(|Ticket { claimant, .. }| claimant.run == *run || engine.is_none() || claimant.engine.is_none());
        Ok(tickets)
    }

    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        self.rename(Some(place.name(&self.kind.name, &self.claimant.run))).await
    }

    async fn leave(&self) -> Result<(), Fault> {
        self.rename(None).await.map(drop)
    }

    async fn renew(&self, life: Duration) {
        let file = self.entry.lock.clone();
        blocking(move || file.set_modified(SystemTime::now() + life)).await.ok();
    }

    async fn changed(&self) {
        loop {
            let before = self.seen.lock().unwrap().clone();
            let (now, has_lost_a_name) = blocking(move || {
                let now = before.clone().refreshed();
                let has_lost_a_name = !before.names.is_subset(&now.names);
                (now, has_lost_a_name)
            })
            .await;
            *self.seen.lock().unwrap() = now;
            if has_lost_a_name {
                return;
            }
            tokio::time::sleep(if self.claimant.engine.is_some() { WATCH_ON_ENGINE } else { WATCH_ON_HOST }).await;
        }
    }

    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault> {
        Drain::mark(&drains::list(self.claimant.engine.as_deref()).await, &self.kind, cards);
        Ok(())
    }
}
