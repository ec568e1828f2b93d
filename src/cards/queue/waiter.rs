//! A request that has a place in the queue: what it does each time that it looks at the tickets.

use std::{collections::HashSet, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    knowledge::{CardKnowledge, Condition},
    ledger::{JointTicket, Look, Part, QueueError},
    schedule::{Contender, Schedule},
    terms::LeaseTerms,
    ticket::{Hold, Place, Ticket},
    view::{QueueView, deadlocked},
};
use crate::{
    cards::{
        card::{Card, CardId, named},
        pool::{CardPool, incomplete},
    },
    model::{Event, Events, Fault, FaultKind, SkipCause},
    shell::Shell,
};

/// A card can look busy for a moment after its last holder has gone.
pub const SETTLING: Duration = Duration::from_secs(3);
/// How often a waiter asks the vendor's tool while only the cards' condition keeps it from them.
const SURVEY_WHEN_NEXT: Duration = Duration::from_secs(1);
/// For each waiter ahead, how often it asks otherwise. The answer may show that those ahead are blocked.
const SURVEY_WHEN_BEHIND: Duration = Duration::from_secs(5);
const SLOWEST_SURVEY: Duration = Duration::from_secs(60);

/// A cycle that has lasted this long is not just two runs on their way out.
const DEADLOCK: Duration = Duration::from_secs(3);

pub struct Waiter<'a> {
    ticket: &'a JointTicket,
    pool: &'a CardPool,
    shell: &'a dyn Shell,
    terms: &'a LeaseTerms,
    events: &'a Events,
    own: Contender,
    number: u64,
    /// Whether the ticket has been given that number.
    is_in_queue: bool,
    knowledge: CardKnowledge,
    deadlocked_since: Option<Instant>,
}

/// `ahead` is the number of earlier waiters that want any of the same cards.
pub enum Try {
    Taken(Vec<Card>, Hold),
    /// Another run is in the gate, or has just got there first.
    LostRace {
        ahead: usize,
    },
    NotYet {
        ahead: usize,
        obstacles: Vec<String>,
    },
}

impl<'a> Waiter<'a> {
    pub fn new(
        ticket: &'a JointTicket,
        pool: &'a CardPool,
        shell: &'a dyn Shell,
        terms: &'a LeaseTerms,
        events: &'a Events,
    ) -> Self {
        Self {
            own: Contender::from(&ticket.info),
            number: terms.number_at(ticket.now(), pool),
            is_in_queue: false,
            knowledge: CardKnowledge::new(SETTLING.min(terms.wait)),
            deadlocked_since: None,
            ticket,
            pool,
            shell,
            terms,
            events,
        }
    }

    /// It comes back with the same number.
    pub fn leave(&mut self) {
        self.ticket.discard();
        self.is_in_queue = false;
        self.knowledge = CardKnowledge::new(SETTLING.min(self.terms.wait));
    }

    pub async fn try_to_take(&mut self) -> Result<Try, QueueError> {
        let view = self.look().await?;
        if self.knowledge.unheld_count() >= self.own.demand.least {
            if self.sure_turn(&view).is_none() && self.is_survey_due(&view) {
                self.survey().await?;
            }
            if self.sure_turn(&view).is_some() {
                let Some(hold) = self.pass_gate().await? else {
                    self.take_number().await?;
                    return Ok(Try::LostRace { ahead: view.ahead });
                };
                let (taken, skipped) =
                    self.knowledge.surveyed().cloned().partition(|card| hold.cards.contains(&card.id));
                self.report_skipped(skipped);
                return Ok(Try::Taken(taken, hold));
            }
        }
        self.check_for_deadlock(&view)?;
        let unusable =
            self.knowledge.surveyed().filter_map(|card| Some(format!("card {}: {}", card.id, card.why_not_free()?)));
        Ok(Try::NotYet { ahead: view.ahead, obstacles: view.obstacles.into_iter().chain(unusable).collect() })
    }

    /// When it should look again, even if no ticket changes.
    pub fn next_doubt_ends(&self) -> Option<Instant> {
        let settled = self.knowledge.next_settled().filter(|_| self.knowledge.unheld_count() >= self.own.demand.least);
        settled.into_iter().chain(self.deadlocked_since.map(|since| since + DEADLOCK)).min()
    }

    /// If its ticket has lapsed or was removed, it queues again first.
    async fn look(&mut self) -> Result<QueueView, QueueError> {
        let mut is_lost = self.ticket.parts.iter().filter_map(Part::ticket).any(|part| !part.is_intact());
        loop {
            if is_lost {
                self.events.send(Event::PlaceInQueueLost);
                self.number = self.terms.number_at(self.ticket.now(), self.pool);
            }
            if self.ticket.repair().await? || !self.is_in_queue {
                self.take_number().await?;
            }
            let Look { tickets, is_in_place } = self.ticket.look(&Place::Waiting(self.number)).await?;
            if is_in_place {
                return Ok(self.take_in(&tickets));
            }
            is_lost = true;
        }
    }

    /// Takes the first waiting number from its own on that no other ticket has.
    async fn take_number(&mut self) -> Result<(), QueueError> {
        self.ticket.repair().await?;
        while !self.ticket.move_to(&Place::Waiting(self.number)).await? {
            self.number += 1;
            sleep(Duration::from_millis(10)).await;
            self.ticket.repair().await?;
        }
        self.is_in_queue = true;
        Ok(())
    }

    fn take_in(&mut self, tickets: &[Ticket]) -> QueueView {
        let view = QueueView::new(tickets, self.number, &self.ticket.info);
        self.knowledge.set_unheld(&Vec::from_iter(self.own.pool.iter().copied().filter(|id| !view.is_held(*id))));
        view
    }

    /// Asks how the cards are now. Fails if no amount of waiting would help.
    async fn survey(&mut self) -> Result<(), QueueError> {
        let asked = Instant::now();
        let mut cards = self.pool.refresh_with_retries(self.shell).await?;
        self.ticket.annotate(&mut cards).await?;
        if self.pool.is_joined {
            cards.iter_mut().for_each(|card| card.busy = None);
        }
        tracing::debug!(
            "not free: {:?}",
            Vec::from_iter(cards.iter().filter_map(|card| Some((card.id, card.why_not_free()?))))
        );
        self.knowledge.add_survey(asked, self.terms.check_enough(self.pool, cards)?);
        Ok(self.check_none_is_missing()?)
    }

    /// Of the waiters in a cycle, the last to come gives up.
    fn check_for_deadlock(&mut self, view: &QueueView) -> Result<(), Fault> {
        let stuck = deadlocked(&view.holding_waiters, &self.pool.layout, |id| !self.knowledge.is_out_of_service(id));
        let own = &self.ticket.info;
        let Some((_, [other, ..])) = stuck.split_last().filter(|(last, _)| last.run == own.run) else {
            self.deadlocked_since = None;
            return Ok(());
        };
        if self.deadlocked_since.get_or_insert_with(Instant::now).elapsed() < DEADLOCK {
            return Ok(());
        }
        Err(FaultKind::Device.because(format!(
            "this run holds {} and wants more, and so does run {} ({}) with {}; each would wait for the other for ever. \
             Take all cards at once, with `jobrun wrap --devices`",
            named(&own.holds),
            other.run,
            other.about,
            named(&other.holds)
        )))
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
        let mut schedule = Schedule::new(&self.pool.layout, self.ticket.now(), free, taken);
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

    /// Gives what the ticket holds now. With none, it must take its number again.
    async fn pass_gate(&mut self) -> Result<Option<Hold>, QueueError> {
        if !self.ticket.move_to(&Place::Gate).await? {
            return Ok(None);
        }
        let Look { tickets, is_in_place } = self.ticket.look(&Place::Gate).await?;
        let view = self.take_in(&tickets);
        let is_alone = is_in_place && tickets.iter().filter(|ticket| ticket.place == Place::Gate).count() == 1;
        let Some(cards) = self.sure_turn(&view).filter(|_| is_alone) else { return Ok(None) };
        let hold = Hold::new(cards, self.terms.longest_hold.and_then(|hold| self.ticket.now().checked_add(hold).ok()));
        let place = Place::Holding(hold.clone());
        if !self.ticket.move_to(&place).await? {
            return Ok(None);
        }
        let Look { tickets, is_in_place } = self.ticket.look(&place).await?;
        Ok((is_in_place && self.ticket.rival_for(&hold.cards, &tickets).is_none()).then_some(hold))
    }

    /// For `require_all`.
    fn check_none_is_missing(&self) -> Result<(), Fault> {
        let is_missing =
            |card: &&Card| self.terms.require_all && self.knowledge.condition(card.id) == Condition::Unusable;
        match self.knowledge.surveyed().filter(is_missing).find_map(|card| Some((card.id, card.why_not_free()?))) {
            Some((id, why)) => Err(incomplete(&format!("card {id} is not free: {why}"))),
            None => Ok(()),
        }
    }

    fn report_skipped(&self, cards: Vec<Card>) {
        let wants_all = self.own.demand.most.is_none_or(|most| most >= self.own.pool.len());
        for card in cards.iter().chain(&self.terms.excluded) {
            let (cause, detail) = match (card.unhealthy.clone(), card.why_not_free()) {
                (Some(why), _) => (SkipCause::Unhealthy, why),
                (None, Some(why)) if wants_all && card.drained.is_none() => (SkipCause::BusyButWanted, why),
                (None, Some(why)) => (SkipCause::Busy, why),
                (None, None) => continue,
            };
            self.events.send(Event::CardSkipped { card: card.id, cause, detail });
        }
    }
}
