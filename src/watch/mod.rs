//! `jobrun watch`: polls GitHub, and runs a job for each pull request whose primary job is stuck or lost.
//!
//! It can be killed at any time. What has been run is read from the commits' statuses.

mod children;
mod ending;
mod finder;
mod primary;
mod statuses;

use std::{collections::HashSet, ffi::OsString, time::Duration};

use children::{Children, Ended, PullHead};
use finder::{Finder, Need, News};
use primary::PrimaryRule;
use statuses::{MAX_TRIES, Statuses, Tries};
use tokio::time::{Instant, sleep_until};

use crate::{
    base::{Environment, NamePatterns, Repo},
    forge::github::{Cause, GitHub, Poller, RequestError, State},
    model::{Events, Fault, cancel::Cancel, is_verdict_code},
    store::home::Home,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    Forever,
    /// Polls once, and ends when the runs that this has found have ended.
    Once,
}

pub struct WatchSettings {
    pub github: GitHub,
    pub repo: Repo,
    /// For the names of the primary jobs.
    pub patterns: Vec<String>,
    pub queued_for: Duration,
    pub every: Duration,
    pub parallel: usize,
    pub mode: Mode,
    /// The name of the job's commit status.
    pub context: String,
    pub longest_run: Duration,
    /// jobrun's arguments for a run, but for the pull request and the commit.
    pub arguments: Vec<OsString>,
    pub environment: Environment,
    pub home: Home,
}

pub struct Watch {
    finder: Finder,
    statuses: Statuses,
    children: Children,
    tries: Tries,
    mode: Mode,
    every: Duration,
    next_poll: Instant,
    /// Whether a poll has got through. Before that, a refusal means that the repository or the token is wrong.
    has_polled: bool,
    /// Whether the last poll failed.
    is_cut_off: bool,
    /// Those that would come with every poll.
    given_warnings: HashSet<String>,
    events: Events,
}

impl Watch {
    pub fn new(settings: WatchSettings, events: Events) -> Self {
        let WatchSettings { github, repo, every, mode, environment, context, home, longest_run, .. } = settings;
        let poller = Poller::new(&github, &repo);
        let rule = PrimaryRule { names: NamePatterns::new(&settings.patterns), queued_for: settings.queued_for };
        Self {
            finder: Finder::new(poller, rule, mode == Mode::Once),
            statuses: Statuses { github, repo, context, home, longest_run, account: environment.account.to_string() },
            children: Children::new(settings.arguments, environment, settings.parallel),
            tries: Tries::new(every * 2),
            next_poll: Instant::now(),
            has_polled: false,
            is_cut_off: false,
            given_warnings: HashSet::new(),
            mode,
            every,
            events,
        }
    }

    /// Says what would be run, a line for each. It starts and posts nothing.
    pub async fn preview(mut self) -> Result<Vec<String>, Fault> {
        self.finder.refresh().await?;
        let mut lines = Vec::new();
        while let Some(lead) = self.finder.next_lead() {
            if self.tries.may_try(&lead.pull.head.sha)
                && let Need::NeedsRun { trouble, .. } = self.finder.examine(&lead, &self.statuses).await?
            {
                self.tries.set_done(&lead.pull.head.sha);
                lines.push(format!("{}: {trouble}", PullHead::from(&lead.pull)));
            }
        }
        if !self.finder.scan.has_seen_the_primary() {
            self.events.note("no job that is queued, running or has failed matches --check");
        }
        Ok(lines)
    }

    /// A cancel also cancels the runs.
    pub async fn run(mut self, cancel: &Cancel) -> Result<(), Fault> {
        let watched = tokio::select! {
            watched = self.watch() => watched,
            _ = cancel.after(Duration::ZERO) => Ok(()),
        };
        for head in self.children.heads() {
            self.children.stop(&head);
        }
        while !self.children.is_empty() {
            let ended = self.children.next_end().await;
            self.note_end(ended);
        }
        watched
    }

    async fn watch(&mut self) -> Result<(), Fault> {
        // A single poll that has met trouble may have missed a pull request.
        let mut outcome_of_single_poll = Ok(());
        loop {
            let stepped = self.step().await;
            if let Err(error) = &stepped {
                outcome_of_single_poll = Err(error.fault.clone());
            }
            if self.mode == Mode::Once && self.children.is_empty() {
                outcome_of_single_poll?;
                return Ok(self.post_what_is_owed().await?);
            }
            if let Err(error) = stepped {
                self.outlive(error)?;
            }
            tokio::select! {
                ended = self.children.next_end() => self.note_end(ended),
                () = sleep_until(self.next_poll) => {}
            }
        }
    }

    async fn step(&mut self) -> Result<(), RequestError> {
        if Instant::now() >= self.next_poll {
            self.next_poll = Instant::now() + self.every;
            self.poll().await?;
            self.has_polled = true;
            if std::mem::take(&mut self.is_cut_off) {
                self.events.note("GitHub answers again");
            }
        }
        self.start_runs().await
    }

    async fn poll(&mut self) -> Result<(), RequestError> {
        self.finder.poller.begin_poll();
        self.post_what_is_owed().await?;
        for head in self.children.heads() {
            let followed = self.follow(&head).await;
            self.skip_refusal(followed)?;
        }
        if self.mode == Mode::Forever || !self.has_polled {
            self.finder.refresh().await?;
            self.tries.keep_only(&self.finder.scan.heads());
            self.finder.keep_leads(|sha| self.tries.may_try(sha));
        }
        Ok(())
    }

    async fn post_what_is_owed(&mut self) -> Result<(), RequestError> {
        for (run, owed) in self.statuses.owed_by_ended_runs().await {
            if State::of(owed.status).is_verdict() {
                self.tries.set_done(&owed.sha);
            }
            let settled = self.statuses.settle(&mut self.finder.poller, &run, &owed).await;
            self.skip_refusal(settled)?;
        }
        Ok(())
    }

    /// Cancels the run if it is of no more use.
    async fn follow(&mut self, head: &PullHead) -> Result<(), RequestError> {
        let why = match self.finder.news_of(head).await? {
            News::Closed => "the pull request is closed",
            News::NewHead => "the pull request has a newer commit",
            News::PrimaryFailed => "the primary job has failed",
            News::PrimaryPassed if self.statuses.owe_success(&head.sha).await => "the primary job has passed",
            News::PrimaryPassed | News::None => return Ok(()),
        };
        self.events.note(format!("{head}: {why}, so its run is cancelled"));
        self.children.stop(head);
        Ok(())
    }

    async fn start_runs(&mut self) -> Result<(), RequestError> {
        while self.children.has_room()
            && let Some(lead) = self.finder.next_lead()
        {
            let head = PullHead::from(&lead.pull);
            if self.tries.may_try(&head.sha) && !self.children.tests(&head.sha) {
                let acted = match self.finder.examine(&lead, &self.statuses).await {
                    Ok(finding) => self.act_on(finding, head).await,
                    Err(error) => Err(error),
                };
                self.skip_refusal(acted)?;
            }
        }
        Ok(())
    }

    async fn act_on(&mut self, finding: Need, head: PullHead) -> Result<(), RequestError> {
        if let Need::NeedsRun { dead_run: Some(run), .. } | Need::OutOfTries { dead_run: Some(run) } = &finding {
            self.statuses.post_killed(&head.sha, run).await?;
        }
        match finding {
            Need::Nothing => {}
            Need::HasVerdict => self.tries.set_done(&head.sha),
            Need::OutOfTries { .. } => {
                self.events.warn(format!("{head}: {MAX_TRIES} runs have ended in a fault, so it is not run again"));
                self.tries.set_done(&head.sha);
            }
            Need::NeedsRun { trouble, .. } => {
                self.events.note(format!("{head}: {trouble}, so the job runs here"));
                self.events.flush().await;
                if let Err(error) = self.children.start(head.clone()) {
                    self.note_end(Ended { head, exit: Err(error), was_stopped: false });
                }
            }
        }
        Ok(())
    }

    fn note_end(&mut self, Ended { head, exit, was_stopped }: Ended) {
        let how = exit.as_ref().map_or_else(ToString::to_string, ToString::to_string);
        if exit.is_ok_and(|exit| exit.code().is_some_and(is_verdict_code)) {
            self.events.note(format!("{head}: its run has reached a verdict ({how})"));
            self.tries.set_done(&head.sha);
        } else if was_stopped {
            self.events.note(format!("{head}: its run has stopped"));
        } else if self.mode == Mode::Forever && self.tries.count_fault(&head.sha) {
            self.events.warn(format!("{head}: its run has ended without a verdict ({how}), and will be tried again"));
        } else {
            self.events.warn(format!("{head}: its run has ended without a verdict ({how}), and is not tried again"));
            self.tries.set_done(&head.sha);
        }
    }

    /// One pull request that GitHub will not answer for must not hold up the others.
    fn skip_refusal(&mut self, asked: Result<(), RequestError>) -> Result<(), RequestError> {
        match asked {
            Err(RequestError { fault, cause: Cause::Forbidden | Cause::Final }) => {
                if self.given_warnings.insert(fault.reason.clone()) {
                    self.events.warn(fault.reason);
                }
                Ok(())
            }
            other => other,
        }
    }

    /// Waits for GitHub to come back, unless it has refused the very first poll.
    fn outlive(&mut self, RequestError { fault, cause }: RequestError) -> Result<(), Fault> {
        match cause {
            Cause::Passing { retry_after } => self.next_poll = self.next_poll.max(Instant::now() + retry_after),
            Cause::Unauthorized | Cause::Forbidden | Cause::Final if !self.has_polled => return Err(fault),
            Cause::Unauthorized | Cause::Forbidden | Cause::Final => {}
        }
        if !std::mem::replace(&mut self.is_cut_off, true) {
            self.events.warn(format!("{fault}; the watch goes on"));
        }
        Ok(())
    }
}
