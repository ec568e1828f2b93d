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
    base::units::show_duration,
    cards::{
        Card, CardId,
        queue::{Hold, LeaseTerms, Place},
    },
    model::{event::CardChange, listener::Events, outcome::Fault},
    plan::RunnerPlan,
    runner::{
        context::Context,
        contract::{AfterRelease, Allocation, CardSupply, JobCards, Lease},
        left_processes,
        queue_client::QueueClient,
    },
    shell::Mark,
};

pub struct DockerCards {
    site: Arc<RunnerPlan>,
    queue: QueueClient,
    executor: Arc<DockerExecutor>,
    saver: Saver,
    replacer: Replacer,
    marks: Mark,
    events: Events,
}

impl DockerCards {
    pub fn new(
        queue: QueueClient,
        template: ContainerTemplate,
        executor: Arc<DockerExecutor>,
        context: &Context,
    ) -> Self {
        let saver = Saver { factory: template.factory.clone(), executor: executor.clone(), context: context.clone() };
        Self {
            site: template.site.clone(),
            replacer: Replacer::new(template, executor.clone(), saver.clone(), context.events.clone()),
            marks: context.marks,
            events: context.events.clone(),
            queue,
            executor,
            saver,
        }
    }

    pub fn into_job_cards(self) -> JobCards {
        JobCards {
            pool: self.queue.cards.pool.clone(),
            machine: self.queue.cards.machine.clone(),
            allocation: Allocation::OnRequest(Box::new(self)),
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
    async fn equip(&self, cards: &mut [Card], saved: Option<Saved>) -> Result<(), Fault> {
        let began = Instant::now();

        if let Some(saved) = saved {
            let old = self.executor.container();
            self.replacer.take_over(&old, saved, cards).await?;
            old.tether.hang_up().await;
            self.note_time("replaced by one with cards", began);
            cards.sort_by_key(|card| card.ordinal);
            for (ordinal, card) in (0..).zip(&mut *cards) {
                card.ordinal = ordinal;
                card.numbers_may_shift = false;
            }
        } else if self.queue.cards.pool.kind.numbers_by_id() {
            cards.iter_mut().for_each(|card| card.ordinal = card.id);
        }
        self.name_as_holder(self.queue.hold()).await
    }

    /// Gives the job's container a holder's name too.
    async fn name_as_holder(&self, hold: Hold) -> Result<(), Fault> {
        let container = &self.executor.container().tether;
        let name = Place::Holding(hold).name(&self.queue.cards.pool.kind.name, container.short_id());
        container.rename(name).await.map(drop)
    }

    /// Frees the cards first, and saves the files from the stopped container afterwards.
    ///
    /// Meanwhile an interim container keeps the workspace mounted, and holds the files that were in memory.
    async fn stop_then_replace(&self, old: &Arc<JobContainer>) -> Result<Instant, Fault> {
        let starting_interim = async { self.replacer.take_over(old, self.saver.save_volumes(old).await?, &[]).await };
        let (saving, ()) = tokio::try_join!(self.saver.begin(old, QUICK_SAVE_SEARCH), starting_interim)?;
        let freed = self.stop_and_leave_queue(old).await?;
        let interim = self.executor.container();
        self.replacer.take_over(&interim, self.saver.finish(saving).await?, &[]).await?;
        tokio::join!(interim.tether.hang_up(), old.tether.remove());
        Ok(freed)
    }

    async fn replace_without_cards(&self, old: &Arc<JobContainer>) -> Result<(), Fault> {
        self.replacer.take_over(old, self.saver.save(old).await?, &[]).await
    }

    async fn stop_and_leave_queue(&self, holder: &JobContainer) -> Result<Instant, Fault> {
        holder.tether.release().await;
        self.leave_queue().await
    }

    async fn leave_queue(&self) -> Result<Instant, Fault> {
        self.queue.leave().await?;
        Ok(Instant::now())
    }

    fn note_time(&self, done: &str, began: Instant) {
        self.events.note(format!("container: {done} in {}", show_duration(began.elapsed())));
    }
}

#[async_trait]
impl CardSupply for DockerCards {
    async fn lease(&self, terms: &LeaseTerms) -> Result<Lease, Fault> {
        let confined = self.site.is_confined();
        let saved = if confined { Some(self.save_for_lease().await?) } else { None };
        let began = Instant::now();
        let mut cards = self.queue.acquire(terms).await?;
        let since = Instant::now();
        if let Err(fault) = self.equip(&mut cards, saved).await {
            self.release(AfterRelease::RunPhases).await.ok();
            return Err(fault);
        }
        Ok(Lease { cards, confined, since, waited: since - began })
    }

    async fn keep_only(&self, cards: &[CardId]) -> Result<(), Fault> {
        self.name_as_holder(Hold { cards: cards.to_vec(), ..self.queue.hold() }).await?;
        self.queue.keep_only(cards).await
    }

    async fn release(&self, after: AfterRelease) -> Result<Instant, Fault> {
        let old = self.executor.container();
        let ended = self.end_left_processes(CardChange::GiveBack).await;
        if ended.is_ok() {
            // From here only the ticket holds the cards. An engine can take long to list a container as stopped.
            old.tether.rename(self.saver.factory.new_name("job")).await?;
        }
        if !self.site.is_confined() {
            ended?;
            return self.leave_queue().await;
        }
        let began = Instant::now();
        let freed = if self.site.must_stop_to_release() {
            if after == AfterRelease::Nothing {
                return self.stop_and_leave_queue(&old).await;
            }
            self.stop_then_replace(&old).await?
        } else if ended.is_ok() {
            // Nothing of the job runs in the old container any more, so its nodes are only mapped.
            let freed = self.leave_queue().await?;
            if after != AfterRelease::RunPhases {
                return Ok(freed);
            }
            self.replace_without_cards(&old).await?;
            old.tether.hang_up().await;
            freed
        } else {
            self.replace_without_cards(&old).await?;
            self.stop_and_leave_queue(&old).await?
        };
        self.note_time("replaced by one without cards", began);
        Ok(freed)
    }
}
