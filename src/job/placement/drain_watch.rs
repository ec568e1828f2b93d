//! A drain can come while a job builds or waits. The job then leaves, if another runner can run it.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::candidate::{Candidate, Prospect, Survey};
use crate::{cards::placement::Obstacle, runner::CardNeed};

/// How often the drains are listed, which is cheap.
const POLL: Duration = Duration::from_secs(5);
/// How often the vendors' tools are asked, while nothing else changes.
const SURVEY: Duration = Duration::from_secs(60);

pub struct DrainWatch<'a> {
    pub current: &'a Arc<Candidate>,
    pub others: &'a [Arc<Candidate>],
    pub need: watch::Receiver<CardNeed>,
    /// The most cards that one item of the job is known to need.
    pub widest: usize,
}

impl DrainWatch<'_> {
    /// Resolves, with the reason, once the job should leave.
    pub async fn until_useless(&mut self) -> String {
        let mut last_seen = None;
        let mut next_survey = Instant::now();
        loop {
            sleep(POLL).await;
            let need = self.need.borrow().clone();
            let asked_for = match need {
                CardNeed::Met => continue,
                CardNeed::Later => None,
                CardNeed::Now(terms) => Some(terms),
            };
            // If the engine has died, the attempt notices that itself.
            let drains = self.current.drains().await.unwrap_or_default();
            let seen = Some((drains.clone(), asked_for.as_ref().map(|terms| terms.demand)));
            if drains.is_empty() || seen == last_seen && Instant::now() < next_survey {
                continue;
            }
            last_seen = seen;
            next_survey = Instant::now() + SURVEY;
            self.widest = asked_for.iter().map(|terms| terms.demand.widest).fold(self.widest, usize::max);
            self.current.ask(Survey::Always).await;
            let terms = asked_for.or(self.current.terms(self.widest));
            if let Prospect::Blocked(Obstacle::Drains(why)) = self.current.prospect(terms.as_ref())
                && self.can_another_run_it().await
                && !matches!(*self.need.borrow(), CardNeed::Met)
            {
                return why;
            }
        }
    }

    async fn can_another_run_it(&self) -> bool {
        let mut answers = FuturesUnordered::new();
        for other in self.others {
            answers.push(async {
                other.ask(Survey::Always).await;
                other.prospect(other.terms(self.widest).as_ref())
            });
        }
        while let Some(prospect) = answers.next().await {
            if matches!(prospect, Prospect::Open(_)) {
                return true;
            }
        }
        false
    }
}
