//! Takes cards for the phases that need them, checks them, and gives them back as soon as it can.

use std::time::Duration;

use tokio::time::Instant;

use super::{attempt::Attempt, launch::Launch};
use crate::{
    base::{text::brief, units::show_duration},
    devices::{Card, ids},
    model::{
        clock::Grace,
        event::Event,
        listener::Events,
        outcome::{FaultKind, Outcome},
    },
    runner::{AfterRelease, Allocation, CardSupply},
};

pub fn id_texts(cards: &[Card]) -> Vec<String> {
    cards.iter().map(|card| card.id.to_string()).collect()
}

impl Attempt<'_> {
    pub fn leased(&self) -> Vec<Card> {
        self.state.lock().unwrap().lease.as_ref().map(|lease| lease.cards.clone()).unwrap_or_default()
    }

    pub fn supply(&self) -> Option<&dyn CardSupply> {
        match &self.cards.as_ref()?.allocation {
            Allocation::OnRequest(supply) => Some(&**supply),
            Allocation::Fixed(_) => None,
        }
    }

    pub fn needs_cards(&self, phase: usize) -> bool {
        self.site.devices.as_ref().is_some_and(|devices| devices.needed[phase])
    }

    /// The variables that tell a script of `cards`, which are all or some of those leased.
    pub fn card_variables(&self, cards: &[Card]) -> indexmap::IndexMap<String, String> {
        let lease = &self.state.lock().unwrap().lease;
        self.site
            .with_cards(cards, lease.as_ref().is_some_and(|lease| lease.confined && lease.cards.len() == cards.len()))
    }

    /// Returns once the job holds cards that have passed their check.
    pub async fn take_cards(&self, grace: Grace) -> Result<(), Outcome> {
        let mut excluded = Vec::new();
        while self.state.lock().unwrap().lease.is_none() {
            if let Err(outcome) = self.wait_for_cards(&excluded, grace).await {
                self.state.lock().unwrap().denied_cards = true;

                return Err(outcome);
            }
            let unhealthy = self.guarded(grace, self.failing_check(&self.leased())).await?;
            if let Some(card) = unhealthy.first()
                && self.supply().is_none()
            {
                return Err(FaultKind::Device.because(card.health_message()).into());
            } else if !unhealthy.is_empty() {
                self.run.events.send(Event::CardCheckFailed { cards: ids(&unhealthy) });
                excluded.extend(unhealthy);
                self.give_cards_back(AfterRelease::RunPhases, grace).await?;
            }
        }
        Ok(())
    }

    async fn wait_for_cards(&self, excluded: &[Card], grace: Grace) -> Result<(), Outcome> {
        let plan = self.site.devices.as_ref().expect("a phase needs cards");
        let pause = self.run.clock.pause(plan.wait);
        self.allow(grace).await;
        let leased = match &self.cards.as_ref().expect("a phase needs cards").allocation {
            Allocation::OnRequest(supply) => self.guarded(grace, async { Ok(supply.lease(excluded).await?) }).await,
            Allocation::Fixed(lease) => Ok(lease.clone()),
        };
        drop(pause);
        self.allow(grace).await;

        let lease = leased?;
        self.run.events.send(Event::LeaseTaken {
            kind: plan.kind.name.clone(),
            cards: ids(&lease.cards),
            waited: lease.waited,
        });
        self.state.lock().unwrap().lease = Some(lease);
        Ok(())
    }

    /// After a cancel there is no time for this, and the cards go with the container in a moment.
    pub async fn give_cards_back(&self, after: AfterRelease, grace: Grace) -> Result<(), Outcome> {
        let Some(supply) = self.supply() else { return Ok(()) };
        let must_keep = self.run.cancel.outcome().is_some();
        if must_keep || self.state.lock().unwrap().lease.is_none() {
            return Ok(());
        }
        self.allow(grace).await;
        let released =
            self.guarded(Grace { cancel: Duration::ZERO, ..grace }, async { Ok(supply.release(after).await?) }).await;
        self.state.lock().unwrap().unfit |= released.is_err();
        self.close_lease(released?);
        self.allow(grace).await;
        Ok(())
    }

    /// Enters a lease that has ended into the result.
    pub fn close_lease(&self, ended: Instant) {
        let Some(lease) = self.state.lock().unwrap().lease.take() else { return };
        let (held, start) = (ended - lease.since, self.run.clock.offset(lease.since));
        self.run.events.send(Event::LeaseReturned { cards: ids(&lease.cards), start, held });
    }

    /// Lays a script's failure to its cards, if one of them turns out to be unhealthy.
    pub async fn blame_cards(&self, outcome: Outcome, cards: &[Card], grace: Grace) -> Outcome {
        let looking = async {
            let Some(all) = &self.cards else { return Ok(None) };
            let unhealthy = match all.pool.refresh(&*all.machine).await {
                Ok(now) => now.into_iter().find(|card| card.unhealthy.is_some() && ids(cards).contains(&card.id)),
                Err(fault) if fault.kind == FaultKind::Device => return Ok(Some(fault.reason)),
                Err(fault) => return Err(fault.into()),
            };
            let unhealthy =
                if unhealthy.is_some() { unhealthy } else { self.failing_check(cards).await?.into_iter().next() };
            Ok(unhealthy.as_ref().map(Card::health_message))
        };
        match self.guarded(grace, looking).await {
            Ok(Some(why)) => {
                FaultKind::Device.because(format!("{}, and {why}", outcome.reason().unwrap_or_default())).into()
            }
            _ => outcome,
        }
    }

    /// Those of `cards` that fail the kind's check, each with the reason.
    async fn failing_check(&self, cards: &[Card]) -> Result<Vec<Card>, Outcome> {
        let Some(together) = self.check(cards).await? else { return Ok(Vec::new()) };
        let mut unhealthy = Vec::new();
        if cards.len() > 1 {
            let alone = futures::future::try_join_all(cards.chunks(1).map(|card| self.check(card))).await?;
            unhealthy.extend(
                cards
                    .iter()
                    .zip(alone)
                    .filter(|(_, why)| why.is_some())
                    .map(|(card, unhealthy)| Card { unhealthy, ..card.clone() }),
            );
        }
        if unhealthy.is_empty() {
            unhealthy.extend(cards.iter().map(|card| Card { unhealthy: Some(together.clone()), ..card.clone() }));
        }
        Ok(unhealthy)
    }

    /// Runs the check where the phases run, told of `cards`. Gives its complaint.
    async fn check(&self, cards: &[Card]) -> Result<Option<String>, Outcome> {
        let Some((kind, script)) = self.site.kind.as_ref().and_then(|kind| Some((kind, kind.check.as_ref()?))) else {
            return Ok(None);
        };
        let (exec, mark) = (self.executor.exec_context(None).await?, self.new_mark());
        let env = self.card_variables(cards);
        let launch = Launch {
            exec: &exec,
            mark,
            script,
            prelude: kind.setup.clone(),
            shell: &[],
            workdir: None,
            env,
            path: Vec::new(),
            git: String::new(),
        };
        let mut running = launch.start(self.executor.shell(&exec.who).await?).await?;
        let idle_timeout = self.run.plan.config.limits.idle;
        let mut output = Events::ignored(self.run.events.secrets.clone()).output();
        let Ok(report) = tokio::time::timeout(idle_timeout, running.report(&mut output)).await else {
            // It may be stuck in the driver, and then it goes with the container.
            self.executor.stop(&exec, mark, Duration::ZERO).await.ok();
            return Ok(Some(format!("its check gave no answer for {} (limits.idle)", show_duration(idle_timeout))));
        };
        output.finish();
        let (code, last) = (report?.code, output.tail.lines().pop().map(|line| format!(": {}", brief(line.trim()))));
        Ok((code != 0).then(|| format!("its check exited with {code}{}", last.unwrap_or_default())))
    }
}
