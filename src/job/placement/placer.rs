//! The runners that a run has not used up, and which of them is next.

use std::{collections::HashSet, convert::Infallible, future::pending, sync::Arc};

use tokio::task::JoinSet;

use super::{
    candidate::{Candidate, Prospect, Survey},
    drain_watch::DrainWatch,
    pool::{Choice, RunnerPool},
};
use crate::{
    cards::placement::Obstacle,
    job::job_run::JobRun,
    model::{FaultKind, Outcome},
    plan::ShellMode,
    runner::{CardNeed, Context},
    spec::config::NamedRunner,
};

pub struct Placer<'a> {
    run: &'a JobRun,
    /// In the config's order.
    remaining: Vec<Arc<Candidate>>,
    /// Those whose engine has failed the job. They may be back by the time that a drain is in its way.
    lost: Vec<Arc<Candidate>>,
    /// The names of the runners that have got a second chance. Each gets only one.
    given_back: HashSet<String>,
    /// That of the latest placement.
    last: Option<Arc<Candidate>>,
    /// The most cards that one item of the job is known to need.
    widest: usize,
    /// What the latest attempt was told to end with, because of a drain.
    drain: Option<Outcome>,
    /// One that is late goes on after the choice, so that it ends its containers in order.
    questions: JoinSet<()>,
}

/// Where the next attempt goes.
pub struct Placement {
    choice: Choice,
    /// Why, if there was a choice.
    pub reason: Option<String>,
    /// Why other runners were passed over.
    pub skipped: Vec<String>,
}

/// All runners have been tried, or cannot run the job.
pub struct NoRunner {
    /// Why those that were left cannot.
    pub reasons: Vec<String>,
}

impl Placement {
    pub fn runner(&self) -> &NamedRunner {
        &self.choice.candidate.runner
    }
}

impl<'a> Placer<'a> {
    pub fn new(run: &'a JobRun, runners: &[&NamedRunner]) -> Self {
        let remaining = runners.iter().map(|runner| Candidate::new(run, runner).into()).collect();
        Self {
            run,
            remaining,
            lost: Vec::new(),
            given_back: HashSet::new(),
            last: None,
            widest: 1,
            drain: None,
            questions: JoinSet::new(),
        }
    }

    /// A run that `has_verdict` does not risk that on a runner that looks useless.
    pub async fn next(&mut self, has_verdict: bool) -> Result<Placement, NoRunner> {
        let mut passed_over = Vec::new();
        let mut found = None;
        for members in self.pools() {
            found = self.choose_among(&members, has_verdict, &mut passed_over).await;
            if found.is_some() {
                break;
            }
        }
        if found.is_none() && !has_verdict {
            found = last_resort(&passed_over).map(|choice| (choice, None));
        }
        let Some((choice, reason)) = found else { return Err(NoRunner { reasons: reasons(passed_over) }) };
        self.remaining.retain(|candidate| !Arc::ptr_eq(candidate, &choice.candidate));
        passed_over.retain(|(candidate, _)| !Arc::ptr_eq(candidate, &choice.candidate));
        self.last = Some(choice.candidate.clone());
        Ok(Placement { skipped: reasons(passed_over), choice, reason })
    }

    /// For when the engine of the latest placement has failed.
    pub fn note_lost(&mut self) {
        self.lost.extend(self.last.take().filter(|last| !self.given_back.contains(&last.runner.name)));
    }

    /// A pool stands where its first runner does. A lone runner is a pool of one.
    fn pools(&self) -> Vec<Vec<Arc<Candidate>>> {
        let mut pools = Vec::<Vec<Arc<Candidate>>>::new();
        for candidate in self.remaining.iter().cloned() {
            let name = candidate.runner.pool();
            match pools.iter_mut().find(|pool| name.is_some() && pool[0].runner.pool() == name) {
                Some(pool) => pool.push(candidate),
                None => pools.push(vec![candidate]),
            }
        }
        pools
    }

    /// Gives the choice and its reason. Every member that was asked is added to `asked`.
    async fn choose_among(
        &mut self,
        members: &[Arc<Candidate>],
        has_verdict: bool,
        asked: &mut Vec<(Arc<Candidate>, Prospect)>,
    ) -> Option<(Choice, Option<String>)> {
        let first = &members[0];
        let unannounced = || Some((Choice { candidate: first.clone(), announcement: None }, None));
        let is_pooled = first.runner.pool().is_some();
        let is_only_way = self.remaining.len() == 1 && !has_verdict;
        if !is_pooled && (is_only_way || self.run.plan.job.devices.is_none()) {
            return unannounced();
        }
        let survey = if members.len() > 1 { Survey::Always } else { Survey::IfDrained };
        for member in members {
            self.questions.spawn(member.ask(survey));
        }
        let pool = RunnerPool { members, widest: self.widest, events: &self.run.events };
        pool.wait_for_answers().await;
        let choice = if is_pooled { pool.choose().await } else { None };
        asked.extend(members.iter().map(|member| (member.clone(), pool.prospect(member))));
        match choice {
            Some(choice) => {
                let reason = pool.reason(&choice.candidate);
                Some((choice, reason))
            }
            // There is none to compare it with, so a silent one gets its whole time to answer.
            None if members.len() == 1 && !matches!(pool.prospect(first), Prospect::Blocked(_)) => unannounced(),
            None => None,
        }
    }

    /// Goes along with an attempt. It ends the announcement in time, and the attempt if a drain is in its way.
    pub async fn accompany(&mut self, placement: Placement, context: &Context) -> Infallible {
        let Choice { candidate, announcement } = placement.choice;
        let announcing = async {
            context.card_need.subscribe().wait_for(|need| matches!(need, CardNeed::Met)).await.ok();
            drop(announcement);
        };
        tokio::join!(announcing, self.leave_if_drained(candidate, context));
        pending().await
    }

    async fn leave_if_drained(&mut self, current: Arc<Candidate>, context: &Context) {
        let plan = &self.run.plan;
        let others = [&self.remaining[..], &self.lost].concat();
        // A person's shell is not taken away.
        if others.is_empty() || plan.job.devices.is_none() || plan.request.shell != ShellMode::None {
            return;
        }
        let need = context.card_need.subscribe();
        let mut watch = DrainWatch { current: &current, others: &others, need, widest: self.widest };
        let why = watch.until_useless().await;
        self.widest = watch.widest;
        // If the others fail, waiting here is still better than a fault.
        for candidate in self.lost.drain(..).chain([current]) {
            if self.given_back.insert(candidate.runner.name.clone()) {
                self.remaining.push(candidate);
            }
        }
        let outcome = Outcome::from(FaultKind::Device.because(why));
        self.drain = Some(outcome.clone());
        context.loss.declare(outcome);
    }

    /// The outcome with which a drain was to end the latest attempt, if one was in its way.
    pub fn take_drain(&mut self) -> Option<Outcome> {
        self.drain.take()
    }
}

/// A drain ends, so the job can wait for that. Else a silent runner gets its whole time to answer.
fn last_resort(passed_over: &[(Arc<Candidate>, Prospect)]) -> Option<Choice> {
    let drained = passed_over.iter().find(|(_, prospect)| matches!(prospect, Prospect::Blocked(Obstacle::Drains(_))));
    let silent = passed_over.iter().find(|(_, prospect)| !matches!(prospect, Prospect::Blocked(_)));
    drained.or(silent).map(|(candidate, _)| Choice { candidate: candidate.clone(), announcement: None })
}

fn reasons(passed_over: Vec<(Arc<Candidate>, Prospect)>) -> Vec<String> {
    let reason = |(candidate, prospect): (Arc<Candidate>, Prospect)| match prospect {
        Prospect::Open(_) => None,
        Prospect::Silent(why) | Prospect::Blocked(Obstacle::Drains(why) | Obstacle::Health(why)) => {
            Some(format!("{}: {why}", candidate.runner.name))
        }
    };
    passed_over.into_iter().filter_map(reason).collect()
}
