//! A machine's cards and tickets in memory, for tests with paused time.
//!
//! It is as awkward as an engine: every call takes a random time, and takes effect somewhere within
//! that, and a dead run's ticket keeps its name for a while.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Ledger, Place, Ticket, TicketInfo, demand::Demand};
use crate::{
    cards::{
        card::{Card, CardId, ids},
        kind::Kind,
        pool::Pool,
    },
    model::outcome::Fault,
    shell::{Program, Shell},
};

/// The longest time that a call takes before it has its effect, and again after.
const MAX_LATENCY_MS: u64 = 40;
/// How long a dead ticket is still listed.
const REMOVAL: Duration = Duration::from_millis(700);

#[derive(Clone)]
pub struct FakeBoard(Arc<Mutex<State>>, watch::Sender<()>);

struct State {
    cards: Vec<Card>,
    entries: Vec<Entry>,
    random: fastrand::Rng,
    began: Instant,
    /// How long a look at the cards takes.
    tool_time: Duration,
}

struct Entry {
    claimant: TicketInfo,
    /// Absent while the run is outside the queue.
    place: Option<Place>,
    /// When the ticket dies or has died, unless it is renewed.
    end: Instant,
}

/// One run's access to a [`FakeBoard`].
pub struct FakeLedger {
    board: FakeBoard,
    index: usize,
    changes: tokio::sync::Mutex<watch::Receiver<()>>,
}

impl FakeBoard {
    pub fn new(card_count: u32, seed: u64) -> Self {
        let cards = (0..card_count).map(Card::numbered).collect();
        let random = fastrand::Rng::with_seed(seed);
        let state = State { cards, entries: Vec::new(), random, began: Instant::now(), tool_time: Duration::ZERO };
        Self(Arc::new(Mutex::new(state)), watch::Sender::default())
    }

    pub fn slow_tool_down(&self, tool_time: Duration) {
        self.0.lock().unwrap().tool_time = tool_time;
    }

    pub async fn pool(&self, kind: &Arc<Kind>) -> Pool {
        let listed = ids(&self.0.lock().unwrap().cards);
        Pool::find(kind, Some(&listed), self).await.unwrap()
    }

    pub fn ledger(&self, run: &str) -> FakeLedger {
        let mut state = self.0.lock().unwrap();
        let claimant = TicketInfo { run: run.into(), about: "a test".into(), ..TicketInfo::default() };
        state.entries.push(Entry { claimant, place: None, end: Instant::now() });
        FakeLedger { board: self.clone(), index: state.entries.len() - 1, changes: self.1.subscribe().into() }
    }

    /// Changes what the vendor's tool says of a card.
    pub fn change_card(&self, id: CardId, change: impl FnOnce(&mut Card)) {
        change(&mut self.0.lock().unwrap().cards[id as usize]);
    }

    /// The places of the tickets that are alive.
    pub fn places(&self) -> Vec<Place> {
        let tickets = self.0.lock().unwrap().tickets();
        tickets.into_iter().filter(|ticket| ticket.alive).map(|ticket| ticket.place).collect()
    }

    async fn call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> T {
        let latency = || Duration::from_millis(self.0.lock().unwrap().random.u64(1..=MAX_LATENCY_MS));
        sleep(latency()).await;
        let answer = effect(&mut self.0.lock().unwrap());
        sleep(latency()).await;
        answer
    }
}

impl State {
    fn tickets(&self) -> Vec<Ticket> {
        let now = Instant::now();
        let listed = self.entries.iter().filter(|entry| now < entry.end + REMOVAL);
        let ticket = |entry: &Entry| {
            Some(Ticket { place: entry.place.clone()?, claimant: entry.claimant.clone(), alive: now < entry.end })
        };
        listed.filter_map(ticket).collect()
    }
}

/// It has no vendor's tool and no device node.
#[async_trait]
impl Shell for FakeBoard {
    async fn ask(&self, _: &Program) -> Result<String, Fault> {
        Ok(String::new())
    }

    fn idle_timeout(&self) -> Duration {
        Duration::from_secs(20)
    }
}

impl FakeLedger {
    /// Lets the ticket live for `life` from now. With zero, that is what a kill of its run does.
    pub fn set_life(&self, life: Duration) {
        self.board.0.lock().unwrap().entries[self.index].end = Instant::now() + life;
        if life.is_zero() {
            self.board.1.send_replace(());
        }
    }

    pub fn set_claimant(&self, change: impl FnOnce(&mut TicketInfo)) {
        change(&mut self.board.0.lock().unwrap().entries[self.index].claimant);
    }
}

#[async_trait]
impl Ledger for FakeLedger {
    fn now(&self) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + self.board.0.lock().unwrap().began.elapsed()
    }

    async fn declare(&self, demand: Demand, pool: &[CardId]) -> Result<(), Fault> {
        self.set_claimant(|claimant| *claimant = claimant.with_demand(demand, pool));
        Ok(())
    }

    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        Ok(self.board.call(|state| state.tickets()).await)
    }

    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        let moving = self.board.call(|state| {
            // Each holder's name has a tag of its own, so only the queue's rules keep two from having one card.
            let is_free =
                matches!(place, Place::Holding(_)) || state.tickets().iter().all(|other| other.place != *place);
            if is_free && let Some(Place::Holding(_)) = state.entries[self.index].place.replace(place.clone()) {
                self.board.1.send_replace(());
            }
            is_free
        });
        Ok(moving.await)
    }

    async fn leave(&self) -> Result<(), Fault> {
        self.board.call(|state| state.entries[self.index].place = None).await;
        self.board.1.send_replace(());
        Ok(())
    }

    async fn renew(&self, life: Duration) {
        self.set_life(life);
    }

    async fn changed(&self) {
        self.changes.lock().await.changed().await.ok();
    }

    /// It stands in for the vendor's tool too.
    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault> {
        let (now, tool_time) = self.board.call(|state| (state.cards.clone(), state.tool_time)).await;
        sleep(tool_time).await;
        cards.iter_mut().for_each(|card| *card = now[card.id as usize].clone());
        Ok(())
    }
}
