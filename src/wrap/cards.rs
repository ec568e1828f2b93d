//! The leases of a wrapped command. It takes a card when a container first needs it, and gives it back after the last.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    held_cards::{HeldCard, HeldCards, Missing, Wanted},
    machine::LazyMachine,
};
use crate::{
    cards::{Card, CardId, CardPool, Count, Kind, ids, named, queue::LeaseTerms},
    machine::{Lease, Tenant},
    model::{Event, Outcome, cancel},
    plan::DEFAULT_CARD_WAIT,
};

/// The cards that one container has, or the command itself.
#[derive(Debug, Clone)]
pub struct Grant {
    pub pool: CardPool,
    /// For [`Wanted::Named`], in the order of the names.
    pub cards: Vec<HeldCard>,
}

impl Grant {
    pub fn ids(&self) -> Vec<CardId> {
        self.cards.iter().map(|held| held.card.id).collect()
    }
}

pub struct CommandCards {
    machine: Arc<LazyMachine>,
    tenant: Tenant,
    /// By the kind's name.
    held: Mutex<HashMap<String, HeldCards>>,
    /// Each with its kind's name.
    leases: tokio::sync::Mutex<Vec<(String, Lease)>>,
    /// One request at a time stands in the queue, so that two for the same cards share a lease.
    turn: tokio::sync::Mutex<()>,
    has_released: Notify,
}

impl CommandCards {
    pub fn new(machine: Arc<LazyMachine>, tenant: Tenant) -> Self {
        Self {
            machine,
            tenant,
            held: Mutex::default(),
            leases: Default::default(),
            turn: Default::default(),
            has_released: Notify::new(),
        }
    }

    /// Waits for the cards that the command lacks.
    pub async fn take(&self, pool: &CardPool, wanted: &Wanted, give_up: &CancellationToken) -> Result<Grant, Outcome> {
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

    pub fn is_empty(&self) -> bool {
        self.held.lock().unwrap().values().all(|held| held.ids().is_empty())
    }

    /// Those of `--devices`.
    pub fn own(&self, kind: &Kind) -> Vec<Card> {
        self.with_held(kind, |held| held.own())
    }

    /// No process of the grant's user may have the cards open.
    pub async fn give_back(&self, grant: &Grant) {
        self.with_held(&grant.pool.kind, |held| held.put_back(&grant.ids()));
        self.release_unused(&grant.pool.kind).await;
    }

    /// The tickets stay until the run's journal is undone, which removes the command's containers first.
    pub async fn abandon(&self) {
        self.leases.lock().await.clear();
    }

    fn with_held<T>(&self, kind: &Kind, work: impl FnOnce(&mut HeldCards) -> T) -> T {
        work(self.held.lock().unwrap().entry(kind.name.clone()).or_default())
    }

    /// Gives the cards of a new lease, or none if the machine has no more. None if what is missing has changed.
    async fn lease(
        &self,
        whole: &CardPool,
        missing: Missing,
        held: &[CardId],
        give_up: &CancellationToken,
        has_released: impl Future<Output = ()>,
    ) -> Result<Option<Vec<Card>>, Outcome> {
        if let Some(limit) = whole.limit() {
            let (kind, cards) = (&whole.kind.name, named(&ids(&whole.cards)));
            self.machine
                .run
                .events
                .send(Event::ClientTold(format!("devices: it may use only {kind} {cards}, by {limit}")));
        }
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
        let LazyMachine { settings, run, .. } = &*self.machine;
        let machine = self.machine.machine();
        let terms = LeaseTerms {
            demand: count.into(),
            longest_hold: settings.timeout.map(|_| run.clock.left(Duration::ZERO) + cancel::EXIT),
            priority: settings.priority,
            wait: DEFAULT_CARD_WAIT,
            ..LeaseTerms::default()
        };
        let leasing = async {
            if wants_the_rest {
                let mut rest = pool.refresh_with_retries(&*machine.shell).await?;
                machine.annotate(&pool.kind, &mut rest).await?;
                if rest.iter().all(|card| card.unhealthy.is_some() || card.drained.is_some()) {
                    return Ok(None);
                }
            }
            Box::pin(machine.lease(&self.tenant, &pool, &terms)).await.map(Some)
        };
        // The wait is not the command's time. But the end of a lease that it has already was promised to others.
        let pause = held.is_empty().then(|| run.clock.pause(DEFAULT_CARD_WAIT));
        let lease = tokio::select! {
            biased;
            () = give_up.cancelled() => return Err(given_up()),
            () = has_released => return Ok(None),
            lease = leasing => lease?,
        };
        drop(pause);
        // If jobrun is suspended, a waiter then ends the command. An agent must outlive its job's cards.
        if !settings.is_agent {
            run.clock.set_kill_time(run.clock.left(Duration::ZERO) + cancel::EXIT);
        }
        let cards = Vec::from_iter(lease.iter().flat_map(|lease| lease.cards.clone()));
        self.leases.lock().await.extend(lease.map(|lease| (pool.kind.name.clone(), lease)));
        Ok(Some(cards))
    }

    async fn release_unused(&self, kind: &Kind) {
        let mut leases = self.leases.lock().await;
        let unused = self.with_held(kind, HeldCards::remove_unused);
        if unused.is_empty() {
            return;
        }
        self.has_released.notify_waiters();
        for (_, lease) in leases.iter().filter(|(its_kind, _)| *its_kind == kind.name) {
            let (freed, kept): (Vec<_>, Vec<_>) = lease.held().into_iter().partition(|id| unused.contains(id));
            if !freed.is_empty() {
                lease.shrink(&kept).await;
            }
        }
        leases.retain(|(_, lease)| !lease.held().is_empty());
    }
}

fn given_up() -> Outcome {
    Outcome::Cancelled("the wait for cards was cancelled".into())
}
