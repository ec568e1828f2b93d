//! One run's way through the queue, from its first place to its cards.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    ledger::{JointTicket, QueueError},
    terms::LeaseTerms,
    ticket::{Hold, WAITER_LIFE},
    waiter::{SETTLING, Try, Waiter},
};
use crate::{
    base::show_duration,
    cards::{card::Card, pool::CardPool},
    model::{Awaited, Event, Events, Fault, FaultKind, WantedCards},
    shell::Shell,
};

/// How often the first waiter looks at the tickets, even if it hears of no change. Later ones look less often.
const FIRST_POLL: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_secs(30);
/// For each waiter ahead, how long one waits after a change. So the first ones find the machine idle.
const STAGGER: Duration = Duration::from_millis(30);
/// How often a run says that it is still waiting.
const TICK: Duration = Duration::from_secs(1);

pub struct LeaseRequest<'a> {
    pub ticket: &'a JointTicket,
    pub pool: &'a CardPool,
    /// Where the vendor's tool runs.
    pub shell: &'a dyn Shell,
    pub terms: &'a LeaseTerms,
    pub events: &'a Events,
}

impl LeaseRequest<'_> {
    /// Waits for the cards. The ticket must then be renewed, or be dropped.
    pub async fn acquire(&self) -> Result<(Vec<Card>, Hold), Fault> {
        self.terms.check_enough(self.pool, self.pool.cards.clone())?;
        let _wait = self.events.card_wait();
        let renewing = async {
            loop {
                sleep(WAITER_LIFE / 3).await;
                self.ticket.renew(WAITER_LIFE).await;
            }
        };
        tokio::select! {
            biased;
            taken = self.wait() => taken,
            never = renewing => never,
        }
    }

    async fn wait(&self) -> Result<(Vec<Card>, Hold), Fault> {
        let Self { ticket, pool, shell, terms, events } = *self;
        let began = Instant::now();
        let mut waiter = Waiter::new(ticket, pool, shell, terms, events);
        let mut last_obstacles = Vec::new();
        loop {
            let (ahead, obstacles) = match waiter.try_to_take().await {
                Ok(Try::Taken(cards, hold)) => return Ok((cards, hold)),
                Ok(Try::LostRace { ahead }) if began.elapsed() < terms.wait + SETTLING => {
                    tracing::debug!("another run was in the gate");
                    // Two runs that have met there must not meet again.
                    sleep((STAGGER * (ahead as u32 + 1)).mul_f32(1.0 + fastrand::f32())).await;
                    continue;
                }
                Ok(Try::LostRace { ahead }) => (ahead, vec!["other runs were taking cards".into()]),
                Ok(Try::NotYet { ahead, obstacles }) => (ahead, obstacles),
                Err(QueueError::Fault(fault)) => return Err(fault),
                Err(QueueError::Unsure(why)) => {
                    waiter.leave();
                    (0, vec![format!("jobrun cannot tell which cards are free, since {why}")])
                }
            };
            if began.elapsed() >= terms.wait {
                return Err(self.timed_out(&obstacles));
            }
            if obstacles != last_obstacles {
                tracing::debug!(?obstacles, "waiting");
                events.send(Event::QueueChanged { wanted: self.wanted(), obstacles: obstacles.clone() });
                last_obstacles = obstacles;
            }
            let next_look = waiter.next_doubt_ends().into_iter().fold(began + terms.wait, Instant::min);
            tokio::select! {
                biased;
                never = self.tell_of_waiting(ahead, began) => never,
                () = self.until_worth_a_look(ahead) => {}
                () = sleep_until(next_look) => {}
            }
        }
    }

    async fn until_worth_a_look(&self, ahead: usize) {
        let place = ahead.min(1000) as u32;
        let poll = (FIRST_POLL * (place + 1).pow(2)).min(SLOWEST_POLL);
        if tokio::time::timeout(poll, self.ticket.changed()).await.is_ok() {
            sleep(STAGGER * place).await;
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
        let waited = show_duration(self.terms.wait);
        FaultKind::Device.because(format!(
            "{count} of the {kind} cards did not become free within {waited}: {}",
            obstacles.join("; ")
        ))
    }
}
