//! Finds out whether leased cards are healthy: by a kind's `check`, which runs where the phases do, and by its tool.

use std::time::Duration;

use futures::future::try_join_all;
use indexmap::IndexMap;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use crate::{
    base::{retrying, show_duration},
    cards::{Card, CardPool, Detail},
    job::{active_job::ActiveJob, phases::Launch},
    model::{Event, Events, Fault, Outcome},
    shell::Shell,
};

pub struct CardCheck<'a> {
    pub job: &'a ActiveJob,
    /// Gives the variables of a script that is assigned these cards.
    pub variables: &'a (dyn Fn(&[Card]) -> IndexMap<String, String> + Sync),
    pub silence: Silence,
}

/// What it means if the check gives no answer in time.
#[derive(PartialEq)]
pub enum Silence {
    /// Before cards are used, since others may do better.
    Fails,
    /// After a failure, which stays the change's without evidence.
    ProvesNothing,
}

impl CardCheck<'_> {
    /// Those of `cards` that fail, each with the reason. If they fail only together, all of them do.
    pub async fn find_unhealthy(&self, cards: &[Card]) -> Result<Vec<Card>, Outcome> {
        let Some(together) = self.failure(cards).await? else { return Ok(Vec::new()) };
        let mut failures = Vec::new();
        if cards.len() > 1 {
            failures = try_join_all(cards.chunks(1).map(|card| self.failure(card))).await?;
        }
        if failures.iter().all(Option::is_none) {
            failures = vec![Some(together); cards.len()];
        }
        let checked = cards.iter().zip(failures).map(|(card, unhealthy)| Card { unhealthy, ..card.clone() });
        Ok(checked.filter(|card| card.unhealthy.is_some()).collect())
    }

    /// Runs the check once, with `cards` assigned to it. None if it passes, or the kind has no check.
    async fn failure(&self, cards: &[Card]) -> Result<Option<String>, Outcome> {
        let ActiveJob { executor, runner_plan, plan, events, .. } = self.job;
        let Some(kind) = &runner_plan.kind else { return Ok(None) };
        let Some(script) = &kind.check else { return Ok(None) };
        let exec = executor.exec_context(None).await?;
        let launch = Launch {
            exec: &exec,
            mark: self.job.new_mark(),
            script,
            prelude: kind.setup.clone(),
            shell: &[],
            workdir: None,
            env: (self.variables)(cards),
            path: Vec::new(),
            git: String::new(),
            may_leave_processes: true,
        };
        let mut running = launch.start(executor.shell(&exec.who, Some(launch.mark)).await?).await?;
        let mut output = Events::ignored(events.secrets.clone()).output();
        let timeout = plan.config.limits.idle;
        let Ok(report) = tokio::time::timeout(timeout, running.report(&mut output)).await else {
            // It may be stuck in the driver, and then it goes with the container.
            executor.stop(&exec, launch.mark, Duration::ZERO.into()).await.ok();
            if self.silence == Silence::ProvesNothing {
                events.send(Event::HealthUnknown { waited: timeout });
                return Ok(None);
            }
            return Ok(Some(format!("its check gave no answer for {} (limits.idle)", show_duration(timeout))));
        };
        output.finish();
        let last_line = output
            .tail
            .lines()
            .pop()
            .map(|line| format!(": {}", events.secrets.brief(line.trim())))
            .unwrap_or_default();
        Ok(match report?.code {
            0 => None,
            code => Some(format!("its check exited with {code}{last_line}")),
        })
    }
}

/// A tool that gave no answer is left alone for this many times `limits.idle`, as cards idle while it is waited for.
const REST_AFTER_SILENCE: u32 = 5;
/// Between two questions. All items that fail meanwhile share the second.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub enum Answer {
    Cards(Vec<Card>),
    Failed(Fault),
    Silence,
}

#[derive(Default)]
pub struct SharedSurvey {
    /// With the moment at which it was asked for.
    last: Mutex<Option<(Instant, Answer)>>,
}

impl SharedSurvey {
    /// An answer to a question that was asked after this call began.
    pub async fn ask(&self, pool: &CardPool, machine: &dyn Shell) -> Answer {
        let wanted = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            Some((asked, answer)) if *asked > wanted => return answer.clone(),
            Some((asked, Answer::Silence)) if asked.elapsed() < machine.idle_timeout() * REST_AFTER_SILENCE => {
                return Answer::Silence;
            }
            Some((asked, _)) => tokio::time::sleep_until(*asked + SHORTEST_PAUSE).await,
            None => {}
        }
        let asked = Instant::now();
        let answer = tokio::select! {
            // The tool's own timeout is as long, and must not be taken for its failure.
            biased;
            () = sleep(machine.idle_timeout()) => Answer::Silence,
            cards = retrying(Duration::ZERO, |_| true, || pool.refresh(machine, Detail::Health)) => {
                cards.map_or_else(Answer::Failed, Answer::Cards)
            }
        };
        last.insert((asked, answer)).1.clone()
    }
}
