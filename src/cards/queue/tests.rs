//! The queue on a fake ledger, with paused time.

use std::sync::{Arc, Mutex};

use futures::future::{OptionFuture, join_all};
use proptest::prelude::*;
use tokio::time::{Instant, sleep};

use super::*;
use super::{
    fake::{FakeBoard, FakeLedger},
    view::QueueView,
};
use crate::{
    base::{mask::Secrets, testing::seeded},
    cards::{
        card::{Count, ids},
        kind::Kinds,
        layout::Layout,
    },
    model::listener::Events,
};

const CARDS: u32 = 4;
const HOUR: Duration = Duration::from_secs(3600);

/// A run that asks for cards.
#[derive(Clone, Copy)]
pub struct Asker {
    pub count: Count,
    pub wait: Duration,
    pub timeout: Option<Duration>,
    pub priority: Priority,
    pub blocks: &'static [usize],
}

impl Asker {
    pub fn of(count: Count) -> Self {
        Self { count, wait: 48 * HOUR, timeout: None, priority: Priority::Normal, blocks: &[] }
    }

    pub async fn acquire(self, board: &FakeBoard, ledger: &dyn Ledger) -> Result<Vec<CardId>, Fault> {
        let Self { count, wait, timeout, priority, blocks } = self;
        let mut pool = board.pool(Kinds::default().find("cuda").unwrap()).await;
        pool.layout = Layout::with_blocks(blocks);
        let events = &Events::ignored(Secrets::default());
        let terms = &LeaseTerms { demand: count.into(), longest_hold: timeout, excluded: Vec::new() };
        let request = LeaseRequest { pool: &pool, machine: board, terms, priority, require_all: false, wait, events };
        Ok(ids(&request.acquire(ledger).await?.0))
    }
}

async fn acquire(board: &FakeBoard, ledger: &FakeLedger, count: Count, wait: Duration) -> Result<Vec<CardId>, Fault> {
    Asker { wait, ..Asker::of(count) }.acquire(board, ledger).await
}

fn holding(cards: &[CardId]) -> Place {
    Place::Holding(Hold::new(cards.to_vec(), None))
}

/// A run that comes at this second and keeps its cards for `holds` seconds. Gives the second at which it got them.
async fn visit(board: &FakeBoard, arrives: u64, asker: Asker, holds: u64) -> u64 {
    let began = Instant::now();
    sleep(Duration::from_secs(arrives)).await;
    let ledger = board.ledger(&format!("{:x}", fastrand::u64(..)));
    asker.acquire(board, &ledger).await.unwrap();
    let got = began.elapsed().as_secs();
    sleep(Duration::from_secs(holds)).await;
    ledger.leave().await.unwrap();
    got
}

fn cards(count: usize) -> Asker {
    Asker::of(Count::Exactly(count))
}

#[test]
fn a_name_says_its_place_to_its_own_kind_alone() {
    for place in
        [Place::Waiting(7), Place::Gate, holding(&[0, 12]), Place::Holding(Hold::new(vec![3], Some(Timestamp::now())))]
    {
        assert_eq!(Place::parse(&place.name("x.pu", "tag"), "x.pu").as_ref(), Some(&place));
        assert_eq!(Place::parse(&place.name("x.pu", "tag"), "pu"), None);
    }
}

#[test]
fn only_live_holders_and_earlier_waiters_for_the_same_cards_are_in_the_way() {
    let ticket = |place, pool: &[CardId], alive| Ticket {
        place,
        claimant: TicketInfo { pool: pool.to_vec(), ..Default::default() },
        alive,
    };
    let tickets = [
        ticket(holding(&[0]), &[], true),
        ticket(holding(&[1]), &[], false),
        ticket(Place::Waiting(1), &[2, 9], true),
        ticket(Place::Waiting(2), &[8, 9], true),
        ticket(Place::Waiting(6), &[3], true),
    ];
    let QueueView { held, ahead, .. } = QueueView::new(&tickets, 5, &[0, 1, 2, 3]);
    assert_eq!((held, ahead), (vec![(0, None)], 1));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_runs_out_of_time_names_the_holder_and_leaves_the_queue() {
    let board = FakeBoard::new(CARDS, 0);
    acquire(&board, &board.ledger("first"), Count::Exactly(3), HOUR).await.unwrap();
    let fault = acquire(&board, &board.ledger("second"), Count::Exactly(2), Duration::from_secs(60)).await.unwrap_err();
    assert_eq!(fault.reason, "2 of the cuda cards did not become free within 1m: run first (a test) holds cards 0,1,2");
    assert_eq!(board.places(), [holding(&[0, 1, 2])]);
}

#[tokio::test(start_paused = true)]
async fn a_job_that_wants_all_waits_a_moment_for_a_busy_card_and_then_goes_without() {
    for (busy_seconds, expected) in [(2, vec![0, 1, 2, 3]), (60, vec![0, 2, 3])] {
        let board = FakeBoard::new(CARDS, 0);
        board.change_card(1, |card| card.busy = Some("a process is using it".into()));
        let ledger = board.ledger("run");
        let (cards, ()) = tokio::join!(acquire(&board, &ledger, Count::All, HOUR), async {
            sleep(Duration::from_secs(busy_seconds)).await;
            board.change_card(1, |card| card.busy = None);
        });
        assert_eq!(cards.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspended_waiter_holds_the_others_up_only_for_a_while() {
    let board = FakeBoard::new(CARDS, 0);
    let holder = board.ledger("holder");
    acquire(&board, &holder, Count::All, HOUR).await.unwrap();
    let suspended = board.ledger("suspended");
    let mut waiting = std::pin::pin!(acquire(&board, &suspended, Count::All, HOUR));
    // From here on nothing polls it.
    assert!(tokio::time::timeout(Duration::from_secs(5), &mut waiting).await.is_err());
    holder.leave().await.unwrap();
    assert_eq!(acquire(&board, &board.ledger("next"), Count::Exactly(1), Duration::from_secs(20)).await.unwrap(), [0]);
}

#[tokio::test(start_paused = true)]
async fn priority_counts_for_an_hour_of_waiting() {
    let with = |priority| Asker { priority, ..cards(4) };
    // The turns of the low, the normal and the high one.
    for (high_arrives, expected) in [(20, [2, 1, 0]), (3700, [2, 0, 1])] {
        let board = FakeBoard::new(CARDS, 0);
        let (_, low, normal, high) = tokio::join!(
            visit(&board, 0, cards(4), 4000),
            visit(&board, 5, with(Priority::Low), 100),
            visit(&board, 10, with(Priority::Normal), 100),
            visit(&board, high_arrives, with(Priority::High), 100),
        );
        assert_eq!([low, normal, high].map(|second| (second - 4000) / 100), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_a_foreign_process_or_a_drain_blocks_keeps_no_card_idle_and_keeps_its_place() {
    let blocks: [fn(&mut Card); 2] =
        [|card| card.busy = Some("a process is using it".into()), |card| card.drained = Some("drained".into())];
    for block in blocks {
        let board = FakeBoard::new(CARDS, 0);
        board.change_card(3, block);
        let (first, second, last, ()) = tokio::join!(
            visit(&board, 0, cards(4), 10),
            visit(&board, 10, cards(2), 600),
            visit(&board, 400, cards(1), 10),
            async {
                sleep(Duration::from_secs(300)).await;
                board.change_card(3, |card| *card = Card::numbered(3));
            }
        );
        assert!(second < 15 && (610..620).contains(&first) && last > first, "{first} {second} {last}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_card_that_looks_busy_just_after_its_holder_costs_the_first_waiter_nothing() {
    let board = FakeBoard::new(CARDS, 0);
    let (_, first, second, ()) = tokio::join!(
        visit(&board, 0, cards(4), 60),
        visit(&board, 5, cards(4), 60),
        visit(&board, 9, cards(1), 600),
        async {
            sleep(Duration::from_secs(30)).await;
            board.change_card(0, |card| card.busy = Some("9000 MiB of it are in use".into()));
            sleep(Duration::from_secs(32)).await;
            board.change_card(0, |card| card.busy = None);
        }
    );
    assert!(first < 65 && second > 120, "{first} {second}");
}

#[tokio::test(start_paused = true)]
async fn cards_that_come_free_together_are_handed_out_together_however_slow_the_tool() {
    let board = FakeBoard::new(8, 0);
    board.slow_tool_down(Duration::from_secs(2));
    let waiters = join_all((10..18).map(|second| visit(&board, second, cards(1), 600)));
    let (got, waiters) = tokio::join!(visit(&board, 0, cards(8), 60), waiters);
    assert!(waiters.iter().all(|second| *second <= got + 60 + 5), "{got} {waiters:?}");
}

#[tokio::test(start_paused = true)]
async fn a_job_for_which_no_legal_set_is_healthy_faults_at_once() {
    let board = FakeBoard::new(CARDS, 0);
    for id in [0, 3] {
        board.change_card(id, |card| card.unhealthy = Some("it is lost".into()));
    }
    let fault = Asker { blocks: &[2], ..cards(2) }.acquire(&board, &board.ledger("run")).await.unwrap_err();
    assert!(fault.reason.contains("but no 2 of them can work together: they come in blocks of 2"), "{fault}");
}

/// One run in a simulation. Its times are in milliseconds.
#[derive(Debug, Clone)]
struct Client {
    arrival: u64,
    count: Count,
    holds_for: u64,
    /// Counted from its arrival, so the kill may find it waiting, in the gate or holding.
    killed_after: Option<u64>,
    /// Whether its timeout lets others pass, and lets it pass them.
    has_timeout: bool,

    ledgers: Ledgers,
}

#[derive(Debug, Clone, Copy)]
enum Ledgers {
    Engine,
    EngineAndBoard,
    BoardAndEngine,
}

#[derive(Debug)]
struct Use {
    client: usize,
    cards: Vec<CardId>,
    start: Instant,
    end: Instant,
}

fn clients() -> impl Strategy<Value = Vec<Client>> {
    let count = prop_oneof![Just(Count::All), (1..=3usize).prop_map(Count::Exactly)];
    // Many arrive at the same moment, and race for a number and for the gate.
    let arrival = prop_oneof![0..100u64, 0..10_000u64];
    let killed_after = proptest::option::weighted(0.3, prop_oneof![0..400u64, 0..8000u64]);
    let ledgers = proptest::sample::select(&[Ledgers::Engine, Ledgers::EngineAndBoard, Ledgers::BoardAndEngine]);
    let client = (arrival, count, 1..6000u64, killed_after, any::<bool>(), ledgers).prop_map(
        |(arrival, count, holds_for, killed_after, has_timeout, ledgers)| Client {
            arrival,
            count,
            holds_for,
            killed_after,
            has_timeout,
            ledgers,
        },
    );
    proptest::collection::vec(client, 2..14)
}

/// Gives each use of cards, in the order that they began.
async fn simulate(clients: &[Client], seed: u64) -> Vec<Use> {
    let board = FakeBoard::new(CARDS, seed);
    let hosts_board = FakeBoard::new(CARDS, !seed);
    let uses = Mutex::new(Vec::new());
    let run = async |(index, client): (usize, &Client)| {
        sleep(Duration::from_millis(client.arrival)).await;
        let [on_engine, on_board] = [&board, &hosts_board].map(|board| Arc::new(board.ledger(&index.to_string())));
        let (own, other): (Arc<dyn Ledger>, Option<Arc<dyn Ledger>>) = match client.ledgers {
            Ledgers::Engine => (on_engine.clone(), None),
            Ledgers::EngineAndBoard => (on_engine.clone(), Some(on_board.clone())),
            Ledgers::BoardAndEngine => (on_board.clone(), Some(on_engine.clone())),
        };
        let ledger = JointLedger::new(own, other, Events::ignored(Secrets::default()));
        let timeout = client.has_timeout.then(|| Duration::from_millis(client.holds_for + 1000));
        let mut held = None;
        let working = async {
            // This is longer than all others together can take.
            let asker = Asker { wait: Duration::from_secs(120), timeout, blocks: &[2], ..Asker::of(client.count) };
            let cards = asker.acquire(&board, &ledger).await.unwrap();
            held = Some((cards, Instant::now()));
            sleep(Duration::from_millis(client.holds_for)).await;
        };
        let is_killed = tokio::select! {
            biased;
            () = working => false,
            Some(()) = OptionFuture::from(client.killed_after.map(Duration::from_millis).map(sleep)) => true,
        };
        uses.lock().unwrap().extend(held.map(|(cards, start)| Use {
            client: index,
            cards,
            start,
            end: Instant::now(),
        }));
        if is_killed {
            on_engine.set_life(Duration::ZERO);
            on_board.set_life(Duration::ZERO);
        } else {
            ledger.leave().await.unwrap();
        }
    };
    join_all(clients.iter().enumerate().map(run)).await;
    assert_eq!([board.places(), hosts_board.places()], [[], []]);
    let mut uses = uses.into_inner().unwrap();
    uses.sort_by_key(|one| one.start);
    uses
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn under_random_kills_no_card_is_shared_and_no_run_starves(clients in clients(), seed: u64) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let uses = runtime.block_on(simulate(&clients, seed));
        for (index, client) in clients.iter().enumerate().filter(|(_, client)| client.killed_after.is_none()) {
            let wanted = if client.count == Count::All { CARDS as usize } else { client.count.least() };
            prop_assert!(uses.iter().any(|one| one.client == index && one.cards.len() == wanted), "{index} got no cards");
        }
        for (position, earlier) in uses.iter().enumerate() {
            for later in &uses[position + 1..] {
                let share_a_card = earlier.cards.iter().any(|card| later.cards.contains(card));
                prop_assert!(!share_a_card || earlier.end <= later.start, "{earlier:?} overlaps {later:?}");
                // Runs that arrive close together may get their numbers in any order.
                let has_overtaken = clients[earlier.client].arrival > clients[later.client].arrival + 1500;
                // Without timeouts, nothing shows that passing does no harm.
                let may_overtake = clients.iter().any(|client| client.has_timeout) || !share_a_card;
                prop_assert!(may_overtake || !has_overtaken, "{earlier:?} overtook {later:?}");
            }
        }
    }
}
