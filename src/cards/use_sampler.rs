//! Asks the vendor's tool now and then whether the leased cards are really in use.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    card::{Card, CardId, ids},
    pool::Pool,
};
use crate::{
    model::{event::Event, listener::Events},
    shell::Shell,
};

/// The pause grows with the lease, so that a short one has samples and a long one costs little.
const SHORTEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct UseSampler {
    pub pool: Pool,
    pub machine: Arc<dyn Shell>,
    pub events: Events,
    pub leased: Vec<CardId>,
    /// Those of them that have been given back.
    pub returned: Arc<Mutex<Vec<CardId>>>,
}

impl UseSampler {
    /// It goes on until the handle is dropped.
    pub fn start(self) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(tokio::spawn(self.run()))
    }

    async fn run(self) {
        let began = Instant::now();
        loop {
            let pause = (began.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            sleep(pause).await;
            let asked = Instant::now();
            match timeout(self.machine.idle_timeout(), self.pool.refresh(&*self.machine)).await {
                Ok(Ok(cards)) => self.report(cards, pause + asked.elapsed()),
                Ok(Err(_)) if asked.elapsed() < SHORTEST_PAUSE => {}
                // A tool that hangs would leave one more process each time.
                _ => return,
            }
        }
    }

    fn report(&self, mut cards: Vec<Card>, period: Duration) {
        let returned = self.returned.lock().unwrap().clone();
        cards.retain(|card| self.leased.contains(&card.id) && !returned.contains(&card.id));
        cards.retain(|card| self.pool.is_listed_by_tool(card.id));
        let (in_use, idle): (Vec<_>, Vec<_>) = cards.into_iter().partition(Card::is_working);
        self.events.send(Event::CardsSampled { in_use: ids(&in_use), idle: ids(&idle), period });
    }
}
