//! A runner that the job may go to, and what is known of its machine.

use std::sync::Arc;

use tokio::sync::{OnceCell, watch};

use crate::{
    cards::{
        Card, CardId, CardPool, Drain,
        placement::{Announcement, Backlog, Load, Obstacle, usable_cards},
        queue::{Demand, LeaseTerms, TicketInfo},
    },
    job::job_run::JobRun,
    model::Fault,
    plan::{DevicePlan, Plan, RunnerPlan},
    run::Run,
    runner::{Connector, OwnAnnouncement, QueueAccess},
    spec::config::NamedRunner,
};

/// No machine has more cards.
const MAX_GUESS: CardId = 256;

pub struct Candidate {
    pub runner: NamedRunner,
    run: Arc<Run>,
    plan: Arc<Plan>,
    connector: Arc<dyn Connector>,
    /// It holds None for a cluster.
    contact: OnceCell<Option<Contact>>,
    answer: watch::Sender<Answer>,
}

struct Contact {
    queue: Arc<dyn QueueAccess>,
    /// What the job wants on this machine.
    devices: Option<DevicePlan>,
}

/// It comes in parts, since the engine is much quicker than the vendor's tool.
#[derive(Clone, Default)]
struct Answer {
    failure: Option<Fault>,
    backlog: Option<Backlog>,
    drains: Vec<Drain>,
    cards: Option<Result<CardPool, Fault>>,
    is_complete: bool,
}

/// When to ask the vendor's tool.
#[derive(Clone, Copy, PartialEq)]
pub enum Survey {
    Always,
    /// Enough for a runner that is compared with no other. The attempt itself finds unhealthy cards before the build.
    IfDrained,
}

#[derive(Debug, Clone)]
pub enum Prospect {
    /// As far as is known, the job can run there. A cluster tells no load.
    Open(Option<Load>),
    Blocked(Obstacle),
    /// Its engine or its vendor's tool has failed to answer, for this reason.
    Silent(String),
}

impl Candidate {
    pub fn new(run: &JobRun, runner: &NamedRunner) -> Self {
        Self {
            runner: runner.clone(),
            run: run.run.clone(),
            plan: run.plan.clone(),
            connector: run.connector.clone(),
            contact: OnceCell::new(),
            answer: watch::Sender::default(),
        }
    }

    async fn contact(&self) -> Result<Option<&Contact>, Fault> {
        let reach = async || {
            let Some(queue) = self.connector.reach_queue(&self.runner, &self.run).await? else { return Ok(None) };
            // If the job's values are wrong, the attempt will say so.
            let runner_plan = RunnerPlan::new(&self.plan, &self.runner, Some(&queue.host())).ok();
            Ok(Some(Contact { queue, devices: runner_plan.and_then(|runner_plan| runner_plan.devices) }))
        };
        self.contact.get_or_try_init(reach).await.map(Option::as_ref)
    }

    fn known_contact(&self) -> Option<&Contact> {
        self.contact.get()?.as_ref()
    }

    /// It forgets the last answer at once. Each part of the new one counts as soon as it has come.
    pub fn ask(self: &Arc<Self>, survey: Survey) -> impl Future<Output = ()> + Send + use<> {
        self.answer.send_replace(Answer::default());
        let candidate = self.clone();
        async move {
            let failure = candidate.collect_answer(survey).await.err();
            candidate.answer.send_modify(|answer| {
                answer.failure = failure;
                answer.is_complete = true;
            });
        }
    }

    async fn collect_answer(&self, survey: Survey) -> Result<(), Fault> {
        let Some(Contact { queue, devices }) = self.contact().await? else { return Ok(()) };
        let kind = devices.as_ref().map(|devices| &*devices.kind);
        let (before, drains) = tokio::try_join!(queue.backlog(kind), self.drains())?;
        self.answer.send_modify(|answer| {
            answer.backlog = Some(before.clone());
            answer.drains.clone_from(&drains);
        });
        let Some(devices) = devices else { return Ok(()) };
        if survey == Survey::IfDrained && drains.is_empty() {
            return Ok(());
        }
        let mut cards = queue.cards(devices).await;
        let after = queue.backlog(kind).await?;
        for card in cards.iter_mut().flat_map(|pool| &mut pool.cards) {
            // Its holder is in the backlog. Only what else uses a card makes it unusable.
            if before.holds(card.id) || after.holds(card.id) {
                card.busy = None;
            }
        }
        self.answer.send_modify(|answer| {
            answer.backlog = Some(after);
            answer.cards = Some(cards);
        });
        Ok(())
    }

    /// Resolves when the runner has answered in full, with true, or has failed to.
    pub async fn answered(&self) -> bool {
        let mut answers = self.answer.subscribe();
        answers.wait_for(|answer| answer.is_complete).await.is_ok_and(|answer| answer.failure.is_none())
    }

    /// Those of the job's kind.
    pub async fn drains(&self) -> Result<Vec<Drain>, Fault> {
        match self.contact().await? {
            Some(Contact { queue, devices: Some(devices) }) => queue.drains(&devices.kind).await,
            _ => Ok(Vec::new()),
        }
    }

    /// Asks again who else is there. Gives the number for an announcement, or None if the runner has gone silent.
    pub async fn refresh_backlog(&self) -> Option<u64> {
        let Contact { queue, devices } = self.known_contact()?;
        let backlog = queue.backlog(devices.as_ref().map(|devices| &*devices.kind)).await;
        let number = backlog.as_ref().ok().map(|backlog| backlog.next_number);
        self.answer.send_modify(|answer| match backlog {
            Ok(backlog) => answer.backlog = Some(backlog),
            Err(fault) => answer.failure = Some(fault),
        });
        number
    }

    /// What the job will ask for there, if one of its items needs `widest` cards. None if it wants no cards.
    pub fn terms(&self, widest: usize) -> Option<LeaseTerms> {
        let terms = self.known_contact()?.devices.as_ref()?.terms_to_start();
        let demand = Demand { least: terms.demand.least.max(widest), widest, ..terms.demand };
        Some(LeaseTerms { demand, ..terms })
    }

    /// From as much of the answer as has come.
    pub fn prospect(&self, terms: Option<&LeaseTerms>) -> Prospect {
        let answer = self.answer.borrow();
        let (contact, backlog) = match (&answer.failure, self.known_contact(), &answer.backlog) {
            (Some(fault), ..) => return Prospect::Silent(fault.reason.clone()),
            (None, Some(contact), Some(backlog)) => (contact, backlog),
            _ if answer.is_complete => return Prospect::Open(None),
            _ => return Prospect::Silent("it has not answered in time".into()),
        };
        let cpus = contact.queue.host().cpus;
        let Some((terms, devices)) = terms.zip(contact.devices.as_ref()) else {
            return Prospect::Open(Some(Load::without_cards(backlog, cpus)));
        };
        let load = match &answer.cards {
            Some(Ok(pool)) => match Obstacle::find(terms, pool) {
                Some(obstacle) => return Prospect::Blocked(obstacle),
                None => Load::new(terms, &usable_cards(pool), backlog, cpus),
            },
            Some(Err(fault)) => return Prospect::Silent(fault.reason.clone()),
            None => match guess_cards(devices, terms, backlog, &answer.drains) {
                Ok(cards) => Load::new(terms, &cards, backlog, cpus).into_guess(),
                Err(obstacle) => return Prospect::Blocked(obstacle),
            },
        };
        Prospect::Open(Some(load))
    }

    /// None unless the runner has answered.
    pub async fn announce(&self, terms: Option<&LeaseTerms>) -> Option<Result<Box<dyn OwnAnnouncement>, Fault>> {
        let Contact { queue, devices } = self.known_contact()?;
        let mut announcement = Announcement::default();
        if let Some((devices, terms)) = devices.as_ref().zip(terms) {
            let surveyed = self.answer.borrow().cards.iter().flatten().map(usable_cards).next();
            announcement.kind = Some(devices.kind.name.clone());
            announcement.info = TicketInfo {
                run: self.run.id.clone(),
                pool: surveyed.or(devices.listed.clone()).unwrap_or_default(),
                demand: terms.demand,
                priority: terms.priority,
                ..TicketInfo::default()
            };
        }
        Some(queue.announce(&announcement).await)
    }
}

/// The usable cards, without the vendor's tool. That is slowest on an idle machine, whose driver must start first.
fn guess_cards(
    devices: &DevicePlan,
    terms: &LeaseTerms,
    backlog: &Backlog,
    drains: &[Drain],
) -> Result<Vec<CardId>, Obstacle> {
    let least = terms.demand.least;
    let known = devices.listed.clone().unwrap_or_else(|| backlog.known_cards());
    // A machine of which too little is known is taken to have just enough.
    let is_known = known.len() >= least;
    let ids = if is_known { known } else { (0..MAX_GUESS).collect() };
    let mut cards = Vec::from_iter(ids.into_iter().map(Card::numbered));
    Drain::mark(drains, &devices.kind, &mut cards);
    let mut usable = Vec::from_iter(cards.iter().filter(|card| card.drained.is_none()).map(|card| card.id));
    if !is_known {
        usable.truncate(least);
    }
    match Obstacle::of_drains(&cards) {
        Some(obstacle) if usable.len() < least => Err(obstacle),
        _ => Ok(usable),
    }
}
