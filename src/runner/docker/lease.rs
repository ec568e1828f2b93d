//! Gives the job's container its cards, and takes them away again.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{DockerRunner, Started, cards::Cards};
use crate::{
    base::units::show_duration,
    devices::Card,
    model::outcome::Fault,
    runner::{AfterRelease, Lease},
};

/// How long an exclusive card may be kept to find a quick way of saving the container's files.
const QUICK_SAVE_SEARCH: Duration = Duration::from_millis(1000);

impl DockerRunner {
    fn queue(&self) -> &Cards {
        self.cards.get().expect("the job wants cards")
    }

    /// Whether the job's cards are closed to all others until its container has stopped.
    pub(super) fn must_stop_to_release(&self) -> bool {
        self.cards.get().is_some_and(|cards| cards.pool.kind.exclusive) && self.started().site.is_confined()
    }

    /// Saving the files can be slow, so it comes before the cards do.
    pub(super) async fn save_for_lease(&self) -> Result<(), Fault> {
        let started = self.started();
        if !started.site.is_confined() {
            return Ok(());
        }
        let began = Instant::now();
        // Whatever cannot be ended now goes with the container.
        self.end_all_phases().await.ok();
        let saved = self.save(&started).await?;
        *self.saved_for_lease.lock().unwrap() = Some(saved);
        if self.has_run_anything().await {
            self.note_time("saved its files", began);
        }
        Ok(())
    }

    pub(super) async fn take_cards(&self, excluded: &[Card]) -> Result<Lease, Fault> {
        let started = self.started();
        let queue = self.queue();
        let plan = started.site.devices.as_ref().expect("the job wants cards");
        let saved = self.saved_for_lease.lock().unwrap().take();
        let mut cards = plan.lease_request(&queue.pool, excluded, &self.context.events).acquire(queue).await?;
        let since = Instant::now();
        *queue.equipped.lock().unwrap() = true;
        // The short life of a waiter is over. The run sets the real deadline next.
        queue.ticket().tell(&(7 * 24 * 3600).to_string()).await;
        if let Some(saved) = saved {
            self.take_over(&started, saved, &cards).await?;
            started.tether.hang_up().await;
            self.note_time("replaced by one with cards", since);
            cards.sort_by_key(|card| card.ordinal);
            for (ordinal, card) in (0..).zip(&mut cards) {
                card.ordinal = ordinal;
                card.numbers_may_shift = false;
            }
        } else if plan.kind.numbers_by_id() {
            cards.iter_mut().for_each(|card| card.ordinal = card.id);
        }
        queue.hold_with(&self.started().tether, &cards).await?;
        Ok(Lease { cards, confined: started.site.is_confined(), since })
    }

    /// Returns the moment when the cards became free.
    pub(super) async fn give_cards_back(&self, after: AfterRelease) -> Result<Instant, Fault> {
        if !std::mem::take(&mut *self.queue().equipped.lock().unwrap()) {
            return self.leave_queue().await;
        }
        let old = self.started();
        let ended = self.end_all_phases().await;
        if ended.is_ok() {
            // From here only the ticket holds the cards. An engine can take long to list a container as stopped.
            old.tether.rename(self.factory.new_name("job")).await?;
        }
        if !old.site.is_confined() {
            ended?;
            return self.leave_queue().await;
        }
        let began = Instant::now();
        let must_stop = self.must_stop_to_release();
        let freed = match after {
            AfterRelease::Finish if must_stop => return self.stop_and_leave_queue(&old).await,
            AfterRelease::Finish if ended.is_ok() => return self.leave_queue().await,
            _ if must_stop => self.stop_then_replace(&old, after).await?,
            _ if ended.is_ok() => {
                // Nothing of the job runs in the old container any more, so its nodes are only mapped.
                let freed = self.leave_queue().await?;
                self.take_over(&old, self.save(&old).await?, &[]).await?;
                old.tether.hang_up().await;
                freed
            }
            _ => {
                self.take_over(&old, self.save(&old).await?, &[]).await?;
                self.stop_and_leave_queue(&old).await?
            }
        };
        self.note_time("replaced by one without cards", began);
        Ok(freed)
    }

    /// Frees the cards first, and saves the files from the stopped container afterwards.
    ///
    /// Meanwhile an interim container keeps the workspace mounted, and holds the files that were in memory.
    async fn stop_then_replace(&self, old: &Arc<Started>, after: AfterRelease) -> Result<Instant, Fault> {
        let starting_interim = async {
            let mut saved = self.save_volumes(old).await?;
            saved.needs_memory = after != AfterRelease::ReadFromDisk;
            self.take_over(old, saved, &[]).await
        };
        let (saving, ()) = tokio::try_join!(self.begin_saving(old, QUICK_SAVE_SEARCH), starting_interim)?;
        let freed = self.stop_and_leave_queue(old).await?;
        let interim = self.started();
        self.take_over(&interim, self.finish_saving(saving).await?, &[]).await?;
        tokio::join!(interim.tether.hang_up(), old.tether.remove());
        Ok(freed)
    }

    async fn stop_and_leave_queue(&self, holder: &Started) -> Result<Instant, Fault> {
        holder.tether.release().await;
        self.leave_queue().await
    }

    async fn leave_queue(&self) -> Result<Instant, Fault> {
        self.queue().ticket().rename(self.factory.new_name("ticket")).await?;
        Ok(Instant::now())
    }

    /// Ends what any phase left running. A moment's grace lets a driver's client close down in order.
    async fn end_all_phases(&self) -> Result<(), Fault> {
        let users = self.users.lock().await.seated();
        if users.is_empty() {
            return Ok(());
        }
        self.end_marked(self.context.marks.series().to_string(), Duration::from_millis(500), &users).await
    }

    fn note_time(&self, done: &str, began: Instant) {
        self.context.events.note(format!("container: {done} in {}", show_duration(began.elapsed())));
    }
}
