//! A machine's cards and one of its ledgers in memory, for tests with paused time.
//!
//! It is as awkward as an engine: every call takes a random time, and takes effect somewhere within that, even if its
//! caller has given up. A dead run's ticket keeps its name for a while.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::{
    ledger::{Ledger, OwnTicket},
    ticket::{Place, Ticket, TicketInfo, WAITER_LIFE},
};
use crate::{
    cards::{
        card::{Card, CardId, ids},
        kind::Kind,
        pool::CardPool,
    },
    model::{Fault, FaultKind},
    shell::{Program, Shell},
};

/// The longest time that a call takes before it has its effect, and again after.
const MAX_LATENCY_MS: u64 = 40;
/// How long a dead ticket keeps its name.
const REMOVAL: Duration = Duration::from_millis(700);
const HANG: Duration = Duration::from_secs(20);
pub const INJECTED: &str = "the ledger has failed";

#[derive(Clone)]
pub struct FakeBoard(Arc<Mutex<State>>, watch::Sender<()>);

struct State {
    cards: Vec<Card>,
    entries: Vec<Entry>,
    random: fastrand::Rng,
    began: Instant,
    /// How long a look at the cards takes.
    tool_time: Duration,
    /// As on a machine's board: two tickets may have one name, and it cannot be read for a while after it was emptied.
    is_directory: bool,
    readable_from: Instant,
    /// The share of calls that fail, hang or lose their reply.
    trouble: f64,
}

struct Entry {
    info: TicketInfo,
    /// Absent while it is outside the queue.
    place: Option<Place>,
    /// When the ticket dies or has died, unless it is renewed.
    end: Instant,
}

/// One run's access to a [`FakeBoard`].
#[derive(Clone)]
pub struct FakeLedger {
    board: FakeBoard,
    pub is_guest: bool,
    /// In this time the run makes no call, and hears no reply.
    pub suspended: Option<std::ops::Range<Instant>>,
    changes: Arc<tokio::sync::Mutex<watch::Receiver<()>>>,
}

struct FakeTicket {
    ledger: FakeLedger,
    index: usize,
}

impl FakeBoard {
    pub fn new(card_count: u32, seed: u64) -> Self {
        let state = State {
            cards: (0..card_count).map(Card::numbered).collect(),
            entries: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            began: Instant::now(),
            tool_time: Duration::ZERO,
            is_directory: false,
            readable_from: Instant::now(),
            trouble: 0.0,
        };
        Self(Arc::new(Mutex::new(state)), watch::Sender::default())
    }

    pub fn into_directory(self) -> Self {
        self.0.lock().unwrap().is_directory = true;
        self
    }

    pub fn slow_tool_down(&self, tool_time: Duration) {
        self.0.lock().unwrap().tool_time = tool_time;
    }

    pub fn set_trouble(&self, share: f64) {
        self.0.lock().unwrap().trouble = share;
    }

    pub fn remove_all_tickets(&self) {
        let mut state = self.0.lock().unwrap();
        state.entries.iter_mut().for_each(|entry| (entry.place, entry.end) = (None, Instant::now()));
        state.readable_from = Instant::now() + Duration::from_secs(if state.is_directory { 2 } else { 0 });
        self.1.send_replace(());
    }

    pub async fn pool(&self, kind: &Arc<Kind>) -> CardPool {
        let listed = ids(&self.0.lock().unwrap().cards);
        CardPool::find(kind, Some(&listed), self).await.unwrap()
    }

    pub fn ledger(&self) -> FakeLedger {
        FakeLedger {
            board: self.clone(),
            is_guest: false,
            suspended: None,
            changes: Arc::new(self.1.subscribe().into()),
        }
    }

    /// Changes what the vendor's tool says of a card.
    pub fn change_card(&self, id: CardId, change: impl FnOnce(&mut Card)) {
        change(&mut self.0.lock().unwrap().cards[id as usize]);
    }

    pub fn cards(&self) -> Vec<Card> {
        self.0.lock().unwrap().cards.clone()
    }

    pub fn tickets(&self) -> Vec<Ticket> {
        self.0.lock().unwrap().tickets()
    }

    /// The places of the tickets that are alive.
    pub fn places(&self) -> Vec<Place> {
        self.tickets().into_iter().map(|ticket| ticket.place).collect()
    }
}

impl State {
    fn tickets(&self) -> Vec<Ticket> {
        let alive = self.entries.iter().filter(|entry| Instant::now() < entry.end);
        alive.filter_map(|entry| Some(Ticket { place: entry.place.clone()?, info: entry.info.clone() })).collect()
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
    async fn until_awake(&self) {
        if let Some(time) = self.suspended.as_ref().filter(|time| time.contains(&Instant::now())) {
            sleep_until(time.end).await;
        }
    }

    async fn call<T: Send + 'static>(&self, effect: impl FnOnce(&mut State) -> T + Send + 'static) -> Result<T, Fault> {
        self.until_awake().await;
        let shared = self.board.0.clone();
        let ([before, after], trouble) = {
            let State { random, trouble, .. } = &mut *shared.lock().unwrap();
            (
                [(); 2].map(|()| Duration::from_millis(random.u64(1..=MAX_LATENCY_MS))),
                (random.f64() < *trouble).then(|| random.u8(..3)),
            )
        };
        let (is_refused, hangs, loses_reply) = (trouble == Some(0), trouble == Some(1), trouble == Some(2));
        let answering = tokio::spawn(async move {
            sleep(if hangs { HANG } else { before }).await;
            (!is_refused).then(|| effect(&mut shared.lock().unwrap()))
        });
        let answer = answering.await.unwrap().filter(|_| !loses_reply);
        sleep(after).await;
        self.until_awake().await;
        answer.ok_or_else(|| FaultKind::Engine.because(INJECTED))
    }
}

#[async_trait]
impl Ledger for FakeLedger {
    fn is_guest(&self) -> bool {
        self.is_guest
    }

    fn now(&self) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + self.board.0.lock().unwrap().began.elapsed()
    }

    async fn tickets(&self) -> Result<Vec<Ticket>, Fault> {
        loop {
            match self.call(|state| (state.tickets(), Instant::now() >= state.readable_from)).await? {
                (tickets, true) => return Ok(tickets),
                (_, false) => sleep(Duration::from_millis(500)).await,
            }
        }
    }

    async fn post(&self, info: &TicketInfo) -> Result<Option<Arc<dyn OwnTicket>>, Fault> {
        let info = info.clone();
        let posting = self.call(|state| {
            state.entries.push(Entry { info, place: None, end: Instant::now() + WAITER_LIFE });
            state.entries.len() - 1
        });
        Ok(Some(Arc::new(FakeTicket { index: posting.await?, ledger: self.clone() })))
    }

    async fn changed(&self) {
        self.changes.lock().await.changed().await.ok();
    }

    /// It stands in for the vendor's tool too.
    async fn annotate(&self, cards: &mut [Card]) -> Result<(), Fault> {
        let (now, tool_time) = self.call(|state| (state.cards.clone(), state.tool_time)).await?;
        sleep(tool_time).await;
        cards.iter_mut().for_each(|card| *card = now[card.id as usize].clone());
        Ok(())
    }
}

impl FakeTicket {
    fn set_life(&self, life: Duration) {
        if self.is_intact() {
            self.ledger.board.0.lock().unwrap().entries[self.index].end = Instant::now() + life;
        }
    }
}

#[async_trait]
impl OwnTicket for FakeTicket {
    async fn move_to(&self, place: &Place) -> Result<bool, Fault> {
        let (place, index, changes) = (place.clone(), self.index, self.ledger.board.1.clone());
        let moving = self.ledger.call(move |state| {
            let now = Instant::now();
            let has_it = |(other, entry): (usize, &Entry)| {
                other != index && entry.place.as_ref() == Some(&place) && now < entry.end + REMOVAL
            };
            // Each holder's name has a tag of its own, so only the queue's rules keep two from having one card.
            let is_free = state.is_directory
                || matches!(place, Place::Holding(_))
                || !state.entries.iter().enumerate().any(has_it);
            let may_move = is_free && now < state.entries[index].end;
            if may_move && let Some(Place::Holding(_)) = state.entries[index].place.replace(place) {
                changes.send_replace(());
            }
            may_move
        });
        moving.await
    }

    async fn renew(&self, life: Duration) {
        self.ledger.until_awake().await;
        self.set_life(life);
    }

    fn is_intact(&self) -> bool {
        Instant::now() < self.ledger.board.0.lock().unwrap().entries[self.index].end
    }

    async fn leave(&self) {
        let index = self.index;
        self.ledger.call(move |state| state.entries[index].place = None).await.ok();
    }

    fn abandon(&self) {}
}

impl Drop for FakeTicket {
    fn drop(&mut self) {
        self.set_life(Duration::ZERO);
        self.ledger.board.1.send_replace(());
    }
}
