//! The cards of one attempt: it takes them for the phases that need them, and gives them back as soon as it can.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use indexmap::IndexMap;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::health::{Answer, CardCheck, SharedSurvey, Silence};
use crate::{
    cards::{Card, CardId, Layout, UseSampler, ids, queue::LeaseTerms},
    job::active_job::ActiveJob,
    model::{
        clock::Grace,
        event::Event,
        outcome::{FaultKind, Outcome},
    },
    runner::{AfterRelease, Allocation, CardSupply, JobCards, Lease},
};

pub struct CardSession<'a> {
    job: &'a ActiveJob,
    /// Absent if the job wants none.
    cards: Option<JobCards>,
    lease: Option<Lease>,
    /// Those of the lease's cards that were given back before the rest.
    returned: Arc<Mutex<Vec<CardId>>>,
    /// The cards that this attempt has found to be bad, each with the reason as `unhealthy`.
    out_of_service: Mutex<Vec<Card>>,
    was_denied: bool,
    survey: SharedSurvey,
    /// Present under a lease, if the cards have a tool.
    sampling: Option<AbortOnDropHandle<()>>,
}

impl<'a> CardSession<'a> {
    pub fn new(job: &'a ActiveJob, cards: Option<JobCards>) -> Self {
        Self {
            job,
            cards,
            lease: None,
            returned: Arc::default(),
            out_of_service: Mutex::default(),
            was_denied: false,
            survey: SharedSurvey::default(),
            sampling: None,
        }
    }

    /// All that the job may get.
    pub fn pool(&self) -> &[Card] {
        self.cards.as_ref().map_or(&[], |cards| &cards.pool.cards)
    }

    /// Empty while the job holds none.
    pub fn leased(&self) -> &[Card] {
        self.lease.as_ref().map_or(&[], |lease| &lease.cards)
    }

    /// The leased cards that items can still be given.
    pub fn good(&self) -> Vec<Card> {
        let returned = self.returned.lock().unwrap();
        self.leased()
            .iter()
            .filter(|card| !returned.contains(&card.id) && !self.is_out_of_service(card.id))
            .cloned()
            .collect()
    }

    pub fn layout(&self) -> Layout {
        self.cards.as_ref().map(|cards| cards.pool.layout.clone()).unwrap_or_default()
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
        self.supply().is_some()
    }

    /// Whether the job has waited for cards in vain.
    pub fn was_denied(&self) -> bool {
        self.was_denied
    }

    /// The variables that tell a script of its `assigned` cards, which are all or some of those leased.
    pub fn variables(&self, assigned: &[Card]) -> IndexMap<String, String> {
        let sees_no_others =
            self.lease.as_ref().is_some_and(|lease| lease.confined && lease.cards.len() == assigned.len());
        self.job.site.with_cards(assigned, sees_no_others)
    }

    /// Cards that came with the place to run in are held already, so they are counted and checked at once.
    pub async fn take_if_fixed(&mut self) -> Result<(), Outcome> {
        let Some(JobCards { allocation: Allocation::Fixed(lease), .. }) = &self.cards else { return Ok(()) };
        self.open_lease(lease.clone());
        self.job.renew_deadline(Grace::NONE).await;
        match self.find_unhealthy(Grace::NONE).await?.first() {
            Some(card) => Err(FaultKind::Device.because(card.health_message()).into()),
            None => Ok(()),
        }
    }

    /// Returns once the job holds cards that have passed their check, or at once if it wants none.
    pub async fn take(&mut self, mut terms: LeaseTerms, grace: Grace) -> Result<(), Outcome> {
        while self.lease.is_none()
            && let Some(supply) = self.supply()
        {
            terms.excluded = self.out_of_service.lock().unwrap().clone();
            let lease = self.wait_for_lease(supply, &terms, grace).await;
            self.was_denied |= lease.is_err();
            self.open_lease(lease?);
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

    /// Does nothing if the cards cannot be given back now. They then go with the place to run in.
    pub async fn give_back(&mut self, after: AfterRelease, grace: Grace) -> Result<(), Outcome> {
        let Some(supply) = self.supply_to_release_to() else { return Ok(()) };
        self.job.renew_deadline(grace).await;
        let until_cancel = Grace { cancel: Duration::ZERO, ..grace };
        let released = self.job.interrupts.guard(until_cancel, supply.release(after)).await;
        self.close_lease(released.inspect_err(|_| self.job.mark_unusable())?);
        self.job.renew_deadline(grace).await;
        Ok(())
    }

    /// Gives back cards that no process is using. If that fails, they go with the rest.
    pub async fn give_back_some(&self, cards: &[CardId]) {
        let (Some(supply), Some(lease), [_, ..]) = (self.supply_to_release_to(), &self.lease, cards) else { return };
        let kept = Vec::from_iter(self.still_held(lease).into_iter().filter(|id| !cards.contains(id)));
        // A ticket must name a card.
        if !kept.is_empty() && self.job.interrupts.guard(Grace::NONE, supply.keep_only(&kept)).await.is_ok() {
            self.returned.lock().unwrap().extend(cards);
            self.report_return(lease, cards.to_vec(), Instant::now());
        }
    }

    /// Reports the end of the lease, if there is one.
    pub fn close_lease(&mut self, ended: Instant) {
        self.sampling = None;
        if let Some(lease) = self.lease.take() {
            self.report_return(&lease, self.still_held(&lease), ended);
            self.returned.lock().unwrap().clear();
        }
    }

    fn still_held(&self, lease: &Lease) -> Vec<CardId> {
        let returned = self.returned.lock().unwrap();
        ids(&lease.cards).into_iter().filter(|id| !returned.contains(id)).collect()
    }

    fn report_return(&self, lease: &Lease, cards: Vec<CardId>, ended: Instant) {
        let start = self.job.clock.offset(lease.since);
        self.job.events.send(Event::LeaseReturned { cards, start, held: ended - lease.since });
    }

    /// Those of a failed script's cards that are known to be unhealthy.
    pub async fn diagnose(&self, assigned: &[Card], grace: Grace) -> Vec<Card> {
        let Some(JobCards { pool, machine, .. }) = &self.cards else { return Vec::new() };
        let looking = async {
            let mut now = match self.survey.ask(pool, &**machine).await {
                Answer::Cards(now) => now,
                Answer::Failed(fault) if fault.kind == FaultKind::Device => {
                    assigned.iter().map(|card| Card { unhealthy: Some(fault.reason.clone()), ..card.clone() }).collect()
                }
                Answer::Failed(fault) => return Err(Outcome::from(fault)),
                Answer::Silence => {
                    self.job.events.send(Event::HealthUnknown { waited: machine.idle_timeout() });
                    Vec::new()
                }
            };
            now.retain(|card| card.unhealthy.is_some() && ids(assigned).contains(&card.id));
            if !now.is_empty() {
                return Ok(now);
            }
            self.check(Silence::ProvesNothing).find_unhealthy(assigned).await
        };
        self.job.interrupts.guard(grace, looking).await.unwrap_or_default()
    }

    fn supply(&self) -> Option<&dyn CardSupply> {
        match &self.cards.as_ref()?.allocation {
            Allocation::OnRequest(supply) => Some(&**supply),
            Allocation::Fixed(_) => None,
        }
    }

    /// None if there is nothing to release. After a cancel there is no time for it either.
    fn supply_to_release_to(&self) -> Option<&dyn CardSupply> {
        if self.lease.is_none() || self.job.interrupts.is_cancelled() { None } else { self.supply() }
    }

    /// The wait is not the job's time.
    async fn wait_for_lease(
        &self,
        supply: &dyn CardSupply,
        terms: &LeaseTerms,
        grace: Grace,
    ) -> Result<Lease, Outcome> {
        let longest_wait = self.job.site.devices.as_ref().map_or(Duration::ZERO, |devices| devices.wait);
        let pause = self.job.clock.pause(longest_wait);
        self.job.renew_deadline(grace).await;
        let lease = self.job.interrupts.guard(grace, supply.lease(terms)).await;
        drop(pause);
        self.job.renew_deadline(grace).await;
        lease
    }

    fn kind_name(&self) -> String {
        self.cards.as_ref().map(|cards| cards.pool.kind.name.clone()).unwrap_or_default()
    }

    fn open_lease(&mut self, lease: Lease) {
        self.job.events.send(Event::LeaseTaken {
            kind: self.kind_name(),
            cards: ids(&lease.cards),
            waited: lease.waited,
        });
        if let Some(JobCards { pool, machine, .. }) = &self.cards
            && lease.cards.iter().any(|card| pool.is_listed_by_tool(card.id))
        {
            let sampler = UseSampler {
                pool: pool.clone(),
                machine: machine.clone(),
                events: self.job.events.clone(),
                leased: ids(&lease.cards),
                returned: self.returned.clone(),
            };
            self.sampling = Some(sampler.start());
        }
        self.lease = Some(lease);
    }

    async fn find_unhealthy(&self, grace: Grace) -> Result<Vec<Card>, Outcome> {
        self.job.interrupts.guard(grace, self.check(Silence::Fails).find_unhealthy(self.leased())).await
    }

    fn check(&self, silence: Silence) -> CardCheck<'_> {
        CardCheck { job: self.job, session: self, silence }
    }
}
