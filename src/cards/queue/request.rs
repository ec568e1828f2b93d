//! One run's way through the queue, from its first place to its cards.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Hold, Ledger,
    demand::Demand,
    priority::Priority,
    waiter::{SETTLING, Try, WAITER_LIFE, Waiter},
};
use crate::{
    base::units::show_duration,
    cards::{
        card::{Card, CardId, Count, ids},
        pool::Pool,
    },
    model::{
        event::{Awaited, Event, WantedCards},
        listener::Events,
        outcome::{Fault, FaultKind},
    },
    shell::Shell,
};

/// How often the first waiter looks at the tickets, even if it hears of no change. Later ones look less often.
const FIRST_POLL: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_secs(30);
/// For each waiter ahead, how long one waits after a change. So the first ones find the engine idle.
const STAGGER: Duration = Duration::from_millis(30);
/// How often a run says that it is still waiting.
const TICK: Duration = Duration::from_secs(1);
/// A holder's ticket lasts until its run ends it, or gives it a deadline.
const HOLDER_LIFE: Duration = Duration::from_secs(366 * 24 * 3600);
/// Longer than anyone waits.
const HOLDER_HEAD_START: Duration = Duration::from_secs(366 * 24 * 3600);

/// What a job asks for in one lease.
#[derive(Debug, Clone)]
pub struct LeaseTerms {
    pub demand: Demand,
    /// By the job's timeouts. None if they set no limit.
    pub longest_hold: Option<Duration>,
    /// Cards that this run has found to be unhealthy.
    pub excluded: Vec<Card>,
}

pub struct LeaseRequest<'a> {
    pub pool: &'a Pool,
    pub machine: &'a dyn Shell,
    pub terms: &'a LeaseTerms,
    pub priority: Priority,
    /// Whether a card that must be skipped is a fault.
    pub require_all: bool,
    pub wait: Duration,
    pub events: &'a Events,
}

impl LeaseRequest<'_> {
    /// Waits for the cards. After an error, the ticket is out of the queue.
    pub async fn acquire(&self, ledger: &dyn Ledger) -> Result<(Vec<Card>, Hold), Fault> {
        self.check_enough(self.pool.cards.clone())?;
        ledger.declare(self.terms.demand, &self.usable_pool()).await?;
        let _wait = self.events.card_wait();
        let renewing = async {
            loop {
                sleep(WAITER_LIFE / 3).await;
                ledger.renew(WAITER_LIFE).await;
            }
        };
        let taken = tokio::select! {
            biased;
            taken = self.wait_in(ledger) => taken,
            never = renewing => never,
        };
        match taken {
            Ok(_) => ledger.renew(HOLDER_LIFE).await,
            // If this fails too, the ticket lapses.
            Err(_) => drop(ledger.leave().await),
        }
        taken
    }

    async fn wait_in(&self, ledger: &dyn Ledger) -> Result<(Vec<Card>, Hold), Fault> {
        let began = Instant::now();
        let mut waiter = Waiter::join(self, ledger).await?;
        let mut last_obstacles = Vec::new();
        loop {
            let view = waiter.look().await?;
            match waiter.try_to_take(&view).await? {
                Try::Taken(cards, hold) => return Ok((cards, hold)),
                Try::LostRace if began.elapsed() < self.wait + SETTLING => {
                    sleep(STAGGER * (view.ahead as u32 + 1)).await;
                    continue;
                }
                Try::LostRace | Try::NotYet => {}
            }
            let obstacles = Vec::from_iter(view.obstacles.into_iter().chain(waiter.card_obstacles()));
            if began.elapsed() >= self.wait {
                return Err(self.timed_out(&obstacles));
            }
            if obstacles != last_obstacles {
                self.events.send(Event::QueueChanged { wanted: self.wanted(), obstacles: obstacles.clone() });
                last_obstacles = obstacles;
            }
            let next_look = waiter.next_doubt_ends().into_iter().fold(began + self.wait, Instant::min);
            tokio::select! {
                biased;
                never = self.tell_of_waiting(view.ahead, began) => never,
                () = until_worth_a_look(ledger, view.ahead) => {}
                () = sleep_until(next_look) => {}
            }
        }
    }

    async fn tell_of_waiting(&self, runs_ahead: usize, began: Instant) {
        loop {
            let what = Awaited::Cards { wanted: self.wanted(), runs_ahead };
            self.events.send(Event::Waiting { what, so_far: began.elapsed() });
            sleep(TICK).await;
        }
    }

    fn wanted(&self) -> WantedCards {
        let count = self.terms.demand.count(self.pool.cards.len());
        WantedCards { kind: self.pool.kind.name.clone(), count: count.to_string() }
    }

    fn timed_out(&self, obstacles: &[String]) -> Fault {
        let WantedCards { kind, count } = self.wanted();
        let waited = show_duration(self.wait);
        FaultKind::Device.because(format!(
            "{count} of the {kind} cards did not become free within {waited}: {}",
            obstacles.join("; ")
        ))
    }

    /// Its number in the queue, if it arrives now.
    pub fn number_at(&self, now: Timestamp) -> u64 {
        let head_start = if self.pool.is_beside_own_cards { HOLDER_HEAD_START } else { Duration::ZERO };
        self.priority.number_at(now).saturating_sub(head_start.as_millis() as u64)
    }

    pub fn usable_pool(&self) -> Vec<CardId> {
        ids(&self.pool.cards).into_iter().filter(|id| !ids(&self.terms.excluded).contains(id)).collect()
    }

    /// The cards as they are now. Fails if no amount of waiting would help.
    pub async fn survey(&self, ledger: &dyn Ledger) -> Result<Vec<Card>, Fault> {
        let mut cards = self.pool.refresh_with_retries(self.machine).await?;
        ledger.annotate(&mut cards).await?;
        self.check_enough(cards)
    }

    fn check_enough(&self, mut cards: Vec<Card>) -> Result<Vec<Card>, Fault> {
        for card in &mut cards {
            let excluded = self.terms.excluded.iter().find(|excluded| excluded.id == card.id);
            card.unhealthy = card.unhealthy.take().or(excluded.and_then(|excluded| excluded.unhealthy.clone()));
        }
        let Demand { most, least, .. } = self.terms.demand;
        let needed = if most == Some(least) || least > 1 { Count::Exactly(least) } else { Count::All };
        self.pool.check_enough(&cards, needed)?;
        if self.require_all {
            self.pool.check_complete(&cards)?;
        }
        Ok(cards)
    }
}

async fn until_worth_a_look(ledger: &dyn Ledger, ahead: usize) {
    let place = ahead.min(100) as u32;
    let poll = (FIRST_POLL * (place + 1).pow(2)).min(SLOWEST_POLL);
    if tokio::time::timeout(poll, ledger.changed()).await.is_ok() {
        sleep(STAGGER * place).await;
    }
}
