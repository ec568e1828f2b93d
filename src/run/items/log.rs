//! One item's part of the log. Beside other items it is kept aside, and shown in one piece when the item ends.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    base::blocking::{Worker, blocking},
    model::{
        cancel,
        event::Event,
        listener::Events,
        outcome::{Fault, FaultKind, Outcome},
    },
    report::Spool,
    run::active_job::ActiveJob,
};

pub struct ItemLog {
    pub title: String,
    /// Masked.
    name: String,
    /// Where the item's events go.
    pub events: Events,
    spool: Option<Worker<Spool>>,
    began: Instant,
}

impl ItemLog {
    pub async fn open(job: &ActiveJob, title: String, name: &str, is_beside_others: bool) -> Result<Self, Fault> {
        let name = job.events.secrets.mask(name);
        let mut spool_path = None;
        let mut log =
            Self { title, name: name.clone(), events: job.events.clone(), spool: None, began: Instant::now() };
        if is_beside_others {
            let path = job.scratch.join(format!("log-{}", job.new_mark()));
            spool_path = Some(path.clone());
            let title = log.title.clone();
            let limit = job.plan.config.limits.log;
            let spool = Worker::start(blocking(move || Spool::create(path, &title, limit)).await.map_err(cannot_keep)?);
            log.events = Events::new(spool.clone(), job.events.secrets.clone());
            log.events.send(Event::ItemLogStarted { title: log.title.clone() });
            log.spool = Some(spool);
        }
        job.events.send(Event::ItemLogOpened { name, spool: spool_path });
        Ok(log)
    }

    /// Ends it at once. The future copies what was kept aside to the run's log.
    pub fn close(self, job: &ActiveJob, outcome: Outcome, attempts: u32) -> impl Future<Output = Result<(), Fault>> {
        let took: Duration = self.began.elapsed();
        self.events.send(Event::ItemEnded { name: self.name, title: self.title, outcome, attempts, took });
        async move {
            let Some(spool) = self.spool else { return Ok(()) };
            let recording = spool.call(Spool::finish).await;
            let cancel = job.interrupts.cancel.clone();
            let is_late = move || cancel.is_older_than(cancel::ITEM_LOGS);
            job.events.replay(|listener| recording.play(listener, is_late)).await.map_err(cannot_keep)
        }
    }
}

fn cannot_keep(error: std::io::Error) -> Fault {
    FaultKind::Disk.io("cannot keep an item's log", &error)
}
