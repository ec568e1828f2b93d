//! The leases of a wrapped command. It takes a card when a container first needs it, and gives it back after the last.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    held_cards::{HeldCard, HeldCards, Missing, Wanted},
    machine::WrapMachine,
    ticket::Ticket,
};
use crate::{
    cards::{
        Card, CardId, Count, Kind, Pool, UseSampler, ids,
        queue::{Hold, LeaseRequest, LeaseTerms, Place, TicketInfo},
    },
    model::{
        cancel,
        event::Event,
        outcome::{Fault, Outcome},
    },
    plan::DEFAULT_CARD_WAIT,
};

/// The cards that one container has, or the command itself.
#[derive(Debug, Clone)]
pub struct Grant {
    pub pool: Pool,
    /// For [`Wanted::Named`], in the order of the names.
    pub cards: Vec<HeldCard>,
}

impl Grant {
    pub fn ids(&self) -> Vec<CardId> {
        self.cards.iter().map(|held| held.card.id).collect()
    }
}

pub struct CommandCards {
    machine: Arc<WrapMachine>,
    /// By the kind's name.
    held: Mutex<HashMap<String, HeldCards>>,
    leases: tokio::sync::Mutex<Vec<Lease>>,
    /// One request at a time stands in the queue, so that two for the same cards share a lease.
    turn: tokio::sync::Mutex<()>,
    has_released: Notify,
}

struct Lease {
    kind: String,
    ticket: Ticket,
    hold: Hold,
    since: Instant,
    /// Those of its cards that were given back before the rest.
    returned: Arc<Mutex<Vec<CardId>>>,
    _sampling: Option<AbortOnDropHandle<()>>,
}

/// How one wait in the queue has ended.
enum Wait {
    Leased(Vec<Card>, Hold),
    /// The command wants all cards, and has all that can be used.
    NoMoreCards,
    /// The command has given cards back meanwhile, so it needs others now.
    Outdated,
}

impl CommandCards {
    pub fn new(machine: Arc<WrapMachine>) -> Self {
        Self {
            machine,
            held: Mutex::default(),
            leases: Default::default(),
            turn: Default::default(),
            has_released: Notify::new(),
        }
    }

    /// Waits for the cards that the command lacks. The future must not be dropped: cancel `give_up` instead.
    pub async fn take(&self, pool: &Pool, wanted: &Wanted, give_up: &CancellationToken) -> Result<Grant, Outcome> {
        let grant = |cards| Grant { pool: pool.clone(), cards };
        let take_held = |held: &mut HeldCards, has_all: bool| {
            let has_all = has_all || held.ids().len() == pool.cards.len();
            held.take(wanted, &pool.layout, has_all)
        };
        if let Ok(cards) = self.with_held(&pool.kind, |held| take_held(held, false)) {
            return Ok(grant(cards));
        }
        let _turn = give_up.run_until_cancelled(self.turn.lock()).await.ok_or_else(given_up)?;
        loop {
            let has_released = self.has_released.notified();
            let (missing, held_ids) = match self.with_held(&pool.kind, |held| (take_held(held, false), held.ids())) {
                (Ok(cards), _) => return Ok(grant(cards)),
                (Err(missing), held_ids) => (missing, held_ids),
            };
            let new_cards = match self.lease(pool, missing, &held_ids, give_up, has_released).await? {
                Some(cards) => cards,
                None => continue,
            };
            let taken = self.with_held(&pool.kind, |held| {
                let has_all = held.ids() == held_ids;
                held.add(new_cards);
                take_held(held, has_all)
            });
            self.release_unused(&pool.kind).await;
            if let Ok(cards) = taken {
                return Ok(grant(cards));
            }
        }
    }

    /// No process of the grant's user may have the cards open.
    pub async fn give_back(&self, grant: &Grant) {
        self.with_held(&grant.pool.kind, |held| held.put_back(&grant.ids()));
        self.release_unused(&grant.pool.kind).await;
    }

    /// Gives back all cards. The command and its containers must have ended.
    pub async fn give_back_all(&self) {
        let leases = std::mem::take(&mut *self.leases.lock().await);
        for lease in leases {
            self.report_return(&lease, lease.hold.cards.clone());
            lease.ticket.close().await;
        }
    }

    /// Ends the leases in the run's record only. The watchdog frees the cards once their containers are gone.
    pub fn leave_to_watchdog(&self) {
        if let Ok(leases) = self.leases.try_lock() {
            leases.iter().for_each(|lease| self.report_return(lease, lease.hold.cards.clone()));
        }
    }

    fn with_held<T>(&self, kind: &Kind, work: impl FnOnce(&mut HeldCards) -> T) -> T {
        work(self.held.lock().unwrap().entry(kind.name.clone()).or_default())
    }

    /// Gives the cards of a new lease, or none if the machine has no more. None if what is missing has changed.
    async fn lease(
        &self,
        whole: &Pool,
        missing: Missing,
        held: &[CardId],
        give_up: &CancellationToken,
        has_released: impl Future<Output = ()>,
    ) -> Result<Option<Vec<Card>>, Outcome> {
        let mut pool = whole.clone();
        pool.leave_out_own_cards(held);
        let count = match missing {
            Missing::Any(count) => count,
            Missing::These(cards) => {
                pool.keep_only(&cards, "those that the container was made with");
                Count::Exactly(cards.len())
            }
        };
        let wants_the_rest = count == Count::All && !held.is_empty();
        if !wants_the_rest {
            pool.check_enough(&pool.cards, count)?;
        }
        let began = Instant::now();
        let terms = self.terms(count);
        let ticket = Ticket::open(&self.machine, &pool.kind, self.claimant(&terms, &pool)).await?;
        // The wait is not the command's time. But the end of a lease that it has already was promised to others.
        let _pause = held.is_empty().then(|| self.machine.context.clock.pause(DEFAULT_CARD_WAIT));
        let waited = tokio::select! {
            biased;
            () = give_up.cancelled() => Err(given_up()),
            () = has_released => Ok(Wait::Outdated),
            waited = self.wait(&ticket, &pool, &terms, wants_the_rest) => waited.map_err(Outcome::from),
        };
        let without_lease = match waited {
            Ok(Wait::Leased(cards, hold)) => {
                let lease = self.open_lease(ticket, pool, hold, began.elapsed());
                self.leases.lock().await.push(lease);
                return Ok(Some(cards));
            }
            Ok(Wait::NoMoreCards) => Ok(Some(Vec::new())),
            Ok(Wait::Outdated) => Ok(None),
            Err(outcome) => Err(outcome),
        };
        ticket.close().await;
        without_lease
    }

    fn terms(&self, count: Count) -> LeaseTerms {
        let context = &self.machine.context;
        let longest_hold = context.settings.timeout.map(|_| context.clock.left(Duration::ZERO) + cancel::EXIT);
        LeaseTerms { demand: count.into(), longest_hold, excluded: Vec::new() }
    }

    fn claimant(&self, terms: &LeaseTerms, pool: &Pool) -> TicketInfo {
        let context = &self.machine.context;
        let claimant = TicketInfo {
            run: context.run_id.clone(),
            about: context.about.clone(),
            priority: context.settings.priority,
            timeout_seconds: terms.longest_hold.map(|hold| hold.as_secs() + 1),
            ..TicketInfo::default()
        };
        claimant.with_demand(terms.demand, &ids(&pool.cards))
    }

    async fn wait(
        &self,
        ticket: &Ticket,
        pool: &Pool,
        terms: &LeaseTerms,
        wants_the_rest: bool,
    ) -> Result<Wait, Fault> {
        let context = &self.machine.context;
        let machine = &*self.machine.tools();
        if wants_the_rest {
            let mut rest = pool.refresh_with_retries(machine).await?;
            ticket.ledger.annotate(&mut rest).await?;
            if rest.iter().all(|card| card.unhealthy.is_some() || card.drained.is_some()) {
                return Ok(Wait::NoMoreCards);
            }
        }
        let request = LeaseRequest {
            pool,
            machine,
            terms,
            priority: context.settings.priority,
            require_all: false,
            wait: DEFAULT_CARD_WAIT,
            events: &context.events,
        };
        let (cards, hold) = request.acquire(&*ticket.ledger).await?;
        Ok(Wait::Leased(cards, hold))
    }

    fn open_lease(&self, ticket: Ticket, pool: Pool, hold: Hold, waited: Duration) -> Lease {
        let events = self.machine.context.events.clone();
        let kind = pool.kind.name.clone();
        events.send(Event::LeaseTaken { kind: kind.clone(), cards: hold.cards.clone(), waited });
        let returned = Arc::<Mutex<_>>::default();
        let has_tool = pool.is_surveyed();
        let sampler = UseSampler {
            pool,
            machine: self.machine.tools(),
            events,
            leased: hold.cards.clone(),
            returned: returned.clone(),
        };
        Lease { kind, ticket, hold, since: Instant::now(), returned, _sampling: has_tool.then(|| sampler.start()) }
    }

    async fn release_unused(&self, kind: &Kind) {
        let mut leases = self.leases.lock().await;
        let unused = self.with_held(kind, HeldCards::remove_unused);
        if unused.is_empty() {
            return;
        }
        self.has_released.notify_waiters();
        for lease in leases.iter_mut().filter(|lease| lease.kind == kind.name) {
            let freed = Vec::from_iter(lease.hold.cards.extract_if(.., |id| unused.contains(id)));
            if freed.is_empty() {
                continue;
            }
            lease.returned.lock().unwrap().extend(&freed);
            self.report_return(lease, freed);
            if !lease.hold.cards.is_empty() {
                // If this fails, they go with the rest.
                lease.ticket.ledger.move_to(&Place::Holding(lease.hold.clone())).await.ok();
            }
        }
        for lease in Vec::from_iter(leases.extract_if(.., |lease| lease.hold.cards.is_empty())) {
            lease.ticket.close().await;
        }
    }

    fn report_return(&self, lease: &Lease, cards: Vec<CardId>) {
        let context = &self.machine.context;
        let start = context.clock.offset(lease.since);
        context.events.send(Event::LeaseReturned { cards, start, held: lease.since.elapsed() });
    }
}

fn given_up() -> Outcome {
    Outcome::Cancelled("the wait for cards was cancelled".into())
}
