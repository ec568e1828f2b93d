//! A request that has a place in the queue: what it does each time that it looks at the tickets.

use std::{collections::HashSet, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Hold, Ledger, Place,
    knowledge::{CardKnowledge, Condition},
    request::LeaseRequest,
    schedule::{Contender, Schedule},
    view::QueueView,
};
use crate::{
    cards::{
        card::{Card, CardId},
        pool::incomplete,
    },
    model::{
        event::{Event, SkipCause},
        outcome::Fault,
    },
};

/// A waiter that is suspended or hung loses its place after this long.
pub const WAITER_LIFE: Duration = Duration::from_secs(15);
/// A card can look busy for a moment after its last holder has gone.
pub const SETTLING: Duration = Duration::from_secs(3);
/// How often a waiter asks the vendor's tool while only the cards' condition keeps it from them.
const SURVEY_WHEN_NEXT: Duration = Duration::from_secs(1);
/// For each waiter ahead, how often it asks otherwise. The answer may show that those ahead are blocked.
const SURVEY_WHEN_BEHIND: Duration = Duration::from_secs(5);
const SLOWEST_SURVEY: Duration = Duration::from_secs(60);

pub struct Waiter<'a> {
    request: &'a LeaseRequest<'a>,
    ledger: &'a dyn Ledger,
    own: Contender,
    number: u64,
    knowledge: CardKnowledge,
}

pub enum Try {
    Taken(Vec<Card>, Hold),
    /// Another run is in the gate, or has just got there first.
    LostRace,
    NotYet,
}

impl<'a> Waiter<'a> {
    pub async fn join(request: &'a LeaseRequest<'a>, ledger: &'a dyn Ledger) -> Result<Self, Fault> {
        let own = Contender {
            pool: request.usable_pool(),
            demand: request.terms.demand,
            longest_hold: request.terms.longest_hold,
        };
        let number = take_number(ledger, request.number_at(ledger.now())).await?;
        Ok(Self { request, ledger, own, number, knowledge: CardKnowledge::new(SETTLING.min(request.wait)) })
    }

    /// If its ticket has lapsed, it queues again first.
    pub async fn look(&mut self) -> Result<QueueView, Fault> {
        let mut tickets = self.ledger.tickets().await?;
        if !tickets.iter().any(|ticket| ticket.alive && ticket.place == Place::Waiting(self.number)) {
            self.request.events.send(Event::PlaceInQueueLost);
            self.number = take_number(self.ledger, self.request.number_at(self.ledger.now())).await?;
            tickets = self.ledger.tickets().await?;
        }
        Ok(self.take_in(QueueView::new(&tickets, self.number, &self.own.pool)))
    }

    fn take_in(&mut self, view: QueueView) -> QueueView {
        self.knowledge.set_unheld(&Vec::from_iter(self.own.pool.iter().copied().filter(|id| !view.is_held(*id))));
        view
    }

    pub async fn try_to_take(&mut self, view: &QueueView) -> Result<Try, Fault> {
        if self.knowledge.unheld_count() < self.own.demand.least {
            return Ok(Try::NotYet);
        }
        if self.sure_turn(view).is_none() && self.is_survey_due(view) {
            let asked = Instant::now();
            self.knowledge.add_survey(asked, self.request.survey(self.ledger).await?);
            self.check_none_is_missing()?;
        }
        if self.sure_turn(view).is_none() {
            return Ok(Try::NotYet);
        }
        let Some(hold) = self.pass_gate().await? else { return Ok(Try::LostRace) };
        let (taken, skipped) = self.knowledge.surveyed().cloned().partition(|card| hold.cards.contains(&card.id));
        self.report_skipped(skipped);
        Ok(Try::Taken(taken, hold))
    }

    /// When it should look again, even if no ticket changes.
    pub fn next_doubt_ends(&self) -> Option<Instant> {
        self.knowledge.next_settled().filter(|_| self.knowledge.unheld_count() >= self.own.demand.least)
    }

    /// What is wrong with cards that no run holds.
    pub fn card_obstacles(&self) -> impl Iterator<Item = String> {
        self.knowledge.surveyed().filter_map(|card| Some(format!("card {}: {}", card.id, card.why_not_free()?)))
    }

    /// The cards that the schedule gives this waiter now, if the cards without a holder are in this `condition`.
    fn turn(&self, view: &QueueView, condition: impl Fn(CardId) -> Condition) -> Option<Vec<CardId>> {
        let waiters = || view.earlier.iter().chain([&self.own]);
        let cards = HashSet::<CardId>::from_iter(waiters().flat_map(|waiter| waiter.pool.iter().copied()));
        let mut free = Vec::new();
        let mut taken = view.held.clone();
        taken.retain(|(id, _)| !self.knowledge.is_out_of_service(*id));
        for id in cards.into_iter().filter(|id| !view.is_held(*id)) {
            match condition(id) {
                Condition::Unknown | Condition::Free => free.push(id),
                Condition::Settling => taken.push((id, None)),
                Condition::Unusable => {}
            }
        }
        free.sort_unstable();
        let mut schedule = Schedule::new(&self.request.pool.layout, self.ledger.now(), free, taken);
        waiters().map(|waiter| schedule.serve(waiter)).last().flatten()
    }

    fn likely_turn(&self, view: &QueueView) -> Option<Vec<CardId>> {
        self.turn(view, |id| self.knowledge.condition(id))
    }

    fn sure_turn(&self, view: &QueueView) -> Option<Vec<CardId>> {
        self.likely_turn(view).filter(|cards| self.knowledge.vouches_for(cards))
    }

    fn is_survey_due(&self, view: &QueueView) -> bool {
        let Some(age) = self.knowledge.age() else { return true };
        let has_settled = self.knowledge.next_settled().is_some_and(|moment| moment <= Instant::now());
        if has_settled || self.likely_turn(view).is_some() {
            return true;
        }
        match self.turn(view, |_| Condition::Free) {
            Some(_) => age >= SURVEY_WHEN_NEXT,
            None => age >= (SURVEY_WHEN_BEHIND * (view.ahead as u32 + 1)).min(SLOWEST_SURVEY),
        }
    }

    /// Gives what the ticket holds now. With none, it is waiting again.
    async fn pass_gate(&mut self) -> Result<Option<Hold>, Fault> {
        if !self.ledger.move_to(&Place::Gate).await? {
            return Ok(None);
        }
        let tickets = self.ledger.tickets().await?;
        let view = self.take_in(QueueView::new(&tickets, self.number, &self.own.pool));
        // With none in the gate, our own ticket has lapsed. A second is in the gate of another kind with the same cards.
        let in_gate = tickets.iter().filter(|ticket| ticket.alive && ticket.place == Place::Gate).count();
        if in_gate == 1
            && let Some(cards) = self.sure_turn(&view)
        {
            let until = self.own.longest_hold.and_then(|hold| self.ledger.now().checked_add(hold).ok());
            let hold = Hold::new(cards, until);
            if self.ledger.move_to(&Place::Holding(hold.clone())).await? {
                return Ok(Some(hold));
            }
        }
        self.number = take_number(self.ledger, self.number).await?;
        Ok(None)
    }

    /// For `require_all`.
    fn check_none_is_missing(&self) -> Result<(), Fault> {
        let is_missing =
            |card: &&Card| self.request.require_all && self.knowledge.condition(card.id) == Condition::Unusable;
        match self.knowledge.surveyed().filter(is_missing).find_map(|card| Some((card.id, card.why_not_free()?))) {
            Some((id, why)) => Err(incomplete(&format!("card {id} is not free: {why}"))),
            None => Ok(()),
        }
    }

    fn report_skipped(&self, cards: Vec<Card>) {
        let wants_all = self.own.demand.most.is_none_or(|most| most >= self.own.pool.len());
        for card in cards.iter().chain(&self.request.terms.excluded) {
            let (cause, detail) = match (card.unhealthy.clone(), card.why_not_free()) {
                (Some(why), _) => (SkipCause::Unhealthy, why),
                (None, Some(why)) if wants_all && card.drained.is_none() => (SkipCause::BusyButWanted, why),
                (None, Some(why)) => (SkipCause::Busy, why),
                (None, None) => continue,
            };
            self.request.events.send(Event::CardSkipped { card: card.id, cause, detail });
        }
    }
}

/// Takes the first waiting number from `wanted` on that no other ticket has, and gives it.
async fn take_number(ledger: &dyn Ledger, wanted: u64) -> Result<u64, Fault> {
    let mut number = wanted;
    // Both before and after, since the move may replace a ticket that has lapsed.
    ledger.renew(WAITER_LIFE).await;
    while !ledger.move_to(&Place::Waiting(number)).await? {
        number += 1;
        sleep(Duration::from_millis(10)).await;
    }
    ledger.renew(WAITER_LIFE).await;
    Ok(number)
}
