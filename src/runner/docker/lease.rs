//! Gives the job's container its cards, and takes them away again.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;

use super::{
    executor::DockerExecutor,
    job_container::JobContainer,
    replace::Replacer,
    save::{QUICK_SAVE_SEARCH, Saved, Saver},
    template::ContainerTemplate,
};
use crate::{
    base::show_duration,
    cards::{
        CardId, count_from_zero,
        queue::{Hold, LeaseTerms, Place},
    },
    machine::{Lease, Tenant},
    model::{CardChange, Events, Fault},
    plan::RunnerPlan,
    runner::{
        context::Context,
        contract::{AfterRelease, AvailableCards, CardSupply},
        left_processes,
    },
    shell::Mark,
};

pub struct DockerCards {
    runner_plan: Arc<RunnerPlan>,
    available: AvailableCards,
    tenant: Tenant,
    executor: Arc<DockerExecutor>,
    saver: Saver,
    replacer: Replacer,
    marks: Mark,
    events: Events,
}

impl DockerCards {
    pub fn new(
        available: AvailableCards,
        image: &str,
        template: ContainerTemplate,
        executor: Arc<DockerExecutor>,
        context: &Context,
    ) -> Self {
        let saver = Saver { factory: template.factory.clone(), executor: executor.clone(), context: context.clone() };
        Self {
            runner_plan: template.runner_plan.clone(),
            replacer: Replacer::new(template, executor.clone(), saver.clone(), context.events.clone()),
            marks: context.marks,
            events: context.events.clone(),
            tenant: context.tenant(Some(image)),
            available,
            executor,
            saver,
        }
    }

    async fn end_left_processes(&self, change: CardChange) -> Result<(), Fault> {
        if !self.executor.has_run_anything().await {
            return Ok(());
        }
        let program = left_processes::stop_program(self.marks);
        let (answer, listing) = self.executor.container().tether.spawn(Some("0"), &program).await?.finish().await;
        left_processes::report(&listing, change, &self.events);
        // Root can see them all, but without CAP_KILL only their own user can end them.
        if answer == "gone" { Ok(()) } else { self.executor.end_all_phases().await }
    }

    /// Saving the files can be slow, so it comes before the cards do.
    async fn save_for_lease(&self) -> Result<Saved, Fault> {
        let began = Instant::now();
        // Whatever cannot be ended now goes with the container.
        self.end_left_processes(CardChange::Take).await.ok();
        let saved = self.saver.save(&self.executor.container()).await?;
        if self.executor.has_run_anything().await {
            self.note_time("saved its files", began);
        }
        Ok(saved)
    }

    /// Makes the cards that the ticket holds usable, and gives each its ordinal. With `saved`, that takes a new container.
    async fn equip(&self, lease: &mut Lease, saved: Option<Saved>) -> Result<(), Fault> {
        let began = Instant::now();
        lease.confined = saved.is_some();
        let cards = &mut lease.cards;
        if let Some(saved) = saved {
            let old = self.executor.container();
            self.replacer.take_over(&old, saved, cards).await?;
            old.tether.hang_up().await;
            self.note_time("replaced by one with cards", began);
            count_from_zero(cards);
        } else if self.available.pool.kind.numbers_by_id() {
            cards.iter_mut().for_each(|card| card.ordinal = card.id);
        }
        self.name_as_holder(lease.hold()).await
    }

    /// Gives the job's container a holder's name too.
    async fn name_as_holder(&self, hold: Hold) -> Result<(), Fault> {
        let container = &self.executor.container().tether;
        let name = Place::Holding(hold).name(&self.available.pool.kind.name, container.short_id());
        container.rename(name).await.map(drop)
    }

    /// Frees the cards first, and saves the files from the stopped container afterwards.
    ///
    /// Meanwhile an interim container keeps the workspace mounted, and holds the files that were in memory.
    async fn stop_then_replace(&self, old: &Arc<JobContainer>, lease: &Lease) -> Result<(), Fault> {
        let starting_interim = async { self.replacer.take_over(old, self.saver.save_volumes(old).await?, &[]).await };
        let (saving, ()) = tokio::try_join!(self.saver.begin(old, QUICK_SAVE_SEARCH), starting_interim)?;
        old.tether.release().await;
        lease.release().await;
        let interim = self.executor.container();
        self.replacer.take_over(&interim, self.saver.finish(saving).await?, &[]).await?;
        tokio::join!(interim.tether.hang_up(), old.tether.remove());
        Ok(())
    }

    async fn replace_without_cards(&self, old: &Arc<JobContainer>) -> Result<(), Fault> {
        self.replacer.take_over(old, self.saver.save(old).await?, &[]).await
    }

    fn note_time(&self, done: &str, began: Instant) {
        self.events.note(format!("container: {done} in {}", show_duration(began.elapsed())));
    }
}

#[async_trait]
impl CardSupply for DockerCards {
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault> {
        let saved = if self.runner_plan.is_confined() { Some(self.save_for_lease().await?) } else { None };
        let mut lease = self.available.machine.lease(&self.tenant, &self.available.pool, terms).await?;
        if let Err(fault) = self.equip(&mut lease, saved).await {
            self.release(&lease, AfterRelease::RunPhases).await.ok();
            return Err(fault);
        }
        Ok(lease)
    }

    async fn keep_only(&self, lease: &Lease, cards: &[CardId]) -> Result<(), Fault> {
        self.name_as_holder(Hold { cards: cards.to_vec(), ..lease.hold() }).await?;
        lease.shrink(cards).await;
        Ok(())
    }

    async fn release(&self, lease: &Lease, after: AfterRelease) -> Result<(), Fault> {
        let old = self.executor.container();
        let ended = self.end_left_processes(CardChange::GiveBack).await;
        if ended.is_ok() {
            // From here only the ticket holds the cards. An engine can take long to list a container as stopped.
            old.tether.rename(self.saver.factory.new_name("job")).await?;
        }
        if !self.runner_plan.is_confined() {
            ended?;
            lease.release().await;
            return Ok(());
        }
        let began = Instant::now();
        if self.runner_plan.must_stop_to_release() {
            if after == AfterRelease::Nothing {
                old.tether.release().await;
                lease.release().await;
                return Ok(());
            }
            self.stop_then_replace(&old, lease).await?;
        } else if ended.is_ok() {
            // Nothing of the job runs in the old container any more, so its nodes are only mapped.
            lease.release().await;
            if after != AfterRelease::RunPhases {
                return Ok(());
            }
            self.replace_without_cards(&old).await?;
            old.tether.hang_up().await;
        } else {
            self.replace_without_cards(&old).await?;
            old.tether.release().await;
            lease.release().await;
        }
        self.note_time("replaced by one without cards", began);
        Ok(())
    }
}
