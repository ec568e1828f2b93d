//! One run's way through the queue, from its first place to its cards.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Ledger, Place, view::QueueView};
use crate::{
    base::units::show_duration,
    devices::{Card, CardId, Count, Pool, ids, pool::incomplete},
    model::{
        event::{Awaited, Event, SkipCause, WantedCards},
        listener::Events,
        outcome::{Fault, FaultKind},
    },
};

const POLL: Duration = Duration::from_millis(100);
/// A waiter that is suspended or hung loses its place after this long.
const WAITER_LIFE: Duration = Duration::from_secs(15);
/// Longer than a run stays in the gate, unless it is suspended there.
const GATE_PASSAGE: Duration = Duration::from_secs(1);
const SURVEY_EVERY: Duration = Duration::from_secs(1);
/// A card can look busy for a moment after its last holder has gone.
const SETTLING: Duration = Duration::from_secs(3);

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

/// A request that has a place in the queue.
struct Waiter<'a> {
    request: &'a LeaseRequest<'a>,
    ledger: &'a dyn Ledger,
    number: u64,
    /// Since when enough cards have been open to it.
    open_since: Option<Instant>,
    /// The last look at the open cards that found too few of them free.
    last_survey: Option<Survey>,
}

struct Survey {
    at: Instant,
    cards: Vec<Card>,
}

enum Try {
    Taken(Vec<Card>),
    /// Another run is in the gate, or has just got there first.
    LostRace,
    NotYet,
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
            biased;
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
        let wanted = WantedCards { kind: self.pool.kind.name.clone(), count: self.count.to_string() };
        let number = join(ledger, GATE_PASSAGE).await?;
        let mut waiter = Waiter { request: self, ledger, number, open_since: None, last_survey: None };
        let mut last_obstacles = Vec::new();
        loop {
            let QueueView { open, ahead, mut obstacles } = waiter.look().await?;
            match waiter.try_to_take(&open).await? {
                Try::Taken(cards) => return Ok(cards),
                Try::LostRace if began.elapsed() < self.wait + SETTLING => {
                    sleep(POLL / 4).await;
                    continue;
                }
                Try::LostRace | Try::NotYet => obstacles.extend(waiter.busy_cards()),
            }
            if began.elapsed() >= self.wait {
                return Err(self.timed_out(&obstacles));
            }
            let what = Awaited::Cards { wanted: wanted.clone(), runs_ahead: ahead };
            self.events.send(Event::Waiting { what, so_far: began.elapsed() });
            if obstacles != last_obstacles {
                self.events.send(Event::QueueChanged { wanted: wanted.clone(), obstacles: obstacles.clone() });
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

    /// The `open` cards as they are now. Fails if no amount of waiting would help.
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

    fn choose(&self, open: &[Card], has_settled: bool) -> Option<Vec<Card>> {
        let healthy = open.iter().filter(|card| card.unhealthy.is_none());
        let mut free: Vec<Card> = healthy.clone().filter(|card| card.busy.is_none()).cloned().collect();
        match self.count {
            Count::All if free.len() < healthy.count() && !has_settled => return None,
            Count::All => {}
            Count::Exactly(count) => {
                let chosen = self.pool.layout.choose(&ids(&free), count)?;
                free.retain(|card| chosen.contains(&card.id));
            }
        }
        (free.len() >= self.count.least()).then_some(free)
    }

    fn report_skipped(&self, open: &[Card], chosen: &[Card]) {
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

impl Waiter<'_> {
    /// If its ticket has lapsed, it takes the last place, and nothing is open to it this time.
    async fn look(&mut self) -> Result<QueueView, Fault> {
        let tickets = self.ledger.tickets().await?;
        if !tickets.iter().any(|ticket| ticket.alive && ticket.place == Place::Waiting(self.number)) {
            self.request.events.send(Event::PlaceInQueueLost);
            self.number = join(self.ledger, GATE_PASSAGE).await?;
            self.ledger.renew(WAITER_LIFE).await;
            return Ok(QueueView { open: Vec::new(), ahead: 0, obstacles: vec!["it has just queued again".into()] });
        }
        Ok(QueueView::new(&tickets, self.number, &ids(&self.request.pool.cards)))
    }

    async fn try_to_take(&mut self, open: &[CardId]) -> Result<Try, Fault> {
        let request = self.request;
        let needed = match request.count {
            Count::All => request.pool.cards.len(),
            Count::Exactly(count) => count,
        };
        if open.len() < needed {
            self.open_since = None;
            self.last_survey = None;
            return Ok(Try::NotYet);
        }
        if self.last_survey.as_ref().is_some_and(|last| ids(&last.cards) == open && last.at.elapsed() < SURVEY_EVERY) {
            return Ok(Try::NotYet);
        }
        let has_settled = self.open_since.get_or_insert_with(Instant::now).elapsed() >= SETTLING.min(request.wait);
        let cards = request.survey(self.ledger, open).await?;
        if request.require_all && has_settled {
            check_none_is_busy(&cards)?;
        }
        let Some(chosen) = request.choose(&cards, has_settled) else {
            self.last_survey = Some(Survey { at: Instant::now(), cards });
            return Ok(Try::NotYet);
        };
        if !self.pass_gate(ids(&chosen)).await? {
            return Ok(Try::LostRace);
        }
        request.report_skipped(&cards, &chosen);
        Ok(Try::Taken(chosen))
    }

    /// Returns whether the ticket holds `chosen` now. If not, it is waiting again.
    async fn pass_gate(&mut self, chosen: Vec<CardId>) -> Result<bool, Fault> {
        if !self.ledger.move_to(&Place::Gate).await? {
            return Ok(false);
        }
        let tickets = self.ledger.tickets().await?;
        // With none in the gate, our own ticket has lapsed. A second is in the gate of another kind with the same cards.
        let in_gate = tickets.iter().filter(|ticket| ticket.alive && ticket.place == Place::Gate).count();
        let are_still_open = in_gate == 1 && QueueView::new(&tickets, self.number, &chosen).open == chosen;
        if are_still_open && self.ledger.move_to(&Place::Holding(chosen)).await? {
            return Ok(true);
        }
        if !self.ledger.move_to(&Place::Waiting(self.number)).await? {
            self.number = join(self.ledger, Duration::ZERO).await?;
        }
        Ok(false)
    }

    /// What uses the open cards without a lease.
    fn busy_cards(&self) -> impl Iterator<Item = String> {
        let cards = self.last_survey.iter().flat_map(|survey| &survey.cards);
        cards.filter_map(|card| Some(format!("card {}: {}", card.id, card.busy.as_ref()?)))
    }
}

fn check_none_is_busy(cards: &[Card]) -> Result<(), Fault> {
    match cards.iter().find_map(|card| Some((card.id, card.busy.as_ref()?))) {
        Some((id, why)) => Err(incomplete(&format!("card {id} is not free: {why}"))),
        None => Ok(()),
    }
}

/// Takes the last place in the queue, and gives its number.
///
/// A ticket in the gate does not show its number, so a newcomer could take a lower one and send that
/// run back. So this first waits for the gate to be empty, for at most `gate_timeout`.
async fn join(ledger: &dyn Ledger, gate_timeout: Duration) -> Result<u64, Fault> {
    let began = Instant::now();
    loop {
        let tickets = ledger.tickets().await?;
        if began.elapsed() < gate_timeout && tickets.iter().any(|ticket| ticket.alive && ticket.place == Place::Gate) {
            sleep(POLL / 10).await;
            continue;
        }
        let numbers = tickets.into_iter().filter_map(|ticket| match ticket.place {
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
