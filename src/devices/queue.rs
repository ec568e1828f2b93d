//! Leases: all or nothing, and first come, first served.
//!
//! Every run that wants cards has a *ticket*, which dies with the run and whose name says where it
//! stands. Taking a name is atomic, and no two tickets can have the same one.
//!
//! 1. A run takes the waiting number after the highest that it sees.
//! 2. When enough cards are neither held nor wanted by an earlier waiter, it takes the gate.
//! 3. It looks again, since numbers are reused and another may have thought the same.
//! 4. It takes the name of a holder, which claims its cards and opens the gate in one step.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Card, CardId, Count, Pool, ids, joined, named, pool::incomplete};
use crate::{
    base::units::show_duration,
    model::{
        event::{Awaited, Event, SkipCause, WantedCards},
        listener::Events,
        outcome::{Fault, FaultKind},
    },
};

const POLL: Duration = Duration::from_millis(100);
/// A waiter that is suspended or hung loses its place after this long.
const WAITER_LIFE: Duration = Duration::from_secs(15);
const SURVEY_EVERY: Duration = Duration::from_secs(1);
/// A card can look busy for a moment after its last holder has gone.
const SETTLING: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Waiting(u64),
    Gate,
    Holding(Vec<CardId>),
}

impl Place {
    /// `tag` tells apart the holders' names, which need not be fought over.
    pub fn name(&self, kind: &str, tag: &str) -> String {
        match self {
            Self::Waiting(number) => format!("jobrun-wait.{number}.{kind}"),
            Self::Gate => format!("jobrun-gate.{kind}"),
            Self::Holding(cards) => format!("jobrun-hold.{}.{tag}.{kind}", joined(cards, "-")),
        }
    }

    pub fn of(name: &str, kind: &str) -> Option<Self> {
        let parts: Vec<&str> = name.strip_suffix(kind)?.strip_suffix('.')?.split('.').collect();
        match parts[..] {
            ["jobrun-wait", number] => number.parse().ok().map(Self::Waiting),
            ["jobrun-gate"] => Some(Self::Gate),
            ["jobrun-hold", cards, _] => {
                cards.split('-').map(|id| id.parse().ok()).collect::<Option<_>>().map(Self::Holding)
            }
            _ => None,
        }
    }
}

/// What a ticket tells others. Runs of different releases read each other's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Claimant {
    pub run: String,
    /// The job, and who started it where.
    pub about: String,
    pub wants: String,
    /// The cards that it chooses from.
    pub pool: Vec<CardId>,
}

#[derive(Debug, Clone)]
pub struct Ticket {
    pub place: Place,
    pub claimant: Claimant,
    /// A dead one keeps its name for a moment, and counts for nothing else.
    pub alive: bool,
}

/// Where one kind's tickets are kept.
#[async_trait]
pub trait Ledger: Send + Sync {
    async fn tickets(&self) -> Result<Vec<Ticket>, Fault>;

    /// Moves our own ticket. Returns false if another has that place.
    async fn move_to(&self, place: &Place) -> Result<bool, Fault>;

    /// Takes our own ticket out of the queue, which frees its cards.
    async fn leave(&self) -> Result<(), Fault>;

    /// Lets our waiting ticket lapse after `life`, unless this is called again.
    async fn renew(&self, life: Duration);

    /// The pool's cards as they are now.
    async fn survey(&self) -> Result<Vec<Card>, Fault>;
}

pub struct LeaseRequest<'a> {
    pub pool: &'a Pool,
    pub count: Count,
    /// Whether a card that must be skipped is a fault.
    pub require_all: bool,
    pub wait: Duration,
    /// Cards that this run has found to be unhealthy.
    pub excluded: &'a [Card],
    pub events: &'a Events,
}

/// What stands between a waiter and its cards.
struct QueueView {
    open: Vec<CardId>,
    ahead: usize,
    obstacles: Vec<String>,
}

fn queue_view(tickets: &[Ticket], number: u64, pool: &[CardId]) -> QueueView {
    let mut queue_view = QueueView { open: pool.to_vec(), ahead: 0, obstacles: Vec::new() };
    let mut ahead = Vec::new();
    for Ticket { place, claimant, .. } in tickets.iter().filter(|ticket| ticket.alive) {
        let closed = match place {
            Place::Holding(cards) => cards,
            Place::Waiting(theirs) if *theirs < number => &claimant.pool,
            _ => continue,
        };
        if closed.iter().any(|id| pool.contains(id)) {
            queue_view.open.retain(|id| !closed.contains(id));
            match place {
                Place::Holding(cards) => queue_view.obstacles.push(format!(
                    "run {} ({}) holds {}",
                    claimant.run,
                    claimant.about,
                    named(cards)
                )),
                _ => ahead.push((place, &claimant.run)),
            }
        }
    }
    // A holder has two tickets: see the Docker runner.
    queue_view.obstacles.sort();
    queue_view.obstacles.dedup();
    queue_view.ahead = ahead.len();
    queue_view
        .obstacles
        .extend(ahead.iter().min().map(|(_, run)| format!("{} ahead in the queue, first run {run}", ahead.len())));
    queue_view
}

impl LeaseRequest<'_> {
    /// Waits for the cards. After an error, the ticket is out of the queue.
    pub async fn acquire(&self, ledger: &dyn Ledger) -> Result<Vec<Card>, Fault> {
        let _wait = self.events.card_wait();
        ledger.renew(WAITER_LIFE).await;
        let renewing = async {
            loop {
                sleep(WAITER_LIFE / 5).await;
                ledger.renew(WAITER_LIFE).await;
            }
        };
        let cards = tokio::select! {
            cards = self.wait_in(ledger) => cards,
            never = renewing => never,
        };
        if cards.is_err() {
            // If this fails too, the ticket lapses.
            ledger.leave().await.ok();
        }
        cards
    }

    async fn wait_in(&self, ledger: &dyn Ledger) -> Result<Vec<Card>, Fault> {
        let began = Instant::now();
        let pool = ids(&self.pool.cards);
        let mut number = join(ledger).await?;
        let mut last_obstacles = Vec::new();
        let mut busy = Vec::new();
        let mut surveyed = None::<(Instant, Vec<CardId>)>;
        let mut open_since = None;
        loop {
            let tickets = ledger.tickets().await?;
            if !tickets.iter().any(|ticket| ticket.alive && ticket.place == Place::Waiting(number)) {
                return Err(FaultKind::Device
                    .because("this run lost its place in the queue for cards, as happens when it is suspended"));
            }
            let QueueView { open, ahead, obstacles } = queue_view(&tickets, number, &pool);
            if open.len() < if self.count == Count::All { pool.len() } else { self.count.least() } {
                surveyed = None;
                open_since = None;
                busy = Vec::new();
            } else if surveyed.as_ref().is_none_or(|(at, were)| *were != open || at.elapsed() >= SURVEY_EVERY) {
                let settled = open_since.get_or_insert_with(Instant::now).elapsed() >= SETTLING.min(self.wait);
                let cards = self.survey(ledger, &open).await?;
                if self.require_all && settled {
                    check_none_is_busy(&cards)?;
                }
                if let Some(chosen) = self.choose(&cards, settled) {
                    if pass_gate(ledger, &mut number, &chosen).await? {
                        self.mention_passed_over(&cards, &chosen);
                        return Ok(chosen);
                    }
                    // Another run is in the gate, or has just got there first.
                    sleep(POLL / 4).await;
                    if began.elapsed() < self.wait + SETTLING {
                        continue;
                    }
                }
                busy = cards
                    .iter()
                    .filter_map(|card| Some(format!("card {}: {}", card.id, card.busy.as_ref()?)))
                    .collect();
                surveyed = Some((Instant::now(), open));
            }
            let wanted = WantedCards { kind: self.pool.kind.name.clone(), count: self.count.to_string() };
            let obstacles = [obstacles, busy.clone()].concat();
            if began.elapsed() >= self.wait {
                return Err(self.timed_out(&obstacles));
            }
            let what = Awaited::Cards { wanted: wanted.clone(), runs_ahead: ahead };
            self.events.send(Event::Waiting { what, so_far: began.elapsed() });
            if obstacles != last_obstacles {
                self.events.send(Event::QueueChanged { wanted, obstacles: obstacles.clone() });
                last_obstacles = obstacles;
            }
            sleep(POLL * ahead.clamp(1, 5) as u32).await;
        }
    }

    fn timed_out(&self, obstacles: &[String]) -> Fault {
        FaultKind::Device.because(format!(
            "{} of the {} cards did not become free within {}: {}",
            self.count,
            self.pool.kind.name,
            show_duration(self.wait),
            obstacles.join("; ")
        ))
    }

    /// The `open` cards as they are now.
    async fn survey(&self, ledger: &dyn Ledger, open: &[CardId]) -> Result<Vec<Card>, Fault> {
        let mut cards = ledger.survey().await?;
        for card in &mut cards {
            let excluded = self.excluded.iter().find(|excluded| excluded.id == card.id);
            card.unhealthy = card.unhealthy.take().or(excluded.and_then(|excluded| excluded.unhealthy.clone()));
        }
        self.pool.check_enough(&cards, self.count)?;
        if self.require_all {
            self.pool.check_complete(&cards)?;
        }
        cards.retain(|card| open.contains(&card.id));
        Ok(cards)
    }

    fn choose(&self, open: &[Card], settled: bool) -> Option<Vec<Card>> {
        let healthy = open.iter().filter(|card| card.unhealthy.is_none());
        let mut free: Vec<Card> = healthy.clone().filter(|card| card.busy.is_none()).cloned().collect();
        match self.count {
            Count::All if free.len() < healthy.count() && !settled => return None,
            Count::All => {}
            Count::Exactly(count) => free.truncate(count),
        }
        (free.len() >= self.count.least()).then_some(free)
    }

    fn mention_passed_over(&self, open: &[Card], chosen: &[Card]) {
        for card in open.iter().filter(|card| !chosen.contains(card)) {
            let (cause, detail) = match (&card.unhealthy, &card.busy) {
                (Some(why), _) => (SkipCause::Unhealthy, why),
                (None, Some(why)) if self.count == Count::All => (SkipCause::BusyButWanted, why),
                (None, Some(why)) => (SkipCause::Busy, why),
                (None, None) => continue,
            };
            self.events.send(Event::CardSkipped { card: card.id, cause, detail: detail.clone() });
        }
    }
}

fn check_none_is_busy(cards: &[Card]) -> Result<(), Fault> {
    match cards.iter().find_map(|card| Some((card.id, card.busy.as_ref()?))) {
        Some((id, why)) => Err(incomplete(&format!("card {id} is not free: {why}"))),
        None => Ok(()),
    }
}

async fn join(ledger: &dyn Ledger) -> Result<u64, Fault> {
    loop {
        let numbers = ledger.tickets().await?.into_iter().filter_map(|ticket| match ticket.place {
            Place::Waiting(number) => Some(number),
            _ => None,
        });
        let number = numbers.max().unwrap_or(0).saturating_add(1);
        if ledger.move_to(&Place::Waiting(number)).await? {
            return Ok(number);
        }
        sleep(POLL / 10).await;
    }
}

/// Tries to take `chosen`. If that fails, the ticket waits again under `number`.
async fn pass_gate(ledger: &dyn Ledger, number: &mut u64, chosen: &[Card]) -> Result<bool, Fault> {
    if !ledger.move_to(&Place::Gate).await? {
        return Ok(false);
    }
    let chosen = ids(chosen);
    if queue_view(&ledger.tickets().await?, *number, &chosen).open == chosen
        && ledger.move_to(&Place::Holding(chosen)).await?
    {
        return Ok(true);
    }
    if !ledger.move_to(&Place::Waiting(*number)).await? {
        *number = join(ledger).await?;
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_its_place_to_its_own_kind_alone() {
        for place in [Place::Waiting(7), Place::Gate, Place::Holding(vec![0, 12])] {
            assert_eq!(Place::of(&place.name("x.pu", "tag"), "x.pu").as_ref(), Some(&place));
            assert_eq!(Place::of(&place.name("x.pu", "tag"), "pu"), None);
        }
    }

    #[test]
    fn only_live_holders_and_earlier_waiters_for_the_same_cards_are_in_the_way() {
        let ticket = |place, pool: &[CardId], alive| Ticket {
            place,
            claimant: Claimant { pool: pool.to_vec(), ..Default::default() },
            alive,
        };
        let tickets = [
            ticket(Place::Holding(vec![0]), &[], true),
            ticket(Place::Holding(vec![1]), &[], false),
            ticket(Place::Waiting(1), &[2, 9], true),
            ticket(Place::Waiting(2), &[8, 9], true),
            ticket(Place::Waiting(6), &[3], true),
        ];
        let QueueView { open, ahead, .. } = queue_view(&tickets, 5, &[0, 1, 2, 3]);
        assert_eq!((open, ahead), (vec![1, 3], 1));
    }
}
