//! Turns: the runs of a machine take one after the other what they cannot each have, such as a port.
//!
//! A turn is a notice on the board. Its run claims the things, looks once more, and steps back if another run has
//! claimed any of them too. So of two that claim at once, at least one sees the other.

mod view;

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use view::Stage;
pub use view::TurnView;

use crate::{
    base::show_duration,
    cards::queue::WAITER_LIFE,
    engine::Endpoint,
    model::{Event, FOR_EVER, Fault, FaultKind},
    plan::DEFAULT_CARD_WAIT,
    run::{
        Run,
        board::{self, Notice, OwnNotice, TurnInfo},
    },
};

const POLL: Duration = Duration::from_millis(100);
/// A cycle that has lasted this long is not just two runs on their way out.
const DEADLOCK: Duration = Duration::from_secs(3);

/// The turns of one run.
pub struct Turns {
    run: Arc<Run>,
    /// Where the run has its containers. If it dies, its turns last until those are gone.
    engine: Endpoint,
    taken: Mutex<Vec<Weak<Turn>>>,
}

/// Dropping it ends the turn.
pub struct Turn {
    pub info: TurnInfo,
    stage: Stage,
    notice: Mutex<OwnNotice>,
}

impl Turns {
    pub fn new(run: Arc<Run>, engine: Endpoint) -> Self {
        Self { run, engine, taken: Mutex::default() }
    }

    pub async fn view(&self) -> Result<TurnView, Fault> {
        Ok(TurnView::new(&self.run.id, board::complete_notices().await?))
    }

    /// Tells other runs that these things are in use. That keeps nobody waiting.
    pub async fn announce(&self, things: Vec<String>) -> Result<Arc<Turn>, Fault> {
        let info = self.info(things);
        let notice = self.post(&info, Stage::Using).await?;
        Ok(self.remember(Turn { info, stage: Stage::Using, notice: notice.into() }))
    }

    /// None if it would have to wait.
    pub async fn try_take(&self, things: Vec<String>) -> Result<Option<Arc<Turn>>, Fault> {
        self.take_unless(things, false).await
    }

    /// If the future is dropped, the run is out of the queue.
    pub async fn take(&self, things: Vec<String>) -> Result<Arc<Turn>, Fault> {
        Ok(self.take_unless(things, true).await?.expect("it waits until it has the turn"))
    }

    async fn take_unless(&self, things: Vec<String>, may_wait: bool) -> Result<Option<Arc<Turn>>, Fault> {
        let info = self.info(things);
        let mut notice = self.post(&info, Stage::Waiting).await?;
        let mut wait = Wait { began: Instant::now(), stuck_since: None, told: None };
        loop {
            if !notice.is_intact() {
                notice = self.post(&info, Stage::Waiting).await?;
            }
            notice.renew(WAITER_LIFE);
            let view = self.view().await?;
            if view.has_dead_holder {
                self.run.sweep_again();
            }
            match view.obstacle(&info) {
                Some(_) if !may_wait => return Ok(None),
                Some(obstacle) => wait.go_on(obstacle, view.must_give_up(), &self.run)?,
                None => {
                    notice.rename(Stage::Holding.name())?;
                    if self.view().await?.holder_of(&info.things).is_none() && notice.is_intact() {
                        notice.renew(FOR_EVER);
                        return Ok(Some(self.remember(Turn { info, stage: Stage::Holding, notice: notice.into() })));
                    }
                    notice.rename(Stage::Waiting.name())?;
                }
            }
            sleep(POLL.mul_f32(1.0 + fastrand::f32())).await;
        }
    }

    fn info(&self, things: Vec<String>) -> TurnInfo {
        TurnInfo { things, about: self.run.about.clone(), since: Timestamp::now() }
    }

    async fn post(&self, info: &TurnInfo, stage: Stage) -> Result<OwnNotice, Fault> {
        let run = &self.run;
        let engine = Some(self.engine.clone());
        let notice = Notice { run: run.id.clone(), engine, turn: Some(info.clone()), ..Notice::default() };
        let notice = OwnNotice::post(notice, &run.journal, run.inbox()).await?;
        notice.rename(stage.name())?;
        if stage != Stage::Waiting {
            notice.renew(FOR_EVER);
        }
        Ok(notice)
    }

    fn remember(&self, turn: Turn) -> Arc<Turn> {
        let turn = Arc::new(turn);
        let mut taken = self.taken.lock().unwrap();
        taken.retain(|other| other.strong_count() > 0);
        taken.push(Arc::downgrade(&turn));
        turn
    }

    fn all(&self) -> Vec<Arc<Turn>> {
        self.taken.lock().unwrap().iter().filter_map(Weak::upgrade).collect()
    }

    /// Puts the notices up again whenever someone has emptied the board. It never returns.
    pub async fn keep_posted(&self) {
        loop {
            sleep(POLL * 5).await;
            for turn in self.all().into_iter().filter(|turn| !turn.notice.lock().unwrap().is_intact()) {
                if let Ok(notice) = self.post(&turn.info, turn.stage).await {
                    *turn.notice.lock().unwrap() = notice;
                }
            }
        }
    }

    /// The turns then last until the run's journal is undone, which removes its containers first.
    pub fn abandon(&self) {
        self.all().iter().for_each(|turn| turn.notice.lock().unwrap().abandon());
    }
}

struct Wait {
    began: Instant,
    stuck_since: Option<Instant>,
    /// The obstacle that the run's clients have last heard of.
    told: Option<String>,
}

impl Wait {
    fn go_on(&mut self, obstacle: String, is_stuck: bool, run: &Run) -> Result<(), Fault> {
        self.stuck_since = if is_stuck { self.stuck_since.or(Some(Instant::now())) } else { None };
        if self.stuck_since.is_some_and(|since| since.elapsed() > DEADLOCK) {
            let why = format!("{obstacle}, and needs what this run has; each would wait for the other for ever");
            return Err(FaultKind::Device.because(why));
        }
        if self.began.elapsed() > DEFAULT_CARD_WAIT {
            let waited = show_duration(DEFAULT_CARD_WAIT);
            return Err(FaultKind::Device.because(format!("its turn did not come within {waited}: {obstacle}")));
        }
        // Most turns for an image are over in a moment.
        if self.began.elapsed() > POLL * 5 && self.told.as_ref() != Some(&obstacle) {
            run.events.send(Event::ClientTold(format!("waiting for its turn: {obstacle}")));
            self.told = Some(obstacle);
        }
        Ok(())
    }
}
