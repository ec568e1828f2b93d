//! The queue on a fake ledger, with paused time.

use std::sync::Mutex;

use futures::future::{OptionFuture, join_all};
use proptest::prelude::*;
use tokio::time::{Instant, sleep};

use super::{
    fake::{FakeBoard, FakeLedger},
    view::QueueView,
    *,
};
use crate::{
    base::{mask::Secrets, testing::seeded},
    devices::{Count, Kinds, ids},
    model::listener::Events,
};

const CARDS: u32 = 4;
const HOUR: Duration = Duration::from_secs(3600);

async fn acquire(board: &FakeBoard, ledger: &FakeLedger, count: Count, wait: Duration) -> Result<Vec<CardId>, Fault> {
    let pool = board.pool(Kinds::default().find("cuda").unwrap()).await;
    let events = Events::ignored(Secrets::default());
    let request = LeaseRequest { pool: &pool, count, require_all: false, wait, excluded: &[], events: &events };
    let cards = request.acquire(ledger).await?;
    ledger.set_life(HOUR);
    Ok(ids(&cards))
}

#[test]
fn a_name_says_its_place_to_its_own_kind_alone() {
    for place in [Place::Waiting(7), Place::Gate, Place::Holding(vec![0, 12])] {
        assert_eq!(Place::parse(&place.name("x.pu", "tag"), "x.pu").as_ref(), Some(&place));
        assert_eq!(Place::parse(&place.name("x.pu", "tag"), "pu"), None);
    }
}

#[test]
fn only_live_holders_and_earlier_waiters_for_the_same_cards_are_in_the_way() {
    let ticket = |place, pool: &[CardId], alive| Ticket {
        place,
        claimant: Claimant { pool: pool.to_vec(), ..Default::default() },
        alive,
    };
    let tickets = [
        ticket(Place::Holding(vec![0]), &[], true),
        ticket(Place::Holding(vec![1]), &[], false),
        ticket(Place::Waiting(1), &[2, 9], true),
        ticket(Place::Waiting(2), &[8, 9], true),
        ticket(Place::Waiting(6), &[3], true),
    ];
    let QueueView { open, ahead, .. } = QueueView::new(&tickets, 5, &[0, 1, 2, 3]);
    assert_eq!((open, ahead), (vec![1, 3], 1));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_runs_out_of_time_names_the_holder_and_leaves_the_queue() {
    let board = FakeBoard::new(CARDS, 0);
    acquire(&board, &board.ledger("first"), Count::Exactly(3), HOUR).await.unwrap();
    let fault = acquire(&board, &board.ledger("second"), Count::Exactly(2), Duration::from_secs(60)).await.unwrap_err();
    assert_eq!(fault.reason, "2 of the cuda cards did not become free within 1m: run first (a test) holds cards 0,1,2");
    assert_eq!(board.places(), [Place::Holding(vec![0, 1, 2])]);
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

/// One run in a simulation. Its times are in milliseconds.
#[derive(Debug, Clone)]
struct Client {
    arrival: u64,
    count: Count,
    holds_for: u64,
    /// Counted from its arrival, so the kill may find it waiting, in the gate or holding.
    killed_after: Option<u64>,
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
    let client = (arrival, count, 1..2000u64, killed_after)
        .prop_map(|(arrival, count, holds_for, killed_after)| Client { arrival, count, holds_for, killed_after });
    proptest::collection::vec(client, 2..14)
}

/// Gives each use of cards, in the order that they began.
async fn simulate(clients: &[Client], seed: u64) -> Vec<Use> {
    let board = FakeBoard::new(CARDS, seed);
    let uses = Mutex::new(Vec::new());
    let run = async |(index, client): (usize, &Client)| {
        sleep(Duration::from_millis(client.arrival)).await;
        let ledger = board.ledger(&index.to_string());
        let mut held = None;
        let working = async {
            // This is longer than all others together can take.
            let cards = acquire(&board, &ledger, client.count, Duration::from_secs(60)).await.unwrap();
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
            ledger.set_life(Duration::ZERO);
        } else {
            ledger.leave().await.unwrap();
        }
    };
    join_all(clients.iter().enumerate().map(run)).await;
    assert_eq!(board.places(), []);
    let mut uses = uses.into_inner().unwrap();
    uses.sort_by_key(|one| one.start);
    uses
}

proptest! {
    #![proptest_config(seeded(200))]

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
                prop_assert!(!has_overtaken, "{earlier:?} overtook {later:?}");
            }
        }
    }
}
