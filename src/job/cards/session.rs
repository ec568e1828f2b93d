//! The cards of one attempt: it takes them for the phases that need them, and gives them back as soon as it can.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use indexmap::IndexMap;

use super::health::{Answer, CardCheck, SharedSurvey, Silence};
use crate::{
    cards::{Card, CardId, CardPool, Layout, ids, queue::LeaseTerms},
    job::active_job::ActiveJob,
    machine::Lease,
    model::{Event, FaultKind, Grace, Outcome},
    runner::{AfterRelease, Allocation, CardNeed, CardSupply, JobCards},
    shell::Shell,
};

pub struct CardSession<'a> {
    job: &'a ActiveJob,
    /// Absent if the job wants none.
    pool: Option<(CardPool, Arc<dyn Shell>)>,
    /// Absent also if the cards came with the place to run in.
    supply: Option<Box<dyn CardSupply>>,
    lease: Option<Lease>,
    /// The cards that this attempt has found to be bad, each with the reason as `unhealthy`.
    out_of_service: Mutex<Vec<Card>>,
    was_denied: bool,
    survey: SharedSurvey,
}

impl<'a> CardSession<'a> {
    pub fn new(job: &'a ActiveJob, cards: Option<JobCards>) -> Self {
        let (pool, allocation) = cards.map(|JobCards { pool, shell, allocation }| ((pool, shell), allocation)).unzip();
        let (supply, lease) = match allocation {
            Some(Allocation::OnRequest(supply)) => (Some(supply), None),
            Some(Allocation::Fixed(lease)) => (None, Some(lease)),
            None => (None, None),
        };
        if supply.is_none() {
            job.card_need.send_replace(CardNeed::Met);
        }
        Self {
            job,
            pool,
            supply,
            lease,
            out_of_service: Mutex::default(),
            was_denied: false,
            survey: SharedSurvey::default(),
        }
    }

    /// All that the job may get.
    pub fn pool(&self) -> &[Card] {
        self.pool.as_ref().map_or(&[], |(pool, _)| &pool.cards)
    }

    /// Whether the job can open its leased cards and no others.
    pub fn is_confined(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.confined)
    }

    /// Empty while the job holds none.
    pub fn leased(&self) -> &[Card] {
        self.lease.as_ref().map_or(&[], |lease| &lease.cards)
    }

    /// The leased cards that items can still be given.
    pub fn good(&self) -> Vec<Card> {
        let held = self.lease.as_ref().map(Lease::held).unwrap_or_default();
        self.leased()
            .iter()
            .filter(|card| held.contains(&card.id) && !self.is_out_of_service(card.id))
            .cloned()
            .collect()
    }

    pub fn layout(&self) -> Layout {
        self.pool.as_ref().map(|(pool, _)| pool.layout.clone()).unwrap_or_default()
    }

    pub fn is_out_of_service(&self, card: CardId) -> bool {
        ids(&self.out_of_service.lock().unwrap()).contains(&card)
    }

    /// This attempt uses these cards no more. Returns whether that is new for any of them.
    pub fn take_out_of_service(&self, cards: &[Card]) -> bool {
        let new = Vec::from_iter(cards.iter().filter(|card| !self.is_out_of_service(card.id)).cloned());
        let Some(first) = new.first() else { return false };
        let why = first.unhealthy.clone().unwrap_or_default();
        self.job.events.send(Event::CardsSetAside { kind: self.kind_name(), cards: ids(&new), why });
        self.out_of_service.lock().unwrap().extend(new);
        true
    }

    /// Whether cards can be given back, and others taken.
    pub fn can_change(&self) -> bool {
        self.supply.is_some()
    }

    /// Whether the job has waited for cards in vain.
    pub fn was_denied(&self) -> bool {
        self.was_denied
    }

    /// The variables that tell a script of its `assigned` cards, which are all or some of those leased.
    pub fn variables(&self, assigned: &[Card]) -> IndexMap<String, String> {
        self.job.runner_plan.with_cards(assigned, self.is_confined() && self.leased().len() == assigned.len())
    }

    /// Cards that came with the place to run in are held already, so they are checked at once.
    pub async fn check_if_fixed(&self) -> Result<(), Outcome> {
        if self.lease.is_none() {
            return Ok(());
        }
        self.job.renew_deadline(Grace::NONE).await;
        match self.find_unhealthy(Grace::NONE).await?.first() {
            Some(card) => Err(FaultKind::Device.because(card.health_message()).into()),
            None => Ok(()),
        }
    }

    /// Returns once the job holds cards that have passed their check, or at once if it wants none.
    pub async fn take(&mut self, mut terms: LeaseTerms, grace: Grace) -> Result<(), Outcome> {
        while self.lease.is_none()
            && let Some(supply) = self.supply.as_deref()
        {
            terms.excluded = self.out_of_service.lock().unwrap().clone();
            self.job.card_need.send_replace(CardNeed::Now(terms.clone()));
            let lease = self.wait_for_lease(supply, &terms, grace).await;
            self.job.card_need.send_replace(CardNeed::Met);
            self.was_denied |= lease.is_err();
            self.lease = Some(lease?);
            let unhealthy = self.find_unhealthy(grace).await?;
            if !unhealthy.is_empty() {
                self.job.events.send(Event::CardCheckFailed {
                    cards: ids(&unhealthy),
                    why: unhealthy[0].unhealthy.clone().unwrap_or_default(),
                });
                self.out_of_service.lock().unwrap().extend(unhealthy);
                self.give_back(AfterRelease::RunPhases, grace).await?;
            }
        }
        Ok(())
    }

    /// Fails if the job can never have the cards of `need`. If it holds fewer, it gives them back, so that it can take more.
    pub async fn make_room_for(&mut self, need: &LeaseTerms, grace: Grace) -> Result<(), Outcome> {
        let Some((pool, _)) = &self.pool else { return Ok(()) };
        need.check_enough(pool, pool.cards.clone())?;
        if (1..need.demand.least).contains(&self.leased().len()) {
            self.give_back(AfterRelease::RunPhases, grace).await?;
        }
        Ok(())
    }

    /// Does nothing if the cards cannot be given back now. They then go with the place to run in.
    pub async fn give_back(&mut self, after: AfterRelease, grace: Grace) -> Result<(), Outcome> {
        self.job.card_need.send_replace(CardNeed::Met);
        let Some((supply, lease)) = self.releasable() else { return Ok(()) };
        self.job.renew_deadline(grace).await;
        let until_cancel = Grace { cancel: Duration::ZERO, ..grace };
        self.job
            .interrupts
            .guard(until_cancel, supply.release(lease, after))
            .await
            .inspect_err(|_| self.job.mark_unusable())?;
        self.lease = None;
        self.job.renew_deadline(grace).await;
        Ok(())
    }

    /// Gives back cards that no process is using. If that fails, they go with the rest.
    pub async fn give_back_some(&self, cards: &[CardId]) {
        let (Some((supply, lease)), [_, ..]) = (self.releasable(), cards) else { return };
        let kept = Vec::from_iter(lease.held().into_iter().filter(|id| !cards.contains(id)));
        // The last cards go back only once the processes that were left running have ended.
        if !kept.is_empty() {
            self.job.interrupts.guard(Grace::NONE, supply.keep_only(lease, &kept)).await.ok();
        }
    }

    /// For when all the job's processes are gone.
    pub async fn release_after_halt(&mut self) {
        if let Some(lease) = self.lease.take() {
            lease.release().await;
        }
    }

    /// Those of a failed script's cards that are known to be unhealthy.
    pub async fn diagnose(&self, assigned: &[Card], grace: Grace) -> Vec<Card> {
        let Some((pool, shell)) = &self.pool else { return Vec::new() };
        let looking = async {
            let mut now = match self.survey.ask(pool, &**shell).await {
                Answer::Cards(now) => now,
                Answer::Failed(fault) if fault.kind == FaultKind::Device => {
                    assigned.iter().map(|card| Card { unhealthy: Some(fault.reason.clone()), ..card.clone() }).collect()
                }
                Answer::Failed(fault) => return Err(Outcome::from(fault)),
                Answer::Silence => {
                    self.job.events.send(Event::HealthUnknown { waited: shell.idle_timeout() });
                    Vec::new()
                }
            };
            now.retain(|card| card.unhealthy.is_some() && ids(assigned).contains(&card.id));
            if !now.is_empty() {
                return Ok(now);
            }
            self.check(assigned, Silence::ProvesNothing).await
        };
        self.job.interrupts.guard(grace, looking).await.unwrap_or_default()
    }

    /// None if there is nothing to release. After a cancel there is no time for it either.
    fn releasable(&self) -> Option<(&dyn CardSupply, &Lease)> {
        self.supply.as_deref().zip(self.lease.as_ref()).filter(|_| !self.job.interrupts.is_cancelled())
    }

    /// The wait is not the job's time.
    async fn wait_for_lease(
        &self,
        supply: &dyn CardSupply,
        terms: &LeaseTerms,
        grace: Grace,
    ) -> Result<Lease, Outcome> {
        let longest_wait = self.job.runner_plan.devices.as_ref().map_or(Duration::ZERO, |devices| devices.wait);
        let pause = self.job.clock.pause(longest_wait);
        self.job.renew_deadline(grace).await;
        let lease = self.job.interrupts.guard(grace, supply.lease(terms)).await;
        drop(pause);
        self.job.renew_deadline(grace).await;
        lease
    }

    fn kind_name(&self) -> String {
        self.pool.as_ref().map(|(pool, _)| pool.kind.name.clone()).unwrap_or_default()
    }

    async fn find_unhealthy(&self, grace: Grace) -> Result<Vec<Card>, Outcome> {
        self.job.interrupts.guard(grace, self.check(self.leased(), Silence::Fails)).await
    }

    async fn check(&self, cards: &[Card], silence: Silence) -> Result<Vec<Card>, Outcome> {
        CardCheck { job: self.job, variables: &|assigned| self.variables(assigned), silence }
            .find_unhealthy(cards)
            .await
    }
}
