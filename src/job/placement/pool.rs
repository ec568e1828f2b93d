//! The choice among the runners of one pool. A lone runner is a pool of one.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::{join_all, pending},
    stream::FuturesUnordered,
};
use tokio::time::sleep;

use super::candidate::{Candidate, Prospect};
use crate::{cards::placement::Load, model::Events, runner::OwnAnnouncement};

/// How long the choice waits for a runner, once another has answered.
const PATIENCE: Duration = Duration::from_millis(1800);
/// A number is lost only when another run has got it, so this many rounds serve a large burst.
const MAX_ROUNDS: usize = 200;

pub struct RunnerPool<'a> {
    pub members: &'a [Arc<Candidate>],
    /// The most cards that one item of the job is known to need.
    pub widest: usize,
    pub events: &'a Events,
}

pub struct Choice {
    pub candidate: Arc<Candidate>,
    pub announcement: Option<Box<dyn OwnAnnouncement>>,
}

impl RunnerPool<'_> {
    /// The members must have been asked. If all are slow, it is the network, so the time counts from the first answer.
    pub async fn wait_for_answers(&self) {
        let patience = async {
            let mut answers = FuturesUnordered::from_iter(self.members.iter().map(|member| member.answered()));
            while self.members.len() > 1 {
                match answers.next().await {
                    Some(true) => break,
                    Some(false) => {}
                    None => pending().await,
                }
            }
            sleep(PATIENCE).await;
        };
        tokio::select! {
            _ = join_all(self.members.iter().map(|member| member.answered())) => {}
            () = patience => {}
        }
    }

    pub fn prospect(&self, member: &Candidate) -> Prospect {
        member.prospect(member.terms(self.widest).as_ref())
    }

    /// Those of the members that suit the job.
    fn loads(&self) -> impl Iterator<Item = (&Arc<Candidate>, Load)> {
        self.members.iter().filter_map(|member| match self.prospect(member) {
            Prospect::Open(load) => Some((member, load?)),
            _ => None,
        })
    }

    /// Of equal ones, the first in the config.
    fn best(&self) -> Option<&Arc<Candidate>> {
        self.loads().min_by(|(_, a), (_, b)| a.compare(b)).map(|(member, _)| member)
    }

    /// None if no member is known to suit the job.
    ///
    /// Other runs choose at the same time, and can only make a machine busier. So it is enough to ask the best one again.
    pub async fn choose(&self) -> Option<Choice> {
        // Those that are not needed after all are taken back when this is dropped.
        let mut announcements = HashMap::new();
        for _ in 0..MAX_ROUNDS {
            let best = self.best()?;
            let name = &best.runner.name;
            let Some(number) = best.refresh_backlog().await else { continue };
            if !self.best().is_some_and(|still| Arc::ptr_eq(still, best)) {
                continue;
            }
            let Some(announcement) = announcements.get(name) else {
                announcements.insert(name, best.announce(best.terms(self.widest).as_ref()).await?);
                continue;
            };
            let numbered = match announcement {
                Ok(announcement) => announcement.take_number(number).await,
                Err(fault) => Err(fault.clone()),
            };
            match numbered {
                Ok(false) => sleep(Duration::from_millis(fastrand::u64(..20))).await,
                Ok(true) => {
                    let announcement = announcements.remove(name).and_then(Result::ok);
                    return Some(Choice { candidate: best.clone(), announcement });
                }
                Err(fault) => {
                    self.events.warn(format!("other jobs will not count this one until it queues for cards: {fault}"));
                    break;
                }
            }
        }
        Some(Choice { candidate: self.best()?.clone(), announcement: None })
    }

    /// Why `chosen` is the best, for the log. None if there was no other.
    pub fn reason(&self, chosen: &Candidate) -> Option<String> {
        let pool = chosen.runner.pool().filter(|_| self.members.len() > 1)?;
        let loads = self.loads().map(|(member, load)| format!("{} {}", member.runner.name, load.describe()));
        Some(format!("the least busy of the pool {pool}: {}", Vec::from_iter(loads).join("; ")))
    }
}
